"""Infer whether a numeric target holds class labels or a quantity."""

import re

import numpy as np
import pandas as pd

# Matches `class`, `true_label` and `class id`, but not `class_size` or `pupils per class`.
CLASS_NAME_PATTERN = re.compile(
    r"""
    (?! .*[ _](per|in|of)[ _] )
    ( .*[ _] | .*[a-z](?-i:(?=[A-Z])) )?
    ( class | label | category | type | kind | species | cluster | digit
    | klasse | classe | clase | класс | 类别 | 类型 )
    ( [ _]? (id|no|code) )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
COUNT_NAME_PATTERN = re.compile(r"(n|nb|num|number|no\.? of)[ _].+|(.*[ _])?(counts?|cnt|qty|quantity)", re.IGNORECASE)

FEW_LEVELS = 10  # consecutive integers with more levels are labels only if they are unordered
MAX_LEVELS = 100
MIN_COUNT_LEVELS_FROM_ONE = 8  # integers from 1 are usually labels, so they need more levels to look like counts
MIN_MEAN_ROWS_PER_LABEL = 3
MIN_COUNT_LEVELS = 4  # a histogram with fewer levels has no recognizable shape
MAX_TAIL_RATIO = 0.25  # of the highest level's frequency to the mode's, in a histogram of counts

# Thresholds for the part of the inputs' variance between levels that the order of the levels does not explain.
MIN_UNORDERED_F_STATISTIC = 5
MIN_UNORDERED_FRACTION = 0.25
MAX_SAMPLE_SIZE = 20_000
MAX_INDICATORS_PER_COLUMN = 10


def are_class_labels(name: str, values: np.ndarray, inputs: pd.DataFrame) -> bool:
    """Return whether the (rows,) `values` of the target `name` are class labels.

    Two levels are classes, and so are the integers of a column that is named as a class. Other integers are classes if
    they run from −1, 0 or 1 to k. If they are many, look like counts or have gaps, the `inputs` decide.
    """
    valid_mask = ~np.isnan(values)
    levels, frequencies = np.unique(values[valid_mask], return_counts=True)
    if not (levels % 1 == 0).all():
        return len(levels) <= 2
    if CLASS_NAME_PATTERN.fullmatch(name) or len(levels) <= 2:
        return True
    if len(levels) > MAX_LEVELS or frequencies.mean() < MIN_MEAN_ROWS_PER_LABEL:
        return False
    if levels[0] not in (-1, 0, 1) or np.median(np.diff(levels)) > 1 or COUNT_NAME_PATTERN.fullmatch(name):
        return False
    is_consecutive = (np.diff(levels) == 1).all()
    may_be_counts = levels[0] == 0 or len(levels) >= MIN_COUNT_LEVELS_FROM_ONE
    if is_consecutive and len(levels) <= FEW_LEVELS and not (may_be_counts and _is_histogram_of_counts(frequencies)):
        return True
    return _are_levels_unordered(values[valid_mask], inputs[valid_mask])


def has_few_integer_levels(values: np.ndarray) -> bool:
    levels = pd.unique(values[~np.isnan(values)])
    return len(levels) <= 2 * FEW_LEVELS and bool((levels % 1 == 0).all())


def _is_histogram_of_counts(frequencies: np.ndarray) -> bool:
    """Return whether the frequencies rise to one mode and then fall to a thin tail, within their sampling error."""
    if len(frequencies) < MIN_COUNT_LEVELS or frequencies[-1] > MAX_TAIL_RATIO * frequencies.max():
        return False
    mode_index = frequencies.argmax()
    z_scores = np.diff(frequencies) / np.sqrt(frequencies[1:] + frequencies[:-1])
    return bool((z_scores[:mode_index] > -3).all() and (z_scores[mode_index:] < 3).all())


def _are_levels_unordered(values: np.ndarray, inputs: pd.DataFrame) -> bool:
    """Return whether the mean input differs between the levels in a way that no smooth curve over the levels explains.

    This is a lack-of-fit test. The mean input of a quantity changes gradually from one level to the next.
    """
    stride = len(values) // MAX_SAMPLE_SIZE + 1
    ranks = _compute_ranks(inputs.iloc[::stride])
    _, level_indices = np.unique(values[::stride], return_inverse=True)
    level_count = int(level_indices.max()) + 1
    polynomial_degree = max(2, level_count // 4) if level_count > MIN_COUNT_LEVELS else 1
    if ranks.empty or level_count <= polynomial_degree + 1:
        return False
    level_means = ranks.groupby(level_indices).transform("mean").to_numpy()
    basis = np.polynomial.chebyshev.chebvander(2 * level_indices / (level_count - 1) - 1, polynomial_degree)
    curve = basis @ np.linalg.lstsq(basis, level_means)[0]

    unordered_variation = np.square(level_means - curve).sum()
    between_variation = np.square(level_means - level_means.mean(0)).sum()
    within_variation = np.square(ranks.to_numpy() - level_means).sum()
    unordered_variance = unordered_variation / (level_count - polynomial_degree - 1)
    within_variance = within_variation / (len(ranks) - level_count)
    is_significant = unordered_variance > MIN_UNORDERED_F_STATISTIC * within_variance
    return bool(is_significant and unordered_variation > MIN_UNORDERED_FRACTION * between_variation)


def _compute_ranks(inputs: pd.DataFrame) -> pd.DataFrame:
    """Return the percentile ranks of the numeric columns, and of indicators of the other columns' frequent labels."""
    features = [inputs.select_dtypes("number")]
    for _, cells in inputs.select_dtypes(exclude="number").items():
        features += [cells == label for label in cells.value_counts().index[:MAX_INDICATORS_PER_COLUMN]]
    return pd.concat(features, axis=1).astype(float).rank(pct=True).fillna(0.5)
