"""Gradient descent with momentum, the textbook's update rule: Δw(n) = −η·∂E/∂w + α·Δw(n − 1).

`MomentumRule.update` is the formula. `Momentum.step` calls it on each parameter, and the engines of `fit` compile the
same function for Numba and Triton, so it may use only what `engines/retarget.py` allows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from bp_torch.optim.base import Hyperparameters, UpdateRule, compute_penalty_gradient, validate_hyperparameters


class MomentumRule(UpdateRule):
    """Equation (4) of `backprop.py`: Δw = η·δ·x + α·(the previous Δw), where δ·x = −∂E/∂w."""

    name = "momentum"
    uses_step_count = False

    class State(NamedTuple):
        velocity: Any  # the previous Δw

    @staticmethod
    def update(w: Tensor, gradient: Tensor, state: State, hparams: Hyperparameters) -> tuple[Tensor, tuple[Tensor]]:
        (velocity,) = state
        delta_w = hparams.momentum * velocity - hparams.lr * gradient  # Δw(n) = α·Δw(n − 1) − η·∂E/∂w
        return delta_w, (delta_w,)


class Momentum(torch.optim.Optimizer):
    """Gradient descent with momentum: Δw(n) = −η·∂E/∂w + α·Δw(n − 1), then w += Δw(n).

    The velocity Δw includes the learning rate η. `torch.optim.SGD` applies η after accumulating the velocity, so the
    two are equivalent only while η is constant.

    Args:
        params: The parameters to optimize, or dicts that define parameter groups.
        lr: The learning rate η.
        momentum: The momentum factor α, in [0, 1).
        weight_decay: The L2 penalty λ, which adds ½·λ·w² to E for every parameter, including biases.
        l1: The L1 penalty λ, which adds λ·|w| to E for every parameter, including biases.

    Raises:
        InputError: If an argument is negative or not finite, or `momentum` is 1 or more.
    """

    def __init__(
        self, params: ParamsT, lr: float = 0.1, momentum: float = 0.9, weight_decay: float = 0.0, l1: float = 0.0
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "l1": l1}
        validate_hyperparameters(defaults)
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:  # type: ignore[override]
        """Update each parameter that has a gradient.

        Args:
            closure: A function that evaluates the model, calls `backward` and returns the loss.

        Returns:
            The loss that `closure` returned, or None without a closure.
        """
        with torch.enable_grad():
            loss = closure() if closure else None

        for group in self.param_groups:
            l2, l1 = group["weight_decay"], group["l1"]
            hparams = Hyperparameters(
                lr=group["lr"], schedule=1.0, momentum=group["momentum"], l2=l2, l1=l1, decoupled_decay=0.0, step=None
            )
            for w in group["params"]:
                if w.grad is None:
                    continue
                gradient = w.grad.to_dense()
                if l2 or l1:
                    gradient = gradient + compute_penalty_gradient(w, l2, l1)

                state = self.state[w]
                if "velocity" not in state:
                    state["velocity"] = torch.zeros_like(w)
                delta_w, (velocity,) = MomentumRule.update(w, gradient, MomentumRule.State(state["velocity"]), hparams)
                w += delta_w
                state["velocity"] = velocity
        return loss
