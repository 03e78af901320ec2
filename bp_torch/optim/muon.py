"""Muon (Jordan et al. 2024): Nesterov momentum with an orthogonalized update for each layer.

A few singular directions dominate the gradient of a convolution and limit the learning rate. Orthogonalization gives
every direction a similar step size. See https://kellerjordan.github.io/posts/muon/.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from bp_torch.optim.base import validate_hyperparameters
from bp_torch.optim.optimizers import ParameterwiseOptimizer

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # chosen to increase small singular values quickly
NEWTON_SCHULZ_STEPS = 4
EPSILON = 1e-12  # prevents division by a zero norm


class Muon(ParameterwiseOptimizer):
    """Nesterov momentum with an orthogonalized update for each layer (Jordan et al. 2024).

    Each step sets v = α·v − ∂E/∂w, and then Δw = η·(orthogonalize(α·v − ∂E/∂w) − λ·w).

    Unlike the published algorithm, it first clips the norm of each gradient to the norm of the velocity v. It accepts
    parameters of any shape: a convolution kernel is flattened to a matrix, and the update of a bias is normalized.

    Args:
        params: The parameters to optimize, or dicts that define parameter groups.
        lr: The learning rate η.
        momentum: The momentum factor α, in [0, 1).
        weight_decay: The decoupled weight decay λ.

    Raises:
        InputError: If an argument is negative or not finite, or `momentum` is 1 or more.
    """

    def __init__(self, params: ParamsT, lr: float = 0.01, momentum: float = 0.95, weight_decay: float = 0.05) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        validate_hyperparameters(defaults)
        super().__init__(params, defaults)

    def _update_parameter(self, w: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        if "velocity" not in self.state[w]:
            self.state[w]["velocity"] = torch.zeros_like(w)
        velocity = self.state[w]["velocity"]
        # The velocity's norm is about three times a typical gradient's, so clipping affects only outlier batches.
        gradient = _clip_norm(gradient, velocity.norm())
        velocity.mul_(group["momentum"]).sub_(gradient)  # in place, so that a CUDA graph can replay it
        direction = orthogonalize(group["momentum"] * velocity - gradient)
        w += group["lr"] * (direction - group["weight_decay"] * w)


def _clip_norm(gradient: Tensor, max_norm: Tensor) -> Tensor:
    """Scale `gradient` down to a norm of at most `max_norm`. A `max_norm` of 0, as in the first step, is no limit."""
    scale = (max_norm / (gradient.norm() + EPSILON)).clamp(max=1)
    return gradient * torch.where(max_norm > 0, scale, 1)


def orthogonalize(direction: Tensor) -> Tensor:
    """Return a tensor with the singular vectors of `direction` and singular values near 1."""
    if direction.ndim <= 1:  # a bias update is only normalized, to norm ½
        return direction / (2 * direction.norm() + EPSILON)

    matrix = direction.flatten(1)  # (output channels, input channels × kernel area)
    matrix = matrix / (matrix.norm() + EPSILON)  # bounds every singular value by 1
    row_count, column_count = matrix.shape
    if row_count > column_count:  # the transpose has the smaller Gram matrix
        return _iterate_newton_schulz(matrix.T).T.reshape(direction.shape)
    return _iterate_newton_schulz(matrix).reshape(direction.shape)


def _iterate_newton_schulz(x: Tensor) -> Tensor:
    """Iterate X ← aX + b(XXᵀ)X + c(XXᵀ)²X, which maps each singular value σ to aσ + bσ³ + cσ⁵."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
