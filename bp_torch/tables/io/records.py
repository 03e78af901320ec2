"""Split lines of text into records, and detect the cell separator."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bp_torch.tables.columns.cells import is_number, normalize_text

WHITESPACE = " "  # as a separator, it matches any run of whitespace
SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)  # in order of preference
SEPARATOR_DIRECTIVE_PATTERN = re.compile(r'"?sep=(.)"?')  # Excel's optional first line
HEADER_SEARCH_ROWS = 50  # the number of rows that are searched for the expected column names

# Commas split `1,5;2,5` as consistently as semicolons do, but into fewer numbers. A less preferred separator
# therefore wins a tie if its fraction of numeric cells reaches this minimum and is higher by this margin.
MIN_NUMERIC_FRACTION = 0.5
MIN_NUMERIC_MARGIN = 0.2


@dataclass(frozen=True)
class Record:
    """One row of a text file."""

    line_number: int  # 1-based, of the row's first line
    cells: list[str]

    @property
    def width(self) -> int:
        return len(self.cells)

    @property
    def nonempty_count(self) -> int:
        return self.width - self.cells.count("")

    def count_matching_names(self, names: Collection[str]) -> int:
        """Count the `names` that occur among the cells, ignoring case."""
        expected = {name.casefold() for name in names}
        actual = {normalize_text(cell).casefold() for cell in self.cells}
        return len(expected & actual)


@dataclass(frozen=True)
class _SeparatorCandidate:
    """A separator, with statistics of the rows that it produces."""

    separator: str
    matching_name_count: int  # the maximum number of expected column names in one row
    consistency: float  # the fraction of rows that have the modal width
    numeric_fraction: float  # of the cells in the last rows

    @property
    def score(self) -> tuple[int, float]:
        return self.matching_name_count, self.consistency


def read_records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    """Yield the rows that are not blank. A quoted cell may span several lines."""
    if separator == WHITESPACE:
        lines = map(normalize_text, lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line_number = 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield Record(line_number, cells)
        line_number = reader.line_num + 1


def compute_modal_width(rows: Iterable[Record]) -> int:
    """Return the most frequent cell count. On a tie, the count that occurs first wins."""
    width_counts = Counter(row.width for row in rows)
    return max(width_counts, key=lambda width: width_counts[width])


def detect_separator(lines: Sequence[str], expected_names: Collection[str]) -> str:
    """Return the separator that yields the most expected column names, or else the most rows of equal width."""
    if directive := SEPARATOR_DIRECTIVE_PATTERN.fullmatch(lines[0].strip("\r\n")):
        return directive[1]

    candidates = []
    for separator in SEPARATORS:
        candidate = _evaluate_separator(lines, separator, expected_names)
        if candidate is not None:
            candidates.append(candidate)
    if not candidates:
        return ","

    best = max(candidates, key=lambda candidate: candidate.score)
    tie_break_threshold = max(MIN_NUMERIC_FRACTION, best.numeric_fraction + MIN_NUMERIC_MARGIN)
    for candidate in candidates:
        if candidate.score == best.score and candidate.numeric_fraction >= tie_break_threshold:
            return candidate.separator
    return best.separator


def _evaluate_separator(
    lines: Sequence[str], separator: str, expected_names: Collection[str]
) -> _SeparatorCandidate | None:
    """Return None unless the separator splits at least half of the rows into the same number of cells, above 1."""
    rows = list(read_records(lines, separator))
    if not rows:
        return None
    width = compute_modal_width(reversed(rows))  # reversed, so that the data rows win a tie with the title rows
    consistent_count = sum(row.width == width for row in rows)
    if width == 1 or consistent_count < len(rows) / 2:
        return None

    sample = [cell for row in rows[-20:] for cell in row.cells[:50]]
    return _SeparatorCandidate(
        separator,
        matching_name_count=max(row.count_matching_names(expected_names) for row in rows[:HEADER_SEARCH_ROWS]),
        consistency=consistent_count / len(rows),
        numeric_fraction=float(np.mean([is_number(cell) for cell in sample])),
    )
