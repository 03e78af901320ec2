import pytest
import torch

from bp_torch.nn import Convolution, PointwiseConvolution
from bp_torch.nn.init import create_generator


def compute_output_and_gradients(layer, x):
    layer.bias.data = torch.linspace(-1, 1, 4)
    y = layer(x)
    return y, torch.autograd.grad(y.square().sum(), list(layer.parameters()))


@pytest.mark.parametrize(("channels_first", "expected_strides"), [(False, (168, 1, 28, 4)), (True, (168, 42, 7, 1))])
@pytest.mark.parametrize("input_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_pointwise_convolution_matches_convolution_in_the_requested_memory_format(
    batch_size, input_format, channels_first, expected_strides
):
    pointwise = PointwiseConvolution(5, 4, "relu", create_generator(0), channels_first=channels_first)
    reference = Convolution(5, 4, 1, "relu", create_generator(0))
    x = torch.randn(batch_size, 5, 6, 7, generator=create_generator(1)).contiguous(memory_format=input_format)
    y, gradients = compute_output_and_gradients(pointwise, x)
    torch.testing.assert_close((y, gradients), compute_output_and_gradients(reference, x))
    assert y.stride() == expected_strides
