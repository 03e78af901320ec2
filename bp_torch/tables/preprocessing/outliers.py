"""Detect extreme values, such as a lost decimal point. They are reported and scaled robustly, but never removed."""

import numpy as np

from bp_torch.tables.columns.table import Table
from bp_torch.tables.formatting import format_lines

MIN_ROWS_FOR_OUTLIERS = 20  # fewer values do not characterize the distribution
MAX_OUTLIER_FRACTION = 0.01
OUTLIER_RATIO = 6  # between consecutive sorted distances from the median; a heavy tail rarely has so large a ratio
MIN_TAIL_SIZE = 10  # other values that differ from the median; prevents flagging a rare event in a column of zeros


def find_outliers(values: np.ndarray, max_fraction: float = MAX_OUTLIER_FRACTION) -> np.ndarray:
    """Return a (rows,) mask of the few values over `OUTLIER_RATIO` times as far from the median as all the others.

    Legacy runs depend on the result.
    """
    valid_mask = ~np.isnan(values)
    valid_values = values[valid_mask]
    if len(valid_values) < MIN_ROWS_FOR_OUTLIERS:
        return np.zeros(len(values), bool)
    distances = np.abs(values - np.median(valid_values))
    sorted_distances = np.sort(distances[valid_mask])[::-1]
    max_outlier_count = max(1, int(max_fraction * len(valid_values)))
    max_outlier_count = min(max_outlier_count, int(np.count_nonzero(sorted_distances)) - MIN_TAIL_SIZE)
    if max_outlier_count < 1:
        return np.zeros(len(values), bool)
    gap_mask = sorted_distances[:max_outlier_count] > OUTLIER_RATIO * sorted_distances[1 : max_outlier_count + 1]
    if not gap_mask.any():
        return np.zeros(len(values), bool)
    threshold = sorted_distances[np.flatnonzero(gap_mask)[-1]]
    return distances >= threshold


def report_outliers(table: Table, name: str, values: np.ndarray) -> None:
    """Add a note on the outliers among a column's (rows,) `values`, if there are any."""
    mask = find_outliers(values)
    if mask.any():
        table.notes.append(
            f"Column `{name}` has an outlier on {format_lines(table.frame.index[mask])}: {values[mask][0]:.6g}, "
            f"while the other values range from {np.nanmin(values[~mask]):.6g} to {np.nanmax(values[~mask]):.6g}. "
            "It is kept; correct it if it is a typo."
        )
