"""Read what calamine does not report from a workbook's XML: uncalculated formulas, and the merged cells of .ods."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

XLSX_WORKBOOK_PART = "xl/workbook.xml"
XLSX_FORMULA_PATTERN = re.compile(rb"</([\w.-]+:)?f>")  # tags may have a namespace prefix
ODS_CONTENT_PART = "content.xml"
ODS_DETAIL_PATTERN = re.compile(rb":formula=|:number-rows-spanned=")
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"

type CellIndex = tuple[int, int]  # the 0-based row and column


@dataclass
class SheetDetails:
    """The cells of one sheet that need more than their stored values."""

    merged_ranges: list[tuple[CellIndex, CellIndex]] = field(default_factory=list)  # the first and the last cell
    blank_formulas: list[CellIndex] = field(default_factory=list)  # those with no stored value
    placeholder_formulas: list[CellIndex] = field(default_factory=list)  # those for which the writer stored 0


def read_sheet_details(path: Path, sheet_name: str) -> SheetDetails:
    """Inspect one sheet of a ZIP-based workbook. The result is empty for .xlsb, which has no XML."""
    with ZipFile(path) as archive:
        if XLSX_WORKBOOK_PART in archive.namelist():
            return _read_xlsx_details(archive, sheet_name)
        if ODS_CONTENT_PART in archive.namelist():
            return _read_ods_details(archive, sheet_name)
    return SheetDetails()


def format_cell_index(cell_index: CellIndex) -> str:
    """Return a reference such as `AB7`."""
    row_index, column_index = cell_index
    letters = ""
    while column_index >= 0:
        letters = chr(ord("A") + column_index % 26) + letters
        column_index = column_index // 26 - 1
    return f"{letters}{row_index + 1}"


def _read_xlsx_details(archive: ZipFile, sheet_name: str) -> SheetDetails:
    details = SheetDetails()
    workbook = fromstring(archive.read(XLSX_WORKBOOK_PART))
    part_name = _find_xlsx_sheet_part(archive, workbook, sheet_name)
    if not XLSX_FORMULA_PATTERN.search(archive.read(part_name)):  # parsing the XML is slow
        return details

    has_nonzero_result = False
    for cell_index, cell in _iterate_xlsx_formulas(archive, part_name):
        value = cell.findtext("{*}v")
        if value == "0":
            details.placeholder_formulas.append(cell_index)
        elif value or cell.get("t") in ("str", "inlineStr"):  # a formula may evaluate to ""
            has_nonzero_result = True
        else:
            details.blank_formulas.append(cell_index)

    # XlsxWriter stores 0 for each formula whose result it is not given, and requests a calculation on opening.
    calculation = workbook.find("{*}calcPr")
    needs_calculation = calculation is not None and calculation.get("fullCalcOnLoad") in ("1", "true")
    if has_nonzero_result or not needs_calculation:
        details.placeholder_formulas.clear()
    return details


def _find_xlsx_sheet_part(archive: ZipFile, workbook: Element, sheet_name: str) -> str:
    sheet = {sheet.get("name"): sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet")}[sheet_name]
    attributes = {key.rpartition("}")[2]: value for key, value in sheet.items()}  # Strict OOXML has other namespaces
    relationships = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {element.get("Id"): element.get("Target", "") for element in relationships}[attributes["id"]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _iterate_xlsx_formulas(archive: ZipFile, part_name: str) -> Iterator[tuple[CellIndex, Element]]:
    """Yield the cells that have a formula. A row or cell without a reference follows the previous one."""
    row_number = 0
    with archive.open(part_name) as file:
        for _, row in iterparse(file):
            if not row.tag.endswith("}row"):
                continue
            row_number = int(row.get("r", row_number + 1))
            formula_tag = row.tag.removesuffix("row") + "f"
            for position, cell in enumerate(row):
                if cell.find(formula_tag) is not None:
                    column_index = _parse_column_index(cell.attrib["r"]) if "r" in cell.attrib else position
                    yield (row_number - 1, column_index), cell
            row.clear()


def _parse_column_index(reference: str) -> int:
    column_number = 0
    for letter in reference.rstrip("0123456789"):
        column_number = 26 * column_number + ord(letter) - ord("A") + 1
    return column_number - 1


def _read_ods_details(archive: ZipFile, sheet_name: str) -> SheetDetails:
    details = SheetDetails()
    content = archive.read(ODS_CONTENT_PART)
    if not ODS_DETAIL_PATTERN.search(content):  # parsing the XML is slow
        return details

    sheets = {sheet.get(f"{ODS_TABLE}name"): sheet for sheet in fromstring(content).iter(f"{ODS_TABLE}table")}
    row_index = 0
    for row in sheets[sheet_name].iter(f"{ODS_TABLE}table-row"):
        column_index = 0
        for cell in row:
            cell_index = (row_index, column_index)
            row_span = int(cell.get(f"{ODS_TABLE}number-rows-spanned", 1))
            if row_span > 1:
                details.merged_ranges.append((cell_index, (row_index + row_span - 1, column_index)))
            has_value = f"{ODS_OFFICE}value-type" in cell.attrib or len(cell) > 0  # the result "" has only a paragraph
            if f"{ODS_TABLE}formula" in cell.attrib and not has_value:
                details.blank_formulas.append(cell_index)
            column_index += int(cell.get(f"{ODS_TABLE}number-columns-repeated", 1))
        row_index += int(row.get(f"{ODS_TABLE}number-rows-repeated", 1))
    return details
