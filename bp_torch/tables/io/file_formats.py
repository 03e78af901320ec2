"""Load a `Table` from any supported format: a file, a DataFrame, a tensor, an array, a list or a dictionary."""

from pathlib import Path
from typing import Any

from bp_torch.io.schemas import TableSchema
from bp_torch.tables.columns.table import Table
from bp_torch.tables.io.column_matching import match_columns
from bp_torch.tables.io.file_reader import read_table
from bp_torch.tables.io.frames import convert_to_frame, create_table
from bp_torch.tables.io.read_options import ReadOptions
from bp_torch.tables.settings import TableSettings


def load_table(
    data: Any,
    settings: TableSettings,
    schema: TableSchema | None = None,
    keep_raw_cells: bool = False,
    is_legacy: bool = False,
) -> Table:
    """Load `data` as a table.

    Args:
        data: A file path or in-memory data.
        settings: The parsing options, and the values to treat as missing.
        schema: A trained model's schema. The columns are renamed to those of its training table.
        keep_raw_cells: Whether to fill `Table.raw_frame`. A file's cells then stay text, for output without changes.
        is_legacy: The value of `LoaderOptions.legacy_table_parsing`.
    """
    if isinstance(data, str | Path):
        table = read_table(Path(data), ReadOptions(settings, schema, keep_raw_cells, is_legacy))
    else:
        table = create_table(convert_to_frame(data))
    if schema:
        match_columns(table, schema)
    table.date_order = settings.date_order
    table.is_legacy = is_legacy
    if keep_raw_cells:
        table.raw_frame = table.frame
    table.mark_missing(settings.missing + (schema.missing_specs if schema else ()))
    return table
