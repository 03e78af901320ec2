"""Drop non-data rows: blank rows, comments, repeated headers, and totals and notes in the footer."""

import re

import pandas as pd

from bp_torch.tables.columns.cells import is_number, normalize_text
from bp_torch.tables.columns.table import Table, has_numeric_dtype
from bp_torch.tables.formatting import format_lines

TOTAL_PATTERN = re.compile(r"(grand |sub)?(totals?|sum|summe|average|mean|合计|总计|平均):?", re.IGNORECASE)
COMMENT_PREFIX = "# "
MAX_FOOTER_ROWS = 11


def drop_non_data_rows(table: Table, skipped_lines: list[int]) -> None:
    """Drop the non-data rows in place, and add a note that lists them together with `skipped_lines`."""
    frame = table.frame
    drop_mask = pd.Series(False, frame.index)
    if not has_numeric_dtype(frame.iloc[:, 0]):  # every non-data row has text in the first column
        for line in _find_non_data_lines(frame):
            drop_mask[line] = True
        for line in reversed(frame.index[-MAX_FOOTER_ROWS:]):
            if not drop_mask[line] and not _is_footer(frame, line):
                break
            drop_mask[line] = True

    if drop_mask.any() or skipped_lines:
        table.frame = frame[~drop_mask]
        table.notes.append(f"Skipped non-data {format_lines(frame.index[drop_mask].union(skipped_lines))}.")


def _find_non_data_lines(frame: pd.DataFrame) -> list[int]:
    """Return the line numbers of blank rows, comments and repeated headers."""
    names = list(frame.columns)
    first_column = frame.iloc[:, 0]

    # Inspecting whole rows is slow, so the candidates are selected by their first cell.
    candidate_cells = []
    for cell in first_column.unique().tolist():  # iterating over an Arrow array is slow
        if isinstance(cell, str) and (cell.startswith(COMMENT_PREFIX) or cell.strip(" \ufeff") in ("", names[0])):
            candidate_cells.append(cell)
    candidates = frame[first_column.isin(candidate_cells)]

    lines = []
    for line, row in zip(candidates.index, candidates.fillna("").astype(str).to_numpy(), strict=True):
        cells = [normalize_text(cell) for cell in row]
        is_comment = cells[0].startswith(COMMENT_PREFIX) and not any(cells[2:])  # a comment may contain one separator
        if is_comment or cells == names or not any(cells):
            lines.append(line)
    return lines


def _is_footer(frame: pd.DataFrame, line: int) -> bool:
    """Return whether a row is a total or a note. Both start with text that is unique in the first column."""
    first_column = frame.iloc[:, 0]
    cell = first_column[line]
    if not isinstance(cell, str) or is_number(cell) or (first_column == cell).sum() != 1:
        return False
    is_only_nonempty_cell = frame.loc[line].count() == 1 and len(frame.columns) > 1
    return bool(is_only_nonempty_cell or TOTAL_PATTERN.fullmatch(normalize_text(cell)))
