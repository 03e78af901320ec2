"""Recognize the columns that only identify rows. As inputs, they would leak the target of a sorted file."""

import re

import numpy as np
import pandas as pd

from bp_torch.errors import InputError
from bp_torch.tables.columns.table import Table
from bp_torch.tables.preprocessing.time_order import TIME_NAME_PATTERN, are_time_points

MIN_ID_ROWS = 10  # fewer values may be unique or sorted by chance
MIN_ID_UNIQUE_FRACTION = 0.9

ENTITY_NAMES = "patient|subject|participant|respondent|customer|client|user|sample|specimen|case|record|item"
# Unique integers under one of these names are IDs, in any order.
ID_NAME_PATTERN = re.compile(
    rf"""
    (?i:
        (.*[ _.-])? (id|uuid) | id[ _.-].* | ({ENTITY_NAMES})id    # ID, customer_id, id_cliente, patientid
      | index | idx | key | serial | \# | 编号 | 序号
      | column[ ]1 | unnamed:[ ]0                                 # an unnamed first column
    )
    | .*[a-z] I[dD]                                               # customerId
    """,
    re.VERBOSE,
)
# Under these names, a column is a counter if it has a regular step.
COUNTER_NAME_PATTERN = re.compile(
    rf"(.*[ _.-])?(no|nr|n°|nº|nummer|num[eé]ro)\.?|({ENTITY_NAMES}|row|obs|observation|entry)([ _]?num(ber)?)?|№",
    re.IGNORECASE,
)
# These also name quantities, such as a position in millimeters, so the step must be 1.
AMBIGUOUS_NAME_PATTERN = re.compile(
    r"n|s/?n|sno|num|number|seq|sequence|order|rank|pos|position|instant|line|zeile|rang|platz", re.IGNORECASE
)
GROUP_NAME_PATTERN = re.compile(rf"({ENTITY_NAMES})([ _]?name)?", re.IGNORECASE)

MIN_REGULAR_STEP_FRACTION = 0.8  # of a counter's steps that equal the median step; below 1, as rows may be deleted
MAX_STEP_RATIO = 4  # of a sparse counter's largest step to its median step; sorted measurements have larger ratios
MAX_CLASS_CHANGE_RATIO = 0.1  # of the class changes between adjacent rows to those expected in a random order
# The median ratio of the larger to the smaller of two adjacent increments is 3 in a sorted random sample.
MIN_INCREMENT_RATIO = 2


def detect_row_id(table: Table, name: str, targets: np.ndarray) -> bool:
    """Return whether a numeric column is named as an ID, or is a row counter.

    Consecutive integers under any other name may be a quantity, such as a sweep from 0 to 100 °C, and are kept.

    Args:
        table: The table, whose column `name` holds parsed numbers.
        name: The column.
        targets: (rows,) class indices, or (rows, targets) values.

    Raises:
        InputError: If such a column follows a file that is sorted by its target. As a counter it would then leak the
            target, and as a quantity it would be the main input.
    """
    values = table.frame[name].dropna().to_numpy()
    if len(values) < MIN_ID_ROWS or not (values % 1 == 0).all():
        return False
    if len(pd.unique(values)) <= MIN_ID_UNIQUE_FRACTION * len(values) or TIME_NAME_PATTERN.fullmatch(name):
        return False
    is_unnamed = name.casefold() in ("column 1", "unnamed: 0")
    if table.has_header and ID_NAME_PATTERN.fullmatch(name):
        return not (is_unnamed and are_time_points(values))  # pandas writes an index of years without a name

    steps = np.diff(values)
    step = np.median(steps)
    is_regular = (steps == step).mean() >= MIN_REGULAR_STEP_FRACTION
    if table.has_header and COUNTER_NAME_PATTERN.fullmatch(name):
        is_shuffled_counter = (np.diff(np.sort(values)) == 1).mean() >= MIN_REGULAR_STEP_FRACTION
        is_sparse_counter = (steps * step > 0).all() and np.abs(steps).max() <= MAX_STEP_RATIO * abs(step)
        return bool(is_regular or is_shuffled_counter or is_sparse_counter)
    if not is_regular or abs(step) != 1 or are_time_points(values):
        return False
    if table.has_header and AMBIGUOUS_NAME_PATTERN.fullmatch(name):
        return True

    is_classification = targets.ndim == 1
    if not (_are_classes_clustered(targets) if is_classification else _is_sorted_sample(targets[:, 0])):
        return False
    if is_classification and is_unnamed and values[0] == 1:  # the usual layout of a public dataset without a header
        return True
    raise InputError(
        f"{table.name}: `{name}` counts the rows, which are sorted by the target; "
        "--ignore it if it is a row number, or --keep it if it is a quantity"
    )


def is_group_id(table: Table, name: str) -> bool:
    """Return whether the column appears to identify an entity with several rows, such as a patient with visits."""
    if not table.has_header or not (ID_NAME_PATTERN.fullmatch(name) or GROUP_NAME_PATTERN.fullmatch(name)):
        return False
    return MIN_ID_ROWS <= table.frame[name].nunique() <= MIN_ID_UNIQUE_FRACTION * len(table.frame)


def _are_classes_clustered(labels: np.ndarray) -> bool:
    """Return whether the classes occur in a few long runs of rows."""
    frequencies = np.bincount(labels) / len(labels)
    expected_change_count = len(labels) * (1 - np.square(frequencies).sum())
    max_change_count = max(len(frequencies) - 1, MAX_CLASS_CHANGE_RATIO * expected_change_count)
    return bool(np.count_nonzero(np.diff(labels)) <= max_change_count)


def _is_sorted_sample(values: np.ndarray) -> bool:
    """Return whether `values` are monotonic with erratic increments. A monotonic response to a sweep is smooth."""
    differences = np.diff(values)
    if not ((differences >= 0).all() or (differences <= 0).all()):
        return False
    increments = np.abs(differences)
    larger, smaller = np.maximum(increments[1:], increments[:-1]), np.minimum(increments[1:], increments[:-1])
    return bool((larger >= MIN_INCREMENT_RATIO * smaller).mean() > 0.5)
