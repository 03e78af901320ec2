from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps

import bp_torch as bp
from bp_torch.characters.datasets.builtin import DIGITS_FORMAT, MNIST_FORMAT
from bp_torch.characters.datasets.downloads import load_digits
from bp_torch.characters.preprocessing.pipeline import load_characters, preprocess_image

ILLUMINATION_GRADIENT = np.linspace(1, 0.4, 200)[None]
ILLUMINATION_STEP = np.where(ILLUMINATION_GRADIENT > 0.7, 0.95, 0.6)
SPECKLE_COORDINATES = np.random.default_rng(0).integers(0, 200, 60).tolist()


def preprocess_for_mnist(image):
    return preprocess_image(image, MNIST_FORMAT).image


def compute_correlation(first_image, second_image):
    """Return the correlation of two images after preprocessing."""
    return np.corrcoef(preprocess_for_mnist(first_image).ravel(), preprocess_for_mnist(second_image).ravel())[0, 1]


def apply_illumination(image, illumination):
    noise = np.random.default_rng(0).normal(0, 4, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) * illumination[..., None] + noise).clip(0, 255).astype(np.uint8))


def add_shape(image, shape, *args):
    """Call the `ImageDraw` method named `shape` on `image`, and return the image."""
    getattr(ImageDraw.Draw(image), shape)(*args)
    return image


def add_ruled_lines(image):
    for y in (8, 45, 95, 150):
        ImageDraw.Draw(image).line((0, y, 200, y + 5), "blue")
    return image


def crop_to_foreground(image):
    return image.crop(ImageOps.invert(image).getbbox())


def draw_split_zero(left):
    """Draw a 0 as two disconnected arcs, starting at x = `left`."""
    image = Image.new("L", (120, 140), 255)
    for start_angle in (95, 275):
        ImageDraw.Draw(image).arc((left, 30, left + 60, 110), start_angle, start_angle + 170, 0, 4)
    return image


def count_interior_blank_rows(image):
    row_maxima = image.max(1)
    return len(np.trim_zeros(row_maxima)) - np.count_nonzero(row_maxima)


# Each function takes the `draw_character` fixture and returns an image of the digit 2.
IMAGE_VARIANTS = {
    "light on dark": lambda draw: draw("2", ink="white", paper="black"),
    "yellow on white": lambda draw: draw("2", ink="yellow"),
    "red on green": lambda draw: draw("2", ink=(200, 0, 0), paper=(0, 102, 0)),
    "thin strokes": lambda draw: draw("2", pen=1),
    "thick strokes": lambda draw: draw("2", pen=20),
    "low resolution": lambda draw: draw("2").reduce(7),
    "small on a large page": lambda draw: draw("2", page=(4000, 3000), at=(3500, 200), pen=3),
    "tight crop": lambda draw: crop_to_foreground(draw("2", pen=16)),
    "black on transparent": lambda draw: draw("2", paper=(0, 0, 0, 0), mode="RGBA"),
    "white on transparent": lambda draw: draw("2", ink="white", paper=(255, 255, 255, 0), mode="RGBA"),
    "transparent margin": lambda draw: ImageOps.expand(draw("2", mode="RGBA"), 20, (0, 0, 0, 0)),
    "palette": lambda draw: draw("2", ink="blue").quantize(4),
    "1-bit": lambda draw: draw("2").convert("1"),
    "16-bit": lambda draw: Image.fromarray(np.asarray(draw("2", ink="gray").convert("L")).astype(np.uint16) * 200),
    "uneven illumination": lambda draw: apply_illumination(draw("2", ink="navy", paper="ivory"), ILLUMINATION_GRADIENT),
    "low contrast in a shadow": lambda draw: apply_illumination(draw("2", ink="darkgray", pen=4), ILLUMINATION_STEP),
    "chalkboard": lambda draw: apply_illumination(draw("2", ink="white", paper="darkgreen"), ILLUMINATION_GRADIENT),
    "page on a dark surface": lambda draw: apply_illumination(
        ImageOps.expand(draw("2", page=(160, 160), at=(25, 25)), 20, "brown"), ILLUMINATION_GRADIENT
    ),
    "speckles": lambda draw: add_shape(draw("2"), "point", SPECKLE_COORDINATES, "black"),
    "blob": lambda draw: add_shape(draw("2"), "ellipse", (5, 140, 14, 149), "black"),
    "ruled lines": lambda draw: add_ruled_lines(draw("2")),
    "underline": lambda draw: add_shape(draw("2"), "line", (10, 152, 190, 152), "black", 3),
    "form box": lambda draw: add_shape(
        draw("2", size=80, at=(60, 40)), "rectangle", (25, 8, 175, 152), None, "black", 2
    ),
    "wide dark border": lambda draw: ImageOps.expand(draw("2"), 90, "black"),
    "title bar": lambda draw: add_shape(draw("2"), "rectangle", (0, 0, 200, 14), "navy"),
    "thin dark border": lambda draw: ImageOps.expand(draw("2"), 3, "black"),
}


