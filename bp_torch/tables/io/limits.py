"""The size limits of table files. They also apply to the sizes that a compressed or binary file declares."""

from pathlib import Path

from bp_torch.errors import require

GIGABYTE = 2**30
MAX_BYTES = 2 * GIGABYTE
MAX_COLUMNS = 20_000
BYTES_PER_CELL = 8  # numbers are parsed as float64


def validate_byte_count(path: Path, byte_count: int, verb: str = "decompresses to") -> None:
    require(
        byte_count <= MAX_BYTES,
        f"{path} {verb} {byte_count:,} bytes, over the limit of {MAX_BYTES // GIGABYTE} GB; use a subset of its rows",
    )


def validate_column_count(path: Path, column_count: int) -> None:
    require(
        column_count <= MAX_COLUMNS, f"{path} has {column_count:,} columns, over the limit of {MAX_COLUMNS:,} columns"
    )


def validate_shape(path: Path, row_count: int, column_count: int) -> None:
    """Check the declared shape of a table before its cells are allocated."""
    validate_column_count(path, column_count)
    validate_byte_count(path, row_count * column_count * BYTES_PER_CELL, "expands to")
