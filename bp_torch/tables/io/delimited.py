"""Detect the layout of delimited text, and parse it. Sheets and ARFF files are converted to such text."""

import csv
from pathlib import Path

import pandas as pd

from bp_torch.errors import InputError
from bp_torch.io.schemas import TableSchema
from bp_torch.tables.columns.table import Table
from bp_torch.tables.io.layout import build_plain_csv_layout, detect_layout
from bp_torch.tables.io.limits import validate_column_count
from bp_torch.tables.io.parsing import detect_decimal_mark, parse_table
from bp_torch.tables.io.read_options import ReadOptions
from bp_torch.tables.io.records import SEPARATORS

# The size of the prefix from which the layout is detected.
LAYOUT_SAMPLE_LINES = 300
LAYOUT_SAMPLE_CHARACTERS = 2**22


def parse_delimited_text(
    path: Path, text: str, options: ReadOptions, *, separator: str | None = None, is_plain_csv: bool = False
) -> Table:
    """Parse the text of the file `path`.

    Args:
        path: The path to use in error messages.
        text: The rows, separated by line feeds.
        options: The arguments of `load_table`.
        separator: The cell separator, or None to detect it.
        is_plain_csv: Whether the text is known to be a comma-separated header followed by data.
    """
    settings, schema = options.settings, options.schema
    text = text.rstrip(" \n")
    lines = _get_first_lines(text)
    validate_column_count(path, max(lines[0].count(candidate) for candidate in SEPARATORS) + 1)
    try:
        if is_plain_csv:
            layout = build_plain_csv_layout(lines, str(path))
        else:
            layout = detect_layout(lines, str(path), settings.header, _get_expected_names(schema), separator)
        decimal = settings.decimal or detect_decimal_mark(layout, schema.decimal if schema else None)
        is_matched_by_position = schema is not None and not (layout.header and schema.has_header)
        return parse_table(
            str(path),
            text,
            layout,
            decimal,
            keep_raw_cells=options.keep_raw_cells,
            keep_blank_columns=is_matched_by_position,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{path} is not a well-formed table ({error}); look for an unmatched quotation mark") from None


def _get_first_lines(text: str) -> list[str]:
    lines = text[:LAYOUT_SAMPLE_CHARACTERS].split("\n", maxsplit=LAYOUT_SAMPLE_LINES)
    return [line + "\n" for line in lines[:LAYOUT_SAMPLE_LINES]]


def _get_expected_names(schema: TableSchema | None) -> list[str] | None:
    """Return the `expected_names` argument of `detect_layout`."""
    if schema is None:
        return None
    return schema.input_names if schema.has_header else []
