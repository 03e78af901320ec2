"""Select a sheet of an .xlsx, .xlsb, .xls or .ods workbook, and load its cells with calamine."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bp_torch.errors import InputError, require
from bp_torch.tables.formatting import format_names
from bp_torch.tables.io.formats.workbook_xml import SheetDetails, read_sheet_details
from bp_torch.tables.io.limits import validate_byte_count, validate_shape
from bp_torch.tables.io.read_options import ReadOptions

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError, OSError)
XML_ERRORS = (SyntaxError, KeyError, ValueError)


class Sheet(NamedTuple):
    rows: list[list[Any]]  # from A1, of equal length; an empty cell or an error is ""
    details: SheetDetails
    notes: list[str]


def load_sheet(path: Path, options: ReadOptions) -> Sheet:
    """Load the sheet that --sheet selects, or else the largest visible one."""
    try:
        return _load_sheet(path, options)
    except InputError:
        raise
    except PasswordError:
        raise InputError(f"{path} is encrypted; save it without a password") from None
    except (CalamineError, *ZIP_ERRORS, *XML_ERRORS) as error:
        raise InputError(f"{path} cannot be read as a workbook ({error}); save it as .xlsx or CSV") from None


def _load_sheet(path: Path, options: ReadOptions) -> Sheet:
    is_zip = zipfile.is_zipfile(path)
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            validate_byte_count(path, sum(member.file_size for member in archive.infolist()))

    # Given a file object, calamine detects the format from the content instead of the suffix.
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheet, notes = _select_sheet(path, workbook, options)
        validate_shape(path, *_get_shape(sheet))
        details = read_sheet_details(path, sheet.name) if is_zip else SheetDetails()
        with suppress(MergedCellsNotSupported):  # in .ods, for which `details` has them
            details.merged_ranges = sheet.merged_cell_ranges
        return Sheet(sheet.to_python(skip_empty_area=False), details, notes)


def _select_sheet(path: Path, workbook: CalamineWorkbook, options: ReadOptions) -> tuple[CalamineSheet, list[str]]:
    """Return the sheet, and notes on the sheets that are not read."""
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in worksheets]
    if options.settings.sheet is not None:
        return _get_sheet(workbook, _resolve_sheet_name(path, names, options.settings.sheet)), []

    visible_names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    candidate_names = names if options.is_legacy else visible_names
    hidden_names = [name for name in names if name not in candidate_names]
    sheets = [_get_sheet(workbook, name) for name in candidate_names]
    sheets = [sheet for sheet in sheets if _count_cells(sheet)]
    require(sheets, f"{path} has no visible sheet with data; --sheet selects one of {format_names(names)}")
    largest = max(sheets, key=_count_cells)

    notes = []
    if len(sheets) > 1:
        notes.append(f"Using the largest of {len(candidate_names)} sheets, `{largest.name}`; --sheet selects another.")
    if hidden_names:
        notes.append(f"Skipped the hidden sheets {format_names(hidden_names)}; --sheet selects one.")
    return largest, notes


def _resolve_sheet_name(path: Path, names: list[str], name_or_number: str) -> str:
    names_by_number = {str(number): name for number, name in enumerate(names, 1)}
    names_by_casefold = {name.casefold(): name for name in names}
    name = (names_by_number | names_by_casefold).get(name_or_number.casefold())
    if name is None:
        raise InputError(f"{path} has no sheet `{name_or_number}`; --sheet must be one of {format_names(names)}")
    return name


def _get_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _get_shape(sheet: CalamineSheet) -> tuple[int, int]:
    last_row_index, last_column_index = sheet.end or (-1, -1)
    return last_row_index + 1, last_column_index + 1


def _count_cells(sheet: CalamineSheet) -> int:
    row_count, column_count = _get_shape(sheet)
    return row_count * column_count
