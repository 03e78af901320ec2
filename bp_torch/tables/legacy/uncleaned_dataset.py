"""Load a table for a resumed run whose `LoaderOptions.clean_tables` is False."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bp_torch.io.schemas import Column, DateColumn, NumericColumn, TableSchema
from bp_torch.nn.serialization import MODEL_FILENAME, load
from bp_torch.runs.split import compute_holdout_mask
from bp_torch.tables.dataset import (
    MIN_ROWS_TO_TEST,
    TEST_FRACTION,
    TableDataset,
    encode_labeled_table,
    get_dataset_name,
)
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.legacy.dataset import load_legacy_dataset
from bp_torch.tables.settings import TableSettings


def load_uncleaned_dataset(data: Any, settings: TableSettings, run_directory: Path) -> TableDataset:
    """Load the dataset with the run's schema. It keeps missing-value codes and outliers, and has no groups."""
    schema, classes = _recover_schema(data, settings, run_directory)
    is_ordered = settings.split == "ordered"
    table = load_table(data, settings, is_legacy=True)
    train, test = encode_labeled_table(table, schema, classes), None
    train_lines, test_lines = table.frame.index, table.frame.index[:0]
    if settings.has_test_data:
        test_table = load_table(settings.test, settings, schema, is_legacy=True)
        test = encode_labeled_table(test_table, schema, classes)
        test_lines = test_table.frame.index
    elif len(train.inputs) >= MIN_ROWS_TO_TEST:
        test_mask = compute_holdout_mask(len(train_lines), TEST_FRACTION, train.labels, ordered=is_ordered)
        if test_mask.any():
            train, test = train.select_rows(~test_mask), train.select_rows(test_mask)
            train_lines, test_lines = train_lines[~test_mask], train_lines[test_mask]
    return TableDataset(
        name=get_dataset_name(data),
        train=train,
        test=test,
        classes=classes,
        schema=schema,
        is_ordered=is_ordered,
        groups=None,
        notes=table.notes[:1],
        train_lines=train_lines,
        test_lines=test_lines,
    )


def _recover_schema(data: Any, settings: TableSettings, run_directory: Path) -> tuple[TableSchema, list[Any] | None]:
    """Return the run's schema and classes, from its model file if that exists."""
    if (run_directory / MODEL_FILENAME).exists():
        predictor = load(run_directory)
        return predictor.metadata.get_schema(TableSchema), predictor.classes

    # The run was killed before it saved a model. Refit the columns; the run's checksum detects any mismatch.
    dataset = load_legacy_dataset(data, settings)
    columns: list[Column] = []
    for column in dataset.schema.columns:
        if isinstance(column, NumericColumn):
            columns.append(NumericColumn(column.name, column.needs_float64))
        elif not isinstance(column, DateColumn):
            columns.append(column)
    return replace(dataset.schema, columns=tuple(columns), target_columns=()), dataset.classes
