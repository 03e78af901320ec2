"""The rules by which release 0.2.0 selected the rows and columns of a table and inferred the type of its target."""

from dataclasses import replace
from typing import Any, override

import numpy as np
from torch import Tensor

from bp_torch.io.data_files import use_python_strings
from bp_torch.io.migrations import FORMAT_1_MAX_CATEGORIES
from bp_torch.io.schemas import CategoricalColumn, Column, DateColumn, NumericColumn
from bp_torch.tables.columns.dates import TIME_ONLY
from bp_torch.tables.columns.labels import count_labels, drop_missing_markers, merge_spellings
from bp_torch.tables.dataset import DatasetBuilder, TableDataset, get_dataset_name
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.legacy import rules
from bp_torch.tables.legacy.cleaning import mask_missing_codes, remove_outliers
from bp_torch.tables.preprocessing.column_selection import ExcludedColumn, fit_date_column, fit_numeric_column
from bp_torch.tables.preprocessing.missing_codes import find_isolated_codes
from bp_torch.tables.preprocessing.scaling import Scaling, compute_input_scaling, compute_target_scaling
from bp_torch.tables.preprocessing.targets import is_mostly_distinct, parse_numeric_targets
from bp_torch.tables.settings import TableSettings


@use_python_strings()
def load_legacy_dataset(data: Any, settings: TableSettings) -> TableDataset:
    """Load the dataset of a resumed run whose `LoaderOptions.legacy_table_parsing` is True."""
    table = load_table(data, settings, is_legacy=True)
    dataset = LegacyDatasetBuilder(table, settings).build(get_dataset_name(data))
    return replace(dataset, full_data=None)


def compute_legacy_scaling(dataset: TableDataset, max_z_score: float) -> Scaling:
    """Return the standardization of the training samples, with no limits on the inputs or the outputs."""
    buffers = compute_input_scaling(dataset.train.inputs, max_z_score)
    if not dataset.classes:
        buffers |= compute_target_scaling(dataset.train.targets)
    return Scaling(buffers)


class LegacyDatasetBuilder(DatasetBuilder):
    """Removes suspected codes and outliers, and fits the columns to the training rows only."""

    missing_codes: dict[str, tuple[float, ...]]  # of each numeric column

    @override
    def _convert_targets(self) -> list[NumericColumn] | None:
        table = self.table
        parsed_targets = parse_numeric_targets(table, self.target_names, self.requested_task)
        is_classification = not parsed_targets
        if parsed_targets and self.requested_task is None:
            is_classification = self._detect_classes(parsed_targets[self.target_names[0]].values)
        numeric_names = list(self.column_types.numeric_units)
        if not is_classification:
            for name, numbers in parsed_targets.items():
                table.set_numbers(name, numbers.values)
                numeric_names.append(name)

        cleaned_names = [name for name in numeric_names if name not in self.kept_names]
        self.missing_codes = mask_missing_codes(table, cleaned_names)
        remove_outliers(table, cleaned_names, self.target_names, is_classification)
        if is_classification:
            return None
        return [
            NumericColumn(name, unit=numbers.unit, missing_codes=self.missing_codes.get(name, ()))
            for name, numbers in parsed_targets.items()
        ]

    def _detect_classes(self, values: np.ndarray) -> bool:
        """Return whether the target's `values` are classes. If they are, remove the suspected codes among them."""
        name = self.target_names[0]
        code_mask = np.isin(values, [] if name in self.kept_names else find_isolated_codes(values))
        if not rules.are_class_labels(name, values[~np.isnan(values) & ~code_mask]):
            return False
        self.table.frame[name] = self.table.frame[name].mask(code_mask)
        return True

    @override
    def _fit_column(self, name: str, row_mask: np.ndarray | slice = slice(None)) -> Column | ExcludedColumn:
        units, date_orders = self.column_types.numeric_units, self.column_types.date_orders
        if name in date_orders:
            return fit_date_column(name, self.table.frame[name].to_numpy()[row_mask], date_orders[name])
        if name in units:
            column = fit_numeric_column(name, self.table.frame[name].to_numpy()[row_mask], units[name])
            if isinstance(column, NumericColumn):
                return replace(column, missing_codes=self.missing_codes.get(name, ()))
            return column

        labels = self.table.parse_labels(name)[row_mask]
        counts = drop_missing_markers(count_labels(labels))
        if counts.empty:
            return ExcludedColumn(name, "empty")
        if name not in self.kept_names + self.categorical_names and is_mostly_distinct(counts):
            return ExcludedColumn(name, "text that is mostly distinct")
        counts = counts.groupby(merge_spellings(counts)).sum()
        if len(counts) == 1 and counts.sum() == len(labels):
            return ExcludedColumn(name, "constant")
        categories = tuple(sorted(counts.nlargest(FORMAT_1_MAX_CATEGORIES).index))
        return CategoricalColumn(name, categories, is_truncated=len(categories) == FORMAT_1_MAX_CATEGORIES)

    @override
    def _finalize_columns(
        self, columns: list[Column], targets: Tensor, train_mask: np.ndarray
    ) -> list[Column | ExcludedColumn]:
        return [self._fit_column(column.name, train_mask) for column in columns]

    @override
    def _detect_row_id(self, name: str, targets: Tensor) -> bool:
        return rules.is_row_id(name, self.table.has_header, self.table.frame[name].to_numpy(), targets.numpy())

    @override
    def _find_time_columns(self, columns: list[Column]) -> dict[str, bool]:
        is_cyclic_by_name = {}
        for column in columns:
            if isinstance(column, DateColumn) and column.order != TIME_ONLY:
                is_cyclic_by_name[column.name] = False
            elif isinstance(column, NumericColumn) and (name_match := rules.TIME_NAME_PATTERN.fullmatch(column.name)):
                is_cyclic_by_name[column.name] = name_match["cyclic"] is not None
        return is_cyclic_by_name
