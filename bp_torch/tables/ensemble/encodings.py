"""Fit an `Encoding` to the training rows: piecewise-linear encoding (Gorishniy et al. 2022).

For each numeric feature, a network receives the standardized value and one ramp function per quantile bin. A single
weight then changes the output within a single bin, like a decision tree's split. A network that receives only the
value learns such local changes slowly.

Every input is bounded. A feature's outliers are excluded from its statistics, so that they do not compress the other
values, and get ramps of their own, so that a network can learn what they mean.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.nn.encoding import Encoding
from bp_torch.tables.preprocessing.outliers import find_outliers

RAMP_HEIGHT = 2.0  # gives a ramp or a binary feature about the variance of a standardized feature
MAX_RAMP_COUNT = 600  # over all features, so a table with many numeric features gets fewer bins
MAX_QUANTILE_COUNT = 4096  # per feature
MIN_RAMP_WIDTH = 1e-30  # keeps the gain within the range of float32
MAX_OUTLIER_FRACTION = 0.05
# How far the standardized value continues beyond the range of the training rows, in multiples of that range:
EXTRAPOLATION_MARGIN = 10
OUTLIER_MARGIN = 1  # on a side that has outliers
# The numbers of values of a feature at which two encodings are matched.
PROBE_QUANTILE_COUNT = 200
PROBE_OUTLIER_COUNT = 20
PROBE_RANK_TOLERANCE = 1e-4  # the standardized value is a linear combination of the ramps, up to float32 rounding


class FeatureStatistics(NamedTuple):
    """The distribution of one feature over the training rows. The first four fields exclude the outliers."""

    quantiles: np.ndarray  # evenly spaced order statistics, from the minimum to the maximum
    unique_values: np.ndarray  # sorted, and truncated to MAX_QUANTILE_COUNT
    median: float
    std: float
    has_missing: bool
    outliers: np.ndarray  # sorted
    low: float  # the limits of extrapolation
    high: float


class Ramp(NamedTuple):
    """One encoded input: `gain * (clamp(x, low, high) - center)`, or `missing_value` where the feature x is NaN."""

    feature_index: int
    low: float
    high: float
    center: float
    gain: float
    missing_value: float


def compute_feature_statistics(features: Tensor, is_bounded: bool = True) -> list[FeatureStatistics]:
    """Return the statistics of each column of `features`, ignoring NaN. Only bounded features have outliers."""
    statistics = []
    for column in features.numpy().T:
        values = np.sort(column[~np.isnan(column)]).astype(np.float64)
        has_missing = len(values) < len(column)
        if len(values) == 0:
            values = np.zeros(1)
        outliers, limits = values[:0], (-math.inf, math.inf)
        if is_bounded:
            outlier_mask = find_outliers(values, MAX_OUTLIER_FRACTION)
            outliers, values = values[outlier_mask], values[~outlier_mask]
            limits = _compute_limits(values[0], values[-1], outliers)
        quantiles = _select_evenly_spaced(values, min(len(values), MAX_QUANTILE_COUNT))
        unique_values = np.unique(values)[:MAX_QUANTILE_COUNT].copy()
        median = values[len(values) // 2]
        statistics.append(
            FeatureStatistics(quantiles, unique_values, median, values.std(), has_missing, outliers, *limits)
        )
    return statistics


def _compute_limits(minimum: float, maximum: float, outliers: np.ndarray) -> tuple[float, float]:
    lower_margin = OUTLIER_MARGIN if (outliers < minimum).any() else EXTRAPOLATION_MARGIN
    upper_margin = OUTLIER_MARGIN if (outliers > maximum).any() else EXTRAPOLATION_MARGIN
    return minimum - lower_margin * (maximum - minimum), maximum + upper_margin * (maximum - minimum)


def fit_encoding(statistics: list[FeatureStatistics], bin_count: int, clip_limit: float) -> Encoding:
    """Return an encoding that maps each numeric feature to its standardized value and about `bin_count` ramps.

    The standardized value is clipped at `clip_limit` standard deviations from the median, and at the feature's limits.
    """
    numeric_feature_count = sum(len(feature.unique_values) > 2 for feature in statistics)
    bin_count = min(bin_count, MAX_RAMP_COUNT // max(numeric_feature_count, 1))
    ramps = []
    for feature_index, feature in enumerate(statistics):
        ramps += _build_feature_ramps(feature_index, feature, bin_count, clip_limit)

    encoding = Encoding(len(statistics), len(ramps))
    encoding.feature_index.copy_(torch.tensor([ramp.feature_index for ramp in ramps]))
    encoding.low.copy_(torch.tensor([ramp.low for ramp in ramps]))
    encoding.high.copy_(torch.tensor([ramp.high for ramp in ramps]))
    encoding.center.copy_(torch.tensor([ramp.center for ramp in ramps]))
    encoding.gain.copy_(torch.tensor([ramp.gain for ramp in ramps]))
    encoding.missing_value.copy_(torch.tensor([ramp.missing_value for ramp in ramps]))
    return encoding


def _build_feature_ramps(
    feature_index: int, feature: FeatureStatistics, bin_count: int, clip_limit: float
) -> list[Ramp]:
    """Return the encoded inputs of one feature.

    A missing value is imputed with the mean. A feature with missing training values also gets an indicator input.
    """
    quantiles, unique_values, median, std, has_missing, outliers, low, high = feature
    if len(unique_values) == 1:
        ramps = [Ramp(feature_index, median, median, median, gain=0, missing_value=0)]
    elif len(unique_values) == 2 and not len(outliers):  # a linear function, which extrapolates beyond both values
        ramp = _build_ramp(feature_index, feature, unique_values[0], unique_values[1])
        ramps = [ramp._replace(low=low, high=high)]
    else:
        low, high = max(low, median - clip_limit * std), min(high, median + clip_limit * std)
        standardized_mean = (quantiles.mean() - median) / std
        ramps = [Ramp(feature_index, low, high, median, 1 / std, standardized_mean)]
        if bin_count > 1:
            is_discrete = len(unique_values) <= 2 * bin_count + 1  # such as hours or grades: one ramp per step
            bin_edges = unique_values if is_discrete else np.unique(_select_evenly_spaced(quantiles, bin_count + 1))
            ramps += [_build_ramp(feature_index, feature, *edges) for edges in pairwise(bin_edges)]
    ramps += [_build_ramp(feature_index, feature, *edges) for edges in _get_outlier_bins(feature)]
    if has_missing:
        ramps.append(Ramp(feature_index, 0, 0, 0, gain=0, missing_value=RAMP_HEIGHT))
    return ramps


def _get_outlier_bins(feature: FeatureStatistics) -> list[tuple[float, float]]:
    """Return up to two bins on each side: from the limit to the nearest outlier, and from there to the farthest."""
    bins: list[tuple[float, float]] = []
    for limit, tail in (
        (feature.low, feature.outliers[feature.outliers < feature.low]),
        (feature.high, feature.outliers[feature.outliers > feature.high]),
    ):
        if len(tail):
            bins += pairwise(np.unique([limit, tail[0], tail[-1]]))
    return bins


def _build_ramp(feature_index: int, feature: FeatureStatistics, low: float, high: float) -> Ramp:
    """Return a zero-mean ramp that increases by `RAMP_HEIGHT` between `low` and `high`."""
    center = feature.quantiles.clip(low, high).mean()
    gain = RAMP_HEIGHT / max(high - low, MIN_RAMP_WIDTH)
    missing_value = gain * (feature.quantiles.mean().clip(low, high) - center)
    return Ramp(feature_index, low, high, center, gain, missing_value)


def convert_input_weights(
    W: Tensor, old: Encoding, new: Encoding, statistics: list[FeatureStatistics]
) -> tuple[Tensor, Tensor]:
    """Return the weights W′ and offsets c such that W′·new(x) + c ≈ W·old(x), by least squares for each feature.

    `W` has shape (networks, neurons, old.width). `statistics` describes the rows on which the two sides should agree.
    """
    probe = _build_probe(statistics).to(W.device)
    old_inputs, new_inputs = old(probe).cpu().double().numpy(), new(probe).cpu().double().numpy()
    old_mean, new_mean = old_inputs.mean(0), new_inputs.mean(0)
    old_features, new_features = old.feature_index.cpu().numpy(), new.feature_index.cpu().numpy()
    old_W = W.cpu().numpy()
    new_W = np.zeros((*W.shape[:2], new.width))
    for feature_index in range(len(statistics)):
        old_mask, new_mask = old_features == feature_index, new_features == feature_index
        old_centered = old_inputs[:, old_mask] - old_mean[old_mask]
        new_centered = new_inputs[:, new_mask] - new_mean[new_mask]
        conversion = np.linalg.lstsq(new_centered, old_centered, rcond=PROBE_RANK_TOLERANCE)[0]
        new_W[..., new_mask] = old_W[..., old_mask] @ conversion.T
    offsets = old_W @ old_mean - new_W @ new_mean
    return torch.from_numpy(new_W).to(W), torch.from_numpy(offsets).to(W)


def _build_probe(statistics: list[FeatureStatistics]) -> Tensor:
    """Return a (rows, features) tensor in which each column spans its feature's values, outliers and missing value."""
    columns = []
    for feature in statistics:
        quantiles = _select_evenly_spaced(feature.quantiles, PROBE_QUANTILE_COUNT)
        outliers = _select_evenly_spaced(feature.outliers, min(len(feature.outliers), PROBE_OUTLIER_COUNT))
        values = np.r_[quantiles, outliers, math.nan if feature.has_missing else feature.median]
        columns.append(np.resize(values, PROBE_QUANTILE_COUNT + PROBE_OUTLIER_COUNT + 1))
    return torch.from_numpy(np.column_stack(columns)).float()


def _select_evenly_spaced(values: np.ndarray, count: int) -> np.ndarray:
    """Return `count` evenly spaced elements of `values`, including the first and the last."""
    return values[np.linspace(0, len(values) - 1, count).round().astype(int)]
