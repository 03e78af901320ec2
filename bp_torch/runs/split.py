"""Dataset splits, holdout selection and data checksums."""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Split(NamedTuple):
    """Unscaled inputs, with class indices or regression targets in their original units."""

    inputs: Tensor
    targets: Tensor

    @property
    def labels(self) -> np.ndarray | None:
        """The class indices, or None for regression."""
        return None if self.targets.is_floating_point() else self.targets.numpy()

    def select_rows(self, rows: np.ndarray) -> "Split":
        """Return the samples that `rows`, a boolean mask or an index array, selects."""
        index = torch.from_numpy(rows)
        return Split(self.inputs[index], self.targets[index])

    def train_test_split(
        self, fraction: float, *, ordered: bool = False, groups: np.ndarray | None = None
    ) -> tuple["Split", "Split | None"]:
        """Return the training samples and a holdout set of `fraction` of the rows, or None if that is empty."""
        holdout_mask = compute_holdout_mask(len(self.inputs), fraction, self.labels, ordered=ordered, groups=groups)
        if not holdout_mask.any():
            return self, None
        return self.select_rows(~holdout_mask), self.select_rows(holdout_mask)


def compute_holdout_mask(
    row_count: int,
    fraction: float,
    labels: np.ndarray | None = None,
    *,
    ordered: bool = False,
    fold: int = 0,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Return a boolean mask of the holdout rows: the last rows if `ordered`, else a sample stratified by `labels`.

    The mask does not depend on the run's seed, so runs are comparable. Every class keeps at least one training
    row, and the masks of successive folds are disjoint. Rows with the same id in `groups` are never separated.
    """
    if groups is not None:
        return _compute_group_holdout_mask(groups, fraction, labels, ordered, fold)
    holdout_mask = np.zeros(row_count, bool)
    if ordered:
        holdout_count = min(round(fraction * row_count), row_count - 1)
        holdout_mask[row_count - holdout_count :] = True
        return holdout_mask

    if labels is None:
        labels = np.zeros(row_count, np.int64)
    permutation = np.random.default_rng(0).permutation(row_count)
    rows_by_class = permutation[labels[permutation].argsort(kind="stable")]
    class_boundaries = np.bincount(labels).cumsum()[:-1]
    for class_rows in np.split(rows_by_class, class_boundaries):
        # Rounding up only from 0.75 leaves more training rows to a small class.
        start = int(fold * fraction * len(class_rows) + 0.25)
        stop = int((fold + 1) * fraction * len(class_rows) + 0.25)
        stop = min(stop, start + len(class_rows) - 1)
        holdout_mask[class_rows[start:stop]] = True
    return holdout_mask


def _compute_group_holdout_mask(
    groups: np.ndarray, fraction: float, labels: np.ndarray | None, ordered: bool, fold: int
) -> np.ndarray:
    """Treat each group as one sample, with the position and the label of its first row."""
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    group_order = first_rows.argsort()
    group_count = len(first_rows)
    group_labels = None if labels is None else labels[first_rows[group_order]]
    group_mask = np.zeros(group_count, bool)
    group_mask[group_order] = compute_holdout_mask(group_count, fraction, group_labels, ordered=ordered, fold=fold)
    if fraction and not group_mask.any() and fold < group_count and group_count > 1:
        group_mask[group_order[-1 - fold]] = True  # `fraction` rounded down to zero groups; select one
    return group_mask[group_indices]


def compute_crc32(arrays: Iterable[Any]) -> int:
    """Return the CRC-32 of the concatenated bytes of `arrays`."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