@pytest.mark.parametrize("variant", IMAGE_VARIANTS)
def test_preprocess_image_is_invariant_to_appearance(variant, draw_character):
    assert compute_correlation(draw_character("2"), IMAGE_VARIANTS[variant](draw_character)) > 0.85


def test_preprocess_image_keeps_the_dot_of_an_i(draw_character):
    image = draw_character("1", at=(50, 60), size=80)
    assert count_interior_blank_rows(preprocess_for_mnist(image)) == 0

    ImageDraw.Draw(image).ellipse((89, 25, 99, 35), "black")
    assert count_interior_blank_rows(preprocess_for_mnist(image)) > 0


def test_preprocess_image_preserves_images_already_in_the_format():
    for expected in load_digits().inputs.view(-1, 8, 8).numpy()[::9]:
        image = Image.fromarray((expected * 255 / 16).round().astype(np.uint8))
        actual = preprocess_image(image, DIGITS_FORMAT).image
        assert np.abs(actual - expected).max() < 0.04


def test_preprocess_image_is_idempotent(draw_character):
    expected = preprocess_for_mnist(draw_character("3")).round()
    assert np.array_equal(preprocess_for_mnist(Image.fromarray(expected.astype(np.uint8))), expected)


@pytest.mark.parametrize(
    "image",
    [
        Image.new("RGB", (200, 160), "white"),
        Image.new("RGBA", (64, 64)),
        Image.new("L", (28, 28)),
        apply_illumination(Image.new("RGB", (200, 160), "ivory"), ILLUMINATION_GRADIENT),
        add_shape(Image.new("L", (200, 160), 255), "point", SPECKLE_COORDINATES, 0),
    ],
    ids=["white", "transparent", "black", "uneven illumination", "speckles"],
)
def test_preprocess_image_rejects_a_blank_image(image):
    with pytest.raises(bp.InputError, match="the image is blank"):
        preprocess_for_mnist(image)


def test_preprocess_image_keeps_a_stroke_that_touches_the_border():
    assert compute_correlation(draw_split_zero(30), draw_split_zero(0)) > 0.95


@pytest.mark.parametrize("edge", [(116, 12, 116, 125), (20, 2, 110, 3), (118, 0, 117, 139)])
@pytest.mark.parametrize("left", [30, 0])
def test_preprocess_image_removes_the_edge_of_a_form_box(edge, left):
    image = add_shape(draw_split_zero(left), "line", edge, 0, 3)
    assert compute_correlation(draw_split_zero(30), image) > 0.95


def test_preprocess_image_preserves_a_filled_loop():
    image = Image.new("L", (100, 140), 255)
    ImageDraw.Draw(image).line((60, 15, 35, 90), 0, 8)
    ImageDraw.Draw(image).ellipse((30, 80, 68, 122), 0)
    row_widths = (preprocess_for_mnist(image) > 128).sum(axis=1)
    stem_width = np.median(row_widths[row_widths > 0][:6])
    assert row_widths.max() >= 2 * stem_width


def test_preprocess_image_finds_low_contrast_strokes_beside_a_shadow(draw_character):
    page = draw_character("2", (500, 400), (80, 60), 80, pen=2, ink=(190, 190, 190), paper=(230, 230, 230))
    rows, columns = np.mgrid[:400, :500]
    shadow = 1 - 0.4 * np.exp(-(((rows - 280) / 50) ** 2) - ((columns - 300) / 160) ** 2)
    noise = np.random.default_rng(0).normal(0, 1.5, (400, 500, 1))
    image = Image.fromarray((np.asarray(page) * shadow[..., None] + noise).astype(np.uint8))
    assert compute_correlation(draw_character("2"), image) > 0.85


def test_load_characters_applies_exif_orientation(draw_character):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    draw_character("7").rotate(90, expand=True).save("rotated.png", exif=exif)
    (character,) = load_characters(Path("rotated.png"), MNIST_FORMAT)
    assert np.array_equal(character.image, preprocess_for_mnist(draw_character("7")))
