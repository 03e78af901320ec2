"""Tests that `read`, `predict` and the noise functions interpret array shapes by one rule."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits
from torchvision import tv_tensors

import bp_torch as bp
from bp_torch import noise
from bp_torch.io.image_layout import resolve_layout


def draw_digit(digit, size=28, mode="L", color=255, background=0):
    image = Image.new(mode, (size, size), background)
    font = ImageFont.load_default(0.8 * size)
    ImageDraw.Draw(image).text((size / 2, size / 2), str(digit), color, font, anchor="mm", stroke_width=size / 40)
    return np.array(image)


@pytest.mark.parametrize(
    ("shape", "is_tensor", "expected"),
    [
        ((20, 30), True, (False, False)),
        ((20, 30, 3), False, (True, True)),
        ((20, 30, 3), True, (True, True)),
        ((3, 20, 30), False, (True, False)),
        ((3, 20, 30), True, (True, False)),
        ((5, 20, 30), False, (False, False)),
        ((20, 30, 8), False, (True, True)),
        ((50, 8, 8), False, (False, False)),
        ((2, 20, 30, 3), True, (True, True)),
        ((2, 3, 20, 30), False, (True, False)),
        ((3, 20, 3), True, (True, False)),
        ((3, 20, 3), False, (True, True)),
    ],
)
def test_resolve_layout_follows_axis_sizes(shape, is_tensor, expected):
    assert resolve_layout(np.random.default_rng(0).random(shape), is_tensor) == expected


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("image_count", [3, 4])
def test_read_rejects_every_stack_of_three_or_four_handwritten_digits(image_count, convert):
    images = load_digits().images.astype(np.float32).repeat(3, axis=1).repeat(3, axis=2)
    rng = np.random.default_rng(0)
    for _ in range(100):
        with pytest.raises(bp.InputError, match=rf"ambiguous shape \({image_count}, 24, 24\)"):
            bp.read(convert(images[rng.choice(len(images), image_count, replace=False)]))


def test_predict_takes_three_samples_of_its_own_size_as_batch(digits_run):
    assert bp.predict(digits_run, load_digits().images[:3])["prediction"].tolist() == [0, 1, 2]


def test_denoise_treats_three_leading_channels_as_color_only_in_a_tensor():
    image = np.zeros((3, 40, 40), np.uint8)
    assert noise.denoise(torch.from_numpy(image)).shape == image.shape
    with pytest.raises(bp.InputError, match="ambiguous shape"):
        noise.denoise(image)


def test_typed_image_and_transform_input_are_color_whatever_their_content():
    image = np.hstack([draw_digit(4, 64, "RGB", "red", "white"), draw_digit(7, 64, "RGB", "blue", "white")])
    tensor = torch.from_numpy(image).permute(2, 0, 1)
    assert len(bp.read(tv_tensors.Image(tensor))) == 1
    assert bp.load_pretrained("text-recognizer").transform(tensor).shape[0] == 1


@pytest.mark.parametrize("shape", [(3, 1, 64, 64), (3, 64, 64, 1)])
def test_read_takes_batch_with_channel_axis(shape):
    batch = np.stack([draw_digit(digit, 64) for digit in "472"]).reshape(shape)
    assert bp.read(batch)["text"].tolist() == ["4", "7", "2"]


@pytest.mark.parametrize(("color", "background"), [("blue", "white"), ("red", "black"), ("#306090", "#f0e0c0")])
def test_read_takes_colored_drawing_as_one_image(color, background):
    image = torch.from_numpy(draw_digit(7, 64, "RGB", color, background)).permute(2, 0, 1)
    assert bp.read(image)["text"].tolist() == ["7"]


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_denoise_gives_same_result_for_channels_last_batch(convert):
    clean = torch.linspace(50, 200, 32).byte().expand(2, 3, 24, 32).contiguous()
    noisy = noise.corrupt(clean, 0.2, seed=0)[0]
    channels_last = noisy.permute(0, 2, 3, 1).contiguous().numpy()
    denoised = torch.as_tensor(noise.denoise(convert(channels_last)))
    torch.testing.assert_close(denoised.permute(0, 3, 1, 2), noise.denoise(noisy))
