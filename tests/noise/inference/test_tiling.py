import numpy as np

from bp_torch import noise
from bp_torch.noise.inference import tiling


def test_tiling_does_not_change_a_grayscale_result(photograph, monkeypatch):
    noisy = noise.corrupt(np.tile(photograph, (2, 2))[:203, :250], 0.8, m=20)[0] / np.float32(255)
    expected, expected_mask = noise.repair(noisy)
    monkeypatch.setattr(tiling, "TILE_SIDE", 72)
    actual, actual_mask = noise.repair(noisy)
    assert np.array_equal(actual_mask, expected_mask)
    assert np.abs(actual - expected).max() < 0.5 / 255


def test_tiling_does_not_change_a_color_result(color_photograph, monkeypatch):
    noisy, noise_mask = noise.corrupt(np.tile(color_photograph, (2, 2, 1))[:203, :250], 0.8)
    expected = noise.denoise(noisy / 255, mask=noise_mask)
    monkeypatch.setattr(tiling, "TILE_SIDE", 100)
    actual = noise.denoise(noisy / 255, mask=noise_mask)
    assert np.abs(actual - expected).max() < 0.5 / 255
