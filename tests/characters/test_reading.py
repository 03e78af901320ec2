"""Tests of `read` with the pretrained reader, on images rendered independently of its training data generator."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps
from sklearn.datasets import load_sample_image

import bp_torch as bp
from bp_torch.characters.ocr.pretrained import WEIGHTS_DIRECTORY

EXPECTED_LINES = ["0071 482", "-36.5", "1,250 99"]


def render_page(lines=EXPECTED_LINES, foreground="black", background="white", font_size=40):
    """Render `lines` in Pillow's default font, which is not among the training fonts."""
    image = Image.new("RGB", (9 * font_size, (2 * len(lines) + 1) * font_size), background)
    font = ImageFont.load_default(font_size)
    for index, line in enumerate(lines):
        ImageDraw.Draw(image).text((1.5 * font_size, (2 * index + 1) * font_size), line, foreground, font)
    return image


def add_ruled_lines(image, is_grid):
    draw = ImageDraw.Draw(image)
    for offset in range(5, max(image.size), 27):
        draw.line((0, offset, image.width, offset), "steelblue")
        if is_grid:
            draw.line((offset, 0, offset, image.height), "steelblue")
    return image


def add_shadow(image):
    gradient = np.linspace(1, 0.35, image.width)[:, None]
    shadow = np.where(np.arange(image.height) > 150, 0.6, 1)[:, None, None]
    noise = np.random.default_rng(0).normal(0, 2, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) * (gradient * shadow) + noise).clip(0, 255).astype(np.uint8))


def rotate_image(image, degrees):
    return image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")


def make_background_transparent(image):
    return Image.merge("LA", [Image.new("L", image.size), ImageOps.invert(image.convert("L"))])


def read_texts(data, **options):
    return bp.read(data, **options)["text"].tolist()


PAGE_VARIANTS = {
    "plain": render_page,
    "small": lambda: render_page(font_size=14),
    "large": lambda: render_page(font_size=300),
    "light on dark": lambda: render_page(foreground="white", background="darkgreen"),
    "red on green": lambda: render_page(foreground=(200, 0, 0), background=(0, 102, 0)),
    "low contrast": lambda: render_page(foreground=(225, 225, 225)),
    "ruled": lambda: add_ruled_lines(render_page(), is_grid=False),
    "grid": lambda: add_ruled_lines(render_page(), is_grid=True),
    "shadow": lambda: add_shadow(render_page(foreground="navy", background="ivory")),
    "rotated counterclockwise": lambda: rotate_image(render_page(), 17),
    "rotated clockwise": lambda: rotate_image(render_page(), -11),
    "transparent background": lambda: make_background_transparent(render_page()),
    "16-bit": lambda: Image.fromarray(np.asarray(render_page().convert("L")).astype(np.uint16) * 200),
    "tensor": lambda: torch.from_numpy(np.asarray(render_page()) / 128 - 1).permute(2, 0, 1),
    "array": lambda: np.asarray(render_page()) / 255,
}


@pytest.mark.parametrize("variant", PAGE_VARIANTS)
def test_read_returns_lines_in_reading_order(variant):
    assert read_texts(PAGE_VARIANTS[variant]()) == EXPECTED_LINES


def test_read_gives_low_confidence_to_objects_around_a_page():
    image = Image.fromarray(skimage.data.stereo_motorcycle()[0])
    image.paste(render_page(), (150, 100))
    table = bp.read(image)
    is_expected = table["text"].isin(EXPECTED_LINES)
    assert table["text"][is_expected].tolist() == EXPECTED_LINES
    assert table["confidence"][is_expected].min() > 0.9
    assert (table["confidence"][~is_expected] < 0.5).all()


def test_read_transcribes_isolated_handwritten_digits(draw_character):
    assert read_texts([draw_character(digit) for digit in "1237"]) == list("1237")


def test_read_transcribes_handwritten_digits_in_form_boxes(draw_character):
    image = Image.new("RGB", (700, 200), "white")
    for index, digit in enumerate("71132"):
        left = 40 + 120 * index
        image.paste(draw_character(digit, (120, 140), (15, 25), 90, 4), (left, 30))
        ImageDraw.Draw(image).rectangle((left, 30, left + 120, 170), None, "black", 3)
    assert read_texts(image) == ["71132"]


