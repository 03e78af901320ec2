import numpy as np
import pytest

from bp_torch import noise


def test_denoise_processes_a_bayer_mosaic_by_color_plane(color_photograph):
    rgb = color_photograph * np.array([7, 12, 4], np.uint16)
    mosaic = rgb[..., 1].copy()
    mosaic[::2, ::2] = rgb[::2, ::2, 0]
    mosaic[1::2, 1::2] = rgb[1::2, 1::2, 2]
    assert noise.detect(mosaic).mean() < 0.002

    noisy = mosaic.copy()
    noisy[3::13, 4::11] = 4095
    noisy_error = np.abs(noisy.astype(int) - mosaic).mean()
    denoised_error = np.abs(noise.denoise(noisy).astype(int) - mosaic).mean()
    assert denoised_error < 0.1 * noisy_error


@pytest.mark.parametrize(("dtype", "hot_value"), [(np.uint8, 255), (np.uint16, 4095)])
def test_repair_flags_only_hot_pixels_in_photon_counts(dtype, hot_value):
    counts = np.random.default_rng(0).poisson(3, (128, 128)).astype(dtype)
    counts[3::11, 5::9] = hot_value
    denoised, noise_mask = noise.repair(counts)
    assert np.array_equal(noise_mask, counts == hot_value)
    assert denoised.max() < 20
