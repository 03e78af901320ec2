"""Parse delimited text with a known layout into a `Table`, using `pandas.read_csv`."""

import io
import re

import numpy as np
import pandas as pd

from bp_torch.errors import InputError
from bp_torch.tables.columns.cells import MISSING_PATTERN, find_decimal_marks, is_number, parse_number
from bp_torch.tables.columns.table import Table, deduplicate_names
from bp_torch.tables.io.layout import Layout
from bp_torch.tables.io.records import WHITESPACE, Record, compute_modal_width, read_records
from bp_torch.tables.io.row_filter import drop_non_data_rows

# pandas reads these as NaN in a numeric column. Otherwise the column would stay text, which is slow to parse.
COMMON_MISSING_MARKERS = ["", "?", "NA", "NaN", "nan"]


def parse_table(
    file_name: str, text: str, layout: Layout, decimal: str | None, *, keep_raw_cells: bool, keep_blank_columns: bool
) -> Table:
    """Parse the data rows of a delimited text file.

    Args:
        file_name: The name to use in error messages.
        text: The contents of the file.
        layout: The result of `detect_layout`.
        decimal: The decimal mark, or None if it is unknown.
        keep_raw_cells: Whether to leave every cell as text.
        keep_blank_columns: Whether to keep the columns with neither a name nor a value, to preserve column indices.
    """
    data_width = compute_modal_width(layout.sample_rows)
    names = _get_header_names(layout, data_width)
    column_count = len(names)

    body = text.split("\n", maxsplit=layout.first_data_line - 1)[-1]
    try:
        frame = _read_csv(body, layout, column_count, decimal, keep_raw_cells)
    except pd.errors.ParserError:
        # If a row's width is the cause, this raises an error with the line number.
        _validate_row_widths(file_name, body, layout, data_width, column_count)
        raise
    frame.index = layout.first_data_line + _compute_line_offsets(frame, body)
    has_long_rows = frame.pop(column_count).notna().any()
    all_lines = pd.Index(range(layout.first_body_line, layout.first_data_line)).append(frame.index)

    frame = frame.dropna(how="all")
    blank_indices = [index for index in range(column_count) if not names[index] and frame[index].isna().all()]
    kept_indices = [index for index in range(column_count) if keep_blank_columns or index not in blank_indices]
    frame = frame[kept_indices]
    frame.columns = deduplicate_names([names[index] for index in kept_indices])
    table = Table(file_name, frame, layout.header is not None, decimal, blank_column_indices=tuple(blank_indices))
    table.header_line = layout.header.line_number if layout.header else None
    drop_non_data_rows(table, layout.skipped_lines)
    has_footer = len(frame) > 0 and frame.index[-1] not in table.frame.index
    table.all_lines = all_lines[all_lines <= table.frame.index.max()] if has_footer else all_lines

    # pandas pads a short row with NaN. Counting cells is slow, so it is done only if a row may be short or long.
    may_have_short_rows = table.frame.iloc[:, -1].isna().any()
    if has_long_rows or may_have_short_rows:
        min_width = min(data_width, column_count - len(blank_indices))
        _validate_row_widths(file_name, body, layout, min_width, column_count, data_lines=set(table.frame.index))
    return table


def detect_decimal_mark(layout: Layout, training_mark: str | None) -> str | None:
    """Return the decimal mark in the first 100 rows and columns, or else `training_mark`; None if it is ambiguous."""
    sample = [cell for row in layout.sample_rows[:100] for cell in row.cells[:100]]
    numbers = [parse_number(cell) for cell in sample]
    point_values = np.array([number.point_value for number in numbers])
    comma_values = np.array([number.comma_value for number in numbers])
    marks = find_decimal_marks(point_values, comma_values)
    if len(marks) == 1:
        return marks.pop()
    if layout.separator == ",":  # comma-separated files rarely have decimal commas
        return None if training_mark == "," else "."
    if training_mark:
        return training_mark
    # Locales that use the decimal comma separate cells with semicolons.
    if layout.separator == ";" or any("," in cell and is_number(cell) for cell in sample):
        return None
    return "."


