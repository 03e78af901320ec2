import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.runs.split import Split
from bp_torch.tables.folds import assign_folds, get_unusable_folds_reason

LABELS = st.lists(st.integers(0, 2), min_size=10, max_size=80).map(np.array)


def create_split(labels):
    return Split(torch.zeros(len(labels), 1), torch.from_numpy(labels))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20)), min_size=10, max_size=80), st.booleans())
def test_assign_folds_keeps_each_group_in_one_fold(rows, is_ordered):
    labels, groups = np.array(rows).T
    fold_indices = assign_folds(create_split(labels), is_ordered, groups)
    assert pd.Series(fold_indices).groupby(groups).nunique().max() == 1


@given(LABELS)
def test_assign_folds_splits_ordered_rows_into_equal_consecutive_blocks(labels):
    fold_indices = assign_folds(create_split(labels), is_ordered=True, groups=None)
    assert (np.diff(fold_indices) >= 0).all()
    assert np.ptp(np.bincount(fold_indices)) <= 1


@given(LABELS)
def test_assign_folds_stratifies_by_class(labels):
    fold_indices = assign_folds(create_split(labels), is_ordered=False, groups=None)
    class_counts = pd.crosstab(fold_indices, labels).to_numpy()  # (folds, classes)
    assert np.ptp(class_counts, axis=0).max() <= 1


@pytest.mark.parametrize(
    ("labels", "fold_indices", "expected"),
    [
        (np.arange(9) % 2, np.arange(9) % 5, "only 9 training rows, expected at least 10"),
        (np.arange(20) % 2, np.arange(20) // 10, "one fold has 50% of the rows, expected at most 33%"),
        (np.arange(20) % 5, np.arange(20) % 5, "100% of the rows belong to classes that occur in only one"),
    ],
)
def test_get_unusable_folds_reason_reports_actual_value(labels, fold_indices, expected):
    assert expected in get_unusable_folds_reason(create_split(labels), fold_indices)
