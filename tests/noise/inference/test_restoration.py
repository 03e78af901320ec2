import numpy as np
import pytest
import torch
from scipy.ndimage import median_filter
from skimage.metrics import peak_signal_noise_ratio as psnr

import bp_torch as bp
from bp_torch import noise
from bp_torch.noise.models.pretrained import get_weights_path


def denoise_channels_separately(image, **options):
    return np.dstack([noise.denoise(image[..., channel], **options) for channel in range(3)])


@pytest.mark.parametrize("channel_order", [slice(None), slice(None, None, -1)], ids=["RGB", "BGR"])
def test_repair_in_color_outperforms_separate_channels(channel_order, color_photograph):
    clean = color_photograph[..., channel_order]
    noisy, _ = noise.corrupt(clean, 0.3)
    denoised, noise_mask = noise.repair(noisy)
    assert psnr(clean, denoised) > psnr(clean, denoise_channels_separately(noisy)) + 3
    assert np.array_equal(denoised[~noise_mask], noisy[~noise_mask])


@pytest.mark.parametrize("density", [0.1, 0.7])
def test_denoise_of_whole_pixel_noise_is_no_worse_than_separate_channels(density, color_photograph):
    impulses, noise_mask = noise.corrupt(color_photograph[..., 0], density)
    noisy = np.where(noise_mask[..., None], impulses[..., None], color_photograph)
    # Passing the detector as `model` disables the refiner.
    model = torch.nn.ModuleDict({"detector": bp.load(get_weights_path("detector")).float()})
    baseline_psnr = psnr(color_photograph, denoise_channels_separately(noisy, model=model))
    assert psnr(color_photograph, noise.denoise(noisy)) > baseline_psnr - 0.05


def test_denoise_restores_saturated_white_under_dense_noise():
    clean = np.full((128, 128), 255, np.uint8)
    clean[54:74, 20:100] = np.linspace(180, 250, 80)
    noisy, _ = noise.corrupt(clean, 0.5, seed=0)
    assert psnr(clean, noise.denoise(noisy)) > 45


def test_denoise_restores_edges_between_pure_colors():
    colors = np.random.default_rng(0).integers(2, size=(4, 4, 3), dtype=np.uint8)
    clean = 255 * colors.repeat(64, 0).repeat(64, 1)
    noisy, _ = noise.corrupt(clean, 0.05, seed=0)
    median_error_count = (median_filter(noisy, 3, axes=(0, 1)) != clean).sum()
    assert (noise.denoise(noisy) != clean).sum() < median_error_count / 2
