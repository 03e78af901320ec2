"""Infer whether each column is numeric, temporal or categorical."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bp_torch.errors import InputError
from bp_torch.tables.columns.affixes import are_affixed_quantities
from bp_torch.tables.columns.cells import MISSING_NUMBER_PATTERN, MISSING_PATTERN, is_number
from bp_torch.tables.columns.dates import infer_date_order, parse_days
from bp_torch.tables.columns.table import ParsedNumbers, Table, has_numeric_dtype
from bp_torch.tables.columns.units import parse_unit, strip_unit
from bp_torch.tables.settings import TableSettings

INPUT_HINT = "correct it, or --ignore the column; use --categorical if its values are labels"
SAMPLE_SIZE = 1000  # cells that are inspected before the whole column is parsed as numbers
MIN_NUMERIC_FRACTION = 0.4  # of that sample
ZERO_PADDED_PATTERN = re.compile(r"0\d{2,}")  # such as the postal code 02134, or the measurement 017
CODE_NAME_PATTERN = re.compile(r"zip|post|plz|fips|code", re.IGNORECASE)
# Under these names, a mixture of numbers and text is a set of identifiers, not a quantity with bad cells.
IDENTIFIER_NAME_PATTERN = re.compile(
    r"""
    (.*[ _.-])? ( id | no\.? | nr\.? | number | key | ref | sku | ticket | invoice | model | room | seat | cabin
                | (zip|post|postal|bar)?code | zip | plz | fips | (tele)?phone | tel | mobile | ip | serial | version )
  | .*[a-z] (?-i: I[dD] | No | Number | Code )
    """,
    re.IGNORECASE | re.VERBOSE,
)
MAX_ORDINAL_LEVELS = 12  # unique numbers in an ordinal scale such as 1, 2, 3, "4+"

# Non-numeric cells in a numeric column count as typos up to the larger of a count and a fraction of the rows.
MAX_ORDINAL_TYPO_COUNT = 2
MAX_ORDINAL_TYPO_FRACTION = 0.02
MAX_UNIQUE_TYPO_COUNT = 5
MAX_UNIQUE_TYPO_FRACTION = 0.05


@dataclass
class ColumnTypes:
    """The numeric and date columns of a table, by name. Any other column is categorical."""

    numeric_units: dict[str, str] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)


def convert_inputs(table: Table, input_names: list[str], settings: TableSettings) -> ColumnTypes:
    """Infer the type of each input, and replace the cells of numeric and date columns by their values."""
    categorical_names = table.resolve_columns(settings.categorical)
    numeric_names = table.resolve_columns(settings.numeric)
    for name in categorical_names:
        if name in numeric_names:
            raise InputError(f"column `{name}` cannot be both --categorical and --numeric")

    column_types = ColumnTypes()
    for name in input_names:
        if name in categorical_names:
            continue
        is_forced = name in numeric_names
        if not is_forced and (order := infer_date_order(table, name)):
            table.set_numbers(name, parse_days(table, name, order))
            column_types.date_orders[name] = order
        elif numbers := parse_if_numeric(table, name, hint=INPUT_HINT, force=is_forced):
            if not (is_forced or table.is_legacy) and _is_presence_flag(numbers.values):
                continue  # as a category, the value is distinct from a blank
            table.set_numbers(name, numbers.values)
            column_types.numeric_units[name] = numbers.unit
    return column_types


def parse_if_numeric(table: Table, name: str, hint: str, force: bool = False) -> ParsedNumbers | None:
    """Parse a column as numbers, or return None if it is categorical and `force` is false.

    A few non-numeric cells in a numeric column raise an `InputError` that ends with `hint`.
    """
    cells = table.frame[name]
    if not force and isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    if not force and not is_numeric_column(name, cells, detect_affixes=not table.is_legacy):
        return None
    numbers = table.parse_numbers(name)
    if not force and numbers.invalid_mask.any() and not _are_invalid_cells_typos(table, name, numbers):
        return None
    table.validate_numbers(name, numbers, hint)
    return numbers


def is_numeric_column(name: str, cells: pd.Series, detect_affixes: bool = True) -> bool:
    """Return whether a column appears numeric, from its dtype or a sample of its text."""
    if has_numeric_dtype(cells):
        return True
    stride = len(cells) // SAMPLE_SIZE + 1
    sample = [cell for cell in cells.iloc[::stride].dropna().astype(str) if not MISSING_PATTERN.fullmatch(cell)]
    unique_count = len(set(sample))
    is_zero_padded = unique_count < len(sample) / 2 and any(ZERO_PADDED_PATTERN.fullmatch(cell) for cell in sample)
    if is_zero_padded and (unique_count <= MAX_ORDINAL_LEVELS or CODE_NAME_PATTERN.search(name)):
        return False  # categorical codes, not measurements

    # A suffix with no space before it is rarely a unit if it varies (seats 12A and 14C) or if the values do not.
    units = {parse_unit(cell) for cell in sample} - {""}
    has_space_before_units = all(" " in cell.strip() for cell in sample if parse_unit(cell))
    has_single_unit = len(units) == 1 and (has_space_before_units or unique_count > 2)  # 5 kg; or 5kg, 6kg and 7kg
    has_mixed_units = has_space_before_units and unique_count > MAX_ORDINAL_LEVELS  # 5 kg and 700 g: rejected later
    has_units = has_single_unit or has_mixed_units
    numeric_count = sum(is_number(strip_unit(cell) if has_units else cell) for cell in sample)
    if numeric_count >= MIN_NUMERIC_FRACTION * len(sample):
        return True
    nonmissing_cells = [cell for cell in sample if not MISSING_NUMBER_PATTERN.fullmatch(cell.strip())]
    return detect_affixes and are_affixed_quantities(nonmissing_cells)


def _is_presence_flag(values: np.ndarray) -> bool:
    """Return whether a column has one value in some rows, and blanks in the others."""
    valid_values = values[~np.isnan(values)]
    return 0 < len(valid_values) < len(values) and bool((valid_values == valid_values[0]).all())


def _are_invalid_cells_typos(table: Table, name: str, numbers: ParsedNumbers) -> bool:
    """Return whether the non-numeric cells are typos in a numeric column, rather than categories."""
    cells = table.frame[name]
    valid_values = numbers.values[np.isfinite(numbers.values)]
    invalid_count = numbers.invalid_mask.sum()
    if invalid_count >= len(valid_values):
        return False

    # An ordinal scale such as 1, 2, 3, "4+" is categorical.
    is_ordinal = len(np.unique(valid_values)) <= MAX_ORDINAL_LEVELS
    if is_ordinal and invalid_count > max(MAX_ORDINAL_TYPO_COUNT, MAX_ORDINAL_TYPO_FRACTION * len(cells)):
        return False

    # So are identifiers of which many contain letters, such as ticket numbers.
    if not (table.is_legacy or IDENTIFIER_NAME_PATTERN.fullmatch(name)):
        return True
    unique_invalid_count = cells[numbers.invalid_mask].nunique()
    return unique_invalid_count <= max(MAX_UNIQUE_TYPO_COUNT, MAX_UNIQUE_TYPO_FRACTION * len(cells))