def _get_header_names(layout: Layout, data_width: int) -> list[str]:
    """Return a name for each column, with "" where the header has none."""
    names = layout.header.cells if layout.header else []
    is_last_column_filled = all(row.cells[-1] for row in layout.sample_rows[:20])
    if len(names) == data_width - 1 and is_last_column_filled:  # R writes no header cell for its row names
        return ["", *names]
    unnamed_count = max(data_width - len(names), 0)
    return names + [""] * unnamed_count


def _read_csv(body: str, layout: Layout, column_count: int, decimal: str | None, keep_raw_cells: bool) -> pd.DataFrame:
    """Read `column_count + 1` columns. The last is an overflow column, which detects rows with one extra cell.

    pandas converts the columns whose first rows are plain numbers. The other columns remain unmodified text.
    """
    column_indices = range(column_count + 1)
    if keep_raw_cells:
        text_columns = set(column_indices)
    else:
        text_columns = _find_nonmatching_columns(_build_plain_cell_pattern(decimal), layout.sample_rows)
        text_columns.add(column_count)
    numeric_columns = _find_nonmatching_columns(MISSING_PATTERN, layout.sample_rows[:20]) - text_columns
    missing_markers = {index: COMMON_MISSING_MARKERS if index in numeric_columns else [""] for index in column_indices}
    return pd.read_csv(
        io.BytesIO(body.encode()),
        sep=r"\s+" if layout.separator == WHITESPACE else layout.separator,
        names=column_indices,
        dtype=dict.fromkeys(text_columns, object),
        decimal=decimal or ".",
        skipinitialspace=True,
        skip_blank_lines=False,  # needed to map rows to line numbers
        keep_default_na=False,
        na_values=missing_markers,
        low_memory=False,
    )


def _build_plain_cell_pattern(decimal: str | None) -> re.Pattern[str]:
    """Return a pattern for the cells that pandas converts correctly, which excludes `007`, `1,234` and `5%`."""
    number_regex = r"0|[1-9]\d*"
    if decimal:
        number_regex += rf"|\d*{re.escape(decimal)}\d*([eE][-+]?\d+)?"
    return re.compile(rf"[-+]?({number_regex})|{MISSING_PATTERN.pattern}")


def _find_nonmatching_columns(pattern: re.Pattern[str], rows: list[Record]) -> set[int]:
    """Return the indices of the columns in which some cell does not match `pattern`."""
    column_indices = set()
    for row in rows:
        for index, cell in enumerate(row.cells):
            if not pattern.fullmatch(cell):
                column_indices.add(index)
    return column_indices


def _compute_line_offsets(frame: pd.DataFrame, body: str) -> np.ndarray:
    """Return each row's 0-based line offset in `body`, counting the line breaks within quoted cells."""
    lines_per_row = np.ones(len(frame), np.int64)
    line_count = body.count("\n") + 1
    if len(frame) < line_count:
        for column in frame.select_dtypes(exclude="number"):
            lines_per_row += frame[column].fillna("").astype(str).str.count("\n").to_numpy()
    return lines_per_row.cumsum() - lines_per_row


def _validate_row_widths(
    file_name: str, body: str, layout: Layout, min_width: int, max_width: int, data_lines: set[int] | None = None
) -> None:
    """Raise for a row with too few or too many cells, since its values may be in the wrong columns.

    If `data_lines` is not None, only the rows on those lines are checked.
    """
    for row in read_records(io.StringIO(body), layout.separator):
        # One extra empty cell is a trailing separator, which is allowed.
        if min_width <= row.width <= max_width + 1 and not any(row.cells[max_width:]):
            continue
        line_number = layout.first_data_line + row.line_number - 1
        if data_lines is None or line_number in data_lines:
            raise InputError(
                f"{file_name}, line {line_number}: {row.width} cells, expected {min_width} as in the other rows; "
                "keep the separators of empty cells, and quote cells that contain a separator"
            )
