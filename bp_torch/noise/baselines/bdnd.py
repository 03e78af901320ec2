"""Boundary discriminative noise detection (BDND) and its median filter (Ng & Ma 2006), for 8-bit channels."""

import numpy as np
from scipy import ndimage

from bp_torch.engines.cpu.compilation import compile_kernel
from bp_torch.engines.cpu.simd import inline
from bp_torch.errors import require

INTENSITY_COUNT = 256


def detect_two_pass(channel: np.ndarray) -> np.ndarray:
    """Apply Ng & Ma's detector, which flags a pixel only if both the 21×21 and the 3×3 pass do."""
    return suspects(channel, 21) & suspects(channel, 3)


def suspects(plane: np.ndarray, window: int) -> np.ndarray:
    """Run one pass of BDND (Ng & Ma 2006), which is the thesis's weak classifier.

    A pixel is signal if it lies strictly between the outer ends of the largest gaps below and above the median of its
    sorted window. The borders are padded by reflection.

    Args:
        plane: One channel, as a uint8 array of shape `(H, W)`.
        window: The side of the square window, an odd number from 3 to 1001.

    Returns:
        A boolean array of shape `(H, W)` that is True for noise.

    Raises:
        InputError: If `plane` or `window` is invalid.
    """
    require(window % 2 == 1 and 3 <= window <= 1001, f"window must be an odd number from 3 to 1001, got {window}")
    plane = np.asarray(plane)
    require(
        plane.ndim == 2 and plane.dtype == np.uint8,
        f"plane has shape {plane.shape} and dtype {plane.dtype}; expected an (H, W) array of uint8",
    )
    padded = np.ascontiguousarray(np.pad(plane, window // 2, "reflect"))
    histogram = np.empty(INTENSITY_COUNT, np.int64)  # allocated here, because compiled kernels do not allocate
    noise_mask = np.empty(plane.shape, bool)
    _classify_pixels(padded, window, histogram, noise_mask)
    return noise_mask


@compile_kernel
def _classify_pixels(padded: np.ndarray, window: int, histogram: np.ndarray, noise_mask: np.ndarray) -> None:
    """Write `noise_mask` using a sliding histogram, which adds one column and removes one column for each pixel."""
    radius = window // 2
    median_index = window**2 // 2
    for top in range(noise_mask.shape[0]):
        for intensity in range(INTENSITY_COUNT):
            histogram[intensity] = 0
        for right in range(padded.shape[1]):
            for row in range(top, top + window):
                histogram[padded[row, right]] += 1
            left = right - window + 1
            if left >= 0:  # the histogram covers a full window
                center = padded[top + radius, left + radius]
                noise_mask[top, left] = _is_outside_boundaries(histogram, center, median_index)
                for row in range(top, top + window):
                    histogram[padded[row, left]] -= 1


@inline
def _is_outside_boundaries(histogram: np.ndarray, center: int, median_index: int) -> bool:
    """Return whether `center` lies outside the first largest gaps below and above the window's median.

    The histogram replaces the sorted window: a gap is the difference between consecutive intensities that occur.
    """
    low_gap = high_gap = 0
    low_boundary = high_boundary = 0
    previous_intensity = 0
    cumulative_count = 0
    for intensity in range(INTENSITY_COUNT):
        if histogram[intensity] == 0:
            continue
        gap = intensity - previous_intensity
        if cumulative_count == 0:
            low_boundary = intensity  # the default, if every gap below the median is 0
        elif cumulative_count <= median_index:
            if gap > low_gap:
                low_gap = gap
                low_boundary = previous_intensity
        elif gap > high_gap:
            high_gap = gap
            high_boundary = intensity
        cumulative_count += histogram[intensity]
        previous_intensity = intensity
    if high_gap == 0:
        high_boundary = previous_intensity  # the maximum, which then equals the median
    return not low_boundary < center < high_boundary


def apply_median_filter(channel: np.ndarray, noise_mask: np.ndarray) -> np.ndarray:
    """Replace each noise pixel by the median of the signal pixels in the smallest window that is half signal.

    This is Ng & Ma's filter. The result is float64.
    """
    filtered = channel.astype(np.float64, order="C")
    if not noise_mask.any() or noise_mask.all():
        return filtered
    max_radius = _get_max_radius(density=noise_mask.mean())
    signal_distances = np.ascontiguousarray(ndimage.distance_transform_cdt(noise_mask, "chessboard"))
    # A window's signal pixels either fit in 7×7, or all lie on one square ring of 8 × radius pixels.
    signal_values = np.empty(7 * 7 + 8 * int(signal_distances.max()))
    _replace_with_medians(filtered, signal_distances, max_radius, signal_values)
    return filtered


def _get_max_radius(density: float) -> int:
    """Return the radius (3×3, 5×5 or 7×7) at which a window stops growing once it contains a signal pixel."""
    if density <= 0.2:
        return 1
    if density <= 0.4:
        return 2
    return 3


@compile_kernel
def _replace_with_medians(
    channel: np.ndarray, signal_distances: np.ndarray, max_radius: int, signal_values: np.ndarray
) -> None:
    """Filter `channel` in place, which is safe because only signal pixels are read and only noise pixels written."""
    height, width = channel.shape
    for row in range(height):
        for column in range(width):
            radius = signal_distances[row, column]  # smaller rings contain no signal pixel
            if radius == 0:
                continue
            signal_count = 0
            while True:
                signal_count = _collect_ring(
                    channel, signal_distances, row, column, radius, signal_values, signal_count
                )
                is_half_signal = 2 * signal_count >= (2 * radius + 1) ** 2
                if is_half_signal or radius >= max_radius:
                    break
                radius += 1
            channel[row, column] = (signal_values[(signal_count - 1) // 2] + signal_values[signal_count // 2]) / 2


@inline
def _collect_ring(
    channel: np.ndarray,
    signal_distances: np.ndarray,
    center_row: int,
    center_column: int,
    radius: int,
    signal_values: np.ndarray,
    signal_count: int,
) -> int:
    """Insert the signal pixels of a square ring into the sorted `signal_values`, and return the new `signal_count`."""
    height, width = channel.shape
    for row_offset in range(-radius, radius + 1):
        row = _reflect_index(center_row + row_offset, height)
        # The ring includes the whole top and bottom rows, but only the two ends of the other rows.
        stride = 1 if abs(row_offset) == radius else 2 * radius
        for column_offset in range(-radius, radius + 1, stride):
            column = _reflect_index(center_column + column_offset, width)
            if signal_distances[row, column] == 0:
                _insert_sorted(signal_values, signal_count, channel[row, column])
                signal_count += 1
    return signal_count


@inline
def _insert_sorted(values: np.ndarray, length: int, value: float) -> None:
    """Insert `value` into the sorted `values[:length]`. Insertion sort is efficient for so few values."""
    index = length
    while index > 0 and values[index - 1] > value:
        values[index] = values[index - 1]
        index -= 1
    values[index] = value


@inline
def _reflect_index(index: int, length: int) -> int:
    """Map an out-of-range index into [0, length) by reflection, without repeating the edge pixel."""
    if 0 <= index < length:
        return index
    period = max(2 * length - 2, 1)
    index = abs(index) % period
    if index < length:
        return index
    return period - index
