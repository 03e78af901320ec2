"""Find numbers that may denote a missing value, such as −999.

A suspected code may also be a real value: a price of 999, or a profit of −1. In an input it therefore gets an indicator
feature, which suits both interpretations. In a target it is missing only if `select_certain_codes` accepts it.
"""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bp_torch.errors import InputError
from bp_torch.io.schemas import NumericColumn
from bp_torch.tables.columns.table import Table
from bp_torch.tables.formatting import format_names

# The sentinel values that data loggers and surveys conventionally write for a missing value.
SENTINEL_PATTERN = re.compile(r"-?(99+(\.9+)?|32767|32768|65535)")
NEGATIVE_CODE_PATTERN = re.compile(r"-(\d|\d+00|(\d)\2+|99.*|3276[78])")  # such as −1, −200, −77 and −9998
MAX_CODES_PER_COLUMN = 3
MIN_OTHER_VALUES = 8  # with fewer other unique values, a negative number may be a valid level
NEIGHBOR_COUNT = 8  # unique values next to a candidate code, from which the local spacing is estimated
MIN_GAP_TO_SPACING_RATIO = 5

# Further codes, which are often adjacent: 9998 beside 9999, −888 beside −999, and the fill values of NetCDF files.
CODE_FAMILY_PATTERN = re.compile(r"-?(9+[6-9]|([5-8])\2{2,}|[1-9](\.\d+)?e\+[23]\d)")
MAX_SCALE_LEVELS = 5  # beside so few answers, such as 0 and 1 or 1 to 5, a survey's code is 9 or −9

# A code is far outside a column if its distance from the other values exceeds this multiple of their range.
MIN_GAP_TO_RANGE_RATIO = 2
CERTAIN_CODE_PATTERN = re.compile(r"-(999+(\.9+)?|3276[78])")
MIN_CONFIRMING_COLUMNS = 2  # a single other column may be the same quantity, such as the previous bet's profit
MAX_CONFIRMED_FRACTION = 1 / 3  # of the rows; a more frequent value may be the ordinary outcome
# If a suspected code multiplies a target's variance by more than this, the model would mostly predict the code.
MAX_VARIANCE_RATIO = 2


def find_codes_by_column(
    values_by_name: Mapping[str, np.ndarray], find_codes: Callable[[np.ndarray], list[float]]
) -> dict[str, list[float]]:
    """Return the codes of each numeric column: those from `find_codes`, and those that other columns suggest."""
    codes_by_name = {name: find_codes(values) for name, values in values_by_name.items()}
    # A code such as −200 from one column also applies to each column in which it is the only negative value.
    negative_codes = {code for codes in codes_by_name.values() for code in codes if code < -1}
    for name, values in values_by_name.items():
        for code in negative_codes - set(codes_by_name[name]):
            negative_values = values[values < 0]
            if len(negative_values) and (negative_values == code).all():
                codes_by_name[name].append(code)
    return codes_by_name


def select_certain_codes(
    target_name: str, values_by_name: Mapping[str, np.ndarray], codes_by_name: Mapping[str, Sequence[float]]
) -> list[float]:
    """Return the suspected codes of a target that certainly denote a missing value.

    That is −999 or the like if it is far outside any column, and another code if it is far outside several other
    columns. A positive code must also be far outside the target, because 99 and 999 are typical prices.
    """
    certain_codes = []
    for code in codes_by_name[target_name]:
        confirming_names = {
            name
            for name, codes in codes_by_name.items()
            if code in codes and _is_far_outside_range(code, values_by_name[name], codes)
        }
        if CERTAIN_CODE_PATTERN.fullmatch(f"{code:.10g}"):
            is_certain = len(confirming_names) > 0
        else:
            is_certain = (
                len(confirming_names - {target_name}) >= MIN_CONFIRMING_COLUMNS
                and (code < -1 or target_name in confirming_names)
                and (values_by_name[target_name] == code).mean() <= MAX_CONFIRMED_FRACTION
            )
        if is_certain:
            certain_codes.append(code)
    return certain_codes


def validate_uncertain_codes(table: Table, target_name: str, values: np.ndarray, codes: Sequence[float]) -> None:
    """Raise if the suspected `codes` dominate a regression target, since the model then depends on their meaning."""
    code_mask = np.isin(values, codes)
    if not code_mask.any():
        return
    other_values = values[~code_mask]
    if np.nanvar(values) > MAX_VARIANCE_RATIO * np.nanvar(other_values):
        present_codes = [f"{code:.10g}" for code in np.unique(values[code_mask])]
        missing_flags = " ".join(f"--missing {_quote_argument(f'{target_name}={code}')}" for code in present_codes)
        raise InputError(
            f"{table.name}: the target `{target_name}` is {' or '.join(present_codes)} in {code_mask.sum():,} of "
            f"{len(values):,} rows, and otherwise ranges from {np.nanmin(other_values):.6g} to "
            f"{np.nanmax(other_values):.6g}; pass {missing_flags} if that denotes a missing value, "
            f"or --keep {_quote_argument(target_name)} if it is a real one"
        )


