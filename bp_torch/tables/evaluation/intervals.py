"""90% prediction intervals from out-of-fold residuals, by conformal prediction (Vovk et al. 2005).

Errors often grow with the predicted value, so each residual is normalized by the mean absolute residual of similar
predictions.
"""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from bp_torch.io.predictor_metadata import PredictionInterval
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_outputs

TAIL_PROBABILITY = 0.05  # of a target beyond each bound
ROWS_PER_KNOT = 100
MAX_KNOTS = 8
MAX_QUANTILE_ROWS = 10_000
MIN_RELATIVE_SCALE = 0.01  # the lower limit of the residual scale at a knot, relative to the mean over all knots


def fit_interval(predictions: np.ndarray, targets: np.ndarray) -> PredictionInterval:
    """Calibrate the margins on (rows,) out-of-fold predictions and their targets."""
    predictions = predictions.astype(np.float64)
    residuals = targets - predictions
    knot_count = int(np.clip(len(residuals) // ROWS_PER_KNOT, 1, MAX_KNOTS))
    bins = np.array_split(predictions.argsort(), knot_count)
    knots = np.array([np.median(predictions[row_indices]) for row_indices in bins])
    scales = np.array([np.abs(residuals[row_indices]).mean() for row_indices in bins])
    if not scales.any():
        return PredictionInterval(knots.tolist(), scales.tolist(), scales.tolist())
    scales = scales.clip(min=MIN_RELATIVE_SCALE * scales.mean())
    knots, scales = _add_extrapolation_knots(knots, scales, predictions)

    scores = np.sort(residuals / np.interp(predictions, knots, scales))
    # By exchangeability, a new score is equally likely to fall in each of the n + 1 gaps around n scores.
    rank = max(int(TAIL_PROBABILITY * (len(scores) + 1)), 1)
    lower_score, upper_score = max(-scores[rank - 1], 0), max(scores[-rank], 0)
    return PredictionInterval(knots.tolist(), (lower_score * scales).tolist(), (upper_score * scales).tolist())


def compute_central_ranges(features: np.ndarray) -> list[list[float] | None]:
    """Return the 5% and 95% quantiles of each feature, or None for a feature with missing training values."""
    stride = len(features) // MAX_QUANTILE_ROWS + 1
    ranges = np.quantile(features[::stride], [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=0).T.tolist()
    missing_mask = np.isnan(features).any(0)
    return [None if has_missing else bounds for bounds, has_missing in zip(ranges, missing_mask, strict=True)]


def compute_intervals(predictor: Predictor, predictions: np.ndarray, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper bounds, each of shape (rows, targets).

    The residuals do not reflect a missing value in a feature that was never missing in training. For such a value,
    the model is evaluated at both ends of the feature's central range, and the changes in the prediction are added
    to the margins in quadrature, as independent errors.
    """
    intervals, central_ranges = predictor.metadata.intervals, predictor.metadata.central_ranges
    assert intervals is not None
    assert central_ranges is not None
    squared_lower_margins = np.zeros(predictions.shape)
    squared_upper_margins = np.zeros(predictions.shape)
    for target_index, interval in enumerate(intervals):
        lower_margins, upper_margins = interval.compute_margins(predictions[:, target_index])
        squared_lower_margins[:, target_index] = lower_margins**2
        squared_upper_margins[:, target_index] = upper_margins**2

    missing_mask = features.isnan()
    for feature_index in missing_mask.any(0).nonzero().flatten().tolist():
        row_mask = missing_mask[:, feature_index].numpy()
        for fill_value in central_ranges[feature_index] or ():
            imputed = features[row_mask]
            imputed[:, feature_index] = fill_value
            change = (compute_outputs(predictor, imputed).numpy() - predictions[row_mask]).astype(np.float64)
            squared_lower_margins[row_mask] += change.clip(max=0) ** 2
            squared_upper_margins[row_mask] += change.clip(min=0) ** 2

    low = (predictions - np.sqrt(squared_lower_margins)).astype(predictions.dtype)
    high = (predictions + np.sqrt(squared_upper_margins)).astype(predictions.dtype)
    low, high = np.nextafter(low, -np.inf), np.nextafter(high, np.inf)  # round outward, so the cast never narrows it
    if predictor.nonnegative_targets is not None:
        low = np.where(predictor.nonnegative_targets, low.clip(min=0), low)
    return low, high


def compute_interval_columns(
    predictor: Predictor, prediction_columns: Mapping[str, np.ndarray], features: Tensor
) -> dict[str, np.ndarray]:
    """Return `low` and `high` columns for `prediction` or each `prediction_<name>`, if the model has intervals."""
    if predictor.metadata.intervals is None:
        return {}
    low, high = compute_intervals(predictor, np.column_stack(list(prediction_columns.values())), features)
    columns = {}
    for target_index, name in enumerate(prediction_columns):
        suffix = name.removeprefix("prediction")
        columns[f"low{suffix}"] = low[:, target_index]
        columns[f"high{suffix}"] = high[:, target_index]
    return columns


def _add_extrapolation_knots(
    knots: np.ndarray, scales: np.ndarray, predictions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add a distant knot at each end. A scale that increases toward an end is extrapolated linearly."""
    middle_index = (len(knots) - 1) // 2
    extension = 2 * np.ptp(predictions)
    outer_scales = []
    for end_index, inner_index in ((0, -1 - middle_index), (-1, middle_index)):
        distance = abs(knots[end_index] - knots[inner_index])
        slope = max(scales[end_index] - scales[inner_index], 0) / distance if distance else 0
        outer_scales.append(scales[end_index] + slope * extension)
    extended_knots = np.r_[knots[0] - extension, knots, knots[-1] + extension]
    extended_scales = np.r_[outer_scales[0], scales, outer_scales[1]]
    return extended_knots, extended_scales
