"""Detection of dead rows and columns.

The networks' receptive fields are too small to distinguish a dead line from a wire or a ruled line.
"""

import numpy as np
from scipy.ndimage import find_objects, label

from bp_torch.noise.inference.value_range import ValueRange

MIN_LINE_LENGTH = 32
MAX_LINE_WIDTH = 3
MIN_STUCK_FRACTION = 0.9  # of a dead line's pixels; impulses may have replaced the remainder


def find_dead_lines(image: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Return a (C, H, W) mask of the rows and columns that are stuck at the image's minimum or maximum."""
    dead_mask = np.zeros(image.shape, bool)
    if min(image.shape[1:]) < MIN_LINE_LENGTH:
        return dead_mask
    extrema = _list_channel_extrema(image, value_range)
    if extrema:
        minimum, maximum = min(extrema), max(extrema)
        dead_mask[_find_dead_rows(image, minimum, maximum)] = True
        dead_mask.swapaxes(1, 2)[_find_dead_rows(image.swapaxes(1, 2), minimum, maximum)] = True
    return dead_mask


def _list_channel_extrema(image: np.ndarray, value_range: ValueRange) -> list[float]:
    """Return each channel's minimum and maximum, excluding NaN and stuck pixels outside `value_range`."""
    extrema = []
    for channel in image:
        values = channel[(channel >= value_range.black) & (channel <= value_range.white)]
        if len(values):
            extrema += [values.min(), values.max()]
    return extrema


def _find_dead_rows(image: np.ndarray, minimum: float, maximum: float) -> np.ndarray:
    """Return a (C, H) mask of the dead rows."""
    is_black = (image <= minimum).mean(2) >= MIN_STUCK_FRACTION
    is_white = (image >= maximum).mean(2) >= MIN_STUCK_FRACTION
    is_pure_color = is_black.any(0) & is_white.any(0)  # a drawn line, not a sensor fault
    dead_mask = np.zeros(image.shape[:2], bool)
    for channel_index, channel in enumerate(image):
        is_stuck = (is_black[channel_index] | is_white[channel_index]) & ~is_pure_color
        valid_rows = np.flatnonzero(~is_stuck)
        run_labels, _ = label(is_stuck)
        for (stuck_rows,) in find_objects(run_labels):
            dead_mask[channel_index, stuck_rows] = _is_dead_line(channel, stuck_rows, valid_rows)
    return dead_mask


def _is_dead_line(channel: np.ndarray, stuck_rows: slice, valid_rows: np.ndarray) -> bool:
    """Return whether `stuck_rows` interrupt continuous content, unlike a ruled line, a frame or a montage's gutter."""
    width = stuck_rows.stop - stuck_rows.start
    index = int(np.searchsorted(valid_rows, stuck_rows.start))
    if width > MAX_LINE_WIDTH or not 2 <= index <= len(valid_rows) - 2:
        return False
    row_above, row_below = valid_rows[index - 1], valid_rows[index]
    outer_row_above = valid_rows[max(index - 2 - width, 0)]
    outer_row_below = valid_rows[min(index + 1 + width, len(valid_rows) - 1)]

    def compute_row_distance(first_row: int, second_row: int) -> float:
        differences = channel[first_row].astype(float) - channel[second_row]
        return float(np.median(np.abs(np.nan_to_num(differences))))

    _, value_counts = np.unique(channel[row_above], return_counts=True)
    is_blank = value_counts.max() > channel.shape[1] / 2
    baseline_distance = max(
        compute_row_distance(row_above, outer_row_above), compute_row_distance(row_below, outer_row_below)
    )
    line_contrast = compute_row_distance(stuck_rows.start, row_above)
    tolerance = line_contrast / 50  # about one intensity level, for content so smooth that `baseline_distance` is 0
    is_continuous = compute_row_distance(row_above, row_below) <= 2 * baseline_distance + tolerance
    has_high_contrast = line_contrast > 3 * baseline_distance
    return is_continuous and has_high_contrast and not is_blank
