import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio as psnr

from bp_torch import noise
from bp_torch.noise.inference.dead_lines import find_dead_lines
from bp_torch.noise.inference.value_range import ValueRange


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 16), (np.float32, 1 / 255)])
def test_repair_restores_dead_rows_and_columns(dtype, scale, photograph):
    clean = (photograph * float(scale)).astype(dtype)
    noisy = clean.copy()
    noisy[[30, 33]] = 0
    noisy[70:72] = 255 * scale
    noisy[:, 50] = 255 * scale
    denoised, noise_mask = noise.repair(noisy)
    assert noise_mask[noisy != clean].all()
    assert noise_mask.mean() < 0.041
    assert psnr(clean, denoised, data_range=255 * scale) > 38


def test_find_dead_lines_ignores_lines_in_the_content(photograph):
    table = np.full((64, 64), 255, np.uint8)
    table[::16] = table[:, ::16] = 0
    framed = np.pad(photograph, 2)
    montage = np.hstack([photograph, np.full((128, 2), 255, np.uint8), 255 - photograph[::-1]])
    crosshair = np.stack([photograph] * 3)
    crosshair[:, 64] = [[255], [0], [0]]
    for image in (table[None], framed[None], montage[None], crosshair):
        assert not find_dead_lines(image, ValueRange(0, 255)).any()
