"""Write CSV and JSON files."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch.io.atomic import open_atomic

if TYPE_CHECKING:
    from pandas import DataFrame

FORMULA_PREFIXES = ("=", "+", "-", "@")
SIGNED_NUMBER_PATTERN = re.compile(r"[-+][\d., ]*")  # also matches a sign without digits


@contextmanager
def use_python_strings() -> Iterator[None]:
    """Make pandas store strings as Python objects.

    Its default, an Arrow array, rejects a file name that is not UTF-8, and is slow to parse cell by cell.
    """
    import pandas as pd

    with pd.option_context("mode.string_storage", "python"):
        yield


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula (CSV injection)."""
    if not isinstance(cell, str) or SIGNED_NUMBER_PATTERN.fullmatch(cell):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(FORMULA_PREFIXES) else cell


@use_python_strings()
def escape_table_formulas(table: "DataFrame") -> "DataFrame":
    """Return a copy of `table` with `escape_formula` applied to its cells and column names."""
    table = table.copy(deep=False)
    for column_name in table.select_dtypes(exclude="number"):
        column = table[column_name]
        unique_cells = column.unique().tolist()
        replacements = {cell: escape_formula(cell) for cell in unique_cells if escape_formula(cell) is not cell}
        if replacements:  # a categorical column rejects new values
            table[column_name] = column.astype(object).replace(replacements)
    return table.rename(columns=escape_formula)


def write_table(path: Path, table: "DataFrame") -> None:
    """Write `table` as CSV, with formulas escaped."""
    with open_atomic(path) as file:
        escape_table_formulas(table).to_csv(file, index=False, lineterminator="\n", errors="backslashreplace")


def write_csv(path: Path, column_names: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(column_names)
    writer.writerows(rows)
    with open_atomic(path) as file:
        file.write(buffer.getvalue().encode())


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` as JSON. NaN and infinity, which JSON cannot represent, are written as null."""
    finite_content = json.loads(json.dumps(content), parse_constant=lambda _: None)
    text = json.dumps(finite_content, indent=2, ensure_ascii=False)
    with open_atomic(path) as file:
        file.write(text.encode(errors="backslashreplace") + b"\n")
