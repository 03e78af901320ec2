"""Fit an encoder to each input column, or exclude a column that carries no information."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bp_torch.errors import InputError
from bp_torch.io.schemas import CYCLE_PERIODS, CategoricalColumn, DateColumn, NumericColumn, TargetEncodedColumn
from bp_torch.tables.columns.cells import is_number
from bp_torch.tables.columns.dates import TIME_ONLY
from bp_torch.tables.columns.labels import count_labels, merge_spellings, select_labels
from bp_torch.tables.columns.table import Table
from bp_torch.tables.columns.type_inference import IDENTIFIER_NAME_PATTERN
from bp_torch.tables.preprocessing.scaling import needs_float64

MAX_ONE_HOT_CATEGORIES = 64  # per column; a column with more is target-encoded
MIN_ONE_HOT_ROWS = 30  # in a target-encoded column, a category with this many rows also gets a one-hot feature

MIN_FREE_TEXT_LABELS = 10  # free text has more unique labels than this, whatever its row count
MAX_SINGLETON_FRACTION = 0.9  # of the rows; a label that occurs once says nothing about another row
# A number with a few letters or symbols, such as `12.3 ± 0.1`, `120/80`, `3h 20m` or `12K`.
MEASUREMENT_PATTERN = re.compile(r"\W{0,2}\d(?:[\d\W]*+[^\W\d]){0,4}[\d\W]*")
MAX_PHASE_CONCENTRATION = 0.99  # mean resultant length; weekly dates have 1 for the weekly cycle

# Relative tolerances within which values differ only by rounding error.
FLOAT64_TOLERANCE = 1e-14
FLOAT32_TOLERANCE = 1e-6  # only for a few unique non-integers, since the seconds of a timestamp are finer than this
MAX_ROUNDING_VARIANTS = 5


@dataclass(frozen=True)
class ExcludedColumn:
    """A column that is not used as an input."""

    name: str
    reason: str


def fit_numeric_column(
    name: str, values: np.ndarray, unit: str, suspected_codes: Sequence[float] = ()
) -> NumericColumn | ExcludedColumn:
    """Fit a numeric encoder to (rows,) `values`."""
    values = values[~np.isnan(values)]
    if len(values) == 0:
        return ExcludedColumn(name, "empty")
    if _is_constant(values):
        return ExcludedColumn(name, "constant")
    code_mask = np.isin(values, suspected_codes)
    if not code_mask.all():
        values = values[~code_mask]
    return NumericColumn(
        name,
        needs_float64=needs_float64(values.mean(), values.std()),
        unit=unit,
        range=(float(values.min()), float(values.max())),
        suspected_codes=tuple(suspected_codes),
    )


def fit_categorical_column(
    table: Table, name: str, allow_free_text: bool
) -> CategoricalColumn | TargetEncodedColumn | ExcludedColumn:
    """Collect the categories of a column. A `TargetEncodedColumn` has no effects yet."""
    counts = select_labels(table, name, count_labels(table.parse_labels(name)))
    if counts.empty:
        return ExcludedColumn(name, "empty")
    if not allow_free_text and _is_free_text(counts):
        _reject_unparsed_measurements(table, name, counts.index)
        return ExcludedColumn(name, "text that is mostly distinct")
    counts = counts.groupby(merge_spellings(counts)).sum()
    if len(counts) == 1 and counts.sum() == len(table.frame):  # one label with some blanks is a binary feature
        return ExcludedColumn(name, "constant")
    if len(counts) <= MAX_ONE_HOT_CATEGORIES:
        return CategoricalColumn(name, tuple(sorted(counts.index)))
    counts = counts.sort_values(ascending=False, kind="stable")
    one_hot_count = min(int((counts >= MIN_ONE_HOT_ROWS).sum()), MAX_ONE_HOT_CATEGORIES)
    return TargetEncodedColumn(name, tuple(counts.index), one_hot_count)


def fit_date_column(name: str, days: np.ndarray, order: str) -> DateColumn | ExcludedColumn:
    """Fit a date encoder to (rows,) `days`, with each cycle that they span and in which their phase varies."""
    days = days[~np.isnan(days)]
    if len(days) == 0:
        return ExcludedColumn(name, "empty")
    if np.ptp(days) == 0:
        return ExcludedColumn(name, "constant")
    if order == TIME_ONLY:
        return DateColumn(name, order, cycles=("day",))
    cycles = []
    for cycle, period in CYCLE_PERIODS.items():
        phases = np.exp(2j * np.pi * days / period)
        if np.ptp(days) >= period and abs(phases.mean()) < MAX_PHASE_CONCENTRATION:
            cycles.append(cycle)
    return DateColumn(name, order, tuple(cycles), range=(float(days.min()), float(days.max())))


def _is_free_text(label_counts: "pd.Series[int]") -> bool:
    singleton_count = (label_counts == 1).sum()
    return len(label_counts) > MIN_FREE_TEXT_LABELS and singleton_count > MAX_SINGLETON_FRACTION * label_counts.sum()


def _reject_unparsed_measurements(table: Table, name: str, labels: pd.Index) -> None:
    """Raise if most `labels` are measurements. Integer codes of a fixed width, such as phone numbers, are not."""
    is_fixed_width_code = labels.str.len().nunique() == 1 and not labels.str.contains(r"\d[.,]\d").any()
    measurements = labels[labels.str.fullmatch(MEASUREMENT_PATTERN)]
    if is_fixed_width_code or IDENTIFIER_NAME_PATTERN.fullmatch(name) or len(measurements) <= len(labels) / 2:
        return
    example = next((label for label in measurements if not is_number(label)), measurements[0])
    row_index = (table.parse_labels(name) == example).to_numpy().argmax()
    raise InputError(f"{table.format_cell(name, row_index)} is not a number; correct the column, or --ignore it")


def _is_constant(values: np.ndarray) -> bool:
    """Return whether all values are equal up to rounding error."""
    value_range, magnitude = np.ptp(values), np.abs(values).max()
    if value_range <= FLOAT64_TOLERANCE * magnitude:
        return True
    is_rounded_zero = magnitude < FLOAT64_TOLERANCE and (values == 0).any()
    is_rounded_fraction = value_range <= FLOAT32_TOLERANCE * magnitude and bool((values % 1 != 0).any())
    return (is_rounded_zero or is_rounded_fraction) and len(np.unique(values)) <= MAX_ROUNDING_VARIANTS
