"""Detect a file's format from its content, and read it into a `Table`."""

from pathlib import Path

from bp_torch.errors import require
from bp_torch.tables.columns.table import Table
from bp_torch.tables.io.formats.matlab import read_matlab
from bp_torch.tables.io.formats.npy import read_npy
from bp_torch.tables.io.formats.parquet import read_parquet
from bp_torch.tables.io.formats.text_file import read_text_file
from bp_torch.tables.io.formats.workbook import read_workbook
from bp_torch.tables.io.limits import validate_byte_count
from bp_torch.tables.io.read_options import ReadOptions

SIGNATURE_BYTE_COUNT = 128
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP for .xlsx and .ods; OLE for .xls


def read_table(path: Path, options: ReadOptions) -> Table:
    """Read a table file. The first note of the result summarizes what was read."""
    require(path.is_file(), f"there is no file {path}")
    validate_byte_count(path, path.stat().st_size, "has")
    with path.open("rb") as file:
        signature = file.read(SIGNATURE_BYTE_COUNT)

    is_binary = b"\0" in signature  # `save -ascii` writes a .mat file that is text
    if signature.startswith(WORKBOOK_SIGNATURES):
        table = read_workbook(path, options)
    elif signature.startswith(b"\x93NUMPY"):
        table = read_npy(path, options)
    elif signature.startswith(b"PAR1\x15"):  # the last byte starts the first Thrift structure
        table = read_parquet(path, options)
    elif is_binary and (signature.startswith(b"MATLAB") or path.suffix.lower() == ".mat"):
        table = read_matlab(path, options)
    else:
        table = read_text_file(path, options)
    require(len(table.frame) or options.schema, f"{path} has no rows of data; add the rows")

    summary = f"Read {len(table.frame):,} rows of {table.frame.shape[1]} columns from {path.name}"
    if table.header_line:
        summary += f"; the header is line {table.header_line}"
    elif not table.has_header:
        summary += "; it has no header"
    table.notes.insert(0, f"{summary}.")
    return table
