"""Weight initialization."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.errors import InputError, require
from bp_torch.nn.activations import ReLU

# The bound r of each uniform distribution on [−r, r], as a function of a layer's fan-in and fan-out.
UNIFORM_BOUNDS: dict[str, Callable[[int, int], float]] = {
    "small": lambda fan_in, fan_out: 0.3,
    "unit": lambda fan_in, fan_out: 1.0,
    "fan-in": lambda fan_in, fan_out: 2.4 / fan_in,
    "glorot": lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out)),
    "he": lambda fan_in, fan_out: math.sqrt(6 / fan_in),
    "zeros": lambda fan_in, fan_out: 0.0,
}
INIT_NAMES = ("auto", *UNIFORM_BOUNDS, "normal", "nguyen-widrow")
NGUYEN_WIDROW_FACTOR = 0.7  # below 1, so that the active regions of neighboring units overlap


def create_generator(seed: int | None) -> torch.Generator | None:
    """Create a CPU generator with `seed`. For None, return None, which selects torch's global generator."""
    return None if seed is None else torch.Generator().manual_seed(int(seed))


@torch.no_grad()
def initialize_layer(
    weight: Tensor,
    bias: Tensor | None,
    init: str | float,
    activation: nn.Module | None,
    generator: torch.Generator | None,
) -> None:
    """Initialize `weight` and `bias` in place. Sampling is on the CPU, so a seed gives equal values on every device.

    "auto" is He initialization before a ReLU and Glorot initialization otherwise. Those two set the biases to zero;
    the textbook's schemes sample a bias like any other weight.
    """
    if weight.is_meta:  # a meta tensor has no storage, and sampling its values on the CPU would allocate them
        return
    initialize_stacked_layers(weight[None], None if bias is None else bias[None], init, activation, [generator])


@torch.no_grad()
def initialize_stacked_layers(
    weights: Tensor,
    biases: Tensor | None,
    init: str | float,
    activation: nn.Module | None,
    generators: Sequence[torch.Generator | None],
) -> None:
    """Apply `initialize_layer` to one layer of several networks. The first dimension has one entry per generator."""
    if init in ("auto", "nguyen-widrow"):  # `apply_nguyen_widrow` then rescales these weights
        init = "he" if isinstance(activation, ReLU | nn.ReLU) else "glorot"
    fan_out, fan_in = weights.shape[1], weights[0, 0].numel()
    weights.copy_(_sample_values(weights.shape, init, fan_in, fan_out, generators))
    if biases is None:
        return
    if init in ("glorot", "he"):
        biases.zero_()
    else:
        biases.copy_(_sample_values(biases.shape, init, fan_in, fan_out, generators))


def _sample_values(
    shape: torch.Size, init: str | float, fan_in: int, fan_out: int, generators: Sequence[torch.Generator | None]
) -> Tensor:
    values = torch.empty(shape, dtype=torch.float32, device="cpu")
    bound = None if init == "normal" else _compute_uniform_bound(init, fan_in, fan_out)
    for network_values, generator in zip(values, generators, strict=True):
        if bound is None:
            network_values.normal_(generator=generator)
        else:
            network_values.uniform_(-bound, bound, generator=generator)
    return values


def _compute_uniform_bound(init: str | float, fan_in: int, fan_out: int) -> float:
    if isinstance(init, str) and init in UNIFORM_BOUNDS:
        return UNIFORM_BOUNDS[init](fan_in, fan_out)
    try:
        bound = float(init)
    except ValueError:
        raise InputError(f"unknown init {init!r}; choose one of {', '.join(INIT_NAMES)}, or a number") from None
    require(0 <= bound < math.inf, f"a numeric init is a uniform bound and must be finite and 0 or more, got {init}")
    return bound


@torch.no_grad()
def apply_nguyen_widrow(layers: Sequence[Any], inputs: Tensor | None = None) -> None:
    """Rescale random weights so that each hidden layer's active regions cover its inputs (Nguyen and Widrow 1990).

    Each unit's weight vector keeps its direction. For n inputs and H units its norm becomes 0.7·ⁿ√H, and the biases
    space the units evenly. That norm is for tanh, whose active region is −1 ≤ v ≤ 1; it is multiplied by the
    activation's `active_region`. The input range is that of `inputs`, or [−1, 1] if `inputs` is None.
    """
    first_weight = layers[0].weight
    if first_weight.is_meta:
        return
    if inputs is None:
        input_max = first_weight.new_ones(first_weight.shape[1])
        input_min = -input_max
    else:
        input_min, input_max = inputs.amin(0), inputs.amax(0)

    for layer in list(layers)[:-1]:
        unit_count, fan_in = layer.weight.shape
        norm = NGUYEN_WIDROW_FACTOR * unit_count ** (1 / fan_in) * getattr(layer.activation, "active_region", 1.0)
        weight = norm * nn.functional.normalize(layer.weight)
        center, radius = (input_max + input_min) / 2, (input_max - input_min) / 2
        # A constant input has radius 0. Dividing by its magnitude instead, or by 1 if that is larger, keeps w·x small.
        layer.weight.copy_(weight / torch.where(radius > 0, radius, center.abs().clamp(min=1)))
        if layer.bias is not None:
            positions = torch.linspace(-1, 1, unit_count).to(weight) if unit_count > 1 else 0
            # A unit is centered at x = −b/w. Including the sign of w in b keeps the centers distinct for either sign.
            layer.bias.copy_(norm * positions * weight[:, 0].sign() - layer.weight @ center)

        lower_bound, upper_bound = getattr(layer.activation, "bounds", (-1, 1))
        input_min = weight.new_full((unit_count,), max(lower_bound, -norm))
        input_max = weight.new_full((unit_count,), min(upper_bound, norm))
