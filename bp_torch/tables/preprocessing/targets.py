"""Select a table's target columns, and encode them as class indices or as values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bp_torch.errors import InputError, require
from bp_torch.io.schemas import NumericColumn
from bp_torch.tables.columns.dates import detect_temporal_type
from bp_torch.tables.columns.labels import (
    NO_MATCH,
    count_labels,
    drop_missing_markers,
    match_labels,
    merge_spellings,
    select_labels,
)
from bp_torch.tables.columns.table import ParsedNumbers, Table, has_numeric_dtype
from bp_torch.tables.columns.type_inference import parse_if_numeric
from bp_torch.tables.formatting import format_lines, format_names
from bp_torch.tables.preprocessing.column_selection import MIN_FREE_TEXT_LABELS
from bp_torch.tables.preprocessing.features import parse_numeric_column
from bp_torch.tables.settings import TableSettings

MAX_CLASSES = 1000
# An integer that fits in int64 and is not zero-padded. +1 is included for the labels -1 and +1.
INTEGER_LABEL_PATTERN = re.compile(r"0|-?[1-9]\d{0,17}|\+1")
ZERO_PLACEHOLDER_PATTERN = re.compile(r"[-–—]|nil|none", re.IGNORECASE)
MAX_PLACEHOLDER_FRACTION = 0.1  # of the rows; fewer placeholders are missing values
REGRESSION_HINT = "regression targets must be numeric"

# A target whose class count exceeds both limits is probably a name or an ID.
MAX_PLAUSIBLE_CLASSES = 40
MAX_PLAUSIBLE_CLASSES_PER_ROW = 0.8


def select_targets(table: Table, target_specs: Sequence[str], available_names: list[str]) -> list[str]:
    """Return the --target columns, or by default the last column; raise if that is unsuitable as a target."""
    if target_specs or len(available_names) < 2:
        return table.resolve_columns(target_specs) or available_names
    name = available_names[-1]
    if reason := _get_unsuitable_reason(table, name):
        raise InputError(
            f"{table.name}: the last column, `{name}`, {reason}; set --target to one of {format_names(available_names)}"
        )
    return [name]


def get_requested_task(table: Table, target_names: list[str], settings: TableSettings) -> str | None:
    """Return "classify" or "regress" if the settings imply one of them, or else None."""
    task = settings.task
    if task is None and target_names[0] in table.resolve_columns(settings.categorical):
        task = "classify"
    elif task is None and (len(target_names) > 1 or target_names[0] in table.resolve_columns(settings.numeric)):
        task = "regress"
    if task == "classify":
        require(len(target_names) == 1, f"classification needs exactly one --target, got {format_names(target_names)}")
    return task


def parse_numeric_targets(table: Table, target_names: list[str], task: str | None) -> dict[str, ParsedNumbers]:
    """Parse the targets as numbers. The result is empty if `task` is "classify", or is None and the target is text."""
    if task == "classify":
        return {}
    hint = REGRESSION_HINT if task else "correct it, or pass --task classify"
    parsed = {name: parse_if_numeric(table, name, hint, force=task == "regress") for name in target_names}
    return {name: numbers for name, numbers in parsed.items() if numbers is not None}


def validate_placeholders(table: Table, name: str, values: np.ndarray) -> None:
    """Raise if many cells of a target without zeros are `-` or `nil`, which accountants write for 0."""
    cells = table.frame[name]
    if has_numeric_dtype(cells) or not (values[~np.isnan(values)] > 0).all():
        return
    placeholder_mask = table.parse_labels(name).str.fullmatch(ZERO_PLACEHOLDER_PATTERN).to_numpy(bool)
    if placeholder_mask.mean() > MAX_PLACEHOLDER_FRACTION:
        raise InputError(
            f"{table.format_cell(name, placeholder_mask.argmax())} could be 0 or a missing value, in "
            f"{placeholder_mask.sum():,} rows; replace it by 0, or pass it as --missing"
        )


def is_mostly_distinct(label_counts: "pd.Series[int]") -> bool:
    return bool(len(label_counts) > max(label_counts.sum() / 2, MIN_FREE_TEXT_LABELS))


def encode_regression_targets(table: Table, target_columns: Sequence[NumericColumn]) -> Tensor:
    """Return (rows, targets) float64 values, and drop the table's rows in which a target is missing."""
    values_by_name = {column.name: parse_numeric_column(table, column, REGRESSION_HINT) for column in target_columns}
    values = pd.DataFrame(values_by_name, table.frame.index).dropna()
    _drop_unlabeled_rows(table, values.index, list(values_by_name))
    return torch.tensor(values.to_numpy(np.float64))


