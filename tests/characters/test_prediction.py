"""Tests of `predict` with single-character classifiers."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

import bp_torch as bp
from bp_torch.characters.datasets.downloads import load_digits

MULTIPLE_CHARACTERS_MESSAGE = r"several characters.*read"


def test_predict_command_reports_a_blank_image_and_continues(digits_run, draw_character, run_cli):
    for digit in "1237":
        draw_character(digit).save(f"{digit}.png")
    Image.new("L", (50, 50), 255).save("blank.png")
    filenames = ["1.png", "2.png", "blank.png", "3.png", "7.png"]

    status, stdout, stderr = run_cli("predict", digits_run.directory, *filenames, "--seen", "seen")

    header, *rows = (line.split(",") for line in stdout.splitlines())
    assert header == ["file", "prediction", "confidence"]
    assert [row[:2] for row in rows] == [[f"{digit}.png", digit] for digit in "1237"]
    assert status == 2
    assert stderr.count("\n") == 1
    assert "blank.png: the image is blank" in stderr
    assert bp.predict(digits_run, "seen")["prediction"].tolist() == [1, 2, 3, 7]


def test_predict_accepts_pillow_images_and_arrays(digits_run, draw_character):
    inputs = [draw_character("2"), np.asarray(draw_character("3")) / 255]
    assert bp.predict(digits_run, inputs)["prediction"].tolist() == [2, 3]


def test_predict_accepts_feature_vectors(digits_run):
    features, labels = load_digits()
    assert (bp.predict(digits_run, features)["prediction"] == labels.numpy()).mean() > 0.98


@pytest.mark.parametrize("batch_size", [63, 64, 65])
def test_predict_accepts_a_batch_size_near_the_pixel_count(batch_size, digits_run):
    batch = load_digits().inputs[:batch_size].reshape(-1, 8, 8).numpy()
    assert len(bp.predict(digits_run, batch)) == batch_size


def test_predict_keeps_the_frames_of_boxed_symbols(symbols_run, symbol_renderer):
    expected = list("☑☐✓川÷")
    images = [symbol_renderer(symbol, size=80) for symbol in expected]
    assert bp.predict(symbols_run, images)["prediction"].tolist() == expected


@pytest.mark.parametrize("rows", [["✓✓"], ["✓÷✓川"], ["✓", "✓", "✓"]])
def test_predict_rejects_multiple_characters(rows, symbols_run, digits_run, symbol_renderer):
    for run in (symbols_run, digits_run):
        with pytest.raises(bp.InputError, match=MULTIPLE_CHARACTERS_MESSAGE):
            bp.predict(run, symbol_renderer(*rows))


def test_predict_rejects_touching_digits(digits_run):
    image = Image.new("L", (200, 140), 255)
    font = ImageFont.truetype(findfont("DejaVu Sans"), 90)
    ImageDraw.Draw(image).text((40, 10), "2", 0, font)
    assert len(bp.predict(digits_run, image)) == 1

    ImageDraw.Draw(image).text((80, 10), "3", 0, font)
    with pytest.raises(bp.InputError, match=MULTIPLE_CHARACTERS_MESSAGE):
        bp.predict(digits_run, image)


def test_predict_ignores_a_page_number_beside_a_digit(digits_run):
    image = Image.new("L", (400, 400), 255)
    ImageDraw.Draw(image).ellipse((100, 80, 300, 300), None, 0, 12)
    ImageDraw.Draw(image).text((350, 360), "12", 0, ImageFont.truetype(findfont("DejaVu Sans"), 24))
    assert bp.predict(digits_run, image)["prediction"].tolist() == [0]


def test_predict_rejects_training_settings(digits_run, symbol_renderer):
    with pytest.raises(bp.InputError, match="epochs is a setting of `train`"):
        bp.predict(digits_run, symbol_renderer("✓"), epochs=3)


def test_predict_preserves_subdirectories_in_the_seen_directory(digits_run, draw_character):
    for digit in "23":
        Path("inputs", digit).mkdir(parents=True)
        draw_character(digit).save(f"inputs/{digit}/a.png")
    bp.predict(digits_run, "inputs", seen="seen")
    saved_paths = sorted(path.as_posix() for path in Path("seen").rglob("*.png"))
    assert saved_paths == ["seen/2/a.seen.png", "seen/3/a.seen.png"]
