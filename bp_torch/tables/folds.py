"""Assign training rows to cross-validation folds, and check that the folds are usable."""

import numpy as np

from bp_torch.runs.split import Split

FOLD_COUNT = 5
MIN_ROW_COUNT = 10
# The network that excludes a larger fold trains on too few rows, and would degrade the average of all networks.
MAX_FOLD_FRACTION = 1 / 3
# A row is predictable if its class also occurs outside its fold.
MIN_PREDICTABLE_FRACTION = 0.9


def assign_folds(train: Split, is_ordered: bool, groups: np.ndarray | None) -> np.ndarray:
    """Return the fold index of each row, with shape (rows,).

    The rows of a group share a fold. Ordered rows (a time series) are split into consecutive blocks. Other rows are
    shuffled and assigned round-robin, sorted by class and then by decreasing group size, which stratifies the folds.
    Like the test split, the result does not depend on the run's seed.
    """
    if groups is None:
        groups = np.arange(len(train.inputs))
    _, first_rows, group_indices, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    group_count = len(first_rows)
    fold_count = min(FOLD_COUNT, group_count)
    group_folds = np.empty(group_count, np.int64)
    if is_ordered:
        group_folds[first_rows.argsort()] = np.arange(group_count) * fold_count // group_count
    else:
        order = np.random.default_rng(0).permutation(group_count)
        order = order[(-group_sizes[order]).argsort(kind="stable")]
        if train.labels is not None:
            order = order[train.labels[first_rows[order]].argsort(kind="stable")]
        group_folds[order] = np.arange(group_count) % fold_count
    return group_folds[group_indices]


def get_unusable_folds_reason(train: Split, fold_indices: np.ndarray) -> str | None:
    """Return why cross-validation on these folds would be unreliable, or None if they are usable."""
    row_count = len(fold_indices)
    if row_count < MIN_ROW_COUNT:
        return f"there are only {row_count} training rows, expected at least {MIN_ROW_COUNT}"
    largest_fold_size = np.bincount(fold_indices).max()
    if largest_fold_size > MAX_FOLD_FRACTION * row_count:
        return (
            f"the groups are too few or too unequal: one fold has {largest_fold_size / row_count:.0%} of the rows, "
            f"expected at most {MAX_FOLD_FRACTION:.0%}"
        )
    if train.labels is not None:
        predictable_fraction = compute_predictable_mask(train.labels, fold_indices).mean()
        if predictable_fraction < MIN_PREDICTABLE_FRACTION:
            return (
                f"{1 - predictable_fraction:.0%} of the rows belong to classes that occur in only one row, group or "
                f"period, expected at most {1 - MIN_PREDICTABLE_FRACTION:.0%}"
            )
    return None


def compute_predictable_mask(labels: np.ndarray, fold_indices: np.ndarray) -> np.ndarray:
    """Return whether each row's class also occurs in another fold, with shape (rows,)."""
    is_class_in_fold = np.zeros((labels.max() + 1, FOLD_COUNT), bool)
    is_class_in_fold[labels, fold_indices] = True
    return is_class_in_fold.sum(1)[labels] > 1
