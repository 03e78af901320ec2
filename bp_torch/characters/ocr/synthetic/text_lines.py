"""Lay out synthetic lines of handwritten or printed text. Lengths are in digit heights, and y = 0 is the digit top."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bp_torch.characters.ocr.synthetic.glyph_sources import DIGIT_SOURCES, GlyphSources
from bp_torch.characters.ocr.synthetic.random_choice import sample_category, sample_item
from bp_torch.characters.ocr.synthetic.strokes import (
    Glyph,
    convert_curves_to_glyph,
    generate_stroke_glyph,
    interpolate_spline,
)

DIGITS = string.digits
PUNCTUATION = ".,-+:/"
# Letters that resemble digits occur only inside words. Repeating a letter increases its probability.
ISOLATED_LETTERS = "AABCDDEEFGHHKKLMMNNPQQRRTUVWWXXYZabcddefhhiijkmmnnprtuvwwxyz#%&*=@$€£"
ISOLATED_PRINTED_LETTERS = ISOLATED_LETTERS + "JOOSaaggoqqs"  # these are distinguishable from digits only in print
WORD_LETTERS = string.ascii_lowercase + "aeeinorst"

LAYOUT_PROBABILITIES = {"spaced": 0.42, "touching": 0.28, "boxes": 0.14, "print": 0.16}
PREFIX_PROBABILITIES = {"": 0.83, "-": 0.13, "+": 0.025, ".": 0.015}
SEPARATOR_PROBABILITIES = {"": 0.42, ".": 0.28, ",": 0.18, "-": 0.05, ":": 0.035, "/": 0.035}
SUFFIX_PROBABILITIES = {"": 0.85, ".": 0.06, ",": 0.03, "-": 0.04, ".-": 0.02}
SPACE_GLYPH = Glyph(np.empty((0, 2)), np.empty(0), np.empty(0))
NO_BOX_EDGES = np.empty(0)


class SyntheticLine(NamedTuple):
    text: str  # the ground-truth transcription
    glyph: Glyph  # the points of all its characters
    centers: np.ndarray  # (n, 3): x, y and height of each digit and letter
    box_edges: np.ndarray  # the x of each vertical edge of its form boxes; empty if it has none
    width: float


def generate_line(sources: GlyphSources, max_width: float, rng: Generator, letters: str = "") -> SyntheticLine:
    """Return a random line with as many characters as fit in `max_width`, and at least one.

    If there are `letters`, the line mixes them with digits, and its transcription contains them in place of "?".
    """
    max_width = max(max_width, 0)
    layout = sample_category(LAYOUT_PROBABILITIES, rng)
    min_length = int(max_width / 0.45) + 1
    text = _generate_mixed_text(min_length, letters, rng) if letters else _generate_text(min_length, layout, rng)
    line = _layout_line(text, layout, sources, max_width, rng)
    return line if letters else _mask_letters(line)


def _layout_line(text: str, layout: str, sources: GlyphSources, max_width: float, rng: Generator) -> SyntheticLine:
    if layout == "print":
        return _assemble_line(text, _layout_printed_text(text, sources, max_width, rng))

    slant = rng.normal(0.25 if layout == "touching" else 0.08, 0.17)
    if layout == "boxes":
        pitch = rng.uniform(1, 2.1)
        glyphs = _sample_handwritten_glyphs(text[: max(1, int(max_width / pitch))], sources, rng)
        glyphs = _layout_in_boxes(_shear_glyphs(glyphs, slant), pitch, rng)
        empty_box_count = rng.choice([0, 0, 1, 2])
        return _assemble_line(text, glyphs, box_edges=pitch * np.arange(len(glyphs) + 1 + empty_box_count))

    gap = rng.uniform(-0.07, 0.1) if layout == "touching" else 0.1 + rng.exponential(0.3)
    glyphs = _sample_handwritten_glyphs(text[: int(max_width / (0.5 + gap)) + 2], sources, rng)
    glyphs = _layout_with_gaps(text, glyphs, gap, max_width, rng)
    has_ligatures = layout == "touching" and rng.random() < 0.5
    ligatures = _generate_ligatures(text, glyphs, rng) if has_ligatures else []
    return _assemble_line(text, _shear_glyphs(glyphs, slant), _shear_glyphs(ligatures, slant))


def generate_non_digit_line(sources: GlyphSources, rng: Generator) -> SyntheticLine:
    """Return one letter or scribble, scaled to about digit height because an isolated glyph has no size reference."""
    if rng.random() < 0.6:
        character = str(rng.choice(list(ISOLATED_PRINTED_LETTERS)))
        glyph = sample_item(sources.print_fonts, rng).get_glyph(character, as_skeleton=False)
    else:
        character = "?" if rng.random() < 0.68 else str(rng.choice(list(ISOLATED_LETTERS)))
        font = sample_item(sources.handwriting_fonts, rng)
        glyph = _warp_glyph(sources.sample_non_digit(character, font, rng), rng)
    (left, top), (right, bottom) = glyph.points.min(0), glyph.points.max(0)
    scale = rng.uniform(0.8, 1.1) / max(bottom - top, (right - left) / 1.5)
    glyph = _scale_glyph(_translate_glyph(glyph, -left, -(top + bottom) / 2), scale, scale)
    return _mask_letters(_assemble_line(character, [_translate_glyph(glyph, 0, 0.5)]))


def _mask_letters(line: SyntheticLine) -> SyntheticLine:
    """Replace each run of letters and scribbles in the transcription by one "?"."""
    return line._replace(text=re.sub(f"[^{re.escape(DIGITS + PUNCTUATION)} ]+", "?", line.text))


def _generate_mixed_text(length: int, letters: str, rng: Generator) -> str:
    """Return `length` random characters: mostly `letters`, with some digits."""
    alphabets = [letters if rng.random() < 0.75 else DIGITS for _ in range(length)]
    return "".join(_sample_string(alphabet, 1, 1, rng) for alphabet in alphabets)


def _generate_text(min_length: int, layout: str, rng: Generator) -> str:
    """Return random text of at least `min_length` characters, in which "?" denotes a scribble."""
    digits = DIGITS + "0" * (5 if rng.random() < 0.3 else 0)  # zeros are frequent in monetary amounts
    if layout == "boxes" or rng.random() < 0.35:
        prefix = _sample_string(ISOLATED_LETTERS, 1, 2, rng) if rng.random() < 0.07 else ""
        return prefix + _sample_string(digits, min_length, min_length, rng)

    tokens: list[str] = []
    while len(" ".join(tokens)) < min_length:
        selector = rng.random()
        if selector < 0.08:  # a word
            tokens.append(_sample_string(ISOLATED_LETTERS, 0, 1, rng) + _sample_string(WORD_LETTERS, 3, 6, rng))
        elif selector < 0.2:  # a letter or scribble, optionally followed by digits
            is_scribble = layout != "print" and rng.random() < 0.42
            non_digit = "?" if is_scribble else _sample_string(ISOLATED_LETTERS, 1, 1, rng)
            max_digit_count = 3 if rng.random() < 0.25 else 0
            tokens.append(non_digit + _sample_string(digits, 0, max_digit_count, rng))
        else:  # a number
            prefix = sample_category(PREFIX_PROBABILITIES, rng) if min_length > 2 else ""
            separator = sample_category(SEPARATOR_PROBABILITIES, rng)
            fractional_part = separator + _sample_string(digits, 1, 3, rng) if separator else ""
            integer_part = _sample_string(digits, 1, 4, rng)
            tokens.append(prefix + integer_part + fractional_part + sample_category(SUFFIX_PROBABILITIES, rng))
    return " ".join(tokens)


def _sample_string(alphabet: str, min_length: int, max_length: int, rng: Generator) -> str:
    length = rng.integers(min_length, max_length + 1)
    return "".join(alphabet[index] for index in rng.integers(len(alphabet), size=length))


def _layout_printed_text(text: str, sources: GlyphSources, max_width: float, rng: Generator) -> list[Glyph]:
    """Typeset the prefix of `text` that fits in `max_width`, in one random font."""
    font = sample_item(sources.print_fonts if rng.random() < 0.8 else sources.handwriting_fonts, rng)
    x_scale = np.exp(rng.normal(0, 0.1))
    letter_spacing = float(rng.choice([0, rng.uniform(-0.04, 0.4)], p=[0.7, 0.3]))
    glyphs: list[Glyph] = []
    x = 0.0
    for character in text:
        if character == " ":
            glyphs.append(SPACE_GLYPH)
            x += rng.choice([0.4, rng.uniform(0.4, 2)]) + 2 * max(letter_spacing, 0)
            continue
        glyph = _translate_glyph(_scale_glyph(font.get_glyph(character, as_skeleton=False), x_scale, 1), x, 0)
        if glyphs and glyph.points[:, 0].max() > max_width:
            break
        glyphs.append(glyph)
        x += x_scale * font.get_advance(character) + letter_spacing
    return glyphs


def _sample_handwritten_glyphs(text: str, sources: GlyphSources, rng: Generator) -> list[Glyph]:
    """Return a glyph for each character of `text` in one random handwriting style, each starting at x = 0."""
    source_probabilities = [0, 0, 0, 1] if rng.random() < 0.12 else [0.48, 0.46, 0.06, 0]  # of DIGIT_SOURCES
    font = sample_item(sources.handwriting_fonts, rng)
    x_scale = np.exp(rng.normal(0.03, 0.2))
    jitter_std = rng.uniform(0.02, 0.13)
    zero_scale = rng.choice([1, rng.uniform(0.55, 1)], p=[0.65, 0.35])  # some writers make the digit 0 smaller
    glyphs = []
    for character, source in zip(text, rng.choice(DIGIT_SOURCES, len(text), p=source_probabilities), strict=True):
        if character == " ":
            glyphs.append(SPACE_GLYPH)
            continue
        if character in DIGITS:
            glyph = _warp_glyph(sources.sample_digit(character, source, rng), rng)
        elif character in PUNCTUATION:
            glyph = generate_stroke_glyph(character, rng)
        else:
            glyph = _warp_glyph(sources.sample_non_digit(character, font, rng), rng)
        scale = np.exp(rng.normal(0, jitter_std)) * (zero_scale if character == "0" else 1)
        y_offset = rng.normal(0, 0.7 * jitter_std) + (1 - scale) * rng.uniform(0.3, 0.9)
        if character in "4579" and rng.random() < 0.08:  # a descender below the baseline
            scale = scale * rng.uniform(1.1, 1.35)
            y_offset = rng.uniform(-0.05, 0.1)
        glyph = _scale_glyph(glyph, scale * x_scale * np.exp(rng.normal(0, 0.1)), scale)
        glyphs.append(_translate_glyph(glyph, -glyph.points[:, 0].min(), y_offset))
    return glyphs


def _layout_with_gaps(text: str, glyphs: list[Glyph], gap: float, max_width: float, rng: Generator) -> list[Glyph]:
    """Position the glyphs that fit in `max_width` from left to right, about `gap` apart."""
    positioned_glyphs: list[Glyph] = []
    x = 0.0
    for character, glyph in zip(text, glyphs, strict=False):
        if character == " ":
            positioned_glyphs.append(glyph)
            x += max(gap, 0) + rng.uniform(0.6, 2)
            continue
        glyph_width = glyph.points[:, 0].max()
        is_narrow = glyph_width < 0.25 or character in PUNCTUATION
        margin = max(0.12 - gap, 0) if is_narrow else 0  # prevents a narrow glyph from merging with its neighbor
        if positioned_glyphs and x + glyph_width > max_width:
            break
        positioned_glyphs.append(_translate_glyph(glyph, x + margin, 0))
        x += glyph_width + 2 * margin + gap * rng.uniform(0.7, 1.3) + rng.normal(0, 0.03)
    return positioned_glyphs


def _layout_in_boxes(glyphs: list[Glyph], pitch: float, rng: Generator) -> list[Glyph]:
    """Position each glyph at a random offset in its own form box of width `pitch`."""
    positioned_glyphs = []
    for box_index, glyph in enumerate(glyphs):
        left, right = glyph.points[:, 0].min(), glyph.points[:, 0].max()
        padding = max(pitch - (right - left), 0)
        left_fraction = np.clip(rng.normal(0.5, 0.2), 0.15 if right - left < 0.3 else -0.05, 0.9)
        positioned_glyphs.append(_translate_glyph(glyph, box_index * pitch + left_fraction * padding - left, 0))
    return positioned_glyphs


def _generate_ligatures(text: str, glyphs: list[Glyph], rng: Generator) -> list[Glyph]:
    """Return cursive strokes that connect the top of a 0, 5 or 8, or the bottom of a 2, to the next digit."""
    ligatures = []
    for index in range(len(glyphs) - 1):
        if text[index] in "0258" and text[index + 1] in DIGITS and rng.random() < 0.6:
            points, next_points = glyphs[index].points, glyphs[index + 1].points
            exit_direction = [1, 1] if text[index] == "2" else [0.3, -1]
            start = points[(points @ exit_direction).argmax()]
            end = next_points[(next_points @ [-0.3, -1]).argmax()]
            midpoint = (start + end) / 2 + [0, rng.uniform(0, 0.15)]
            ligature = convert_curves_to_glyph([interpolate_spline(np.array([start, midpoint, end]))])
            ligatures.append(ligature._replace(lengths=ligature.lengths * rng.uniform(0.4, 1)))
    return ligatures


def _assemble_line(
    text: str, glyphs: list[Glyph], ligatures: Sequence[Glyph] = (), box_edges: np.ndarray = NO_BOX_EDGES
) -> SyntheticLine:
    """Merge positioned glyphs into a line."""
    text = text[: len(glyphs)]
    centers = []
    for character, glyph in zip(text, glyphs, strict=True):
        if character != " " and character not in PUNCTUATION:
            (left, top), (right, bottom) = glyph.points.min(0), glyph.points.max(0)
            if character not in DIGITS:
                top, bottom = 0, 1
            centers.append([(left + right) / 2, (top + bottom) / 2, bottom - top])
    merged = Glyph(*(np.concatenate(arrays) for arrays in zip(*glyphs, *ligatures, strict=True)))
    return SyntheticLine(text.strip(), merged, np.array(centers).reshape(-1, 3), box_edges, merged.points[:, 0].max())


def _warp_glyph(glyph: Glyph, rng: Generator) -> Glyph:
    """Apply two low-frequency sinusoidal displacements and a small rotation, preserving the mean y."""
    frequencies = rng.normal(0, 3.2, (2, 2))
    phases = rng.uniform(0, 2 * np.pi, 2)
    amplitudes = rng.normal(0, rng.uniform(0.025, 0.07), (2, 2))
    displacements = np.sin(glyph.points @ frequencies + phases) @ amplitudes
    rotation = np.eye(2) + rng.normal(0, 0.08) * np.array([[0, 1], [-1, 0]])  # the small-angle approximation
    points = glyph.points @ rotation + displacements
    return glyph._replace(points=points - [0, (points - glyph.points)[:, 1].mean()])


def _shear_glyphs(glyphs: list[Glyph], slant: float) -> list[Glyph]:
    sheared_glyphs = []
    for glyph in glyphs:
        x, y = glyph.points.T
        sheared_glyphs.append(glyph._replace(points=np.column_stack([x + slant * (0.5 - y), y])))
    return sheared_glyphs


def _scale_glyph(glyph: Glyph, x_scale: float, y_scale: float) -> Glyph:
    return Glyph(
        points=glyph.points * [x_scale, y_scale],
        lengths=glyph.lengths * (x_scale + 2 * y_scale) / 3,
        areas=glyph.areas * x_scale * y_scale,
    )


def _translate_glyph(glyph: Glyph, dx: float, dy: float) -> Glyph:
    return glyph._replace(points=glyph.points + np.array([dx, dy]))
