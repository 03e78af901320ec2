"""Clean images whose content resembles impulses are skipped, while noisy images are still denoised."""

import io
import string
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_image

from bp_torch import noise
from bp_torch.noise.inference.false_positives import get_false_positive_reason
from bp_torch.noise.inference.sensors import is_bayer_mosaic
from bp_torch.noise.inference.value_range import ValueRange


def create_small_text(photograph):
    rng = np.random.default_rng(0)
    lines = ["".join(rng.choice(list(string.ascii_lowercase + " .,15"), 40)) for _ in range(20)]
    page = Image.new("L", (160, 160), 255)
    draw = ImageDraw.Draw(page)
    draw.fontmode = "1"
    draw.multiline_text((2, 2), "\n".join(lines), 0, font_size=10, spacing=2)
    return np.asarray(page)


def create_jpeg_text(photograph):
    buffer = io.BytesIO()
    Image.fromarray(create_small_text(photograph)).save(buffer, "JPEG", quality=70)
    return np.asarray(Image.open(buffer))


def create_binary_dither(photograph):
    return np.asarray(Image.fromarray(photograph).convert("1").convert("L"))


def create_palette_dither(photograph):
    image = Image.fromarray(skimage.data.stereo_motorcycle()[0][150:278, 300:428])
    return np.asarray(image.quantize(palette=image.quantize(16)).convert("RGB"))


def create_photon_counts(photograph):
    return (30 * np.random.default_rng(0).poisson(photograph / 200)).astype(np.uint8)


def create_scatter_plot(photograph):
    rows, columns = np.random.default_rng(0).normal(80, 22, (2, 600)).clip(0, 159).astype(int)
    page = np.full((160, 160), 255, np.uint8)
    page[rows, columns] = 0
    return page


@pytest.mark.parametrize(
    "create_image",
    [
        create_small_text,
        create_jpeg_text,
        create_binary_dither,
        create_palette_dither,
        create_photon_counts,
        create_scatter_plot,
    ],
)
def test_denoise_skips_impulse_like_content_unless_forced(create_image, photograph, run_cli):
    image = create_image(photograph)
    with pytest.warns(UserWarning, match="look like image content"):
        assert np.array_equal(noise.denoise(image), image)

    Image.fromarray(image).save("a.png")
    status, stdout, _ = run_cli("denoise", "a.png", "--out", "out")
    assert status == 0
    assert "skipped" in stdout
    assert "--force" in stdout
    assert Path("out/a.png").read_bytes() == Path("a.png").read_bytes()

    status, stdout, _ = run_cli("denoise", "a.png", "--out", "forced", "--force")
    assert status == 0
    assert "changed" in stdout
    assert "skipped" not in stdout


@given(
    st.floats(0.002, 0.9),
    st.sampled_from([{}, {"m": 30}, {"bright": 1}, {"bright": 0}, {"model": "random"}]),
    st.sampled_from(["photograph", "constant", "binary"]),
    st.integers(0, 99),
)
def test_get_false_positive_reason_is_none_for_true_impulses(photograph, density, options, image_name, seed):
    images = {
        "photograph": photograph,
        "constant": np.full_like(photograph, 120),
        "binary": np.tri(128, dtype=np.uint8) * 255,
    }
    clean = images[image_name]
    noisy, _ = noise.corrupt(clean, density, seed=seed, **options)
    value_range = ValueRange.from_pixels(noisy)
    assert get_false_positive_reason(noisy[None], (noisy != clean)[None], value_range) is None
    assert not is_bayer_mosaic(noisy, value_range)


def test_detect_finds_impulses_beside_a_protected_or_nan_region(photograph):
    noisy, true_mask = noise.corrupt(photograph, 0.1)
    top_mask = np.arange(128)[:, None].repeat(128, 1) < 60
    beside_dither = noise.detect(np.where(top_mask, create_binary_dither(photograph), noisy), protect=top_mask)
    beside_nan = noise.detect(np.where(top_mask, np.nan, noisy))
    assert beside_dither[true_mask & ~top_mask].mean() > 0.95
    assert beside_nan[true_mask & ~top_mask].mean() > 0.95


def test_detect_ignores_fine_texture_in_a_clean_photograph():
    assert noise.detect(load_sample_image("china.jpg")[100:356, 100:356]).mean() < 0.0002
