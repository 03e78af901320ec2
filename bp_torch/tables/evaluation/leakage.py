"""Detect target leakage: a single input that determines the target, such as a copy of it or a value derived from it."""

import numpy as np

from bp_torch.io.schemas import CategoricalColumn, DateColumn, TableSchema
from bp_torch.runs.split import Split

MAX_ROWS = 5000
MIN_ROWS = 30
MAX_ERROR_RATIO = 0.002  # of the neighbor error when sorted by an input to the neighbor error in random order


def find_leaking_inputs(samples: Split, schema: TableSchema, groups: np.ndarray | None) -> list[str]:
    """Return the inputs for which sorting the rows by that input gives adjacent rows nearly equal targets."""
    row_indices = np.arange(len(samples.inputs)) if groups is None else np.unique(groups, return_index=True)[1]
    input_count = len(schema.columns)
    if input_count < 2 or len(row_indices) < MIN_ROWS:
        return []
    # The rows are shuffled, so that ties in the stable sort do not keep the file's order.
    row_indices = np.random.default_rng(0).permutation(row_indices)[:MAX_ROWS]
    features, targets = samples.inputs[row_indices].numpy(), samples.targets[row_indices].numpy()
    baseline_error = _compute_neighbor_error(targets)

    leaking_names = []
    for column, feature_slice in schema.iter_feature_slices():
        if isinstance(column, DateColumn) and targets.ndim > 1:  # any smooth time series has a low neighbor error
            continue
        if isinstance(column, CategoricalColumn):
            sort_keys = features[:, feature_slice] @ np.arange(1, column.width + 1)  # one-hot to 1-based index
        else:
            sort_keys = features[:, feature_slice.start]
        sorted_targets = targets[sort_keys.argsort(kind="stable")]
        if np.any(_compute_neighbor_error(sorted_targets) < MAX_ERROR_RATIO * baseline_error):
            leaking_names.append(column.name)

    # If most inputs determine the target, the task is easy and nothing has leaked.
    are_most_inputs_predictive = len(leaking_names) > 2 and len(leaking_names) > input_count / 2
    return [] if are_most_inputs_predictive else leaking_names


def _compute_neighbor_error(targets: np.ndarray) -> np.ndarray:
    """Return each target's total squared change between adjacent rows, minus the minimum over all row orders."""
    if targets.ndim == 1:  # class indices: every change counts as 1
        return np.array([np.count_nonzero(np.diff(targets)) - (len(np.unique(targets)) - 1)])
    errors = []
    for values in targets.T:
        unique_values, ranks = np.unique(values, return_inverse=True)  # ranks are robust to heavy tails
        errors.append(np.square(np.diff(ranks)).sum() - (len(unique_values) - 1))
    return np.array(errors)
