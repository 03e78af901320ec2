"""Bound the influence of gross errors in a regression's targets, such as a lost decimal point.

Minimizing the squared error to targets whose residuals are clipped is one step of minimizing the Huber loss (Huber
1964). The threshold is an order statistic that moves into the tail as the row count grows, so the fit converges to the
mean, not to the median, of a skewed target.
"""

import math

import numpy as np

THRESHOLD_FACTOR = 4  # times the order statistic: about 9 standard deviations of Gaussian noise
MIN_ERROR_REDUCTION = 0.25  # of the squared error; a smaller excess is an ordinary heavy tail, and is not clipped


def winsorize_targets(targets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return a copy of (rows, targets) `targets` in which gross errors are moved toward `predictions`."""
    residuals = targets.astype(np.float64) - predictions
    clipped_residuals = clip_residuals(residuals, targets)
    inlier_mask = clipped_residuals == residuals
    # The gross error may be the prediction, so a target does not follow it out of the other targets' range.
    inliers = np.where(inlier_mask, targets, np.nan)
    clipped_targets = (predictions + clipped_residuals).clip(np.nanmin(inliers, 0), np.nanmax(inliers, 0))
    return np.where(inlier_mask, targets, clipped_targets).astype(targets.dtype)


def clip_residuals(residuals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the (rows, targets) `residuals` of `targets`, with the gross errors clipped."""
    thresholds = np.array([_compute_threshold(*columns) for columns in zip(residuals.T, targets.T, strict=True)])
    return residuals.clip(-thresholds, thresholds)


def _compute_threshold(residuals: np.ndarray, targets: np.ndarray) -> float:
    """Return the size above which one target's (rows,) residuals are gross errors, or infinity if none is."""
    # In a target that is mostly zero, only the other rows show how large an ordinary residual is.
    sizes = np.sort(np.abs(residuals[targets != np.median(targets)]))
    max_outlier_count = math.ceil(math.sqrt(len(sizes)) / 2)
    if max_outlier_count >= len(sizes):
        return math.inf
    threshold = THRESHOLD_FACTOR * sizes[-max_outlier_count - 1]
    clipped_error = np.square(residuals.clip(-threshold, threshold)).sum()
    return threshold if clipped_error < (1 - MIN_ERROR_REDUCTION) * np.square(residuals).sum() else math.inf
