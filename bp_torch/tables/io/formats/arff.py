"""Parse Weka's ARFF by converting it to CSV text, preserving line numbers.

SciPy's ARFF reader is not used, since it supports neither string attributes nor non-ASCII text.
"""

import csv
import io
import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bp_torch.errors import InputError, require
from bp_torch.tables.columns.dates import TWO_DIGIT_YEAR_PIVOT
from bp_torch.tables.columns.table import Table
from bp_torch.tables.io.delimited import parse_delimited_text
from bp_torch.tables.io.limits import validate_column_count
from bp_torch.tables.io.read_options import ReadOptions

RELATION_PATTERN = re.compile(r"(\s*%.*\n)*\s*@relation\b", re.IGNORECASE)  # comment lines may precede it
DATA_PATTERN = re.compile(r"^\s*?@data\b.*$", re.IGNORECASE | re.MULTILINE)
TOKEN_TEMPLATE = r"""(?:'(?P<single>(?:[^'\\]|\\.)*)'|"(?P<double>(?:[^"\\]|\\.)*)"|(?P<unquoted>{unquoted}))"""
ATTRIBUTE_PATTERN = re.compile(
    r"^[ \t]*@attribute\s+"
    + TOKEN_TEMPLATE.format(unquoted=r"[^\s{]+")
    + r"\s*(?:(?P<nominal>\{)|date[ \t]+(?P<date_format>.*))?",
    re.IGNORECASE | re.MULTILINE,
)
COMMA_SEPARATED_PATTERN = re.compile(r"(?:^|,)\s*" + TOKEN_TEMPLATE.format(unquoted=r"[^,]*"))
WEKA_TOKEN_PATTERN = re.compile(TOKEN_TEMPLATE.format(unquoted=r"[^,\s]+"))  # Weka also splits at spaces and tabs
COMMENT_PATTERN = re.compile(r"""(^|\s)%[^'"]*$""")  # a trailing comment outside quotes
WEIGHT_PATTERN = re.compile(r"[,\s]\{\s*(?P<weight>(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?)\s*\}\s*$")

# A field of Java's SimpleDateFormat is a repeated letter. Its directive is found by the whole field, or by the letter.
DATE_FIELD_PATTERN = re.compile(r"'(?P<literal>[^']*)'|(?P<letter>[A-Za-z])(?P=letter)*")
STRPTIME_DIRECTIVES = {
    **{"yy": "%y", "y": "%Y", "YY": "%y", "Y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"},
    **{"EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p"},
    **{"z": "%Z", "Z": "%z", "X": "%z"},
}


class Attribute(NamedTuple):
    name: str
    is_nominal: bool
    date_format: str | None  # for `strptime`; None unless the attribute declares a format with a year and a month


def is_arff(text: str) -> bool:
    return RELATION_PATTERN.match(text) is not None


def parse_arff(path: Path, text: str, options: ReadOptions) -> Table:
    """Parse the text of a dense ARFF file. `path` is used in error messages."""
    data_match = DATA_PATTERN.search(text)
    if data_match is None:
        raise InputError(f"{path} has no @data line")
    attributes = [_parse_attribute(match) for match in ATTRIBUTE_PATTERN.finditer(text, 0, data_match.start())]
    require(any(attribute.name.strip() for attribute in attributes), f"{path} has no @attribute line")
    validate_column_count(path, len(attributes))

    header_line = text.count("\n", 0, data_match.end()) + 1  # the header replaces the line of @data
    output = io.StringIO()
    output.write("\n" * (header_line - 1))
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow([attribute.name for attribute in attributes])
    weights = {}
    for line_number, line in enumerate(text[data_match.end() + 1 :].split("\n"), header_line + 1):
        require(not line.lstrip().startswith("{"), f"{path} is sparse ARFF; save it as dense ARFF or as CSV")
        line = "" if line.lstrip().startswith("%") else COMMENT_PATTERN.sub("", line)
        if not line.strip():
            writer.writerow([])
        elif options.is_legacy:
            writer.writerow(_split_cells(line, COMMA_SEPARATED_PATTERN))
        else:
            if weight_match := WEIGHT_PATTERN.search(line):
                weights[line_number] = float(weight_match["weight"])
                line = line[: weight_match.start()]
            writer.writerow(_parse_row(line, attributes, f"{path}, line {line_number}"))

    options = replace(options, settings=replace(options.settings, header=True))
    table = parse_delimited_text(path, output.getvalue(), options, is_plain_csv=not options.is_legacy)
    nominal_names = [attribute.name for attribute in attributes if attribute.is_nominal]
    table.frame = table.frame.astype({name: "category" for name in nominal_names if name in table.frame})
    if weights and options.schema is None:
        table.row_weights = pd.Series(weights).reindex(table.frame.index, fill_value=1.0)
        table.notes.append("Training uses the file's instance weights; the scores are not weighted.")
    return table


def _parse_attribute(match: re.Match[str]) -> Attribute:
    date_format = None
    if format_token := WEKA_TOKEN_PATTERN.match((match["date_format"] or "").strip()):
        date_format = DATE_FIELD_PATTERN.sub(_convert_date_field, _unquote_token(format_token))
        if not (re.search("%[Yy]", date_format) and re.search("%[mbBj]", date_format)):
            date_format = None  # a year or a time of day is unambiguous as it is
    return Attribute(_unquote_token(match), bool(match["nominal"]), date_format)


def _convert_date_field(field: re.Match[str]) -> str:
    if not field["letter"]:
        return field["literal"]
    return STRPTIME_DIRECTIVES.get(field[0]) or STRPTIME_DIRECTIVES.get(field["letter"], field[0])


def _parse_row(line: str, attributes: list[Attribute], location: str) -> list[str]:
    """Return one cell for each attribute, with dates in ISO 8601."""
    # Commas are tried first, since files that Weka did not write have empty cells and unquoted spaces.
    cells = _split_cells(line, COMMA_SEPARATED_PATTERN)
    if len(cells) < len(attributes):
        cells = _split_cells(line, WEKA_TOKEN_PATTERN)
    if len(cells) < len(attributes) or any(cells[len(attributes) :]):
        raise InputError(f"{location}: {len(cells)} cells, expected {len(attributes)}, one for each @attribute")

    for index, attribute in enumerate(attributes):
        if attribute.date_format and cells[index] not in ("", "?"):
            cells[index] = _convert_date(cells[index], attribute.date_format, f"{location}, column `{attribute.name}`")
    return cells[: len(attributes)]


def _convert_date(cell: str, date_format: str, location: str) -> str:
    try:
        date = datetime.strptime(cell, date_format)
    except (ValueError, re.error):
        raise InputError(f"{location}: `{cell}` does not match the declared date format; correct either") from None
    if "%y" in date_format and date.year >= TWO_DIGIT_YEAR_PIVOT + 100:
        date = date.replace(year=date.year - 100)
    return date.isoformat(" ").removesuffix(" 00:00:00")


def _split_cells(line: str, pattern: re.Pattern[str]) -> list[str]:
    return [_unquote_token(token) for token in pattern.finditer(line)]


def _unquote_token(token: re.Match[str]) -> str:
    if quoted := token["single"] or token["double"]:
        return re.sub(r"\\(.)", r"\1", quoted)
    return (token["unquoted"] or "").strip()
