"""Write the notes that tell the user how a table's columns are used, and what may distort its scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bp_torch.io.schemas import CategoricalColumn, Column, DateColumn, TableSchema, TargetEncodedColumn
from bp_torch.runs.split import Split
from bp_torch.tables.columns.table import Table
from bp_torch.tables.evaluation.leakage import find_leaking_inputs
from bp_torch.tables.formatting import format_list, format_names, pluralize
from bp_torch.tables.preprocessing.column_selection import ExcludedColumn
from bp_torch.tables.preprocessing.identifiers import is_group_id

ID_REASON = "an ID"
ENCODING_NAMES = {
    CategoricalColumn: "categories",
    TargetEncodedColumn: "each category's effect on the target",
    DateColumn: "trend and cyclic features",
}


def describe_columns(columns: Sequence[Column], excluded_columns: Sequence[ExcludedColumn]) -> list[str]:
    notes = []
    if excluded_columns:
        has_ids = any(column.reason == ID_REASON for column in excluded_columns)
        hint = "; --keep a column that is a valid input" if has_ids else ""
        notes.append(f"Excluded {format_exclusions(excluded_columns)}{hint}.")
    for column_class, encoding in ENCODING_NAMES.items():
        if names := [column.name for column in columns if isinstance(column, column_class)]:
            notes.append(f"Encoded as {encoding}: {format_names(names)}.")
    return notes


def format_exclusions(columns: Sequence[ExcludedColumn]) -> str:
    return format_list([f"`{column.name}` ({column.reason})" for column in columns])


def describe_evaluation_risks(
    train: Split, schema: TableSchema, classes: list[Any] | None, groups: np.ndarray | None
) -> list[str]:
    """Return notes on target leakage and on untrained classes, which only the user can resolve."""
    notes = [
        f"`{name}` alone predicts the target, which suggests leakage; --ignore it if it is unknown at prediction time."
        for name in find_leaking_inputs(train, schema, groups)
    ]
    if classes:
        train_indices = set(train.targets.unique().tolist())
        if untrained_classes := [label for index, label in enumerate(classes) if index not in train_indices]:
            notes.append(f"The class {format_names(untrained_classes)} has no training rows.")
    return notes


def describe_possible_groups(table: Table, schema: TableSchema) -> list[str]:
    return [
        f"`{name}` has repeated IDs; if new rows will have new IDs, pass it as --group."
        for name in schema.input_names
        if name not in table.kept_columns and is_group_id(table, name)
    ]


def summarize_task(
    schema: TableSchema, classes: list[Any] | None, train: Split, test: Split | None, needs_test_split: bool
) -> str:
    if classes is None:
        task_summary = f"Regression of {format_names(schema.targets)}"
    else:
        task_summary = f"Classifying `{schema.targets[0]}` into {len(classes)} classes ({format_names(classes)})"
    if test is not None:
        test_summary = f"{len(test.inputs):,} to test"
    else:
        test_summary = "too few to test on" if needs_test_split else "none to test"
    row_count, feature_count = train.inputs.shape
    features = f"{feature_count} {pluralize('feature', feature_count)}"
    return f"{task_summary} from {features}: {row_count:,} rows to train, {test_summary}."
