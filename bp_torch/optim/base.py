"""The interface of an update rule."""

import math
from typing import Any, ClassVar, NamedTuple

import torch as xp
from torch import Tensor

from bp_torch.errors import require


class Hyperparameters(NamedTuple):
    """The hyperparameters of one optimizer step. Each is a float, or a tensor with one row per network."""

    lr: Any  # the learning rate η, multiplied by `schedule`
    schedule: Any  # the factor of the learning rate schedule
    momentum: Any  # α
    l2: Any
    l1: Any
    decoupled_decay: Any
    step: Any  # the step count, starting at 1


def validate_hyperparameters(values: dict[str, float]) -> None:
    """Raise an `InputError` unless an optimizer's arguments are finite and non-negative, and `momentum` is below 1."""
    require(0 <= values["momentum"] < 1, f"momentum must be at least 0 and below 1, got {values['momentum']}")
    for name, value in values.items():
        require(0 <= value < math.inf, f"{name} must be 0 or more, got {value}")


def compute_penalty_gradient(w: Tensor, l2: Any, l1: Any) -> Tensor:
    """Compute the gradient of ½·l2·w² + l1·|w|. The caller adds it to ∂E/∂w before calling the rule's `update`."""
    return l2 * w + l1 * xp.sign(w)


class UpdateRule:
    """A formula that computes the weight change Δw from the gradient, with its state and default settings."""

    name: ClassVar[str]
    State: ClassVar[Any]  # a NamedTuple of the optimizer state per weight, initialized to zeros
    defaults: ClassVar[dict[str, Any]] = {}  # overrides of the default settings, which are tuned for momentum
    unused_settings: ClassVar[tuple[str, ...]] = ()  # settings that do not apply to the rule and are rejected
    is_elementwise: ClassVar[bool] = True  # whether the rule defines `update`, which treats each weight independently
    uses_step_count: ClassVar[bool] = True  # whether `update` reads `hparams.step`
    decouples_decay: ClassVar[bool] = False  # whether `weight_decay` is passed as `decoupled_decay` instead of `l2`
    adapts_step_size: ClassVar[bool] = False  # whether it adapts step sizes by comparing steps on the same samples

    @staticmethod
    def update(w: Tensor, gradient: Tensor, state: Any, hparams: Hyperparameters) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return Δw and the new state, given the weights, ∂E/∂w and the previous state."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.name

    def split_weight_decay(self, weight_decay: Any) -> tuple[Any, Any]:
        """Return the fields `l2` and `decoupled_decay` of `Hyperparameters`: one is `weight_decay`, the other 0."""
        zero = 0 * weight_decay  # keeps the type and shape
        return (zero, weight_decay) if self.decouples_decay else (weight_decay, zero)
