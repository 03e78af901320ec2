import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.characters.ocr.decoding import ALPHABET, compute_edit_distance, decode_line


def build_logits(frames):
    """Return the logits of `frames`, each either a character or a mapping from characters to probabilities."""
    distributions = [frame if isinstance(frame, dict) else {frame: 1} for frame in frames]
    probabilities = [[distribution.get(character, 1e-12) for character in ALPHABET] for distribution in distributions]
    return torch.tensor(probabilities).log()


@pytest.mark.parametrize(
    ("frames", "expected_text", "expected_confidence"),
    [
        ("11_1", "11", 1),
        (["1", {"7": 0.6, "4": 0.4}], "17", 0.6),
        (["1", {".": 0.7, "_": 0.3}, "5"], "1.5", 0.7),
        (["1", {",": 0.7, ".": 0.3}, "5", {" ": 0.6, "_": 0.4}, "2", {".": 0.6, "_": 0.4}], "1,5 2", 1),
        ("1??3", "1?3", 0),
        ("? 3", "? 3", 1),
    ],
)
def test_decode_line_returns_the_text_and_its_probability(frames, expected_text, expected_confidence):
    transcription = decode_line([build_logits(frames)], ALPHABET)
    assert transcription.text == expected_text
    assert transcription.confidence == pytest.approx(expected_confidence, abs=1e-6)


@given(st.text("012", max_size=8), st.text("012", max_size=8))
def test_compute_edit_distance_has_metric_properties(first, second):
    distance = compute_edit_distance(first, second)
    assert distance >= abs(len(first) - len(second))
    assert distance == compute_edit_distance(second, first)
    assert compute_edit_distance(first + "x" + second, first + second) == 1
    assert compute_edit_distance(first, first) == 0
