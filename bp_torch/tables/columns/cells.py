"""Recognize missing values, dates and numbers in the text of a single cell."""

import math
import re
import unicodedata
from typing import NamedTuple

import numpy as np

# Missing in any column. The first alternative matches the empty cell, and the last Excel's errors, such as #DIV/0!.
MISSING_PATTERN = re.compile(r"|\?|NA|N/A|n/a|NaN|nan|NULL|null|<NA>|\\N|#N/A|#[A-Z/0]+[!?]")
# Missing in a numeric column only. In a categorical column, `none` or `-` may be a label.
MISSING_NUMBER_PATTERN = re.compile(
    rf"{MISSING_PATTERN.pattern}|[-–—.?]+|none|nil|missing|unknown|n\.a\.?", re.IGNORECASE
)
DATE_PATTERN = re.compile(
    r"""
    (?: \d{4} [-/.年] \d\d? [-/.月] \d\d? 日?    # 2024-01-31
      | (?:19|20)\d\d - (?:0\d|1[012])           # 2024-01
      | \d\d? [-/.] \d\d? [-/.] \d\d (?:\d\d)?   # 31.01.2024, 1/31/24
      | \d\d? [- ] \w{3,9} [- ] \d{2,4}          # 31 January 2024
      | \w{3,9} [ ] \d\d? , [ ] \d{4}            # January 31, 2024
      | (?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) [a-z]{0,6} [- ] \d{4}   # Jan 2024
    )
    (?:[T ] .*)?                                 # optional time of day
    """,
    re.VERBOSE,
)

CURRENCY_SYMBOLS = "$€£¥₹"
DIGIT_PATTERN = re.compile(r"\d")
# Excel prefixes an apostrophe to a number that is stored as text.
APOSTROPHE_OR_CURRENCY_PATTERN = re.compile(f"^'| ?[{CURRENCY_SYMBOLS}] ?")
ACCOUNTING_NEGATIVE_PATTERN = re.compile(r"^\((.*)\)$|^([\d.,]+)-$")  # (12) or 12-
PERCENT_SUFFIX_PATTERN = re.compile(r" ?%$")


class NumberFormat:
    """A decimal mark and a thousands separator, as in 1,234.5 or 1.234,5."""

    def __init__(self, decimal: str, thousands: str) -> None:
        self.decimal = decimal
        self.grouping_pattern = re.compile(f"[{thousands} '’]")
        self.number_pattern = re.compile(
            rf"""
            [-+]?
            (?:
                (?: \d+                                                              # 1234567
                  | [1-9]\d{{0,2}} (?:[{thousands}]\d{{2,3}})* [{thousands}]\d{{3}}  # 1,234,567 or 12,34,567
                  | [1-9]\d{{0,2}} (?:[ '’]\d{{3}})+                                 # 1 234 567 or 1'234'567
                )
                (?: [{decimal}]\d* )?                                                # optional fractional part
              | [{decimal}]\d+                                                       # no integer part: .5
            )
            (?: [eE][-+]?\d+ )?
            """,
            re.ASCII | re.VERBOSE,
        )

    def parse(self, text: str) -> float:
        """Return the value of `text`, or NaN if it is not a number in this format."""
        if not self.number_pattern.fullmatch(text):
            return math.nan
        return float(self.grouping_pattern.sub("", text).replace(self.decimal, "."))


DECIMAL_POINT_FORMAT = NumberFormat(decimal=".", thousands=",")
DECIMAL_COMMA_FORMAT = NumberFormat(decimal=",", thousands=".")


class ParsedNumber(NamedTuple):
    """A cell's value under each decimal mark, or NaN: `1,234` is 1234 with a point and 1.234 with a comma."""

    point_value: float
    comma_value: float


NOT_A_NUMBER = ParsedNumber(math.nan, math.nan)


def normalize_text(text: str) -> str:
    """Apply Unicode NFC, remove zero-width characters, and strip and collapse whitespace."""
    text = unicodedata.normalize("NFC", text)
    text = text.replace("\u200b", "").replace("\ufeff", "")  # zero-width space and byte-order mark
    return " ".join(text.split())


def parse_number(text: str) -> ParsedNumber:
    """Parse a number that may have a currency symbol, a percent sign or an accounting-style negative sign."""
    if not DIGIT_PATTERN.search(text):
        return NOT_A_NUMBER
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    text = APOSTROPHE_OR_CURRENCY_PATTERN.sub("", text)
    text = ACCOUNTING_NEGATIVE_PATTERN.sub(r"-\1\2", text)
    divisor = 1
    if PERCENT_SUFFIX_PATTERN.search(text):
        text = PERCENT_SUFFIX_PATTERN.sub("", text)
        divisor = 100
    return ParsedNumber(DECIMAL_POINT_FORMAT.parse(text) / divisor, DECIMAL_COMMA_FORMAT.parse(text) / divisor)


def is_number(text: str) -> bool:
    """Return whether `text` parses as a number under either decimal mark."""
    number = parse_number(text)
    return not (math.isnan(number.point_value) and math.isnan(number.comma_value))


def find_decimal_marks(point_values: np.ndarray, comma_values: np.ndarray) -> set[str]:
    """Return each decimal mark for which some cell parses with that mark and not with the other."""
    point_mask = ~np.isnan(point_values)
    comma_mask = ~np.isnan(comma_values)
    marks = set()
    if (point_mask & ~comma_mask).any():
        marks.add(".")
    if (comma_mask & ~point_mask).any():
        marks.add(",")
    return marks
