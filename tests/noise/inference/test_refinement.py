"""The refiners: impulses wider than one pixel, and uncertain values in dense noise."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import median_filter
from skimage.metrics import peak_signal_noise_ratio as psnr
from sklearn.datasets import load_sample_image

from bp_torch import noise
from bp_torch.noise.models import decisions
from bp_torch.noise.models.pretrained import load_network


def upscale_image(image):
    return np.asarray(Image.fromarray(image).resize((192, 192), Image.Resampling.BICUBIC))


def compress_image(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=80)
    return np.asarray(Image.open(buffer))


@pytest.mark.parametrize("side", [2, 3])
def test_denoise_removes_clusters(side, photograph):
    rng = np.random.default_rng(side)
    noisy = photograph.copy()
    for top, left in rng.integers(120, size=(15, 2)):
        noisy[top : top + side, left : left + side] = rng.choice([0, 255])
    assert psnr(photograph, noise.denoise(noisy)) > psnr(photograph, noisy) + 8


@pytest.mark.parametrize("transform", [upscale_image, compress_image])
def test_denoise_outperforms_median_filter_on_smeared_impulses(transform, photograph):
    clean = transform(photograph)
    noisy = transform(noise.corrupt(photograph, 0.05)[0])
    assert psnr(clean, noise.denoise(noisy)) > psnr(clean, median_filter(noisy, 3)) + 1
    assert noise.detect(clean).mean() < 0.001


@pytest.mark.parametrize("density", [0, 0.002])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_repair_does_not_flag_fine_detail_in_a_sharp_jpeg(density, mode):
    clean = np.asarray(Image.fromarray(load_sample_image("china.jpg")[100:300, 200:400]).convert(mode))
    noisy, _ = noise.corrupt(clean, density, bright=1)
    denoised, noise_mask = noise.repair(noisy)
    assert noise_mask[noisy == clean].mean() < 0.001
    if density > 0:
        assert psnr(clean, denoised) > psnr(clean, noisy) + 3


def test_repair_flags_values_with_a_large_expected_error_in_dense_noise(color_photograph):
    noisy, true_mask = noise.corrupt(color_photograph, 0.3, "random")
    denoised, noise_mask = noise.repair(noisy)
    strict_denoised, strict_mask = noise.repair(noisy, threshold=0.501)  # above 0.5, only the probability counts
    assert noise_mask[strict_mask].all()
    assert psnr(color_photograph, denoised) > psnr(color_photograph, strict_denoised) + 0.1
    assert (noise_mask != true_mask).mean() < (strict_mask != true_mask).mean() + 0.005


def test_refiner_is_skipped_without_loss_when_the_detector_is_confident(photograph, monkeypatch):
    clean = photograph.clip(20, 235)
    noisy, _ = noise.corrupt(clean, 0.4)
    noisy[60] = 255
    refiner_calls = []
    with load_network("refiner", torch.device("cpu")).register_forward_hook(lambda *_: refiner_calls.append(True)):
        unrefined = noise.denoise(noisy)
        for threshold in (0.001, 0.999):
            assert (noise.detect(noisy, threshold=threshold) != (noisy != clean)).mean() < 0.01
        assert not refiner_calls

        monkeypatch.setattr(decisions, "MAX_UNCERTAIN_FRACTION", -1)
        refined = noise.denoise(noisy)
        assert refiner_calls
    assert psnr(clean, unrefined) > psnr(clean, refined) - 0.05
