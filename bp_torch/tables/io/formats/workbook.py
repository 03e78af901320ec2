"""Read a workbook's sheet as a user sees it.

The sheet is parsed as tab-separated text, so that its title, header and totals are detected as in a text file.
"""

import csv
import io
import re
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from bp_torch.errors import require
from bp_torch.io.schemas import NumericColumn, TableSchema
from bp_torch.tables.columns.cells import normalize_text
from bp_torch.tables.columns.table import Table, has_numeric_dtype
from bp_torch.tables.formatting import MAX_LISTED_ITEMS, format_list
from bp_torch.tables.io.delimited import parse_delimited_text
from bp_torch.tables.io.formats.sheets import load_sheet
from bp_torch.tables.io.formats.workbook_xml import CellIndex, format_cell_index
from bp_torch.tables.io.read_options import ReadOptions
from bp_torch.tables.io.records import HEADER_SEARCH_ROWS

# calamine returns an .ods duration as this text if it is negative, or a day or longer.
ODS_DURATION_PATTERN = re.compile(r"(?P<sign>-?)PT(?P<hours>\d{1,9})H(?P<minutes>\d\d)M(?P<seconds>\d\d(\.\d+)?)S")


def read_workbook(path: Path, options: ReadOptions) -> Table:
    """Read one sheet. The table's line numbers are the sheet's row numbers."""
    rows, details, notes = load_sheet(path, options)
    _validate_formulas(path, details.blank_formulas)
    require(rows, f"{path}: the sheet is empty; select another with --sheet")
    cells = np.array([[_convert_cell(cell) for cell in row] for row in rows], object)
    if options.schema:  # the training file's decimal mark does not apply to a workbook
        options = replace(options, schema=replace(options.schema, decimal=None))

    if options.is_legacy:
        table = parse_delimited_text(path, _format_as_text(cells), options)
    else:
        _fill_merged_rows(cells, details.merged_ranges)
        if _convert_durations(cells, options.schema):
            notes.append("Durations are read as seconds.")
        table = _parse_cells(path, cells, options)
        data_lines = set(table.frame.index)  # a total below the data may stay uncalculated
        _validate_formulas(path, [index for index in details.placeholder_formulas if index[0] + 1 in data_lines])
    table.has_typed_cells = True
    table.notes = notes + table.notes
    return table


def _validate_formulas(path: Path, uncalculated_cells: list[CellIndex]) -> None:
    references = [f"`{format_cell_index(index)}`" for index in uncalculated_cells[:MAX_LISTED_ITEMS]]
    require(
        not uncalculated_cells,
        f"{path}: the formulas in {format_list(references, len(uncalculated_cells))} were never calculated; "
        "open the workbook in a spreadsheet program, recalculate it and save it",
    )


def _convert_cell(cell: Any) -> Any:
    """Convert 3.0 to 3, give all dates and durations one type, and keep text on one line."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    if isinstance(cell, str):
        if duration := ODS_DURATION_PATTERN.fullmatch(cell):
            hours, minutes, seconds = (float(duration[unit]) for unit in ("hours", "minutes", "seconds"))
            return timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if duration["sign"] else 1)
        return cell.replace("\r", " ").replace("\n", " ")
    return datetime.combine(cell, time()) if type(cell) is date else cell


def _fill_merged_rows(cells: np.ndarray, merged_ranges: list[tuple[CellIndex, CellIndex]]) -> None:
    """Copy each merged value down to the rows that it spans.

    It is not copied to an empty row or across columns, since a merged title would then resemble a header.
    """
    if not merged_ranges:
        return
    nonempty_row_mask = (cells != "").any(axis=1)
    for (first_row, column_index), (last_row, _) in merged_ranges:
        if first_row < len(cells) and column_index < cells.shape[1]:
            row_slice = slice(first_row, last_row + 1)
            cells[row_slice, column_index][nonempty_row_mask[row_slice]] = cells[first_row, column_index]


def _convert_durations(cells: np.ndarray, schema: TableSchema | None) -> bool:
    """Convert durations to seconds, as in a DataFrame, and return whether there were any."""
    # A model that was trained on text such as 03:00:00 expects that text.
    columns = schema.columns if schema else ()
    text_names = {column.name for column in columns if not isinstance(column, NumericColumn)}

    has_durations = False
    for column in cells.T:
        possible_names = {normalize_text(str(cell)) for cell in column[:HEADER_SEARCH_ROWS]}
        if timedelta in map(type, column) and possible_names.isdisjoint(text_names):
            column[:] = [_convert_to_seconds(cell) for cell in column]
            has_durations = True
    return has_durations


def _convert_to_seconds(cell: Any) -> Any:
    if isinstance(cell, time):  # among durations, one that is shorter than a day
        cell = datetime.combine(date.min, cell) - datetime.min
    return _convert_cell(cell.total_seconds()) if isinstance(cell, timedelta) else cell


def _parse_cells(path: Path, cells: np.ndarray, options: ReadOptions) -> Table:
    """Parse the sheet as text, and restore the typed numbers that remain text, so that no decimal mark applies."""
    column_count = cells.shape[1]
    if column_count == 1 and float not in map(type, cells[:, 0]):  # it may be CSV that was pasted into column A
        return parse_delimited_text(path, _format_as_text(cells), options)

    table = parse_delimited_text(path, _format_as_text(cells), options, separator="\t")
    column_indices = list(range(column_count))
    if table.frame.shape[1] < column_count:
        column_indices = [index for index in column_indices if index not in table.blank_column_indices]
    for name, column_index in zip(table.frame, column_indices, strict=True):
        if not has_numeric_dtype(table.frame[name]):
            typed_cells = cells[table.frame.index - 1, column_index]
            float_mask = np.array([isinstance(cell, float) for cell in typed_cells], bool)
            if float_mask.any():
                table.frame[name] = table.frame[name].astype(object).mask(float_mask, typed_cells)
    return table


def _format_as_text(cells: np.ndarray) -> str:
    output = io.StringIO()
    csv.writer(output, delimiter="\t", lineterminator="\n").writerows(cells.tolist())
    return output.getvalue()
