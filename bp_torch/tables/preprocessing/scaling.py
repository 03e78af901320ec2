"""Compute the means and scales that standardize a table's inputs and targets."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.runs.split import Split
from bp_torch.tables.preprocessing.outliers import find_outliers

CHUNK_VALUES = 4_000_000  # values converted to float64 at a time, to bound memory use
# A sparse input has a small standard deviation, so its nonzero values would get z-scores that make training diverge.
MAX_STANDARD_SCORE = 8.0
OUTLIER_Z_SCORE = 10.0  # outliers are clamped to this; it is above MAX_STANDARD_SCORE, so they remain distinct

# float32 has seven significant digits, so at this ratio three digits remain for the differences between values.
MAX_MEAN_TO_STD_RATIO = 1e4
# These limits are well within float32's range of 1e±38.
MAX_STD = 1e30
MIN_STD = 1e-30


class Scaling(NamedTuple):
    """How a `Predictor` scales and bounds its inputs and outputs."""

    buffers: dict[str, Tensor]
    input_limit: float | None = None  # None unless an input has outliers
    robust_target_buffers: dict[str, Tensor] | None = None  # computed without the targets' outliers, if there are any
    nonnegative_targets: list[bool] | None = None


def compute_scaling(train: Split, all_samples: Split) -> Scaling:
    """Return the scaling of a model that is trained on `train`, and then on `all_samples`.

    Outliers among the inputs are left out of the statistics and clamped instead, so that they do not compress the range
    of the other values.
    """
    typical_inputs = _mask_outliers(all_samples.inputs)
    if typical_inputs is None:
        scaling = Scaling(compute_input_scaling(all_samples.inputs, MAX_STANDARD_SCORE))
    else:
        scaling = Scaling(compute_input_scaling(typical_inputs, MAX_STANDARD_SCORE), input_limit=OUTLIER_Z_SCORE)
    if train.labels is not None:
        return scaling
    typical_targets = _mask_outliers(train.targets)
    nonnegative_targets = (all_samples.targets >= 0).all(0).tolist()
    return scaling._replace(
        buffers=scaling.buffers | compute_target_scaling(train.targets),
        robust_target_buffers=None if typical_targets is None else compute_target_scaling(typical_targets),
        nonnegative_targets=nonnegative_targets if any(nonnegative_targets) else None,
    )


def needs_float64(mean: np.ndarray, std: np.ndarray) -> bool:
    """Return whether float32 lacks the precision (as for timestamps) or the range for values with these statistics."""
    loses_precision = np.abs(mean) > MAX_MEAN_TO_STD_RATIO * std
    is_out_of_range = (std > MAX_STD) | (std < MIN_STD)
    return bool(np.any(loses_precision | is_out_of_range))


def _mask_outliers(data: Tensor) -> Tensor | None:
    """Return a copy of (rows, columns) `data` with NaN for each outlier, or None if there is no outlier."""
    masked_data = None
    for index, values in enumerate(data.numpy().T):
        outlier_mask = find_outliers(values)
        if outlier_mask.any():
            masked_data = data.clone() if masked_data is None else masked_data
            masked_data[outlier_mask, index] = math.nan
    return masked_data


def compute_input_scaling(inputs: Tensor, limit: float) -> dict[str, Tensor]:
    """Return a `Predictor`'s input scaling buffers, such that no z-score exceeds `limit`.

    Binary features keep a scale of 1, since standardization would give a rare 1 a very large value.
    """
    mean, scale = _compute_mean_and_scale(inputs, limit, scale_binary=False)
    return {"input_mean": mean, "input_scale": scale}


def compute_target_scaling(targets: Tensor) -> dict[str, Tensor]:
    """Return a `Predictor`'s target scaling buffers for a regression."""
    mean, scale = _compute_mean_and_scale(targets, math.inf, scale_binary=True)
    return {"target_mean": mean, "target_scale": scale}


def _compute_mean_and_scale(data: Tensor, max_z_score: float, scale_binary: bool) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation of each column of (rows, columns) `data`, ignoring NaN.

    The scale is raised where a z-score would exceed `max_z_score`. A constant column has a scale of 1.
    """
    columns_per_chunk = max(1, CHUNK_VALUES // len(data))
    means, scales = [], []
    for chunk in data.split(columns_per_chunk, dim=1):
        chunk = chunk.double()
        mean = chunk.nanmean(0)
        std = (chunk - mean).square().nanmean(0).sqrt()
        max_deviation = (chunk - mean).abs().nan_to_num().amax(0)
        scale = std.maximum(max_deviation / max_z_score)
        unscaled_mask = scale == 0
        if not scale_binary:
            unscaled_mask |= ((chunk == 0) | (chunk == 1) | chunk.isnan()).all(0)
        means.append(mean)
        scales.append(torch.where(unscaled_mask, 1.0, scale))

    mean, scale = torch.cat(means), torch.cat(scales)
    dtype = torch.float64 if needs_float64(mean.numpy(), scale.numpy()) else torch.float32
    return mean.to(dtype), scale.to(dtype)
