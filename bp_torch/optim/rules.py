"""Adam, AdamW and Rprop, and the registry of all update rules. The textbook's rule is in `momentum.py`.

The engines call a rule's `update`, and the kernels compile it with `xp` replaced by their own arithmetic, so it may
use only what `engines/retarget.py` allows.
"""

from typing import Any, ClassVar, NamedTuple

import torch as xp
from torch import Tensor

from bp_torch.optim.base import Hyperparameters, UpdateRule
from bp_torch.optim.levenberg_marquardt import LevenbergMarquardt
from bp_torch.optim.momentum import MomentumRule


class Adam(UpdateRule):
    """Adam (Kingma and Ba 2015): Δw = −η·(moving average of the gradient) / (its moving root mean square).

    β₁ is `momentum`. β₂ = 0.999 and ε = 1e-8, as in `torch.optim.Adam`.
    """

    name = "adam"
    defaults: ClassVar = {"lr": 0.003, "momentum": 0.9}

    class State(NamedTuple):
        exp_avg: Any
        exp_avg_sq: Any

    @staticmethod
    def update(
        w: Tensor, gradient: Tensor, state: State, hparams: Hyperparameters
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        beta1, beta2, epsilon = hparams.momentum, 0.999, 1e-8
        exp_avg, exp_avg_sq = state
        exp_avg = beta1 * exp_avg + (1 - beta1) * gradient
        exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * gradient * gradient
        # Both averages are initialized to zero, which biases them low in the first steps.
        bias_correction1 = 1 / (1 - xp.pow(beta1, hparams.step))
        bias_correction2 = 1 / (1 - xp.pow(beta2, hparams.step))
        direction = bias_correction1 * exp_avg / (xp.sqrt(bias_correction2 * exp_avg_sq) + epsilon)
        delta_w = -hparams.lr * (direction + hparams.decoupled_decay * w)
        return delta_w, (exp_avg, exp_avg_sq)


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019): each step also subtracts η·`weight_decay`·w."""

    name = "adamw"
    decouples_decay = True


class Rprop(UpdateRule):
    """Resilient propagation (Riedmiller and Braun 1993), in Igel and Hüsken's iRprop⁻ variant, as `torch.optim.Rprop`.

    Each weight moves against the sign of its gradient by its own step size, which is initialized to η. The step size
    increases while the gradient keeps its sign, and decreases when the sign changes. A schedule scales Δw.
    """

    name = "rprop"
    defaults: ClassVar = {"lr": 0.01, "batch_size": None, "schedule": "constant", "weight_decay": 0.0}
    unused_settings = ("momentum",)
    adapts_step_size = True

    class State(NamedTuple):
        prev: Any  # the previous gradient, under the key that `torch.optim.Rprop` uses
        step_size: Any

    @staticmethod
    def update(
        w: Tensor, gradient: Tensor, state: State, hparams: Hyperparameters
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        increase_factor, decrease_factor = 1.2, 0.5
        min_step_size, max_step_size = 1e-6, 50.0
        previous_gradient, step_size = state
        step_size = xp.where(step_size > 0, step_size, hparams.lr)  # the state is 0 before the first step
        sign_product = xp.sign(gradient) * xp.sign(previous_gradient)
        step_size = xp.where(sign_product > 0, increase_factor * step_size, step_size)
        step_size = xp.where(sign_product < 0, decrease_factor * step_size, step_size)
        step_size = xp.clamp(step_size, min_step_size, max_step_size)
        gradient = xp.where(sign_product < 0, 0.0, gradient)  # the last step overshot a minimum, so skip this one
        delta_w = -hparams.schedule * step_size * xp.sign(gradient)
        return delta_w, (gradient, step_size)


# The registry. The `optimizer` setting, the engines and the tests all read it.
RULES: dict[str, UpdateRule] = {
    rule.name: rule for rule in (MomentumRule(), Adam(), AdamW(), Rprop(), LevenbergMarquardt())
}
ELEMENTWISE_RULES = [rule for rule in RULES.values() if rule.is_elementwise]
