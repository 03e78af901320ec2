"""Add, remove and rank the units of the last hidden layer, and estimate their number by the textbook's formulas."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.errors import InputError, require
from bp_torch.nn.init import create_generator, initialize_layer
from bp_torch.nn.inspection import temporary_mode
from bp_torch.nn.mlp import MLP
from bp_torch.training.data import as_tensor

MAX_STATISTICS_SAMPLES = 20_000  # sufficient to estimate the mean and the variance of a unit's output


def hidden_formulas(inputs: int, outputs: int, samples: int, a: int = 10) -> tuple[int, int, int]:
    """Estimate the size of a hidden layer by the textbook's three formulas.

    Args:
        inputs: The number of inputs, n.
        outputs: The number of outputs, m.
        samples: The number of training samples, k.
        a: The constant of the second formula, from 1 to 10.

    Returns:
        Three sizes: the smallest h with Σᵢ₌₀ⁿ C(h, i) > k; √(n + m) + a, rounded; and log₂ n, rounded and at least 1.

    Raises:
        InputError: If a count is below 1, or `a` is out of range.
    """
    for name, count in (("inputs", inputs), ("outputs", outputs), ("samples", samples)):
        require(count >= 1, f"{name} must be at least 1, got {count}")
    require(1 <= a <= 10, f"a must be from 1 to 10, got {a}")
    h = 1
    while sum(math.comb(h, i) for i in range(min(inputs, h) + 1)) <= samples:
        h += 1
    return h, round(math.sqrt(inputs + outputs)) + a, max(1, round(math.log2(inputs)))


def require_hidden_layer(net: nn.Module) -> None:
    """Raise `InputError` unless `net` is an `MLP` with at least one hidden layer."""
    expected = "growing and pruning need an MLP with a hidden layer"
    if not isinstance(net, MLP):
        raise InputError(f"{expected}, but net is a {type(net).__name__}")
    require(len(net.sizes) > 2, f"{expected}, but net.sizes is {net.sizes}")


def load_resized_state(net: MLP, state_dict: dict[str, Tensor]) -> None:
    """Load the parameters in `state_dict`, and resize the last hidden layer of `net` to match them."""
    for key, values in state_dict.items():
        module_name, _, tensor_name = key.rpartition(".")
        module = net.get_submodule(module_name)
        if isinstance(getattr(module, tensor_name), nn.Parameter):
            _replace_parameter(module, tensor_name, values)
    net.sizes[-2] = len(net.layers[-2].weight)


@torch.no_grad()
def add_unit(net: MLP, seed: int | None = None) -> None:
    """Append a unit to the last hidden layer, in place.

    Its incoming weights are drawn by `net.init`. Its outgoing weights are zero, so the outputs do not change. The
    resized parameters are new objects, so create any optimizer afterward.

    Args:
        net: An `MLP` with at least one hidden layer.
        seed: The seed for the incoming weights. By default they are drawn from torch's global generator.

    Raises:
        InputError: If `net` is not an `MLP` with a hidden layer.
    """
    require_hidden_layer(net)
    hidden_layer, output_layer = net.layers[-2], net.layers[-1]
    weight = hidden_layer.weight.new_empty(1, net.sizes[-3])
    bias = hidden_layer.weight.new_empty(1)
    initialize_layer(weight, bias, net.init, hidden_layer.activation, create_generator(seed))
    _replace_parameter(hidden_layer, "weight", torch.cat([hidden_layer.weight, weight]))
    if hidden_layer.bias is not None:
        _replace_parameter(hidden_layer, "bias", torch.cat([hidden_layer.bias, bias]))
    _replace_parameter(output_layer, "weight", nn.functional.pad(output_layer.weight, (0, 1)))
    net.sizes[-2] += 1


@torch.no_grad()
def remove_units(net: MLP, units: Sequence[int], inputs: Any) -> None:
    """Remove units from the last hidden layer, in place.

    If `net` has biases, the mean contribution of the removed units is added to the output layer's biases. The
    resized parameters are new objects, so create any optimizer afterward.

    Args:
        net: An `MLP` with at least one hidden layer.
        units: The indices of the units to remove.
        inputs: The samples over which the units' mean outputs are computed, of shape (N, features).

    Raises:
        InputError: If `net` is not an `MLP` with a hidden layer, or no unit would remain.
    """
    require_hidden_layer(net)
    hidden_layer, output_layer = net.layers[-2], net.layers[-1]
    keep_mask = torch.ones(net.sizes[-2], dtype=torch.bool, device=hidden_layer.weight.device)
    keep_mask[list(units)] = False
    require(keep_mask.any(), f"units lists all {net.sizes[-2]} hidden units; at least one must remain")
    if hidden_layer.bias is not None:
        _, means = _compute_unit_statistics(net, inputs)
        mean_contribution = output_layer.weight[:, ~keep_mask] @ means[~keep_mask]
        _replace_parameter(output_layer, "bias", output_layer.bias + mean_contribution)
        _replace_parameter(hidden_layer, "bias", hidden_layer.bias[keep_mask])
    _replace_parameter(hidden_layer, "weight", hidden_layer.weight[keep_mask])
    _replace_parameter(output_layer, "weight", output_layer.weight[:, keep_mask])
    net.sizes[-2] = len(hidden_layer.weight)


@torch.no_grad()
def compute_saliency(net: MLP, inputs: Any) -> Tensor:
    """Return, per unit of the last hidden layer, its output variance times the sum of its squared outgoing weights."""
    variances, _ = _compute_unit_statistics(net, inputs)
    return variances * net.layers[-1].weight.square().sum(0)


def _compute_unit_statistics(net: MLP, inputs: Any) -> tuple[Tensor, Tensor]:
    """Return the variance and the mean of each output of the last hidden layer, over a subsample of `inputs`."""
    inputs = as_tensor(inputs, "inputs")
    stride = math.ceil(len(inputs) / MAX_STATISTICS_SAMPLES)
    subsample = inputs[::stride].to(net.layers[0].weight)
    with temporary_mode(net, training=False):
        return torch.var_mean(net.layers[:-1](subsample), 0, correction=0)


def _replace_parameter(module: nn.Module, name: str, values: Tensor) -> None:
    """Replace a parameter by a copy of `values`, of any shape, with the same device, dtype and `requires_grad`."""
    old_parameter = getattr(module, name)
    new_values = values.to(old_parameter, copy=True).contiguous()
    setattr(module, name, nn.Parameter(new_values, old_parameter.requires_grad))
