"""Build the training and test samples from a user's table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bp_torch.errors import require
from bp_torch.io.data_files import use_python_strings
from bp_torch.io.schemas import CategoricalColumn, Column, DateColumn, NumericColumn, TableSchema, TargetEncodedColumn
from bp_torch.runs.split import Split, compute_holdout_mask
from bp_torch.tables.columns.labels import match_labels
from bp_torch.tables.columns.table import Table, parse_missing_spec
from bp_torch.tables.columns.type_inference import convert_inputs
from bp_torch.tables.evaluation.leakage import find_leaking_inputs
from bp_torch.tables.folds import assign_folds
from bp_torch.tables.formatting import format_list, format_names, pluralize, truncate_notes
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.preprocessing.column_selection import (
    ExcludedColumn,
    fit_categorical_column,
    fit_date_column,
    fit_numeric_column,
)
from bp_torch.tables.preprocessing.features import encode_table
from bp_torch.tables.preprocessing.identifiers import detect_row_id, is_group_id
from bp_torch.tables.preprocessing.missing_codes import (
    find_codes_by_column,
    find_suspected_codes,
    format_missing_codes_note,
    report_suspected_codes,
    select_certain_codes,
    validate_uncertain_codes,
)
from bp_torch.tables.preprocessing.outliers import report_outliers
from bp_torch.tables.preprocessing.splitting import (
    count_overlapping_rows,
    encode_groups,
    group_duplicates,
)
from bp_torch.tables.preprocessing.target_encoding import TEST_FOLD, allocate_effects, fit_target_encodings
from bp_torch.tables.preprocessing.target_types import are_class_labels, has_few_integer_levels
from bp_torch.tables.preprocessing.targets import (
    encode_class_targets,
    encode_regression_targets,
    fit_class_targets,
    get_requested_task,
    parse_numeric_targets,
    select_targets,
    validate_placeholders,
)
from bp_torch.tables.preprocessing.time_order import find_time_columns, find_time_order
from bp_torch.tables.settings import TableSettings

TEST_FRACTION = 0.2
MIN_ROWS_TO_TEST = 20  # with fewer rows, a test score is too noisy to justify the loss of training rows
MIN_REPORTED_DUPLICATE_FRACTION = 0.02  # of the rows; fewer duplicates are grouped without a note
ID_REASON = "an ID"
ENCODING_NAMES = {
    CategoricalColumn: "categories",
    TargetEncodedColumn: "each category's effect on the target",
    DateColumn: "trend and cyclic features",
}


@dataclass
class FullData:
    """All rows of a table, the training rows first and then the test rows. The saved model is trained on them."""

    samples: Split  # the features have the layout of the training samples; only target-encoded values differ
    schema: TableSchema  # with the target encodings of all rows
    groups: np.ndarray | None
    lines: pd.Index
    sample_weights: Tensor | None


@dataclass
class TableDataset:
    """The encoded training and test samples of a table."""

    name: str
    train: Split
    test: Split | None
    classes: list[Any] | None  # None for a regression
    schema: TableSchema
    is_ordered: bool  # whether the rows are a time series
    groups: np.ndarray | None  # a group ID for each training row; no split may divide a group
    notes: list[str]  # messages for the user on parsing, encoding and splitting
    train_lines: pd.Index  # the line number of each training row in the source table
    test_lines: pd.Index
    sample_weights: Tensor | None = None  # a loss weight for each training row, with mean 1
    full_data: FullData | None = None  # None unless `test` is a part of the table


@use_python_strings()
def load_dataset(data: Any, settings: TableSettings) -> TableDataset:
    """Load a file, a DataFrame or an array, and parse, split and encode it."""
    return DatasetBuilder(load_table(data, settings), settings).build(get_dataset_name(data))


def get_dataset_name(data: Any) -> str:
    return Path(data).stem if isinstance(data, str | Path) else "table"


def encode_labeled_table(
    table: Table, schema: TableSchema, classes: list[Any] | None, target_columns: list[NumericColumn]
) -> Split:
    """Encode the inputs and targets of a table with a fitted schema. `target_columns` is for regression."""
    target_names = schema.targets
    require(
        all(name in table.frame for name in target_names), f"{table.name} lacks the target {format_names(target_names)}"
    )
    if classes:
        targets = encode_class_targets(table, target_names[0], classes)
    else:
        targets = encode_regression_targets(table, target_columns)
    return Split(torch.from_numpy(encode_table(table, schema).features), targets)


class DatasetBuilder:
    """Converts a `Table` to a `TableDataset`. It modifies the table in place and appends to its notes."""

    def __init__(self, table: Table, settings: TableSettings) -> None:
        self.table = table
        self.settings = settings
        self.column_names = tuple(table.frame)
        self.kept_names = table.resolve_columns(settings.keep)
        table.kept_columns = set(self.kept_names)
        self.categorical_names = table.resolve_columns(settings.categorical)
        self.group_name = table.resolve_columns([settings.group])[0] if settings.group else None
        ignored_names = table.resolve_columns(settings.ignore)
        available_names = [name for name in table.frame if name not in ignored_names and name != self.group_name]
        default_targets = [name for name in table.default_targets if name in available_names]
        self.target_names = select_targets(table, settings.target or default_targets, available_names)
        require(
            self.group_name not in self.target_names, f"`{self.group_name}` cannot be both the --group and a --target"
        )
        for spec in settings.missing:
            column, _ = parse_missing_spec(spec)
            if column:
                table.resolve_columns([column])  # raises if the column does not exist
        self.input_names = [name for name in available_names if name not in self.target_names]
        require(self.input_names, f"{table.name} needs an input column besides the target; check its separator")
        self.column_types = convert_inputs(table, self.input_names, settings)
        self.requested_task = get_requested_task(table, self.target_names, settings)
        self.suspected_codes: dict[str, list[float]] = {}  # of each numeric column
        self.notes: list[str] = []  # unlike `table.notes`, these are never truncated

    def build(self, name: str) -> TableDataset:
        table = self.table
        target_columns = self._convert_targets()
        targets, classes = self._encode_targets(target_columns)
        columns, excluded_columns = self._select_inputs(targets)

        time_order = self._resolve_time_order(columns)
        is_ordered = time_order is not None
        if time_order is not None:
            table.frame = table.frame.iloc[time_order]
            targets = targets[time_order]
        groups = self._assign_groups(columns, targets)
        test_mask = self._compute_test_mask(targets, classes is not None, groups, is_ordered)
        schema = self._create_schema([*self._finalize_columns(columns, targets, ~test_mask), *excluded_columns])

        # From here on the training rows come first, so that the training and test samples are slices of all samples.
        row_order = test_mask.argsort(kind="stable")
        table.frame = table.frame.iloc[row_order]
        samples = Split(torch.from_numpy(encode_table(table, schema).features), targets[row_order])
        all_rows = FullData(samples, schema, None if groups is None else groups[row_order], table.frame.index, None)
        dataset = self._split_rows(name, all_rows, classes, int((~test_mask).sum()), is_ordered)
        if self.settings.has_test_data:
            dataset.test, dataset.test_lines = self._load_test_table(dataset, target_columns or [])

        self._report_evaluation_risks(dataset.train, schema, classes, dataset.groups)
        summary = self._format_summary(classes, dataset.train, dataset.test)
        dataset.notes = [*truncate_notes(table.notes), *self.notes, summary]
        return dataset

    # Targets

    def _convert_targets(self) -> list[NumericColumn] | None:
        """Replace the cells of regression targets by their values, and return their columns; None for classes.

        This also sets `suspected_codes`, because the codes of the inputs and of the targets confirm each other.
        """
        table = self.table
        parsed_targets = parse_numeric_targets(table, self.target_names, self.requested_task)
        values_by_name = {name: table.frame[name].to_numpy() for name in self.column_types.numeric_units}
        values_by_name |= {name: numbers.values for name, numbers in parsed_targets.items()}
        values_by_name = {name: values for name, values in values_by_name.items() if name not in self.kept_names}
        self.suspected_codes = find_codes_by_column(values_by_name, find_suspected_codes)

        target_columns = []
        for name, numbers in parsed_targets.items():
            is_kept = name in self.kept_names
            missing_codes = [] if is_kept else select_certain_codes(name, values_by_name, self.suspected_codes)
            if missing_codes:
                table.notes.append(format_missing_codes_note(name, missing_codes))
            missing_mask = np.isin(numbers.values, missing_codes)
            values = np.where(missing_mask, np.nan, numbers.values)
            if self.requested_task is None and are_class_labels(name, values, table.frame[self.input_names]):
                table.frame[name] = table.frame[name].mask(missing_mask)
                return None
            validate_uncertain_codes(table, name, values, self.suspected_codes.get(name, []))
            if not is_kept:
                validate_placeholders(table, name, values)
                report_outliers(table, name, values)
            if self.requested_task is None and has_few_integer_levels(values):
                self.notes.append(f"`{name}` is a quantity; pass --task classify if its values are class labels.")
            table.set_numbers(name, values)
            target_columns.append(NumericColumn(name, unit=numbers.unit, missing_codes=tuple(missing_codes)))
        return target_columns or None

    def _encode_targets(self, target_columns: list[NumericColumn] | None) -> tuple[Tensor, list[Any] | None]:
        """Return the targets, and the classes or None. Rows without a target are dropped from the table."""
        if target_columns is None:
            return fit_class_targets(self.table, self.target_names[0], allow_many_classes=bool(self.requested_task))
        targets = encode_regression_targets(self.table, target_columns)
        require(len(targets) > 1, f"{self.table.name} has only one row with a target; training needs at least 2")
        return targets, None

    # Inputs

    def _select_inputs(self, targets: Tensor) -> tuple[list[Column], list[ExcludedColumn]]:
        """Fit the input columns to all rows, and return the usable and the excluded ones."""
        fitted_columns = [self._fit_column(name) for name in self.input_names]
        usable_columns = _filter_usable(fitted_columns)
        exempt_names = self.kept_names + self.table.resolve_columns(self.settings.numeric)
        candidate_names = [column.name for column in usable_columns if isinstance(column, NumericColumn)]
        id_names = []
        if len(usable_columns) > 1:  # the only input is never excluded
            id_names = [
                name for name in candidate_names if name not in exempt_names and self._detect_row_id(name, targets)
            ]
        if len(id_names) < len(usable_columns):
            for index, column in enumerate(fitted_columns):
                if column.name in id_names:
                    fitted_columns[index] = ExcludedColumn(column.name, ID_REASON)
        return self._partition_columns(fitted_columns)

    def _detect_row_id(self, name: str, targets: Tensor) -> bool:
        return detect_row_id(self.table, name, targets.numpy())

    def _fit_column(self, name: str) -> Column | ExcludedColumn:
        units, date_orders = self.column_types.numeric_units, self.column_types.date_orders
        if name not in units and name not in date_orders:
            allow_free_text = name in self.kept_names or name in self.categorical_names
            return fit_categorical_column(self.table, name, allow_free_text)
        values = self.table.frame[name].to_numpy()
        if name in date_orders:
            return fit_date_column(name, values, date_orders[name])
        return fit_numeric_column(name, values, units[name], self.suspected_codes.get(name, ()))

    def _finalize_columns(
        self, columns: list[Column], targets: Tensor, train_mask: np.ndarray
    ) -> Sequence[Column | ExcludedColumn]:
        """Report the unusual values of the selected inputs, and give each of them its final width.

        `train_mask` is for `LegacyDatasetBuilder`, which refits the columns to the training rows here.
        """
        numeric_columns = [column for column in columns if isinstance(column, NumericColumn)]
        report_suspected_codes(self.table, numeric_columns)
        for column in numeric_columns:
            if column.name not in self.kept_names:
                values = column.compute_features(self.table.frame[column.name].to_numpy())[:, 0]
                report_outliers(self.table, column.name, values)
        return [
            allocate_effects(column, targets.numpy()) if isinstance(column, TargetEncodedColumn) else column
            for column in columns
        ]

    def _partition_columns(
        self, columns: Sequence[Column | ExcludedColumn]
    ) -> tuple[list[Column], list[ExcludedColumn]]:
        """Return the usable and the excluded columns; raise if none is usable."""
        usable_columns = _filter_usable(columns)
        excluded_columns = [column for column in columns if isinstance(column, ExcludedColumn)]
        require(
            usable_columns,
            f"{self.table.name} has no usable input column: {_format_exclusions(excluded_columns)}; "
            "add one, or --keep one",
        )
        return usable_columns, excluded_columns

    # The split

    def _resolve_time_order(self, columns: list[Column]) -> np.ndarray | None:
        """Return the row indices in chronological order, or None for a random split."""
        settings = self.settings
        if settings.split == "random" or (settings.split is None and self.group_name):  # flags override detection
            return None
        detected_order = find_time_order(self.table, self._find_time_columns(columns))
        if detected_order is None:
            return np.arange(len(self.table.frame)) if settings.split == "ordered" else None
        name, row_indices = detected_order
        if settings.split is None and settings.needs_test_split:
            self.notes.append(
                f"The rows are ordered by `{name}`, so the latest are the test set; --split random shuffles them."
            )
        return row_indices

    def _find_time_columns(self, columns: list[Column]) -> dict[str, bool]:
        return find_time_columns(self.table, columns)

    def _assign_groups(self, columns: list[Column], targets: Tensor) -> np.ndarray | None:
        """Return (rows,) group IDs from --group, or else from duplicate rows; None if there are no groups."""
        if self.group_name:
            return encode_groups(self.table, self.group_name)
        groups = group_duplicates(self.table, columns, targets.numpy())
        duplicate_count = 0 if groups is None else len(groups) - int(groups.max()) - 1
        if duplicate_count >= MIN_REPORTED_DUPLICATE_FRACTION * len(targets):
            self.notes.append(f"Duplicate rows ({duplicate_count:,}) are kept on the same side of every split.")
        return groups

    def _compute_test_mask(
        self, targets: Tensor, is_classification: bool, groups: np.ndarray | None, is_ordered: bool
    ) -> np.ndarray:
        """Return a (rows,) mask of the test rows. It is all false with --test, or with too few rows."""
        row_count = len(targets)
        if not self.settings.needs_test_split or row_count < MIN_ROWS_TO_TEST:
            return np.zeros(row_count, bool)
        labels = targets.numpy() if is_classification else None
        return compute_holdout_mask(row_count, TEST_FRACTION, labels, ordered=is_ordered, groups=groups)

    def _compute_sample_weights(self, lines: pd.Index) -> Tensor | None:
        """Return the weights that the file gives these rows, scaled to mean 1, or None if it has none."""
        if self.table.row_weights is None:
            return None
        weights = torch.tensor(self.table.row_weights[lines].to_numpy())
        require(weights.any(), f"{self.table.name}: every training row has weight 0; correct the weights")
        return (weights / weights.mean()).float()

    def _split_rows(
        self, name: str, all_rows: FullData, classes: list[Any] | None, train_count: int, is_ordered: bool
    ) -> TableDataset:
        """Return the dataset whose training rows are the first `train_count` of `all_rows`."""
        full_data = None
        if train_count < len(all_rows.lines):
            full_samples, full_schema = self._encode_effects(all_rows, len(all_rows.lines), is_ordered)
            weights = self._compute_sample_weights(all_rows.lines)
            full_data = replace(all_rows, samples=full_samples, schema=full_schema, sample_weights=weights)
        (inputs, targets), schema = self._encode_effects(all_rows, train_count, is_ordered)
        return TableDataset(
            name=name,
            train=Split(inputs[:train_count], targets[:train_count]),
            test=Split(inputs[train_count:], targets[train_count:]) if full_data else None,
            classes=classes,
            schema=schema,
            is_ordered=is_ordered,
            groups=None if all_rows.groups is None else all_rows.groups[:train_count],
            notes=[],
            train_lines=all_rows.lines[:train_count],
            test_lines=all_rows.lines[train_count:],
            sample_weights=self._compute_sample_weights(all_rows.lines[:train_count]),
            full_data=full_data,
        )

    def _encode_effects(self, all_rows: FullData, train_count: int, is_ordered: bool) -> tuple[Split, TableSchema]:
        """Return the samples and the schema with target encodings that use only the first `train_count` targets."""
        category_indices = {
            column.name: match_labels(self.table.parse_labels(column.name), column.categories)
            for column in all_rows.schema.columns
            if isinstance(column, TargetEncodedColumn)
        }
        if not category_indices:
            return all_rows.samples, all_rows.schema
        inputs, targets = all_rows.samples
        train = Split(inputs[:train_count], targets[:train_count])
        groups = None if all_rows.groups is None else all_rows.groups[:train_count]
        fold_indices = np.full(len(inputs), TEST_FOLD)
        fold_indices[:train_count] = assign_folds(train, is_ordered, groups)
        samples = Split(inputs.clone(), targets)
        return samples, fit_target_encodings(all_rows.schema, samples, category_indices, fold_indices)

    def _create_schema(self, fitted_columns: Sequence[Column | ExcludedColumn]) -> TableSchema:
        columns, excluded_columns = self._partition_columns(fitted_columns)
        if excluded_columns:
            has_ids = any(column.reason == ID_REASON for column in excluded_columns)
            hint = "; --keep a column that is a valid input" if has_ids else ""
            self.notes.append(f"Excluded {_format_exclusions(excluded_columns)}{hint}.")
        for column_class, encoding in ENCODING_NAMES.items():
            if names := [column.name for column in columns if isinstance(column, column_class)]:
                self.notes.append(f"Encoded as {encoding}: {format_names(names)}.")
        return TableSchema(
            columns=tuple(columns),
            targets=tuple(self.target_names),
            column_names=self.column_names,
            has_header=self.table.has_header,
            decimal=self.table.decimal,
            blank_column_indices=self.table.blank_column_indices,
            missing_specs=self.settings.missing,
            encoding=None if self.table.is_legacy else self.table.encoding,
        )

    def _load_test_table(self, dataset: TableDataset, target_columns: list[NumericColumn]) -> tuple[Split, pd.Index]:
        """Return the samples of the --test table, and their line numbers."""
        table = load_table(self.settings.test, self.settings, dataset.schema, is_legacy=self.table.is_legacy)
        table.kept_columns = self.table.kept_columns
        test = encode_labeled_table(table, dataset.schema, dataset.classes, target_columns)
        self.notes += truncate_notes(table.notes)
        if overlap_count := count_overlapping_rows(test, dataset.train):
            self.notes.append(
                f"{overlap_count:,} of the test rows are also training rows, which may inflate the score."
            )
        return test, table.frame.index

    def _report_evaluation_risks(
        self, train: Split, schema: TableSchema, classes: list[Any] | None, groups: np.ndarray | None
    ) -> None:
        """Add notes on target leakage, undeclared groups and untrained classes, which only the user can resolve."""
        for name in find_leaking_inputs(train, schema, groups):
            self.notes.append(
                f"`{name}` alone predicts the target, which suggests leakage; "
                "--ignore it if it is unknown at prediction time."
            )
        for name in schema.input_names:
            if not self.group_name and name not in self.kept_names and is_group_id(self.table, name):
                self.notes.append(f"`{name}` has repeated IDs; if new rows will have new IDs, pass it as --group.")
        if classes:
            train_indices = set(train.targets.unique().tolist())
            if test_only_classes := [label for index, label in enumerate(classes) if index not in train_indices]:
                self.notes.append(f"The class {format_names(test_only_classes)} has test rows but no training rows.")

    def _format_summary(self, classes: list[Any] | None, train: Split, test: Split | None) -> str:
        if classes is None:
            task_summary = f"Regression of {format_names(self.target_names)}"
        else:
            task_summary = f"Classifying `{self.target_names[0]}` into {len(classes)} classes ({format_names(classes)})"
        if test is not None:
            test_summary = f"{len(test.inputs):,} to test"
        else:
            test_summary = "too few to test on" if self.settings.needs_test_split else "none to test"
        row_count, feature_count = train.inputs.shape
        features = f"{feature_count} {pluralize('feature', feature_count)}"
        return f"{task_summary} from {features}: {row_count:,} rows to train, {test_summary}."


def _filter_usable(columns: Sequence[Column | ExcludedColumn]) -> list[Column]:
    return [column for column in columns if not isinstance(column, ExcludedColumn)]


def _format_exclusions(columns: list[ExcludedColumn]) -> str:
    return format_list([f"`{column.name}` ({column.reason})" for column in columns])
