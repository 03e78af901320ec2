"""Fit the blend weights and the calibration temperature to the candidates' out-of-fold outputs."""

import numpy as np
import torch
from torch import Tensor

from bp_torch.nn.ensemble import MIN_PROBABILITY, apply_temperature

SELECTION_ROUND_COUNT = 20
MIN_BLEND_WEIGHT = 0.03  # a smaller contribution does not justify the candidate's size and inference time
TEMPERATURE_GRID = np.geomspace(0.25, 4, 41)

# Shrinking the blend toward the baseline candidate:
MAX_SHRINKAGE_ROW_COUNT = 200
DECISIVE_ERROR_RATIO = 0.2  # no shrinkage if the blend's error is at most this fraction of the baseline's
T_STATISTIC_RANGE = (1.0, 2.5)  # from full shrinkage to none


def compute_squared_errors(outputs: Tensor, targets: Tensor, sample_weights: Tensor) -> Tensor:
    """Return each row's weighted ½Σ(t − o)².

    For classification this is half the Brier score, which is bounded, so that no single row dominates the mean.
    """
    return 0.5 * sample_weights * (targets - outputs).double().square().sum(-1)


def compute_cross_entropies(probabilities: Tensor, targets: Tensor, sample_weights: Tensor) -> Tensor:
    """Return each row's weighted cross-entropy."""
    return -sample_weights * (targets * probabilities.clamp(min=MIN_PROBABILITY).log()).sum(-1)


def blend_outputs(blend_weights: np.ndarray, outputs: Tensor) -> Tensor:
    """Return the weighted sum of `outputs`, which has shape (candidates, rows, outputs), over the candidates."""
    return torch.tensordot(torch.from_numpy(blend_weights).to(outputs), outputs, dims=1)


def fit_blend_weights(outputs: Tensor, targets: Tensor, sample_weights: Tensor) -> np.ndarray:
    """Return the candidates' blend weights by greedy ensemble selection (Caruana et al. 2004).

    Each round selects, with replacement, the candidate that lowers the blend's squared error most. `outputs` has shape
    (candidates, rows, outputs).
    """
    residuals = (sample_weights.sqrt()[:, None] * (targets - outputs)).flatten(1).double()
    gram_matrix = (residuals @ residuals.T).numpy()  # G: a blend with the weights c has the error cᵀGc
    selection_counts = np.zeros(len(outputs))
    for _ in range(SELECTION_ROUND_COUNT):
        # Incrementing cₖ increases cᵀGc by 2(Gc)ₖ + Gₖₖ.
        error_increases = 2 * gram_matrix @ selection_counts + gram_matrix.diagonal()
        selection_counts[error_increases.argmin()] += 1
    return selection_counts / SELECTION_ROUND_COUNT


def shrink_blend_weights(
    blend_weights: np.ndarray, baseline_index: int, outputs: Tensor, targets: Tensor, sample_weights: Tensor
) -> np.ndarray:
    """Move the blend weights toward the candidate at `baseline_index` unless the blend is significantly better.

    On a few dozen rows, selection bias makes the best of many networks and epochs always appear to beat the baseline.
    """
    blend_errors = compute_squared_errors(blend_outputs(blend_weights, outputs), targets, sample_weights)
    baseline_errors = compute_squared_errors(outputs[baseline_index], targets, sample_weights)
    if len(targets) > MAX_SHRINKAGE_ROW_COUNT or blend_errors.mean() <= DECISIVE_ERROR_RATIO * baseline_errors.mean():
        return blend_weights
    improvements = (baseline_errors - blend_errors).numpy()
    if not improvements.any():  # the blend already equals the baseline
        return blend_weights
    t_statistic = improvements.mean() / (improvements.std() / np.sqrt(len(improvements)) + 1e-30)
    retained_fraction = np.interp(t_statistic, T_STATISTIC_RANGE, (0, 1))
    blend_weights = retained_fraction * blend_weights
    blend_weights[baseline_index] += 1 - retained_fraction
    blend_weights[blend_weights < MIN_BLEND_WEIGHT] = 0
    return blend_weights / blend_weights.sum()


def fit_temperature(probabilities: Tensor, targets: Tensor, sample_weights: Tensor) -> float:
    """Return the temperature in `TEMPERATURE_GRID` with the lowest cross-entropy.

    As in Platt scaling, the targets are smoothed by one pseudo-observation. Otherwise a few rows that are all
    classified correctly would select the lowest temperature.
    """
    row_count, class_count = targets.shape
    smoothed_targets = (row_count * targets + 1 / class_count) / (row_count + 1)
    losses = []
    for temperature in TEMPERATURE_GRID:
        calibrated = apply_temperature(probabilities, temperature)
        losses.append(float(compute_cross_entropies(calibrated, smoothed_targets, sample_weights).mean()))
    return float(TEMPERATURE_GRID[np.argmin(losses)])