def fit_class_targets(table: Table, target_name: str, allow_many_classes: bool) -> tuple[Tensor, list[Any]]:
    """Return each row's class index, and the sorted classes."""
    labels = _parse_class_labels(table, target_name)
    classes = sorted(labels.unique().tolist())
    require(
        len(classes) > 1,
        f"{table.name}: `{target_name}` has one class, `{classes[0]}`, expected at least 2; "
        "add rows of another class, or choose another --target",
    )
    require(
        allow_many_classes or len(classes) <= max(MAX_PLAUSIBLE_CLASSES, MAX_PLAUSIBLE_CLASSES_PER_ROW * len(labels)),
        f"{table.name}: `{target_name}` has {len(classes):,} classes in {len(labels):,} rows, so it is probably an ID; "
        "choose the --target column",
    )
    return _encode_labels(labels, classes), classes


def encode_class_targets(table: Table, target_name: str, classes: Sequence[Any]) -> Tensor:
    """Return the class indices of a test table; raise for a label that is not among the training `classes`."""
    labels = _parse_class_labels(table, target_name)
    class_indices = _encode_labels(labels, classes)
    unknown_lines = labels.index[class_indices.numpy() == NO_MATCH]
    if len(unknown_lines):
        raise InputError(
            f"{table.name}, {format_lines(unknown_lines[:1])}: the class `{labels[unknown_lines[0]]}` "
            f"is not among the training classes {format_names(classes)}; correct or remove the row"
        )
    return class_indices


def _get_unsuitable_reason(table: Table, name: str) -> str | None:
    """Return why a column cannot be the default target, or None if it can."""
    cells = table.frame[name]
    if has_numeric_dtype(cells):
        nonmissing_count = cells.count()
        has_free_text = False
    else:
        counts = drop_missing_markers(count_labels(table.parse_labels(name)))
        nonmissing_count = counts.sum()
        has_free_text = is_mostly_distinct(counts) and not parse_if_numeric(table, name, hint="correct it")
    if nonmissing_count < len(cells) / 2:
        return "is mostly empty"
    if detect_temporal_type(cells):
        return "contains dates"
    if has_free_text:
        return "is text that is mostly distinct"
    return None


def _parse_class_labels(table: Table, target_name: str) -> "pd.Series[Any]":
    """Return each row's label, with spelling variants merged and integers as `int`. Drop the unlabeled rows."""
    spellings = table.parse_labels(target_name)
    counts = count_labels(spellings)
    require(
        len(counts) <= MAX_CLASSES,
        f"{table.name}: `{target_name}` has {len(counts):,} classes, over the limit of {MAX_CLASSES:,}; "
        "choose another --target",
    )
    label_by_spelling: dict[str, Any] = merge_spellings(select_labels(table, target_name, counts))
    _report_merged_spellings(table, target_name, spellings, label_by_spelling)
    if all(INTEGER_LABEL_PATTERN.fullmatch(spelling) for spelling in label_by_spelling):
        label_by_spelling = {spelling: int(spelling) for spelling in label_by_spelling}

    category_labels = [label_by_spelling.get(spelling, np.nan) for spelling in spellings.cat.categories]
    row_labels = np.array(category_labels, object)[spellings.cat.codes]
    labels = pd.Series(row_labels, spellings.index, dtype=object).dropna()
    _drop_unlabeled_rows(table, labels.index, [target_name])
    return labels


def _encode_labels(labels: "pd.Series[Any]", classes: Sequence[Any]) -> Tensor:
    """Return each label's index in `classes`, or `NO_MATCH`."""
    return torch.from_numpy(match_labels(labels.astype(str).astype("category"), classes))


def _report_merged_spellings(
    table: Table, target_name: str, spellings: "pd.Series[str]", label_by_spelling: Mapping[str, str]
) -> None:
    labels = set(label_by_spelling.values())
    spelling_count = table.frame[target_name][spellings.isin(list(label_by_spelling))].nunique()
    if spelling_count > len(labels):
        table.notes.append(f"Merged {spelling_count} spellings of `{target_name}` into {len(labels)} labels.")
    if len({label.casefold() for label in labels}) < len(labels):
        table.notes.append(f"Labels of `{target_name}` that differ only in case are separate classes.")


def _drop_unlabeled_rows(table: Table, labeled_lines: pd.Index, target_names: Sequence[str]) -> None:
    require(len(labeled_lines), f"{table.name} has no values in {format_names(target_names)}; choose another --target")
    if len(labeled_lines) < len(table.frame):
        dropped_lines = table.frame.index.difference(labeled_lines)
        table.notes.append(f"Dropped {format_lines(dropped_lines)}, with no {format_names(target_names)}.")
        table.frame = table.frame.loc[labeled_lines]
