"""Convolutional layers and a small U-Net."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from bp_torch.nn.activations import ReLU, create_activation
from bp_torch.nn.init import initialize_layer


class Convolution(nn.Module):
    """A zero-padded 2D convolution followed by an activation: y = φ(Σ wᵢxᵢ + b) over the window of each pixel.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The side of the square kernel. An odd size preserves the image size at stride 1.
        activation: The name of the activation, such as "relu" or "linear".
        generator: The CPU generator for the initial weights, or None for torch's global generator.
        init: The weight initialization, as in `MLP`.
        stride: The stride in both dimensions.

    Attributes:
        weight: The kernels, of shape (out_channels, in_channels, kernel_size, kernel_size).
        bias: The biases, of shape (out_channels,).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        activation: str,
        generator: torch.Generator | None = None,
        *,
        init: str = "auto",
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, kernel_size, kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.activation = create_activation(activation)
        self.stride = stride
        initialize_layer(self.weight, self.bias, init, self.activation, generator)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the convolution and the activation.

        Args:
            x: The input, of shape (N, in_channels, H, W).

        Returns:
            The output, of shape (N, out_channels, ⌈H / stride⌉, ⌈W / stride⌉) for an odd `kernel_size`.
        """
        padding = self.weight.shape[-1] // 2
        return self._apply_activation(nn.functional.conv2d(x, self.weight, self.bias, self.stride, padding))

    def _apply_activation(self, v: Tensor) -> Tensor:
        if isinstance(self.activation, ReLU):
            return v.relu_()  # in place, because allocating an image-sized tensor costs more than the ReLU itself
        return self.activation(v)


class PointwiseConvolution(Convolution):
    """A 1×1 convolution computed as one matrix product, for the first or last layer of a network.

    Convolutions are fastest in the channels-last memory format, and other operations in the channels-first format.
    The matrix product reads and writes either format without a copy, so this layer converts between them.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        activation: The name of the activation, such as "relu" or "linear".
        generator: The CPU generator for the initial weights, or None for torch's global generator.
        init: The weight initialization, as in `MLP`.
        channels_first: Whether the output is in `torch.contiguous_format` instead of `torch.channels_last`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        activation: str,
        generator: torch.Generator | None = None,
        *,
        init: str = "auto",
        channels_first: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, 1, activation, generator, init=init)
        self.channels_first = channels_first

    def forward(self, x: Tensor) -> Tensor:
        inputs = x.flatten(2)  # (N, in_channels, pixels)
        weights = self.weight.flatten(1).expand(x.shape[0], -1, -1)  # (N, out_channels, in_channels)
        if self.channels_first:
            v = torch.baddbmm(self.bias[:, None], weights, inputs).unflatten(2, x.shape[2:])
        else:  # the transposed product has one row per pixel
            v = torch.baddbmm(self.bias, inputs.mT, weights.mT).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
        return self._apply_activation(v)


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions whose output is added to their input. It is initialized to the identity function.

    Args:
        channel_count: The number of input and output channels.
        generator: The CPU generator for the initial weights, or None for torch's global generator.

    Attributes:
        hidden: The first convolution, with ReLU.
        output: The second convolution, which is linear.
    """

    def __init__(self, channel_count: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.hidden = Convolution(channel_count, channel_count, 3, "relu", generator)
        self.output = Convolution(channel_count, channel_count, 3, "linear", generator, init="zeros")

    def forward(self, x: Tensor) -> Tensor:
        """Map `x`, of shape (N, channel_count, H, W), to a tensor of the same shape."""
        return self.output(self.hidden(x)).add_(x)


class UNet(nn.Module):
    """A U-Net of residual blocks. Each level halves the resolution, for a large receptive field with few weights.

    Args:
        widths: The number of channels at each level, starting at full resolution.
        blocks_down: The number of residual blocks at each level of the encoder.
        blocks_up: The number of residual blocks at each level of the decoder.
        generator: The CPU generator for the initial weights, or None for torch's global generator.

    Attributes:
        down: The encoder's residual blocks, by level.
        up: The decoder's residual blocks, by level.
        downsample: The strided convolutions from each level to the next coarser one.
        upsample: The sub-pixel convolutions from each level to the next finer one.
    """

    def __init__(
        self,
        widths: Sequence[int],
        blocks_down: Sequence[int],
        blocks_up: Sequence[int],
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList()
        for width, block_count in zip(widths, blocks_down, strict=True):
            self.down.append(_build_residual_blocks(block_count, width, generator))

        self.up = nn.ModuleList()
        for width, block_count in zip(widths, blocks_up, strict=True):
            self.up.append(_build_residual_blocks(block_count, width, generator))

        self.downsample = nn.ModuleList()
        for fine_width, coarse_width in pairwise(widths):
            self.downsample.append(Convolution(fine_width, coarse_width, 3, "relu", generator, stride=2))

        # `pixel_shuffle` rearranges each group of 4 output channels into 2×2 pixels.
        self.upsample = nn.ModuleList()
        for fine_width, coarse_width in pairwise(widths):
            self.upsample.append(Convolution(coarse_width, 4 * fine_width, 1, "linear", generator))

    def forward(self, x: Tensor) -> Tensor:
        """Map `x`, of shape (N, widths[0], H, W) for any H and W, to a tensor of the same shape."""
        coarsest_level = len(self.downsample)
        skip_connections = []
        for level in range(coarsest_level):
            x = self.down[level](x)
            skip_connections.append(x)
            x = self.downsample[level](x)

        x = self.down[coarsest_level](x)
        x = self.up[coarsest_level](x)

        for level in reversed(range(coarsest_level)):
            skip_connection = skip_connections.pop()
            height, width = skip_connection.shape[-2:]
            x = nn.functional.pixel_shuffle(self.upsample[level](x), 2)
            x = x[..., :height, :width].add_(skip_connection)  # upsampling makes an odd side one pixel too long
            x = self.up[level](x)
        return x


def _build_residual_blocks(block_count: int, channel_count: int, generator: torch.Generator | None) -> nn.Sequential:
    blocks = [ResidualBlock(channel_count, generator) for _ in range(block_count)]
    return nn.Sequential(*blocks)


def stack_channels(*tensors: Tensor) -> Tensor:
    """Concatenate (N, C, H, W) tensors along C, in the channels-last format in which convolutions are fastest."""
    return torch.cat(tensors, dim=1).contiguous(memory_format=torch.channels_last)