def test_read_gives_low_confidence_to_images_without_digits(draw_character):
    scribble = Image.new("L", (200, 200), 255)
    ImageDraw.Draw(scribble).line(np.random.default_rng(0).integers(20, 180, 30).tolist(), 0, 3)
    images = [
        render_page(["Hello there", "WAX"]),
        draw_character("V"),
        scribble,
        skimage.data.coins(),
        skimage.data.stereo_motorcycle()[0],
        render_page([]),
        Image.new("L", (1, 1)),
    ]
    assert bp.read(images)["confidence"].max() < 0.9


def test_read_gives_low_confidence_to_a_photograph_of_a_round_object():
    assert bp.read(load_sample_image("flower.jpg"))["confidence"].max() < 0.9


@pytest.mark.parametrize("letter", "agqsAS")
def test_read_gives_low_confidence_to_an_isolated_printed_letter(letter):
    image = Image.new("L", (140, 140), 250)
    ImageDraw.Draw(image).text((70, 70), letter, 20, font_size=70, anchor="mm")
    assert bp.read(image)["confidence"].max() < 0.9


def test_read_command_quotes_text_and_continues_after_a_corrupt_file(run_cli):
    Path("in/a").mkdir(parents=True)
    render_page(["007", "-3,5"]).save("in/a/1.png")
    render_page([]).save("in/blank.png")
    Path("in/corrupt.png").write_text("not an image")

    status, stdout, stderr = run_cli("read", "in", "--seen", "seen")

    assert stdout.startswith('file,line,text,confidence\n"in/a/1.png",1,"007",')
    rows = [(row["file"], row["line"], row["text"]) for row in csv.DictReader(io.StringIO(stdout))]
    assert rows == [("in/a/1.png", "1", "007"), ("in/a/1.png", "2", "-3,5"), ("in/blank.png", "1", "")]
    assert status == 2
    assert "corrupt.png is damaged" in stderr
    assert "blank.png: no text detected" in stderr
    is_high_confidence_color = (np.asarray(Image.open("seen/a/1.seen.png")) == (6, 122, 47)).all(axis=2)
    assert is_high_confidence_color.sum() > 500


def test_read_numbers_lines_across_tiff_pages_and_applies_exif_orientation():
    render_page(["12"]).save("pages.tif", save_all=True, append_images=[render_page(["345", "6"])])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    render_page(["789"]).rotate(90, expand=True).save("rotated.jpg", exif=exif)

    table = bp.read(["pages.tif", "rotated.jpg"])

    assert table["text"].tolist() == ["12", "345", "6", "789"]
    assert table["line"].tolist() == [1, 2, 3, 1]
    with Image.open("rotated.jpg") as image:
        assert read_texts(image) == ["789"]


def test_read_is_unchanged_by_autocast(symbols_run, symbol_renderer):
    for model, image in ((None, render_page(["1,250"], font_size=14)), (symbols_run, symbol_renderer("✓÷"))):
        expected = bp.read(image, model)
        with torch.autocast("cpu"):
            assert bp.read(image, model).equals(expected)


def test_read_takes_a_recognizer_or_its_name():
    for model in ("text-recognizer", bp.load_pretrained("text-recognizer")):
        assert read_texts(render_page(["007"]), model=model) == ["007"]


def test_reader_takes_a_tensor_or_a_batch_under_autocast():
    reader = bp.Reader.shipped()
    batch = torch.from_numpy(np.stack([render_page(["12"]), render_page(["345"])])).permute(0, 3, 1, 2)
    with torch.autocast("cpu"):
        assert [line.text for line in reader(batch[0] / 255)] == ["12"]
        assert [[line.text for line in lines] for lines in reader(batch)] == [["12"], ["345"]]
    with pytest.raises(bp.InputError, match=r"use bp\.read for files"):
        reader("page.png")


@pytest.mark.gpu
def test_read_runs_on_cuda():
    assert read_texts(render_page(), device="cuda") == EXPECTED_LINES


def test_reader_weights_are_at_most_3_mb():
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.iterdir()) <= 3_000_000


def test_reader_round_trips_through_one_model_file():
    bp.save(bp.Reader.shipped(), "reader.safetensors")
    reader = bp.load("reader.safetensors")
    assert [line.text for line in reader(render_page())] == EXPECTED_LINES
