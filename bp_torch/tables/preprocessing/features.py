"""Encode a table's columns as features, according to a `TableSchema`."""

from dataclasses import dataclass

import numpy as np

from bp_torch.errors import require
from bp_torch.io.schemas import CategoricalColumn, DateColumn, NumericColumn, TableSchema, TargetEncodedColumn
from bp_torch.tables.columns.cells import MISSING_PATTERN
from bp_torch.tables.columns.dates import parse_days
from bp_torch.tables.columns.labels import NO_MATCH, match_labels
from bp_torch.tables.columns.table import Table
from bp_torch.tables.formatting import format_lines

MAX_FEATURE_VALUES = 500_000_000  # rows × features; 2 GB of float32
RANGE_MARGIN = 0.3  # a value is out of range if it exceeds the training range by more than this fraction of it


@dataclass(frozen=True)
class EncodedTable:
    """The result of `encode_table`."""

    features: np.ndarray  # (rows, features), with NaN for a missing number; float32 unless a column needs float64
    out_of_range_masks: dict[str, np.ndarray]  # a (rows,) mask for each input with an out-of-range or unseen value


def encode_table(table: Table, schema: TableSchema) -> EncodedTable:
    """Encode the input columns, and append notes on missing values to `table.notes`."""
    row_count = len(table.frame)
    feature_count = sum(column.width for column in schema.columns)
    require(
        row_count * feature_count <= MAX_FEATURE_VALUES,
        f"{table.name} encodes to {row_count:,} rows of {feature_count:,} features, over the limit of "
        f"{MAX_FEATURE_VALUES:,} values; use fewer rows, or --ignore some columns",
    )
    needs_float64 = any(isinstance(column, NumericColumn) and column.needs_float64 for column in schema.columns)
    features = np.zeros((row_count, feature_count), np.float64 if needs_float64 else np.float32)
    out_of_range_masks = {}
    for column, feature_slice in schema.iter_feature_slices():
        match column:
            case NumericColumn():
                mask = _encode_numbers(table, column, out=features[:, feature_slice])
            case CategoricalColumn() | TargetEncodedColumn():
                mask = _encode_categories(table, column, out=features[:, feature_slice])
            case DateColumn():
                mask = _encode_dates(table, column, out=features[:, feature_slice])
        if mask.any():
            out_of_range_masks[column.name] = mask
    return EncodedTable(features, out_of_range_masks)


def parse_numeric_column(table: Table, column: NumericColumn, hint: str = "correct it") -> np.ndarray:
    """Return (rows,) float64 values, with NaN for a missing value. The error for a bad cell ends with `hint`."""
    numbers = table.parse_numbers(column.name, column.unit)
    table.validate_numbers(column.name, numbers, hint)
    if not column.missing_codes:
        return numbers.values
    return np.where(np.isin(numbers.values, column.missing_codes), np.nan, numbers.values)


def _encode_numbers(table: Table, column: NumericColumn, out: np.ndarray) -> np.ndarray:
    """Write the (rows, width) features to `out`, and return a (rows,) mask of the out-of-range values."""
    values = parse_numeric_column(table, column)
    with np.errstate(over="ignore"):  # a value that overflows float32 is reported as out of range
        out[:] = column.compute_features(values)
    _report_missing_values(table, column.name, values)
    return _find_out_of_range(values, column.range) & ~np.isin(values, column.suspected_codes)


def _encode_categories(table: Table, column: CategoricalColumn | TargetEncodedColumn, out: np.ndarray) -> np.ndarray:
    """Write the (rows, width) features to the zeroed `out`, and return a (rows,) mask of the unseen labels.

    A blank or unseen label is encoded as all zeros.
    """
    labels = table.parse_labels(column.name)
    category_indices = match_labels(labels, column.categories)
    known_mask = category_indices != NO_MATCH
    one_hot_features = out
    if isinstance(column, TargetEncodedColumn):
        effects = np.reshape(column.effects, (len(column.categories), column.effect_count))
        out[known_mask, : column.effect_count] = effects[category_indices[known_mask]]
        one_hot_features = out[:, column.effect_count :]
    one_hot_mask = known_mask & (category_indices < one_hot_features.shape[1])
    one_hot_features[np.flatnonzero(one_hot_mask), category_indices[one_hot_mask]] = 1

    if not known_mask.all():
        lines = table.frame.index[~known_mask]
        table.notes.append(f"`{column.name}` has a blank or unseen category on {format_lines(lines)}.")
    if isinstance(column, CategoricalColumn) and column.is_truncated:  # an unknown label may have been in training
        return np.zeros(len(labels), bool)
    missing_flags = [MISSING_PATTERN.fullmatch(label) is not None for label in labels.cat.categories]
    missing_mask = np.array(missing_flags)[labels.cat.codes]
    return ~known_mask & ~missing_mask


def _encode_dates(table: Table, column: DateColumn, out: np.ndarray) -> np.ndarray:
    """Write the (rows, width) features to `out`, and return a (rows,) mask of the out-of-range dates."""
    days = parse_days(table, column.name, column.order)
    out[:] = column.compute_features(days)
    _report_missing_values(table, column.name, days)
    return _find_out_of_range(days, column.range)


def _find_out_of_range(values: np.ndarray, training_range: tuple[float, float] | None) -> np.ndarray:
    """Return a mask of the values that lie more than `RANGE_MARGIN` outside `training_range`."""
    if not training_range:
        return np.zeros(len(values), bool)
    minimum, maximum = training_range
    margin = RANGE_MARGIN * (maximum - minimum)
    return (values < minimum - margin) | (values > maximum + margin)


def _report_missing_values(table: Table, name: str, values: np.ndarray) -> None:
    lines = table.frame.index[np.isnan(values)]
    if len(lines):
        table.notes.append(f"`{name}` is missing on {format_lines(lines)}.")
