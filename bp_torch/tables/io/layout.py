"""Detect a text file's separator, header and first data row from its first lines."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bp_torch.errors import require
from bp_torch.tables.columns.cells import normalize_text
from bp_torch.tables.io.data_rows import DataRows
from bp_torch.tables.io.records import HEADER_SEARCH_ROWS, WHITESPACE, Record, detect_separator, read_records

MAX_SKIPPED_ROWS = 2  # between the header and the data: a divider and a row of units


@dataclass(frozen=True)
class Layout:
    """The structure of a delimited text file."""

    separator: str
    header: Record | None
    skipped_lines: list[int]  # between the header and the data, such as a row of units
    sample_rows: list[Record]  # the first data rows

    @property
    def first_data_line(self) -> int:
        """The 1-based line number of the first nonempty data row."""
        return self.sample_rows[0].line_number

    @property
    def first_body_line(self) -> int:
        """The 1-based line number after the header and the skipped lines. That row may be empty."""
        if self.header is None:
            return self.first_data_line
        return max([self.header.line_number, *self.skipped_lines]) + 1


def detect_layout(
    lines: Sequence[str],
    file_name: str,
    has_header: bool | None,
    expected_names: Collection[str] | None,
    separator: str | None = None,
) -> Layout:
    """Detect the layout of a delimited text file.

    Args:
        lines: The first lines of the file.
        file_name: The name to use in error messages.
        has_header: The value of --header, or None to detect the header.
        expected_names: The input names of the training table, which are empty if it had no header;
            None if this is the training table.
        separator: The cell separator, or None to detect it.
    """
    require(any(line.strip() for line in lines), f"{file_name} is empty")
    separator = separator or detect_separator(lines, expected_names or ())
    rows = _read_normalized_rows(lines, separator)
    require(rows, f"{file_name} has no rows")

    data_rows = DataRows(rows)
    first_row_index = data_rows.find_first_row()
    header_index = _find_header(data_rows, first_row_index, has_header, expected_names)
    if header_index is None:
        return Layout(separator, header=None, skipped_lines=[], sample_rows=rows[first_row_index:])

    sample_rows = rows[header_index + 1 :]
    require(sample_rows, f"{file_name} has a header but no rows of data; add the rows")
    skipped_lines: list[int] = []
    for _ in range(MAX_SKIPPED_ROWS):
        if len(sample_rows) == 1 or not data_rows.is_divider_or_units(sample_rows[0]):
            break
        skipped_lines.append(sample_rows.pop(0).line_number)
    header = _strip_comment_prefix(rows[header_index], separator, data_rows.width)
    return Layout(separator, header, skipped_lines, sample_rows)


def build_plain_csv_layout(lines: Sequence[str], file_name: str) -> Layout:
    """Return the layout of comma-separated text that is known to be a header followed by data."""
    header, *sample_rows = _read_normalized_rows(lines, ",")
    require(sample_rows, f"{file_name} has a header but no rows of data; add the rows")
    return Layout(",", header, skipped_lines=[], sample_rows=sample_rows)


def _read_normalized_rows(lines: Sequence[str], separator: str) -> list[Record]:
    rows = []
    for row in read_records(lines, separator):
        if not row.cells[0].startswith("sep="):  # Excel's separator directive is not a row
            rows.append(Record(row.line_number, [normalize_text(cell) for cell in row.cells]))
    return rows


def _find_header(
    data_rows: DataRows, first_row_index: int, has_header: bool | None, expected_names: Collection[str] | None
) -> int | None:
    """Return the header's index in `data_rows.rows`, or None if there is no header."""
    if has_header is False:
        return None

    if expected_names:
        match_counts = [row.count_matching_names(expected_names) for row in data_rows.rows[:HEADER_SEARCH_ROWS]]
        if max(match_counts) > len(expected_names) / 2:
            return match_counts.index(max(match_counts))

    header_index = _find_header_above_data(data_rows, first_row_index)
    if header_index is not None:
        return header_index

    if has_header:
        return first_row_index
    was_trained_without_header = expected_names is not None and len(expected_names) == 0
    if not was_trained_without_header and data_rows.is_likely_header(first_row_index):
        return first_row_index
    return None


def _find_header_above_data(data_rows: DataRows, first_row_index: int) -> int | None:
    """Return the index of the header among the rows above the data, or None if none is about as wide as the data."""
    rows = data_rows.rows
    candidate_indices = []
    for index, row in enumerate(rows[:first_row_index]):
        if data_rows.is_wider_than_title(row) and row.width <= data_rows.width + 1:
            candidate_indices.append(index)
    if not candidate_indices:
        return None
    if len(candidate_indices) == 1:
        return candidate_indices[0]

    def score_completeness(row: Record) -> tuple[bool, bool]:
        return row.width == data_rows.width, data_rows.is_nearly_full(row)

    # Of two candidates on adjacent lines, the header is the more complete one, and on a tie the upper one.
    upper_index, lower_index = candidate_indices[-2:]
    upper_row, lower_row = rows[upper_index], rows[lower_index]
    is_adjacent = upper_row.line_number == lower_row.line_number - 1
    if is_adjacent and score_completeness(upper_row) >= score_completeness(lower_row):
        return upper_index
    return lower_index


def _strip_comment_prefix(header: Record, separator: str, data_width: int) -> Record:
    """Remove the `# ` that `numpy.savetxt` writes before the header."""
    names = [header.cells[0].removeprefix("# "), *header.cells[1:]]
    if separator == WHITESPACE and names[0] == "#" and len(names) > data_width:
        names = names[1:]
    return Record(header.line_number, names)
