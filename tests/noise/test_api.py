import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.ndimage import median_filter
from skimage.metrics import peak_signal_noise_ratio as psnr
from torchvision import transforms

import bp_torch as bp
from bp_torch import noise


@pytest.mark.parametrize(
    ("model", "density", "min_psnr_gain"), [("fixed", 0.1, 9), ("fixed", 0.9, 8), ("random", 0.4, 2)]
)
def test_repair_outperforms_median_filter_and_changes_only_flagged_pixels(model, density, min_psnr_gain, photograph):
    noisy, _ = noise.corrupt(photograph, density, model)
    denoised, noise_mask = noise.repair(noisy)
    assert np.array_equal(denoised[~noise_mask], noisy[~noise_mask])
    assert np.array_equal(noise_mask, noise.detect(noisy))
    median_psnr = max(psnr(photograph, median_filter(noisy, size)) for size in (3, 5, 7, 9))
    assert psnr(photograph, denoised) > median_psnr + min_psnr_gain


def test_detect_flags_almost_nothing_in_clean_images(photograph):
    page = Image.new("L", (200, 60), 255)
    text = "i.j, minimum; jiffy: 1.5!\nFinish it... (ii) 3.14\nquiz, jinx. Limit?"
    ImageDraw.Draw(page).multiline_text((4, 4), text, 0, font_size=13)
    for image in (photograph, np.asarray(page), np.full((20, 20), 255, np.uint8), np.zeros((1, 1), np.uint8)):
        assert noise.detect(image).mean() <= 0.0005


def test_detect_flags_exactly_the_hot_pixels(photograph):
    clean = photograph // 2
    noisy = clean.copy()
    noisy[[0, 40, 77, 127], [5, 90, 0, 64]] = [200, 250, 230, 215]
    assert np.array_equal(noise.detect(noisy), noisy != clean)


@pytest.mark.parametrize("shape", [(1, 50), (50, 1)])
def test_denoise_restores_a_single_row_or_column(shape):
    clean = np.linspace(60, 190, 50).astype(np.uint8)
    noisy = clean.copy()
    noisy[[3, 11, 20, 34, 41]] = [255, 0, 0, 255, 0]
    denoised = noise.denoise(noisy.reshape(shape))
    assert np.abs(denoised.astype(int) - clean.reshape(shape)).max() <= 3


@pytest.mark.parametrize(
    ("dtype", "white"),
    [
        (np.uint16, 4095),
        (np.uint16, 65535),
        (">u2", 65535),
        (np.int32, 255),
        (np.float32, 1),
        (np.float64, 255),
        (np.float16, 1),
        (np.float32, 1e-3),
    ],
)
def test_repair_is_independent_of_bit_depth(dtype, white, photograph):
    noisy_uint8, _ = noise.corrupt(photograph, 0.3)
    scaled = noisy_uint8 * (white / 255)
    noisy = (scaled if np.dtype(dtype).kind == "f" else scaled.round()).astype(dtype)
    denoised, noise_mask = noise.repair(noisy)
    assert denoised.dtype == noisy.dtype
    assert denoised.max() <= noisy.max()
    assert np.array_equal(denoised[~noise_mask], noisy[~noise_mask])
    assert np.abs(denoised.astype(float) * 255 / white - noise.denoise(noisy_uint8)).mean() < 0.15


def test_denoise_preserves_alpha_and_matches_on_tensors(photograph):
    rgba, _ = noise.corrupt(np.dstack([photograph, photograph.T, photograph[::-1], photograph]), 0.2)
    denoised = noise.denoise(rgba)
    assert np.array_equal(denoised[..., 3], rgba[..., 3])
    denoised_batch = noise.denoise(torch.from_numpy(rgba).permute(2, 0, 1)[None, :3])
    assert denoised_batch.dtype == torch.uint8
    assert np.array_equal(denoised_batch[0].permute(1, 2, 0), denoised[..., :3])


def test_denoise_accepts_bfloat16_that_requires_grad():
    assert noise.denoise(torch.rand(8, 8, requires_grad=True).bfloat16()).dtype == torch.bfloat16


def test_denoise_preserves_nan(photograph):
    image = noise.corrupt(photograph, 0.1)[0] / 255
    image[10:14, 20:24] = np.nan
    assert np.array_equal(np.isnan(noise.denoise(image)), np.isnan(image))


@pytest.mark.parametrize(("only", "intensity"), [("bright", 255), ("dark", 0)])
def test_repair_with_only_flags_one_polarity(only, intensity, photograph):
    noisy, _ = noise.corrupt(photograph, 0.2)
    fully_denoised, full_mask = noise.repair(noisy)
    denoised, noise_mask = noise.repair(noisy, only=only)
    assert np.array_equal(noise_mask & (noisy % 255 == 0), full_mask & (noisy == intensity))
    assert np.array_equal(denoised[noise_mask], fully_denoised[noise_mask])


def test_denoise_leaves_protected_pixels_unchanged(photograph):
    noisy, _ = noise.corrupt(photograph, 0.2)
    protected_mask = np.arange(128) < 64
    expected = np.where(protected_mask, noisy, noise.denoise(noisy))
    assert np.array_equal(noise.denoise(noisy, protect=protected_mask), expected)


def test_detect_flags_fewer_pixels_at_a_higher_threshold(photograph):
    noisy, _ = noise.corrupt(photograph, 0.2, "random")
    assert noise.detect(noisy, threshold=0.95).sum() < noise.detect(noisy).sum()


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (np.zeros(5), {}),
        (np.zeros((0, 4)), {}),
        (np.zeros((4, 4), complex), {}),
        (np.zeros((4, 4)), {"method": "median"}),
        (np.zeros((4, 4)), {"threshold": 2}),
        (np.zeros((4, 4)), {"treshold": 0.9}),
        (np.zeros((4, 4)), {"protect": np.ones((3, 3))}),
    ],
)
def test_denoise_rejects_invalid_arguments(image, options):
    with pytest.raises(bp.InputError):
        noise.denoise(image, **options)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "F"])
def test_denoise_returns_a_pillow_image_of_the_same_mode(mode, photograph):
    clean = Image.fromarray(photograph).convert(mode)
    noisy = Image.fromarray(noise.corrupt(photograph, 0.1)[0]).convert(mode)
    input_bytes = noisy.tobytes()
    denoised = transforms.Compose([noise.denoise])(noisy)
    assert denoised.mode == mode
    assert denoised.size == noisy.size
    assert noisy.tobytes() == input_bytes
    assert noise.denoise(noisy, mask=noise.detect(noisy)).size == noisy.size
    assert psnr(np.asarray(clean.convert("L")), np.asarray(denoised.convert("L"))) > 33


def test_denoise_is_independent_of_the_default_dtype(color_photograph):
    noisy, _ = noise.corrupt(color_photograph[:48, :48], 0.2, "random")
    expected = noise.denoise(noisy)
    torch.set_default_dtype(torch.float64)
    try:
        assert np.array_equal(noise.denoise(noisy), expected)
    finally:
        torch.set_default_dtype(torch.float32)
