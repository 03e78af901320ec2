"""Detect and parse columns of dates and times of day."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bp_torch.errors import InputError
from bp_torch.tables.columns.cells import DATE_PATTERN, MISSING_NUMBER_PATTERN
from bp_torch.tables.columns.table import Table, has_datetime_dtype

TIME_PATTERN = re.compile(r"([01]?\d|2[0-3])(:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[AaPp][Mm])?|\.[0-5]\d\.[0-5]\d)")
DOTTED_TIME_PATTERN = re.compile(r"^(\d\d?)\.(\d\d)\.(\d\d)$")
# 31/01/24 or 01/31/24
YEAR_LAST_PATTERN = re.compile(r"^(?P<first>\d\d?)(?P<separator>[-/.])(?P<second>\d\d?)[-/.]\d")

SAMPLE_SIZE = 200
MIN_DATE_FRACTION = 0.9  # of the sampled cells in a date column; the remaining cells are then reported as errors
ONE_DAY = pd.Timedelta(days=1)
UNIX_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
TWO_DIGIT_YEAR_PIVOT = 1940  # a two-digit year maps to the 100 years that start here
SENTINEL_DATES = np.array(["0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "9999-12-31"], "datetime64[D]")

# The date orders that a model file stores.
AMBIGUOUS_ORDERS = ("dmy", "mdy")
UNAMBIGUOUS_ORDER = "ymd"  # any format in which the day and the month cannot be confused
TIME_ONLY = "time"
# The result of `detect_temporal_type` for dates, whose order is not yet inferred.
DATE_TYPE = "date"

EXPECTED_FORMATS = {
    "dmy": "a date with the day first",
    "mdy": "a date with the month first",
    UNAMBIGUOUS_ORDER: "a date like 2024-01-31",
    TIME_ONLY: "a time of day",
}


def infer_date_order(table: Table, column: str) -> str | None:
    """Return "dmy", "mdy", `UNAMBIGUOUS_ORDER` or `TIME_ONLY`, or None if the column has neither dates nor times."""
    temporal_type = detect_temporal_type(table.frame[column])
    return _infer_day_month_order(table, column) if temporal_type == DATE_TYPE else temporal_type


def detect_temporal_type(cells: pd.Series) -> str | None:
    """Return `DATE_TYPE`, `TIME_ONLY` or None, from the dtype or a sample of the cells."""
    if has_datetime_dtype(cells):
        return DATE_TYPE
    if cells.dtype.kind in "iufb":
        return None
    stride = len(cells) // SAMPLE_SIZE + 1
    sample = cells.iloc[::stride].dropna().astype(str).str.strip()
    sample = sample[[not MISSING_NUMBER_PATTERN.fullmatch(cell) for cell in sample]]
    if sample.empty:
        return None
    if sample.str.fullmatch(TIME_PATTERN).all() and (sample.str.contains(":") | sample.str.endswith(".00")).all():
        return TIME_ONLY
    if sample.str.fullmatch(DATE_PATTERN).mean() < MIN_DATE_FRACTION:
        return None
    if max(_parse_timestamps(sample, order).notna().mean() for order in AMBIGUOUS_ORDERS) < MIN_DATE_FRACTION:
        return None  # such as version numbers, which match the pattern but do not parse
    return DATE_TYPE


def parse_days(table: Table, column: str, order: str) -> np.ndarray:
    """Return (rows,) days since 1970, or since midnight for `TIME_ONLY`. A missing value is NaN."""
    cells = table.frame[column]
    if column in table.converted_columns:
        return cells.to_numpy()
    if has_datetime_dtype(cells):
        return _convert_to_days(pd.to_datetime(cells, utc=True), order)
    # A spreadsheet may have reformatted the dates since training, so the stored order may not apply.
    if order == UNAMBIGUOUS_ORDER or (order in AMBIGUOUS_ORDERS and table.date_order):
        order = _infer_day_month_order(table, column)

    text_indices, unique_texts = pd.factorize(cells.astype(object).fillna("").astype(str))
    texts = pd.Series(unique_texts, dtype=object).str.strip()
    timestamps = _parse_timestamps(texts, order)
    invalid_mask = timestamps.isna().to_numpy(copy=True)
    invalid_mask[invalid_mask] = [not MISSING_NUMBER_PATTERN.fullmatch(text) for text in texts[invalid_mask]]
    if invalid_mask.any():
        row_index = invalid_mask[text_indices].argmax()
        expected = EXPECTED_FORMATS.get(order, EXPECTED_FORMATS[UNAMBIGUOUS_ORDER])
        raise InputError(f"{table.format_cell(column, row_index)} is not {expected}")
    return _convert_to_days(timestamps, order)[text_indices]


def _infer_day_month_order(table: Table, column: str) -> str:
    """Return "dmy", "mdy" or `UNAMBIGUOUS_ORDER`; raise if neither the cells nor --date-order determine it."""
    cells = table.frame[column]
    if has_datetime_dtype(cells):
        return UNAMBIGUOUS_ORDER
    texts = pd.Series(cells.dropna().unique()).astype(str)
    texts = texts.str.strip().str[: len("31/01/2024")].drop_duplicates()  # far fewer remain without the time of day
    texts = texts[texts.str.match(YEAR_LAST_PATTERN)]
    if texts.empty:
        return UNAMBIGUOUS_ORDER
    if table.date_order:
        return table.date_order
    fields = texts.str.extract(YEAR_LAST_PATTERN)
    first, separator, second = fields["first"], fields["separator"], fields["second"]
    if first.astype(float).max() > 12 or (separator == ".").all():
        return "dmy"
    if second.astype(float).max() > 12 or (first == second).all():
        return "mdy"
    raise InputError(
        f"{table.name}, column `{column}`: {texts[first != second].iloc[0]} could have the day or the month first; "
        "pass --date-order dmy or mdy"
    )


def _convert_to_days(timestamps: pd.Series, order: str) -> np.ndarray:
    days = ((timestamps - UNIX_EPOCH) / ONE_DAY).to_numpy(np.float64, na_value=np.nan)
    if order == TIME_ONLY:
        return days % 1
    sentinel_mask = np.isin(np.floor(days), SENTINEL_DATES.astype(int))
    return np.where(sentinel_mask, np.nan, days)


def _parse_timestamps(texts: pd.Series, order: str) -> pd.Series:
    """Parse `texts` as UTC timestamps, with NaT for a text that is not a date in `order`."""
    if order == TIME_ONLY:
        times = texts.str.replace(DOTTED_TIME_PATTERN, r"\1:\2:\3", regex=True)
        texts = ("1970-01-01 " + times).where(times.str.match(r"\d"), "")  # a blank must not parse as midnight
    date_format = _guess_date_format(texts, order)
    timestamps = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True).dt.as_unit("us")
    unparsed = texts[timestamps.isna()]
    if len(unparsed):
        timestamps[unparsed.index] = _parse_mixed_formats(unparsed, order)

    # Move the two-digit years that pandas put beyond the pivot's range back by a century.
    out_of_range = timestamps[timestamps.dt.year >= TWO_DIGIT_YEAR_PIVOT + 100]
    out_of_range = out_of_range[~texts[out_of_range.index].str.contains(r"\d{4}").astype(bool)]
    timestamps[out_of_range.index] = out_of_range - pd.DateOffset(years=100)
    return timestamps


def _guess_date_format(texts: pd.Series, order: str) -> str:
    """Return the format of the first date. With a fixed format, pandas parses the whole column quickly."""
    first_date = next((text for text in texts[:SAMPLE_SIZE] if DATE_PATTERN.fullmatch(text)), "")
    with warnings.catch_warnings(action="ignore"):
        date_format = guess_datetime_format(first_date, dayfirst=order == "dmy") or ""
    if YEAR_LAST_PATTERN.match(first_date):
        is_reliable = date_format.startswith("%d" if order == "dmy" else "%m")
    else:
        is_reliable = "%b" in date_format or "%B" in date_format  # a month name is unambiguous
    return date_format if is_reliable else "ISO8601"


def _parse_mixed_formats(texts: pd.Series, order: str) -> pd.Series:
    """Parse each text in its own format. This is the slow fallback of `_parse_timestamps`."""
    timestamps = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    unparsed = texts[timestamps.isna() & texts.str.fullmatch(DATE_PATTERN)]
    unparsed = unparsed.str.replace("[年月]", "-", regex=True).str.replace("日", "")
    fields = unparsed.str.extract(YEAR_LAST_PATTERN)
    months = fields["second" if order == "dmy" else "first"].astype(float)  # NaN unless the year is last
    # A text with a month above 12 stays NaT, since pandas would swap the month with the day.
    for subset, is_day_first in ((unparsed[months <= 12], order == "dmy"), (unparsed[months.isna()], False)):
        with warnings.catch_warnings(action="ignore"):
            timestamps[subset.index] = pd.to_datetime(
                subset, format="mixed", dayfirst=is_day_first, errors="coerce", utc=True
            )
    return timestamps
