"""Levenberg-Marquardt (Hagan and Menhaj 1994), with Bayesian regularization (MacKay 1992; Foresee and Hagan 1997).

Near the current weights, the residuals e = t − o change by −J·Δw, where J = ∂o/∂w is the Jacobian. The step that
minimizes the sum of ½·eᵀe, a penalty ½·λ·w² and a damping term ½·μ·Δw² solves

    (JᵀJ + λ + μ)·Δw = Jᵀe − λ·w

A small μ gives the Gauss-Newton step, and a large μ a short gradient descent step.
"""

from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from bp_torch.optim.base import UpdateRule

INITIAL_MU = 1e-3
MIN_MU = 1e-20
MAX_REJECTED_STEPS = 20  # μ has then increased by a factor of 2²¹⁰, so no further step can succeed
MIN_RELATIVE_GAIN = 1e-12  # a smaller relative decrease of the error is rounding error

# MacKay's estimate of λ is valid only near a minimum. Applied immediately, it would attribute all variance to noise
# and decay the weights to zero, so λ starts small and changes gradually.
INITIAL_DECAY = 1e-3
MAX_DECAY_FACTOR = 2.0  # the largest factor by which λ changes in one step
MIN_NOISE_FRACTION = 0.2  # lower bound of (N − γ) / N; without it, a network that fits every residual drives λ to 0
MIN_RESIDUAL_COUNT = 6  # fewer residuals cannot separate signal from noise, so λ keeps its initial value


class NormalEquations(NamedTuple):
    curvature: Tensor  # JᵀJ; only its lower triangle is valid
    negative_gradient: Tensor  # Jᵀe
    error: float  # ½·eᵀe


class LeastSquaresProblem(Protocol):
    residual_count: int

    def compute_error(self, weights: Tensor) -> float:
        """Compute ½·eᵀe at `weights`."""

    def linearize(self, weights: Tensor) -> NormalEquations:
        """Compute JᵀJ, Jᵀe and ½·eᵀe at `weights`."""


class AcceptedStep(NamedTuple):
    weights: Tensor
    state: Any
    error: float  # ½·eᵀe at `weights`


class LevenbergMarquardt(UpdateRule):
    """A step depends on all weights and samples, so this rule defines `step` instead of `update`.

    Only the `jacobian` engine runs it. With `bayesian=True`, it estimates λ before each step.
    """

    name = "lm"
    defaults: ClassVar = {"batch_size": None, "schedule": "constant", "loss": "squared"}
    unused_settings = ("lr", "momentum", "batch_size", "l1", "schedule", "distort", "dropout")
    is_elementwise = False
    adapts_step_size = True

    class State(NamedTuple):
        mu: float = INITIAL_MU
        decay: float = 0.0  # λ
        effective_weights: float = 0.0  # γ

    def __init__(self, bayesian: bool = False) -> None:
        self.bayesian = bayesian

    def get_curve_values(self, state: State) -> dict[str, float]:
        """Return the values that `History.curves` records for each epoch."""
        if self.bayesian:
            return {"mu": state.mu, "effective_weights": state.effective_weights}
        return {"mu": state.mu}

    def step(self, problem: LeastSquaresProblem, weights: Tensor, state: State) -> AcceptedStep | None:
        """Increase μ until a step decreases the penalized error. Return None at a minimum, where no step does.

        μ is updated as in Nielsen (1999): it decreases by a factor of up to 3 as the gain ratio approaches 1. The gain
        ratio is the actual decrease of the error divided by the decrease that the linear model predicts.
        """
        equations = problem.linearize(weights)
        w = weights.double()
        if self.bayesian:
            state = _maximize_evidence(equations, w, state, problem.residual_count)
        mu, decay = state.mu, state.decay
        negative_gradient = equations.negative_gradient - decay * w if decay else equations.negative_gradient
        penalized_error = equations.error + _compute_penalty(w, decay)

        mu_factor = 2.0
        for _ in range(MAX_REJECTED_STEPS):
            cholesky_factor = _compute_cholesky_factor(equations.curvature, decay + mu)
            if cholesky_factor is not None:
                delta_w = torch.cholesky_solve(negative_gradient.unsqueeze(1), cholesky_factor).view(-1)
                new_weights = (w + delta_w).to(weights.dtype)  # evaluated after rounding to the network's dtype
                new_error = problem.compute_error(new_weights)
                gain = penalized_error - new_error - _compute_penalty(new_weights, decay)
                if gain > MIN_RELATIVE_GAIN * penalized_error:
                    predicted_gain = float(0.5 * delta_w @ (negative_gradient + mu * delta_w))
                    gain_ratio = gain / max(predicted_gain, gain)
                    mu *= max(1 / 3, 1 - (2 * gain_ratio - 1) ** 3)
                    return AcceptedStep(new_weights, state._replace(mu=max(mu, MIN_MU)), new_error)
            mu *= mu_factor
            mu_factor *= 2
        return None


def _compute_penalty(w: Tensor, decay: float) -> float:
    return 0.5 * decay * w.double().square().sum().item() if decay else 0.0


def _compute_cholesky_factor(curvature: Tensor, ridge: float) -> Tensor | None:
    """Compute the Cholesky factor of JᵀJ + ridge·I, or return None if rounding has made that matrix indefinite."""
    matrix = curvature.clone()
    matrix.diagonal().add_(ridge)
    cholesky_factor, error_code = torch.linalg.cholesky_ex(matrix)
    return None if error_code.item() else cholesky_factor


def _maximize_evidence(
    equations: NormalEquations, w: Tensor, state: LevenbergMarquardt.State, residual_count: int
) -> LevenbergMarquardt.State:
    """Move λ toward MacKay's estimate.

    The N residuals determine γ of the P weights, which leaves N − γ degrees of freedom to estimate the noise:

        γ = P − λ·tr (JᵀJ + λ)⁻¹
        noise variance = eᵀe / (N − γ)
        λ = noise variance / weight variance, where weight variance = wᵀw / γ
    """
    decay = state.decay or INITIAL_DECAY  # the initial state has λ = 0, which a multiplicative update cannot increase
    cholesky_factor = _compute_cholesky_factor(equations.curvature, decay)
    squared_norm = w.dot(w).item()
    # Either λ is smaller than the rounding error of JᵀJ, or the targets are pure noise and all weights have decayed.
    if cholesky_factor is None or squared_norm == 0:
        return state._replace(decay=decay)

    effective_weights = max(len(w) - decay * torch.cholesky_inverse(cholesky_factor).trace().item(), 0)
    if residual_count >= MIN_RESIDUAL_COUNT:
        degrees_of_freedom = max(residual_count - effective_weights, 1)
        noise_variance = 2 * equations.error / degrees_of_freedom
        weight_variance = squared_norm / max(effective_weights, 1)
        # A small N − γ is approximately proportional to λ, so this λ gives N − γ = MIN_NOISE_FRACTION·N.
        min_decay = decay * MIN_NOISE_FRACTION * residual_count / degrees_of_freedom
        estimated_decay = max(noise_variance / weight_variance, min_decay)
        decay = min(max(estimated_decay, decay / MAX_DECAY_FACTOR), decay * MAX_DECAY_FACTOR)
    return state._replace(decay=decay, effective_weights=effective_weights)
