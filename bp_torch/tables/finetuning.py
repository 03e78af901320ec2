"""Build the samples for `--finetune`: a new table, encoded with the schema of a trained model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np
from torch import Tensor

from bp_torch.errors import require
from bp_torch.io.data_files import use_python_strings
from bp_torch.io.schemas import Column, DateColumn, NumericColumn, TableSchema
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.split import Split
from bp_torch.settings import format_flag
from bp_torch.tables.columns.dates import parse_days
from bp_torch.tables.columns.table import Table
from bp_torch.tables.columns.type_inference import ColumnTypes
from bp_torch.tables.dataset import DatasetBuilder, FullData, TableDataset, get_dataset_name
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.preprocessing.column_selection import ExcludedColumn
from bp_torch.tables.preprocessing.features import parse_numeric_column
from bp_torch.tables.preprocessing.scaling import Scaling
from bp_torch.tables.preprocessing.targets import encode_known_targets
from bp_torch.tables.settings import TableSettings

FIXED_SETTINGS = ("ignore", "keep", "categorical", "numeric", "task")  # the base model determines these


@use_python_strings()
def load_finetuning_dataset(data: Any, settings: TableSettings, base_model: Predictor) -> TableDataset:
    for name in FIXED_SETTINGS:
        require(
            not getattr(settings, name), f"{format_flag(name)} conflicts with --finetune, whose model fixes the columns"
        )
    schema = base_model.metadata.get_schema(TableSchema)
    table = load_table(data, settings, schema)
    target_names = tuple(table.resolve_columns(settings.target)) or schema.targets
    require(target_names == schema.targets, f"--target is {target_names}, but the base model predicts {schema.targets}")
    return FinetuningDatasetBuilder(table, replace(settings, target=schema.targets), base_model).build(
        get_dataset_name(data)
    )


def get_finetuning_scaling(dataset: TableDataset, base_model: Predictor) -> Scaling:
    """Return the scaling of `base_model`. A target stays nonnegative only if it is so in `dataset` too."""
    names = ["input_mean", "input_scale", *([] if dataset.classes else ["target_mean", "target_scale"])]
    scaling = Scaling({name: getattr(base_model, name) for name in names}, base_model.input_limit)
    if not base_model.nonnegative_targets:
        return scaling
    targets = (dataset.full_data.samples if dataset.full_data else dataset.train).targets.numpy()
    return scaling._replace(nonnegative_targets=((targets >= 0).all(0) & base_model.nonnegative_targets).tolist())


class FinetuningDatasetBuilder(DatasetBuilder):
    """Splits a table like any other, but takes its columns, encodings and classes from `base_model`."""

    def __init__(self, table: Table, settings: TableSettings, base_model: Predictor) -> None:
        self.schema = base_model.metadata.get_schema(TableSchema)
        self.classes = base_model.classes
        super().__init__(table, settings)

    @override
    def _convert_inputs(self) -> ColumnTypes:
        for column in self.schema.columns:
            if isinstance(column, NumericColumn):
                self.table.set_numbers(column.name, parse_numeric_column(self.table, column))
            elif isinstance(column, DateColumn):
                self.table.set_numbers(column.name, parse_days(self.table, column.name, column.order))
        return ColumnTypes()

    @override
    def _convert_targets(self) -> list[NumericColumn] | None:
        return None if self.classes else self.schema.get_target_columns()

    @override
    def _encode_targets(self, target_columns: list[NumericColumn] | None) -> tuple[Tensor, list[Any] | None]:
        return encode_known_targets(self.table, self.schema, self.classes), self.classes

    @override
    def _select_inputs(self, targets: Tensor) -> tuple[list[Column], list[ExcludedColumn]]:
        return [self._extend_range(column) for column in self.schema.columns], []

    def _extend_range(self, column: Column) -> Column:
        """Return a numeric column whose range includes the new rows. A date's range is the origin of its feature."""
        if not (isinstance(column, NumericColumn) and column.range):
            return column
        values = column.compute_features(self.table.frame[column.name].to_numpy())[:, 0]
        values = np.append(values, column.range)
        return replace(column, range=(float(np.nanmin(values)), float(np.nanmax(values))))

    @override
    def _finalize_columns(self, columns: list[Column], targets: Tensor, train_mask: np.ndarray) -> list[Column]:
        return columns

    @override
    def _create_schema(
        self, fitted_columns: Sequence[Column | ExcludedColumn], target_columns: list[NumericColumn] | None
    ) -> TableSchema:
        columns, _ = self._partition_columns(fitted_columns)
        missing_specs = tuple(dict.fromkeys(self.schema.missing_specs + self.settings.missing))
        return replace(self.schema, columns=tuple(columns), missing_specs=missing_specs)

    @override
    def _encode_effects(self, all_rows: FullData, train_count: int, is_ordered: bool) -> tuple[Split, TableSchema]:
        return all_rows.samples, all_rows.schema
