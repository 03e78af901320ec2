"""Tests of `read` with single-character classifiers."""

from PIL import Image, ImageDraw

import bp_torch as bp


def test_read_transcribes_rows_of_a_custom_alphabet(symbols_run, symbol_renderer):
    rows = ["☑✓川÷ ☐☑", "川川✓☐"]
    image = symbol_renderer(*rows).rotate(4, Image.Resampling.BICUBIC, fillcolor=255)
    table = bp.read(image, symbols_run)
    assert table["text"].tolist() == rows
    assert table["confidence"].min() > 0.5


def test_read_returns_empty_text_for_a_blank_image(symbols_run, symbol_renderer):
    assert bp.read(symbol_renderer(" "), symbols_run)["text"].tolist() == [""]


def test_read_ignores_form_boxes_around_digits(digits_run, draw_character):
    image = Image.new("RGB", (600, 200), "white")
    for index, digit in enumerate("2317"):
        left = 40 + 120 * index
        image.paste(draw_character(digit, (120, 140), (15, 25), 90, 5), (left, 30))
        ImageDraw.Draw(image).rectangle((left, 30, left + 120, 170), None, "black", 3)
    assert bp.read(image.rotate(3, fillcolor="white"), digits_run)["text"].tolist() == ["2317"]


def test_read_finds_a_decimal_point_between_small_digits_on_a_large_page(digits_run, draw_character):
    image = Image.new("RGB", (1000, 1400), "white")
    for left, digit in ((100, "3"), (128, "2"), (150, "7")):
        image.paste(draw_character(digit, (20, 22), (0, 1), 19, 2), (left, 100))
    ImageDraw.Draw(image).rectangle((122, 118, 124, 120), "black")
    assert bp.read(image, digits_run)["text"].tolist() == ["3.27"]
