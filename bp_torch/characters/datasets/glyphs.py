"""The paper's experiment: classifying ten dot-matrix digits."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from bp_torch.characters.task import CharacterTask
from bp_torch.characters.text_grids import read_text_grids
from bp_torch.io.schemas import CharacterFormat
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_outputs
from bp_torch.runs.settings import PRESETS
from bp_torch.runs.split import Split
from bp_torch.runs.task import EvaluationResult

GLYPHS_FORMAT = CharacterFormat(
    size=8,
    peak=1,
    box_height=8,
    box_width=7,
    stroke_width=0.12,
    stretch_fraction=0.5,
    deslant_fraction=0.7,
    max_multi_character_score=1,
)
FLIPPED_PIXEL_COUNT = 3  # of the 64 pixels of each validation and test glyph
PAPER_STUDY_FACTORS: dict[str, list[Any]] = {
    "hidden": [4, 8, 15, 30, 60],
    "lr": [0.25, 0.5, 1.0, 2.0, 4.0],
    "momentum": [0.0, 0.2, 0.5, 0.8, 0.95],
    "goal": [1e-2, 1e-3, 1e-4, 1e-5],
}


def load_digit_glyphs() -> torch.Tensor:
    """Return the digits 0 to 9 as flattened 8×8 bitmaps, with shape (10, 64)."""
    grids = read_text_grids(Path(__file__).with_name("digits.txt"))
    return torch.from_numpy(np.stack([grid.bitmap.ravel() for grid in grids]))


def _create_noisy_copies(clean: Split, copy_count: int, seed: int) -> Split:
    """Repeat each glyph `copy_count` times, flipping `FLIPPED_PIXEL_COUNT` random pixels in each copy."""
    inputs = clean.inputs.repeat(copy_count, 1)
    permutations = np.random.default_rng(seed).random(inputs.shape).argsort(1)
    flip_mask = torch.from_numpy(permutations < FLIPPED_PIXEL_COUNT)
    return Split(torch.where(flip_mask, 1 - inputs, inputs), clean.targets.repeat(copy_count))


class GlyphTask(CharacterTask):
    """Trains on the ten clean glyphs, and validates and tests on noisy copies."""

    def __init__(self) -> None:
        clean = Split(load_digit_glyphs(), torch.arange(10))
        super().__init__(
            name="glyphs",
            train=clean,
            test=_create_noisy_copies(clean, copy_count=100, seed=1),
            validation=_create_noisy_copies(clean, copy_count=10, seed=2),
            classes=list(range(10)),
            schema=GLYPHS_FORMAT,
            defaults=PRESETS["paper"],
            default_study_factors=PAPER_STUDY_FACTORS,
        )

    def evaluate(self, predictor: Predictor) -> EvaluationResult:
        predictions = compute_outputs(predictor, self.train.inputs).argmax(1)
        correct_count = int((predictions == self.train.targets).sum())
        summary = (
            f"Classifies {correct_count} of the 10 clean glyphs correctly; "
            f"each test glyph has {FLIPPED_PIXEL_COUNT} pixels flipped."
        )
        return super().evaluate(predictor) | EvaluationResult({"glyphs_read": correct_count}, [summary])
