"""Find the constraints on a train/test split that prevent leakage: groups and duplicate rows."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bp_torch.errors import require
from bp_torch.io.schemas import Column, NumericColumn
from bp_torch.runs.split import Split
from bp_torch.tables.columns.table import Table

MIN_DUPLICATE_RATIO = 1.25  # of the duplicate count to the duplicate count after shuffling each column
MAX_DISCRETE_LEVELS = 20  # a non-integer column with more unique values is continuous


def encode_groups(table: Table, name: str) -> np.ndarray:
    """Return (rows,) group IDs from the values of a column. Each row with a blank value gets its own group."""
    labels = table.parse_labels(name)
    groups = labels.cat.codes.to_numpy(np.int64)
    blank_mask = (labels == "").to_numpy()
    groups = np.where(blank_mask, groups.max() + 1 + np.arange(len(groups)), groups)
    require(
        len(np.unique(groups)) > 1,
        f"{table.name}: the --group column `{name}` has only one group; a split needs at least 2",
    )
    return groups


def count_overlapping_rows(test: Split, train: Split) -> int:
    """Count the test rows whose inputs and targets equal those of a training row."""
    test_hashes = _hash_rows(pd.DataFrame(test.inputs.numpy()), pd.DataFrame(test.targets.numpy()))
    train_hashes = _hash_rows(pd.DataFrame(train.inputs.numpy()), pd.DataFrame(train.targets.numpy()))
    return int(np.isin(test_hashes, train_hashes).sum())


def group_duplicates(table: Table, columns: Sequence[Column], targets: np.ndarray) -> np.ndarray | None:
    """Return (rows,) group IDs that are equal for rows with equal inputs and targets, or None without duplicates.

    Equal rows count as independent samples, which new data will also repeat, in two cases: if they are no more
    frequent than after shuffling each column, and in a classification with no more input combinations than rows.
    """
    input_frame = table.frame[[column.name for column in columns]]
    target_frame = pd.DataFrame(targets)
    groups, unique_hashes = pd.factorize(_hash_rows(input_frame, target_frame))
    row_count = len(groups)
    duplicate_count = row_count - len(unique_hashes)
    is_classification = targets.ndim == 1
    if duplicate_count == 0 or (is_classification and _count_input_combinations(table, columns) <= row_count):
        return None
    rng = np.random.default_rng(0)
    shuffled_columns = [input_frame[[name]].iloc[rng.permutation(row_count)] for name in input_frame]
    chance_duplicate_count = row_count - len(pd.unique(_hash_rows(*shuffled_columns, target_frame)))
    return groups if duplicate_count > MIN_DUPLICATE_RATIO * chance_duplicate_count else None


def _hash_rows(*frames: pd.DataFrame) -> np.ndarray:
    """Concatenate the columns of `frames` by row position, and return a hash of each row."""
    combined = pd.concat([frame.reset_index(drop=True) for frame in frames], axis=1)
    return pd.util.hash_pandas_object(combined, index=False).to_numpy()


def _count_input_combinations(table: Table, columns: Sequence[Column]) -> float:
    """Return the product of the columns' cardinalities, or infinity if a column is continuous."""
    combination_count = 1.0
    for column in columns:
        cells = table.frame[column.name]
        level_count = cells.nunique()
        if isinstance(column, NumericColumn) and level_count > MAX_DISCRETE_LEVELS and (cells.dropna() % 1 != 0).any():
            return math.inf
        combination_count *= level_count
    return combination_count
