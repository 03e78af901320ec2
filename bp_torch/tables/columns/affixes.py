"""Treat a prefix or suffix that a column's numbers share as their unit, whatever its characters: `12 Kč`, `CHF 4.50`.

This also preserves the numbers of a file whose encoding was detected incorrectly, so that `£12` reads as `Ł12`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from bp_torch.io.text import compute_legacy_encodings
from bp_torch.tables.columns.cells import CURRENCY_SYMBOLS, is_number

AFFIXED_NUMBER_PATTERN = re.compile(
    r"""
    (?P<sign> [-+−(]? )
    (?P<prefix> [^0-9]*? )
    (?P<number> [-+−]? (?:\B[.,])? [0-9] (?:[0-9.,'’\s]* [0-9])? )
    (?P<suffix> (?: [^0-9] | (?<=m)[23] )* )     # the only digits are exponents, as in m2
    """,
    re.VERBOSE,
)
MAX_CELL_LENGTH = 60
MIN_SHARED_FRACTION = 0.9  # of the cells; the others have no unit, or are reported as typos
MAX_LABEL_COUNT = 12  # up to this many unique numbers with an affix may be labels: Q1 to Q4, or 1月 to 12月
MEASUREMENT_SYMBOLS = (*CURRENCY_SYMBOLS, "°", "°C", "°F", "µg", "µm", "m²", "m³", "‰")
CURRENCY_PREFIX_PATTERN = re.compile(r"[^\W\d_]{1,3}(\.?\s|\.)")  # Rs. or CHF, separated from the number
IDENTIFIER_PATTERN = re.compile(r"[_@]|\.[A-Za-z]{3,4}$")  # in the affix of a file name or an email address
ZERO_PADDED_PATTERN = re.compile(r"[-+−]?0[0-9]+")
FRACTION_PATTERN = re.compile(r"[.,][0-9]")


class AffixedNumber(NamedTuple):
    prefix: str
    number: str
    suffix: str

    @property
    def unit(self) -> str:
        return self.prefix.strip() + self.suffix.strip()


def split_affixes(cell: str) -> AffixedNumber | None:
    """Split a cell into one number and the text around it. Return None if it has no number, or several."""
    match = AFFIXED_NUMBER_PATTERN.fullmatch(cell.strip()) if len(cell) <= MAX_CELL_LENGTH else None
    if match is None:
        return None
    sign, suffix = match["sign"], match["suffix"]
    if sign == "(" and suffix.endswith(")"):
        sign, suffix = "-", suffix.removesuffix(")")
    number = sign + match["number"]
    return AffixedNumber(match["prefix"], number, suffix) if is_number(number) else None


def find_shared_affix(cells: Sequence[str]) -> str:
    """Return the affix that nearly all `cells` share, or "" if they have none or are numbers as they are."""
    affixed_numbers = [split_affixes(cell) for cell in cells if not is_number(cell)]
    unit_counts = Counter(affixed.unit for affixed in affixed_numbers if affixed)
    for unit, count in unit_counts.items():
        if count >= MIN_SHARED_FRACTION * len(cells):
            return unit
    return ""


def are_affixed_quantities(cells: Sequence[str]) -> bool:
    """Return whether the cells are numbers with a shared unit, as opposed to labels such as `Q1` or `store 17`."""
    unit = find_shared_affix(cells)
    if not unit:
        return False
    if any(is_same_affix(unit, symbol) for symbol in MEASUREMENT_SYMBOLS):
        return True

    affixed_numbers = [affixed for affixed in map(split_affixes, cells) if affixed and affixed.unit == unit]
    numbers = {affixed.number for affixed in affixed_numbers}
    prefix = affixed_numbers[0].prefix
    if IDENTIFIER_PATTERN.search(unit) or any(ZERO_PADDED_PATTERN.fullmatch(number) for number in numbers):
        return False
    has_fractions = any(FRACTION_PATTERN.search(number) for number in numbers)
    if len(numbers) <= MAX_LABEL_COUNT:
        return has_fractions and not prefix  # `0.5 мг`, but not the version `v1.2`
    if not prefix or any(symbol in prefix for symbol in CURRENCY_SYMBOLS):
        return True

    # A number after a word is often a label. Amounts such as `Rs 1200` rarely repeat, and vary in length.
    has_currency_prefix = CURRENCY_PREFIX_PATTERN.fullmatch(prefix) is not None
    is_mostly_unique = len(numbers) > len(cells) / 2
    if has_fractions:
        return has_currency_prefix or is_mostly_unique
    return has_currency_prefix and is_mostly_unique and len({len(number) for number in numbers}) > 1


def strip_affix(cell: str, unit: str) -> str:
    """Return the number in `cell` if its affix is `unit`, and otherwise `cell`."""
    affixed = split_affixes(cell)
    return affixed.number if affixed and is_same_affix(affixed.unit, unit) else cell


@lru_cache
def is_same_affix(first: str, second: str) -> bool:
    """Return whether the affixes are equal, or are the same bytes decoded with different encodings."""
    return first == second or not compute_legacy_encodings(first).isdisjoint(compute_legacy_encodings(second))
