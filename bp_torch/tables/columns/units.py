"""Parse the units in cells such as `72 kg`, `40%` or `$5`. A model accepts only the unit that it was trained on."""

import re
from collections.abc import Sequence

from bp_torch.io.schemas import PERCENT
from bp_torch.tables.columns.cells import CURRENCY_SYMBOLS

SYMBOL_PATTERN = re.compile(f"[%％{CURRENCY_SYMBOLS}]")
QUANTITY_PATTERN = re.compile(r"\s*(?P<number>[-+]?[\d.,]+)(?P<unit>\s*[A-Za-zµ°][A-Za-z²³/]{0,5})\s*")


def parse_unit(cell: str) -> str:
    """Return the cell's unit, or "" if it has none."""
    if symbol := SYMBOL_PATTERN.search(cell):
        return symbol[0].replace("％", PERCENT)
    quantity = QUANTITY_PATTERN.fullmatch(cell)
    return quantity["unit"].strip() if quantity else ""


def strip_unit(cell: str) -> str:
    """Remove a unit suffix. Percent signs and currency symbols remain, since `parse_number` handles them."""
    quantity = QUANTITY_PATTERN.fullmatch(cell)
    return quantity["number"] if quantity else cell


def is_compatible_unit(unit: str, expected_unit: str) -> bool:
    """Return whether a value in `unit` is accepted where `expected_unit` is expected."""
    if unit == expected_unit:
        return True
    if unit == "":  # assumed to be in the expected unit, except that 40 could mean 40% or 4000%
        return expected_unit != PERCENT
    return expected_unit == "" and unit in CURRENCY_SYMBOLS  # a currency symbol does not scale the value


def format_unit(unit: str) -> str:
    return f"in {unit}" if unit else "without a unit"


def infer_column_unit(cell_units: Sequence[str]) -> str:
    """Return the most frequent unit if it is a symbol or most cells have a unit; otherwise return ""."""
    explicit_units = [unit for unit in cell_units if unit]
    if not explicit_units:
        return ""
    most_frequent = max(dict.fromkeys(explicit_units), key=explicit_units.count)
    is_symbol = SYMBOL_PATTERN.fullmatch(most_frequent) is not None
    is_majority = 2 * len(explicit_units) > len(cell_units)  # the x of a single 3.4x is a typo, not a unit
    return most_frequent if is_symbol or is_majority else ""
