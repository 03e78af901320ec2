"""Distinguish a table's data rows from the title, header and unit rows above them."""

import re

import numpy as np

from bp_torch.tables.columns.cells import MISSING_NUMBER_PATTERN, is_number, parse_number
from bp_torch.tables.io.records import Record, compute_modal_width

NUMBER_PREFIX_PATTERN = re.compile(r"[-+(]?[$€£.]?\d")
DIVIDER_OR_BLANK_PATTERN = re.compile(r"|:?[-=]{3,}:?")  # such as the `---` under a Markdown header
MIN_SERIES_LENGTH = 3  # shorter series are too often monotonic by chance
OUTLIER_THRESHOLD = 2  # the distance from a column's mean, as a multiple of the column's range


class DataRows:
    """Statistics of the data rows, estimated from the second half of `rows`, which are the file's first rows."""

    def __init__(self, rows: list[Record]) -> None:
        sample = rows[len(rows) // 2 :]
        self.rows = rows
        self.width = compute_modal_width(sample)
        self.median_nonempty_count = np.median([row.nonempty_count for row in sample])
        self.numeric_columns = [
            index for index in range(self.width) if _is_mostly_numeric(_get_column(sample[:30], index))
        ]

    def find_first_row(self) -> int:
        """Return the index of the first row that resembles data. It may still be a header: see `is_likely_header`."""
        for index, row in enumerate(self.rows):
            if self._resembles_data(row):
                return index
        return 0

    def is_wider_than_title(self, row: Record) -> bool:
        """Return whether the row has more than half of a data row's cells and nonempty cells."""
        return row.nonempty_count > self.median_nonempty_count / 2 and row.width > self.width / 2

    def is_nearly_full(self, row: Record) -> bool:
        """Return whether the row has at most one nonempty cell fewer than the median data row."""
        return row.nonempty_count >= self.median_nonempty_count - 1

    def is_divider_or_units(self, row: Record) -> bool:
        """Return whether the row is a divider under the header, or lists the units of the numeric columns."""
        if all(DIVIDER_OR_BLANK_PATTERN.fullmatch(cell) for cell in row.cells):
            return True
        cells = self._get_numeric_column_cells(row)
        if not cells or any(NUMBER_PREFIX_PATTERN.match(cell) for cell in cells):
            return False
        return not self._has_only_repeated_cells(row)

    def is_likely_header(self, row_index: int) -> bool:
        """Return whether a row that resembles data is a header: it has unique strings, or a series such as years."""
        row = self.rows[row_index]
        rows_below = self.rows[row_index + 1 :]

        # A categorical column repeats its values, but not its name.
        categorical_columns = self._find_categorical_columns(row, rows_below)
        unique_count = sum(row.cells[index] not in _get_column(rows_below, index) for index in categorical_columns)
        has_unique_strings = unique_count > len(categorical_columns) / 2
        if categorical_columns and not has_unique_strings:
            return False
        if not self.numeric_columns:
            return True

        numbers = self._parse_row_numbers(row)
        if not rows_below:
            return not numbers
        if len(rows_below) == 1 or not _is_strictly_monotonic(list(numbers.values())):
            return False
        return has_unique_strings or self._is_numeric_header(row, numbers, rows_below)

    def _resembles_data(self, row: Record) -> bool:
        if not self.numeric_columns:
            return self.is_nearly_full(row) and row.width == self.width
        if not self.is_wider_than_title(row) or row.width < self.width - 1:
            return False
        cells = self._get_numeric_column_cells(row)
        return sum(map(is_number, cells)) >= len(cells) / 2 or self._has_only_repeated_cells(row)

    def _is_numeric_header(self, row: Record, numbers: dict[int, float], rows_below: list[Record]) -> bool:
        """Return whether the row's monotonic numbers are column names, such as years or wavelengths."""
        if len(numbers) < MIN_SERIES_LENGTH:
            return False
        is_range_index = list(numbers.values()) == list(range(len(numbers)))  # pandas' default column names
        if is_range_index and not self._has_only_repeated_cells(row):
            return True
        has_text_in_numeric_column = len(numbers) < len(self._get_numeric_column_cells(row))
        return has_text_in_numeric_column or _are_mostly_outliers(numbers, rows_below)

    def _has_only_repeated_cells(self, row: Record) -> bool:
        """Return whether every cell also occurs in its column in another row, which rules out a header."""
        other_rows = [other for other in self.rows if other.cells != row.cells]
        return all(cell in _get_column(other_rows, index) for index, cell in enumerate(row.cells))

    def _get_numeric_column_cells(self, row: Record) -> list[str]:
        """Return the row's cells in the numeric columns, excluding missing values."""
        cells = [row.cells[index] for index in self.numeric_columns if index < row.width]
        return [cell for cell in cells if not MISSING_NUMBER_PATTERN.fullmatch(cell)]

    def _parse_row_numbers(self, row: Record) -> dict[int, float]:
        """Return the row's numbers in the numeric columns, by column index."""
        numbers = {}
        for index in self.numeric_columns:
            if index < row.width and is_number(row.cells[index]):
                numbers[index] = _parse_value(row.cells[index])
        return numbers

    def _find_categorical_columns(self, row: Record, rows_below: list[Record]) -> list[int]:
        """Return the indices of the non-numeric columns where `row` is nonempty and the values below it repeat."""
        column_indices = []
        for index, cell in enumerate(row.cells):
            if cell and index not in self.numeric_columns:
                cells_below = _get_column(rows_below, index)
                if len(set(cells_below)) <= max(len(cells_below) / 2, 1):
                    column_indices.append(index)
        return column_indices


def _get_column(rows: list[Record], column_index: int) -> list[str]:
    return [row.cells[column_index] for row in rows if column_index < row.width]


def _parse_value(cell: str) -> float:
    """Parse a numeric cell before the decimal mark is known. An ambiguous cell gives the larger value."""
    return np.nanmax(parse_number(cell))


def _is_mostly_numeric(cells: list[str]) -> bool:
    nonmissing_cells = [cell for cell in cells if not MISSING_NUMBER_PATTERN.fullmatch(cell)]
    return sum(map(is_number, nonmissing_cells)) > len(nonmissing_cells) / 2


def _is_strictly_monotonic(series: list[float]) -> bool:
    differences = np.diff(series)
    return bool(np.all(differences > 0) or np.all(differences < 0))


def _are_mostly_outliers(numbers: dict[int, float], rows_below: list[Record]) -> bool:
    """Return whether most of a row's numbers are outliers in their columns, over at most 100 rows and 50 columns."""
    outlier_flags = []
    for column_index in list(numbers)[:50]:
        values = [_parse_value(cell) for cell in _get_column(rows_below[:100], column_index) if is_number(cell)]
        if values:
            distance = abs(numbers[column_index] - np.mean(values))
            outlier_flags.append(distance > OUTLIER_THRESHOLD * np.ptp(values))
    return bool(sum(outlier_flags) > len(outlier_flags) / 2)
