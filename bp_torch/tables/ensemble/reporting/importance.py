"""Compute the permutation importance (Breiman 2001) of the input columns, on out-of-fold rows."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bp_torch.engines.base import Samples
from bp_torch.io.schemas import TableSchema
from bp_torch.nn.ensemble import Ensemble
from bp_torch.runs.inference import INFERENCE_BATCH_SIZE
from bp_torch.tables.ensemble.blending import compute_squared_errors
from bp_torch.tables.ensemble.folded_samples import FoldedSamples
from bp_torch.tables.ensemble.parallel import open_thread_pool

MAX_COLUMN_COUNT = 100  # in a wider table, only the columns with the highest sensitivity are permuted
# Limits per fold.
OPERATION_BUDGET = 5e8  # rows × columns × parameters
MIN_ROW_COUNT = 50  # a smaller fold is repeated, with different permutations
MAX_ROW_COUNT = 400


def compute_permutation_importance(ensemble: Ensemble, data: FoldedSamples, schema: TableSchema) -> pd.DataFrame:
    """Return a table with one row per input column, in order of decreasing importance.

    `error_increase` is the increase in ½Σ(t − o)² when each row takes the column's value from a random row, and `share`
    is its fraction of the sum over all columns. Both are near 0 for an irrelevant column, and low for a redundant one.
    """
    feature_slices = {column.name: feature_slice for column, feature_slice in schema.iter_feature_slices()}
    if len(feature_slices) > MAX_COLUMN_COUNT:
        features = data.samples.inputs[torch.from_numpy(data.select_validation_rows(0, MIN_ROW_COUNT))]
        feature_slices = _select_most_sensitive_columns(ensemble.select_fold(0), features, feature_slices)
    parameters_per_fold = sum(parameter.numel() for parameter in ensemble.parameters()) / data.fold_count
    operations_per_row = len(feature_slices) * parameters_per_fold
    row_count = int(np.clip(OPERATION_BUDGET / operations_per_row, MIN_ROW_COUNT, MAX_ROW_COUNT))

    def evaluate_fold(fold: int) -> np.ndarray:
        row_indices = np.resize(data.select_validation_rows(fold, row_count), row_count)
        replacement_indices = np.random.default_rng(fold).integers(len(data.samples), size=row_count)
        samples = data.samples.select(torch.from_numpy(row_indices))
        replacements = data.samples.inputs[torch.from_numpy(replacement_indices)]
        return _compute_error_increases(
            ensemble.select_fold(fold), samples, replacements, list(feature_slices.values())
        )

    with open_thread_pool() as parallel_map:
        error_increases = np.mean(list(parallel_map(evaluate_fold, range(data.fold_count))), 0)
    positive_increases = error_increases.clip(min=0)
    fractions = positive_increases / (positive_increases.sum() or 1)
    table = pd.DataFrame({"input": list(feature_slices), "share": fractions, "error_increase": error_increases})
    return table.sort_values("error_increase", ascending=False, kind="stable", ignore_index=True)


@torch.no_grad()
def _compute_error_increases(
    ensemble: Ensemble, samples: Samples, replacements: Tensor, feature_slices: list[slice]
) -> np.ndarray:
    """Return, for each slice, the increase in the mean error when those features are taken from `replacements`."""
    features, targets, sample_weights = samples.get_batch(slice(None))
    baseline_error = compute_squared_errors(ensemble(features), targets, sample_weights).mean()
    slices_per_batch = max(INFERENCE_BATCH_SIZE // len(features), 1)
    error_increases = []
    for start in range(0, len(feature_slices), slices_per_batch):
        batch_slices = feature_slices[start : start + slices_per_batch]
        permuted = features.repeat(len(batch_slices), 1, 1)  # (slices, rows, features)
        for index, feature_slice in enumerate(batch_slices):
            permuted[index, :, feature_slice] = replacements[:, feature_slice]
        errors = compute_squared_errors(ensemble(permuted), targets, sample_weights).mean(1)
        error_increases.append(errors - baseline_error)
    return torch.cat(error_increases).numpy()


def _select_most_sensitive_columns(
    ensemble: Ensemble, features: Tensor, feature_slices: dict[str, slice]
) -> dict[str, slice]:
    """Return the `MAX_COLUMN_COUNT` slices with the largest gradient × input for the variance of the outputs."""
    with torch.inference_mode(False), torch.enable_grad():
        inputs = features.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(ensemble(inputs).var(0, correction=0).sum(), inputs)
    centered_inputs = inputs.detach() - inputs.detach().nanmean(0)
    sensitivities = (gradient * centered_inputs).nan_to_num().square().sum(0).numpy()
    names = sorted(feature_slices, key=lambda name: -sensitivities[feature_slices[name]].sum())
    return {name: feature_slices[name] for name in names[:MAX_COLUMN_COUNT]}
