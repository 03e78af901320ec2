"""Encode a column with many categories by the effect that each category has on the targets.

A category's effect is the mean of its rows' residuals from a linear model of the other inputs, shrunk towards zero if
the rows are few. A training row is encoded with the effects of the other folds, so that it never sees its own target.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bp_torch.io.schemas import Column, TableSchema, TargetEncodedColumn
from bp_torch.runs.split import Split

TEST_FOLD = -1  # the fold index of the rows whose targets must not be used
MAX_EFFECT_COUNT = 16  # features per column; more classes are projected to this many dimensions
MAX_REGRESSION_OPERATIONS = 2e9  # rows × covariates²; the linear model is fitted to a subsample beyond this
MAX_REGRESSION_ROWS = 50_000
MAX_Z_SCORE = 5  # covariates and residuals are clipped, so that an outlier does not dominate
RIDGE_PENALTY = 1.0  # per covariate, on standardized covariates
MIN_VARIANCE = 1e-12


class CategorySamples(NamedTuple):
    """The rows from which the effects of one column are estimated."""

    category_indices: np.ndarray  # (rows,); negative for a blank
    covariates: np.ndarray  # (rows, covariates), the standardized features of the other columns
    responses: np.ndarray  # (rows, effects), from `_compute_responses`

    def select_rows(self, row_mask: np.ndarray) -> "CategorySamples":
        return CategorySamples(*(array[row_mask] for array in self))


def allocate_effects(column: TargetEncodedColumn, targets: np.ndarray) -> TargetEncodedColumn:
    """Return `column` with effects of zero, so that it has its final width."""
    effect_count = _compute_responses(targets).shape[1]
    return replace(column, effects=((0.0,) * effect_count,) * len(column.categories))


def fit_target_encodings(
    schema: TableSchema, samples: Split, category_indices: Mapping[str, np.ndarray], fold_indices: np.ndarray
) -> TableSchema:
    """Write the out-of-fold effects to `samples.inputs`, and return `schema` with the effects of all training rows.

    Args:
        schema: The schema with which `samples.inputs` was encoded.
        samples: The features and targets of all rows.
        category_indices: For each target-encoded column, the (rows,) index of each row's category.
        fold_indices: The (rows,) fold of each row, or `TEST_FOLD`.
    """
    features = samples.inputs.numpy()
    covariate_mask = np.ones(features.shape[1], bool)
    for column, feature_slice in schema.iter_feature_slices():
        covariate_mask[feature_slice] = not isinstance(column, TargetEncodedColumn)
    covariates = _standardize(features[:, covariate_mask])
    responses = _compute_responses(samples.targets.numpy())
    train_mask = fold_indices != TEST_FOLD

    columns: list[Column] = []
    for column, feature_slice in schema.iter_feature_slices():
        if isinstance(column, TargetEncodedColumn):
            indices = category_indices[column.name]
            all_samples = CategorySamples(indices, covariates, responses)
            effect_features = features[:, feature_slice][:, : column.effect_count]
            for fold in np.unique(fold_indices):
                other_samples = all_samples.select_rows(train_mask & (fold_indices != fold))
                row_mask = (fold_indices == fold) & (indices >= 0)
                effect_features[row_mask] = _estimate_effects(other_samples, len(column.categories))[indices[row_mask]]
            effects = _estimate_effects(all_samples.select_rows(train_mask), len(column.categories))
            column = replace(column, effects=tuple(map(tuple, effects.tolist())))
        columns.append(column)
    return replace(schema, columns=tuple(columns))


def _standardize(values: np.ndarray) -> np.ndarray:
    """Return the clipped z-scores of each column of (rows, columns) `values` in float32, with 0 for NaN."""
    z_scores = np.zeros(values.shape, np.float32)
    for index, column in enumerate(values.T):
        valid_mask = ~np.isnan(column)
        valid_values = column[valid_mask].astype(np.float64)
        if len(valid_values) and valid_values.std() > 0:
            z_scores[valid_mask, index] = (valid_values - valid_values.mean()) / valid_values.std()
    return z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)


def _compute_responses(targets: np.ndarray) -> np.ndarray:
    """Return the (rows, effects) values to average: the standardized targets, or indicators of the classes."""
    if targets.ndim == 2:
        return _standardize(targets)
    class_count = targets.max() + 1
    class_vectors: np.ndarray
    if class_count > MAX_EFFECT_COUNT:
        class_vectors = np.random.default_rng(0).choice([-1.0, 1.0], (class_count, MAX_EFFECT_COUNT))
    elif class_count == 2:
        class_vectors = np.array([[0.0], [1.0]])
    else:
        class_vectors = np.eye(class_count)
    return class_vectors.astype(np.float32)[targets]


def _estimate_effects(samples: CategorySamples, category_count: int) -> np.ndarray:
    """Return (categories, effects) posterior means in a random-effects model. A category without rows gets 0."""
    samples = samples.select_rows(samples.category_indices >= 0)
    indices = samples.category_indices
    effects = np.zeros((category_count, samples.responses.shape[1]))
    if len(indices) == 0:
        return effects
    row_counts = np.bincount(indices, minlength=category_count)
    for effect_index, residuals in enumerate(_compute_residuals(samples).T):
        sums = np.bincount(indices, residuals, category_count)
        means = sums / row_counts.clip(min=1)
        degrees_of_freedom = max(len(indices) - np.count_nonzero(row_counts), 1)
        within_variance = np.square(residuals - means[indices]).sum() / degrees_of_freedom
        between_variance = max(residuals.var() - within_variance, MIN_VARIANCE)
        prior_row_count = max(within_variance / between_variance, MIN_VARIANCE)
        effects[:, effect_index] = sums / (row_counts + prior_row_count)
    return effects


def _compute_residuals(samples: CategorySamples) -> np.ndarray:
    """Return the centered (rows, effects) residuals of a ridge regression of the responses on the covariates."""
    row_count, covariate_count = samples.covariates.shape
    max_row_count = min(MAX_REGRESSION_ROWS, MAX_REGRESSION_OPERATIONS / max(covariate_count, 1) ** 2)
    subsample = slice(None, None, int(row_count // max_row_count) + 1)
    covariates = samples.covariates[subsample].astype(np.float64)
    covariates -= covariates.mean(0)
    gram_matrix = covariates.T @ covariates + RIDGE_PENALTY * covariate_count * np.eye(covariate_count)
    coefficients = np.linalg.solve(gram_matrix, covariates.T @ samples.responses[subsample])
    residuals = samples.responses - samples.covariates @ coefficients.astype(np.float32)
    return residuals - residuals.mean(0)
