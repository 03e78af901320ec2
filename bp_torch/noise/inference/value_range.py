"""Normalization of pixels of any bit depth to [0, 1], and its inverse."""

from typing import NamedTuple

import numpy as np

# A float image whose maximum lies in this interval is assumed to have the range [0, 1].
MIN_UNIT_PEAK = 1 / 16
MAX_UNIT_PEAK = 1
MIN_INTEGER_PEAK = 32  # a float image that reaches this value is assumed to have an integer range, such as [0, 255]
MAX_OUTLIER_FRACTION = 0.001  # of the pixels
MAX_SAMPLE_SIZE = 4_000_000
MIN_RANGE_WIDTH = 1e-30  # prevents division by zero for a constant image


class ValueRange(NamedTuple):
    """The pixel values of black and white."""

    black: float
    white: float

    @classmethod
    def from_pixels(cls, pixels: np.ndarray, peak: float | None = None) -> "ValueRange":
        """Infer the range of `pixels`, which is (..., H, W).

        White is `peak`, 1, or the maximum of the smallest bit depth that holds the values: 4095 for 12 bits in uint16.
        """
        minimum, maximum = _compute_finite_extrema(pixels)
        if pixels.itemsize > 1:
            minimum, maximum = _exclude_isolated_outliers(pixels, minimum, maximum)
        if peak is not None:
            return cls(black=min(minimum, 0), white=peak)
        if minimum < 0:
            return cls(black=minimum, white=max(maximum, minimum + MIN_RANGE_WIDTH))

        is_float_or_bool = pixels.dtype.kind in "fb"
        if is_float_or_bool and maximum < MIN_INTEGER_PEAK:
            if maximum <= 0 or MIN_UNIT_PEAK <= maximum <= MAX_UNIT_PEAK:
                return cls(black=0, white=1.0)
            return cls(black=0, white=maximum)

        bit_depth = max(int(np.ceil(maximum)).bit_length(), 8)
        return cls(black=0, white=2**bit_depth - 1)

    def normalize(self, pixels: np.ndarray) -> np.ndarray:
        """Convert pixels to float32 in [0, 1]. NaN becomes 0."""
        compute_dtype = np.float64 if pixels.itemsize > 4 else np.float32
        values: np.ndarray = pixels.astype(compute_dtype)
        normalized = (values - self.black) / (self.white - self.black)
        return np.nan_to_num(normalized.astype(np.float32), copy=False).clip(0, 1)

    def denormalize(self, normalized: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Convert values in [0, 1] to pixels of `dtype`."""
        values = self.black + normalized.astype(np.float64).clip(0, 1) * (self.white - self.black)
        if dtype.kind != "f":
            values = values.round()
        if dtype.kind in "iu":  # `peak` may exceed the dtype's maximum
            values = values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return values.astype(dtype)


def _compute_finite_extrema(pixels: np.ndarray) -> tuple[float, float]:
    if pixels.dtype.kind != "f":
        return float(pixels.min()), float(pixels.max())
    finite_mask = np.isfinite(pixels)
    minimum = pixels.min(initial=np.inf, where=finite_mask)
    maximum = pixels.max(initial=-np.inf, where=finite_mask)
    return float(minimum), float(maximum)


def _exclude_isolated_outliers(pixels: np.ndarray, minimum: float, maximum: float) -> tuple[float, float]:
    """Return the extrema without isolated outliers (stuck pixels), which would lower other impulses' contrast."""
    sample = pixels[..., :: pixels.size // MAX_SAMPLE_SIZE + 1, :]
    sample = sample[np.isfinite(sample)].astype(np.float64)
    if len(sample) == 0:
        return minimum, maximum
    quantiles = [MAX_OUTLIER_FRACTION, 1 - MAX_OUTLIER_FRACTION]
    low_quantile, high_quantile = np.quantile(sample, quantiles, method="nearest")
    margin = high_quantile - min(low_quantile, 0)
    lower_bound, upper_bound = low_quantile - margin, high_quantile + margin
    if margin <= 0 or (lower_bound <= minimum and maximum <= upper_bound):
        return minimum, maximum

    inlier_mask = np.empty(pixels.shape, bool)
    isolated_count = outlier_count = 0
    for index in np.ndindex(pixels.shape[:-2]):
        channel = pixels[index]
        outlier_mask = (channel < lower_bound) | (channel > upper_bound)
        inlier_mask[index] = ~outlier_mask & np.isfinite(channel)
        isolated_count += _count_isolated_outliers(channel, outlier_mask, low_quantile, high_quantile)
        outlier_count += int(outlier_mask.sum())
    if isolated_count < outlier_count / 2:  # stars, lines and highlights are wider than one pixel
        return minimum, maximum
    initial = pixels.dtype.type(low_quantile)
    return float(pixels.min(initial=initial, where=inlier_mask)), float(pixels.max(initial=initial, where=inlier_mask))


def _count_isolated_outliers(channel: np.ndarray, outlier_mask: np.ndarray, low: float, high: float) -> int:
    """Count the outliers that have no 4-connected neighbor outside [low, high]."""
    height, width = channel.shape
    rows, columns = np.nonzero(outlier_mask)
    has_extreme_neighbor = np.zeros(len(rows), bool)
    for row_offset, column_offset in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        neighbors = channel[(rows + row_offset) % height, (columns + column_offset) % width]
        has_extreme_neighbor |= (neighbors < low) | (neighbors > high)
    return int((~has_extreme_neighbor).sum())
