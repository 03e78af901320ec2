"""Detect that a table's rows are in time order, from the names and the values of its columns."""

import re
from collections.abc import Mapping

import numpy as np

from bp_torch.io.schemas import Column, DateColumn, NumericColumn
from bp_torch.tables.columns.dates import TIME_ONLY
from bp_torch.tables.columns.table import Table

TIME_NAME_PATTERN = re.compile(
    r"""
    (?: (?:.*[ _])? (?:year|yr|date|datetime|timestamp|jahr|datum|fecha|año|année|anno|год|дата|年|年份|日期)
      | (?:(?:elapsed|start|unix|epoch)[ _])? (?:time|zeit|temps|tiempo|время|时间)   # not a duration such as cook_time
      | (?-i:t)
      | (?P<cyclic> hour|day|week|month|tag|woche|monat|jour|mois|día|mes )
    )
    (?: \ ?[(\[].* | _(?:s|ms|secs?|seconds|min|h|utc) )?                            # Time (s), time_ms
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Of the differences between consecutive rows. It is below 1 to allow for late rows, and for one series per entity.
MIN_MONOTONIC_FRACTION = 0.8
MIN_TIME_POINTS = 3  # any two time points are monotonic

# Numeric formats of a time point, with the range of plausible values. These ranges also hold prices and measurements,
# so the steps must be regular and at most the third number.
REGULAR_TIME_FORMATS = {
    "year": (1850, 2060, 10),
    "yyyymm": (190001, 206012, 100),
    "spreadsheet serial date": (20_000, 60_000, 92),  # 1954 to 2064, at most quarterly
}
MIN_REGULAR_INTERVAL_FRACTION = 0.6  # of the steps, within 15% of their median; below 1, as weekends may be skipped
# Few other integers stay within one of these ranges, so the steps may be irregular.
IRREGULAR_TIME_FORMATS = {
    "recent spreadsheet serial date": (36_526, 48_000),  # 2000 to 2031
    "yyyymmdd": (19000101, 20601231),
    "Unix seconds, or yyyymmddhh": (5e8, 2.2e9),
    "Unix milliseconds": (5e11, 2.2e12),
    "Unix nanoseconds": (5e17, 2.2e18),
}


def find_time_columns(table: Table, columns: list[Column]) -> dict[str, bool]:
    """Return the name of each column that may hold time points, and whether it is cyclic, such as a month."""
    is_cyclic_by_name = {}
    for column in columns:
        if isinstance(column, DateColumn):
            is_cyclic_by_name[column.name] = column.order == TIME_ONLY
        elif isinstance(column, NumericColumn):
            if name_match := TIME_NAME_PATTERN.fullmatch(column.name):
                is_cyclic_by_name[column.name] = name_match["cyclic"] is not None
            elif are_time_points(table.frame[column.name].dropna().to_numpy()):
                is_cyclic_by_name[column.name] = False
    return is_cyclic_by_name


def find_time_order(table: Table, is_cyclic_by_name: Mapping[str, bool]) -> tuple[str, np.ndarray] | None:
    """Return the time column by which the rows are sorted in either direction, and the chronological row indices."""
    for name, is_cyclic in is_cyclic_by_name.items():
        times = table.frame[name].ffill().bfill().to_numpy()
        differences = np.diff(times)
        differences = differences[differences != 0]
        if len(differences) < MIN_TIME_POINTS - 1:
            continue
        # A cyclic column that wraps around does not define a time order, so it must be fully monotonic.
        min_fraction = 1 if is_cyclic else MIN_MONOTONIC_FRACTION
        if (differences > 0).mean() >= min_fraction:
            return name, times.argsort(kind="stable")
        if (differences < 0).mean() >= min_fraction:
            return name, (-times).argsort(kind="stable")[::-1].copy()
    return None


def are_time_points(values: np.ndarray) -> bool:
    """Return whether finite, non-constant `values` look like time points in a numeric format."""
    minimum, maximum = values.min(), values.max()
    for low, high in IRREGULAR_TIME_FORMATS.values():
        if low <= minimum and maximum <= high and (values % 1 == 0).all():
            return True
    for low, high, max_step in REGULAR_TIME_FORMATS.values():
        if low <= minimum and maximum <= high:
            steps = np.diff(np.unique(values))
            regular_fraction = np.isclose(steps, np.median(steps), rtol=0.15, atol=0).mean()
            return bool(np.median(steps) <= max_step and regular_fraction >= MIN_REGULAR_INTERVAL_FRACTION)
    return False
