"""Parser for text grids: bitmaps with one row per line, separated by blank lines, each with an optional label."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bp_torch.errors import InputError, require
from bp_torch.io.text import read_text

FOREGROUND_SYMBOLS = "#1Xx*@█■●"
BACKGROUND_SYMBOLS = ".0_-·□○"  # a grid with none of these uses spaces for the background
GRID_SYMBOLS = frozenset(FOREGROUND_SYMBOLS + BACKGROUND_SYMBOLS + " ")
MAX_FILE_BYTES = 16_000_000

SNIFF_LINE_COUNT = 40  # enough for a few grids
MIN_GRID_ROW_FRACTION = 0.7  # of the non-blank lines; the other lines are labels
TABLE_LINE_PATTERN = re.compile(r"[01](\s+[01])+|-+")  # valid grid rows that are more likely table rows or separators


class TextGrid(NamedTuple):
    label: str | None
    bitmap: np.ndarray  # (rows, columns) float32, 1 for foreground and 0 for background


class SourceLine(NamedTuple):
    line_number: int
    text: str


def is_text_grid_file(path: Path) -> bool:
    """Return whether `path` contains text grids instead of a table, judging by its first lines."""
    if path.suffix.lower() != ".txt" or path.stat().st_size > MAX_FILE_BYTES:
        return False
    first_lines = read_text(path).text.splitlines()[:SNIFF_LINE_COUNT]
    lines = [line.strip() for line in first_lines if line.strip()]
    rows = [line for line in lines if set(line) <= GRID_SYMBOLS and not TABLE_LINE_PATTERN.fullmatch(line)]
    return len(rows) > MIN_GRID_ROW_FRACTION * len(lines) and any(len(row) > 2 for row in rows)


def read_text_grids(path: Path) -> list[TextGrid]:
    """Return the grids in a text file, in file order."""
    byte_count = path.stat().st_size
    require(
        byte_count <= MAX_FILE_BYTES,
        f"{path} has {byte_count:,} bytes, expected at most {MAX_FILE_BYTES:,} for text grids; split the file",
    )
    blocks = _split_into_blocks(read_text(path).text)
    require(blocks, f"{path} is empty, expected a text grid: rows of # and .")
    return [_parse_grid(path, block) for block in blocks]


def _split_into_blocks(text: str) -> list[list[SourceLine]]:
    """Group the lines by grid. A blank line ends a grid unless it directly follows the label."""
    blocks = []
    block: list[SourceLine] = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        if line.strip():
            normalized = line.rstrip().replace("\t", " ").replace("\N{NO-BREAK SPACE}", " ")
            block.append(SourceLine(line_number, normalized))
        elif block and not _has_only_label(block):
            blocks.append(block)
            block = []
    if block:
        blocks.append(block)
    return blocks


def _has_only_label(block: list[SourceLine]) -> bool:
    if len(block) > 1:
        return False
    text = block[0].text
    return len(text) == 1 or not _is_valid_row(text)


def _is_valid_row(text: str) -> bool:
    return set(text.replace(",", "")) <= GRID_SYMBOLS


def _parse_grid(path: Path, block: list[SourceLine]) -> TextGrid:
    first_line = block[0].text.strip()
    other_lines = block[1:]
    has_background_symbols = any(set(line.text) & set(BACKGROUND_SYMBOLS) for line in other_lines)
    if _is_label(first_line, other_lines, has_background_symbols):
        label = first_line.removesuffix(":") or first_line
        return TextGrid(label, _parse_bitmap(path, other_lines, has_background_symbols))
    return TextGrid(None, _parse_bitmap(path, block, has_background_symbols))


def _is_label(first_line: str, other_lines: list[SourceLine], has_background_symbols: bool) -> bool:
    """Return whether the first line of a block is the label instead of the top row."""
    if not other_lines:
        return False
    if not _is_valid_row(first_line):
        return True
    # A label such as 0, 10 or x is also a valid row, but it uses other symbols than the rows or is shorter.
    has_common_symbol = any(set(first_line) & set(line.text) for line in other_lines)
    if len(first_line) <= 3 and first_line.isalnum() and not has_common_symbol:
        return True
    has_wider_rows = all(len(line.text.strip()) > 1 for line in other_lines)
    return len(first_line) == 1 and has_background_symbols and has_wider_rows


def _parse_bitmap(path: Path, rows: list[SourceLine], has_background_symbols: bool) -> np.ndarray:
    """Return a (rows, columns) float32 array with 1 for foreground."""
    if has_background_symbols:  # spaces and commas are only delimiters
        rows = [SourceLine(row.line_number, re.sub(r"[\s,]", "", row.text)) for row in rows]
        width = len(rows[0].text)
    else:  # spaces are background, so trailing ones may be omitted
        width = max(len(row.text) for row in rows)

    bitmap = []
    for row in rows:
        location = f"{path}, line {row.line_number}"
        invalid_symbols = [symbol for symbol in row.text if symbol not in GRID_SYMBOLS]
        if invalid_symbols:
            raise InputError(
                f"{location}: {invalid_symbols[0]!r} is not a grid symbol; use # for foreground and . for background"
            )
        if has_background_symbols and len(row.text) != width:
            raise InputError(
                f"{location}: {len(row.text)} columns, expected {width} as on line {rows[0].line_number}; "
                "give all rows the same length"
            )
        bitmap.append([symbol in FOREGROUND_SYMBOLS for symbol in row.text.ljust(width)])
    return np.array(bitmap, np.float32)
