import numpy as np
import pytest

from bp_torch import noise
from bp_torch.noise.inference.value_range import ValueRange


@pytest.mark.parametrize(
    ("dtype", "scale", "outlier"), [(np.uint16, 8, 65535), (np.float32, 1 / 512, 40), (float, 1, -9999)]
)
def test_detect_finds_other_impulses_despite_one_extreme_outlier(dtype, scale, outlier, photograph):
    image = (photograph * float(scale)).astype(dtype)
    image[5::20, 7::20] = 500 * scale
    image[64, 64] = outlier
    noise_mask = noise.detect(image)
    assert noise_mask[5::20, 7::20].all()
    assert noise_mask[64, 64]
    assert noise_mask.sum() < 70


@pytest.mark.parametrize("region", [np.s_[50:53, 50:53], np.s_[50:70, 80], np.s_[80, 50:70]])
def test_value_range_includes_a_bright_star_or_line(region):
    image = np.random.default_rng(0).normal(200, 10, (200, 200)).astype(np.uint16)
    image[region] = 60_000
    assert ValueRange.from_pixels(image).white == 65535


def test_denoise_does_not_overflow_when_peak_exceeds_the_dtype():
    rng = np.random.default_rng(0)
    image = rng.integers(200, 400, (64, 64)).clip(max=255).astype(np.uint8)
    assert noise.denoise(image, mask=rng.random(image.shape) < 0.5, peak=1023).min() > 150