def format_missing_codes_note(name: str, codes: Sequence[float]) -> str:
    formatted_codes = " and ".join(f"{code:.10g}" for code in codes)
    return f"{formatted_codes} is treated as missing in `{name}`; --keep the column if it is a real value."


def report_suspected_codes(table: Table, columns: Sequence[NumericColumn]) -> None:
    """Add a note for each suspected code of the input `columns`."""
    names_by_code: dict[float, list[str]] = {}
    for column in columns:
        for code in column.suspected_codes:
            names_by_code.setdefault(code, []).append(column.name)
    for code, names in names_by_code.items():
        table.notes.append(f"{code:.10g} may denote a missing value, so it has an indicator in {format_names(names)}.")


def find_suspected_codes(values: np.ndarray) -> list[float]:
    """Return the extreme values of a column that resemble missing-value codes."""
    family_codes = _find_code_families(values)
    return family_codes + find_isolated_codes(values[~np.isin(values, family_codes)] if family_codes else values)


def _find_code_families(values: np.ndarray) -> list[float]:
    """Return the groups of codes at either end of a column that are far from all of its other values."""
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if 3 <= len(unique_values) <= MAX_SCALE_LEVELS + 1:
        is_code = (np.abs(unique_values) == 9) & (counts > 1)
        levels = unique_values[~is_code]
        if is_code.sum() == 1 and levels[0] in (0, 1) and (np.diff(levels) == 1).all():
            return unique_values[is_code].tolist()

    codes = []
    for ordered_values in (unique_values, unique_values[::-1]):
        for code_count in range(min(MAX_CODES_PER_COLUMN, len(ordered_values) - MIN_OTHER_VALUES), 0, -1):
            candidates = ordered_values[:code_count].tolist()
            if not all(CODE_FAMILY_PATTERN.fullmatch(f"{candidate:.10g}") for candidate in candidates):
                continue
            other_values = ordered_values[code_count:]
            if abs(other_values[0] - candidates[-1]) > MIN_GAP_TO_RANGE_RATIO * np.ptp(other_values):
                codes += candidates
                break
    return codes


def find_isolated_codes(values: np.ndarray) -> list[float]:
    """Return the conventional codes that are each isolated from the other values. Legacy runs depend on the result."""
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    codes: list[float] = []
    while len(codes) < MAX_CODES_PER_COLUMN and len(unique_values) > 2:
        if _is_first_value_code(unique_values, counts):
            codes.append(float(unique_values[0]))
            unique_values, counts = unique_values[1:], counts[1:]
        elif _is_first_value_code(unique_values[::-1], counts[::-1]):
            codes.append(float(unique_values[-1]))
            unique_values, counts = unique_values[:-1], counts[:-1]
        else:
            break
    return codes


def _is_first_value_code(unique_values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether `unique_values[0]` is a missing-value code. The values are sorted, in either direction."""
    candidate, other_values = unique_values[0], unique_values[1:]
    gap = abs(other_values[0] - candidate)
    value_range = abs(other_values[-1] - other_values[0])
    is_sentinel = _is_sentinel(candidate)

    if len(other_values) < MIN_OTHER_VALUES:  # 99 is a code among the ratings 1 to 5, but not the prices 9, 19 and 29
        return is_sentinel and gap > (2 if candidate < 0 else 10) * value_range
    if is_sentinel and gap > 2 * value_range:  # even a single 9999 among values from 0 to 100
        return True

    # With a smaller gap, a code must occur repeatedly, and the gap must be large relative to the local spacing.
    if counts[0] < 2 or gap < MIN_GAP_TO_SPACING_RATIO * np.abs(np.diff(other_values[:NEIGHBOR_COUNT])).mean():
        return False
    if candidate > other_values[0]:  # 999 among values from 0 to 500
        return is_sentinel and gap > value_range / 4
    if not NEGATIVE_CODE_PATTERN.fullmatch(f"{candidate:.10g}"):  # 0 and −18 are often valid
        return False
    first_quartile = other_values[np.searchsorted(counts[1:].cumsum(), counts[1:].sum() / 4)]
    lower_range = first_quartile - other_values[0]
    if other_values[0] >= 0:  # −1 among nonnegative quantities
        return bool(gap > lower_range / 4)
    return bool(gap > 2 * lower_range)  # −200 among temperatures


def _is_sentinel(value: float) -> bool:
    return SENTINEL_PATTERN.fullmatch(f"{value:.10g}") is not None


def _is_far_outside_range(code: float, values: np.ndarray, all_codes: Sequence[float]) -> bool:
    other_values = values[~np.isnan(values) & ~np.isin(values, all_codes)]
    if len(other_values) == 0:
        return False
    gap = np.abs(other_values - code).min()
    return bool(gap > MIN_GAP_TO_RANGE_RATIO * np.ptp(other_values))


def _quote_argument(argument: str) -> str:
    """Quote a command-line argument if it has characters that a shell might interpret."""
    return argument if re.fullmatch(r"[\w=.+-]+", argument) else f'"{argument}"'
