"""The multilayer perceptron."""

import copy
import re
import zlib
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.errors import require
from bp_torch.nn.activations import Softmax, create_activation
from bp_torch.nn.dropout import Dropout
from bp_torch.nn.init import apply_nguyen_widrow, create_generator, initialize_layer
from bp_torch.settings import validate_fraction

MAX_WEIGHTS = 1_000_000_000
# Elements per tensor. This covers every network that "lm" can train, and keeps the checksum of a large one fast.
CHECKSUM_SAMPLE_SIZE = 5000


class Layer(nn.Module):
    """One fully connected layer of an `MLP`: y = φ(v), where v = Σ wᵢxᵢ + b. `MLP` initializes its parameters.

    Args:
        in_features: The number of inputs.
        out_features: The number of neurons.
        activation: The activation φ.
        bias: Whether the neurons have biases.

    Attributes:
        weight: The weights, of shape (out_features, in_features).
        bias: The biases, of shape (out_features,), or None.
        activation: The activation φ.
        dropout: The dropout module applied to y, or None.
    """

    def __init__(self, in_features: int, out_features: int, activation: nn.Module, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None
        self.activation = activation
        self.dropout: Dropout | None = None

    def compute_net_input(self, x: Tensor) -> Tensor:
        """Compute v, of shape (..., out_features), for `x` of shape (..., in_features)."""
        return nn.functional.linear(x, self.weight, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Compute y, of shape (..., out_features), for `x` of shape (..., in_features)."""
        y = self.activation(self.compute_net_input(x))
        return y if self.dropout is None else self.dropout(y)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]} → {self.weight.shape[0]}, bias={self.bias is not None}"


class MLP(nn.Module):
    """A multilayer perceptron of any depth, such as `MLP([64, 30, 10])`.

    Args:
        sizes: The number of inputs, then the number of neurons in each layer. Two sizes give the single-layer network
            of the delta rule.
        activation: The activation of all hidden layers, as a name or a module, or a list with one per hidden layer.
            A module given for several layers is copied, so layers never share its parameters.
        output: The activation of the output layer, as a name or a module.
        bias: Whether the neurons have biases.
        init: The weight initialization: "auto" (He before a ReLU, otherwise Glorot), "small" (±0.3), "unit" (±1),
            "fan-in" (±2.4 / fan-in), "glorot", "he", "normal", "nguyen-widrow", "zeros", or a number r for ±r.
        dropout: The probability that a hidden unit's output is zeroed in training mode.
        seed: The seed of the initial weights. If None, torch's global generator is used; otherwise it is not advanced.

    Attributes:
        sizes: The number of inputs, then the number of neurons in each layer.
        layers: A `torch.nn.Sequential` of `Layer` modules, from the first hidden layer to the output layer.

    Raises:
        InputError: If an argument is invalid, or the network would have more than 10⁹ weights.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | nn.Module | Sequence[str | nn.Module] = "sigmoid",
        output: str | nn.Module = "sigmoid",
        *,
        bias: bool = True,
        init: str | float = "auto",
        dropout: float = 0.0,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.sizes = _validate_sizes(sizes)
        hidden_layer_count = len(sizes) - 2
        activations = _create_layer_activations(activation, output, hidden_layer_count)
        is_zero_init = re.fullmatch(r"zeros|[-+]?[0.]+", str(init))
        require(
            hidden_layer_count == 0 or not is_zero_init,
            f"init={init!r} makes all hidden units identical, and training cannot break the symmetry; "
            "choose a random init",
        )
        validate_fraction("dropout", dropout)
        self.init = init if isinstance(init, str) else float(init)
        self.dropout = float(dropout)

        self.layers: Any = nn.Sequential()
        for index, (in_features, out_features) in enumerate(pairwise(self.sizes)):
            layer = Layer(in_features, out_features, activations[index], bias)
            if dropout and index < hidden_layer_count:
                layer.dropout = Dropout(self.dropout, index)
            self.layers.append(layer)
        self.reset_parameters(seed)

    def forward(self, x: Tensor) -> Tensor:
        """Compute the network's outputs.

        Args:
            x: The inputs, of shape (..., sizes[0]).

        Returns:
            The outputs after the output activation, of shape (..., sizes[-1]).
        """
        return self.layers(x)

    def logits(self, x: Tensor) -> Tensor:
        """Compute the output layer's net input v.

        Args:
            x: The inputs, of shape (..., sizes[0]).

        Returns:
            The outputs before the output activation, of shape (..., sizes[-1]).
        """
        *hidden_layers, output_layer = self.layers
        for layer in hidden_layers:
            x = layer(x)
        return output_layer.compute_net_input(x)

    def reset_parameters(self, seed: int | None = None) -> None:
        """Reinitialize the weights and biases according to `init`.

        Args:
            seed: The seed of the new weights, or None to use torch's global generator.
        """
        generator = create_generator(seed)
        for layer in self.layers:
            initialize_layer(layer.weight, layer.bias, self.init, layer.activation, generator)
        if self.init == "nguyen-widrow":
            apply_nguyen_widrow(self.layers)
        self.mark_untrained()

    def is_untrained(self) -> bool:
        """Return whether the parameters are unchanged since their initialization.

        The "lm" optimizer rescales the weights of an untrained network to the data. The result is preserved by `to`,
        `copy.deepcopy`, `save` and `load`, and `state_dict` and `load_state_dict`.
        """
        return self._compute_checksum() == self._initial_checksum

    def mark_untrained(self) -> None:
        """Record the current parameters as the initial ones, so that `is_untrained` is true until they change."""
        self._initial_checksum = self._compute_checksum()

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that `save` stores."""
        *hidden_layers, output_layer = self.layers
        return {
            "sizes": self.sizes,
            "activation": [layer.activation for layer in hidden_layers],
            "output": output_layer.activation,
            "bias": output_layer.bias is not None,
            "init": self.init,
            "dropout": self.dropout,
        }

    def _compute_checksum(self) -> int:
        """Compute a CRC-32 of a strided sample of the parameters. A move to another device or to float64 keeps it."""
        checksum = 0
        for parameter in self.parameters():
            if not parameter.is_meta:
                stride = parameter.numel() // CHECKSUM_SAMPLE_SIZE + 1
                sample = parameter.detach().flatten()[::stride]
                checksum = zlib.crc32(sample.float().cpu().numpy().tobytes(), checksum)
        return checksum

    # The initial checksum is stored in the state dict's metadata, where torch stores module versions. A buffer would
    # add a key to the state dict, and existing state dicts would fail to load.

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            local_metadata = destination._metadata[prefix.removesuffix(".")]
            local_metadata.update(init=self.init, initial_checksum=self._initial_checksum)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)
        if local_metadata.get("init") == self.init:  # weights from another `init` count as set by the user
            self._initial_checksum = local_metadata["initial_checksum"]


def _validate_sizes(sizes: Sequence[int]) -> list[int]:
    """Return `sizes` as a list of Python integers, or raise an `InputError`."""
    require(
        len(sizes) >= 2 and all(isinstance(size, Integral) and size > 0 for size in sizes),
        f"sizes must be two or more positive integers, such as [64, 30, 10], got {list(sizes)}",
    )
    sizes = [int(size) for size in sizes]
    weight_count = sum(in_features * out_features for in_features, out_features in pairwise(sizes))
    require(
        weight_count <= MAX_WEIGHTS,
        f"sizes={sizes} gives {weight_count:,} weights, over the limit of {MAX_WEIGHTS:,}; use fewer hidden units",
    )
    return sizes


def _create_layer_activations(
    activation: str | nn.Module | Sequence[str | nn.Module], output: str | nn.Module, hidden_layer_count: int
) -> list[nn.Module]:
    """Create a distinct activation module for each hidden layer and for the output layer."""
    if isinstance(activation, str | nn.Module):
        create_activation(activation)  # rejects an unknown name even if there is no hidden layer
        activation = [activation] * hidden_layer_count
    require(
        len(activation) == hidden_layer_count,
        f"activation has {len(activation)} entries, expected one per hidden layer ({hidden_layer_count}) or a single "
        "activation for all; pass the output layer's as `output`",
    )
    modules: list[nn.Module] = []
    for name_or_module in [*activation, output]:
        module = create_activation(name_or_module)
        is_reused = module in modules  # a reused `nn.PReLU`, for example, would share its weight between layers
        modules.append(copy.deepcopy(module) if is_reused else module)
    require(
        not any(isinstance(module, Softmax) for module in modules[:-1]),
        "activation cannot be softmax in a hidden layer; softmax is valid only as `output`",
    )
    return modules
