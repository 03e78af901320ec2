"""The `sequence` task: store a sequence of glyphs, and recall it from its first glyph."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from bp_torch.characters.datasets.glyphs import GLYPHS_FORMAT, load_digit_glyphs
from bp_torch.characters.settings import SequenceSettings
from bp_torch.errors import require
from bp_torch.nn.inspection import temporary_mode
from bp_torch.nn.predictor import Predictor
from bp_torch.nn.recurrent import Recurrent
from bp_torch.runs.settings import Settings
from bp_torch.runs.split import Split
from bp_torch.runs.supervised import SupervisedTask
from bp_torch.runs.task import EvaluationResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DIGIT_SEQUENCE = [3, 1, 4, 1, 5, 9, 2, 6]  # 1 is followed by 4 and later by 5, so the network needs a recurrent state
DEFAULT_SETTINGS = {
    "hidden": 32,
    "activation": "tanh",
    "output": "sigmoid",
    "lr": 0.03,
    "batch_size": 1,
    "schedule": "constant",
    "goal": 0.05,
    "error": "sum",
    "epochs": 3000,
    "patience": 200,
    "restarts": 5,
    "validation": 0.0,
}


def is_sequence_model(predictor: Predictor) -> bool:
    return predictor.metadata.recall_step_count is not None


def recall_sequence(predictor: Predictor, first_glyph: Tensor) -> Tensor:
    """Return `first_glyph` and its successors, with shape (..., steps + 1, 64). Each output is the next input."""
    step_count = predictor.metadata.recall_step_count
    assert step_count is not None
    with temporary_mode(predictor, training=False):
        if isinstance(predictor.net, Recurrent):
            return torch.cat([first_glyph[..., None, :], predictor.net.recall(first_glyph, step_count)], -2)
        patterns = [first_glyph]
        for _ in range(step_count):
            patterns.append(predictor(patterns[-1]))
        return torch.stack(patterns, -2)


def decode_glyphs(patterns: Tensor) -> list[str]:
    """Return the digit whose glyph equals each thresholded pattern, or "?" if there is none."""
    digit_by_bitmap = {tuple(glyph.tolist()): str(digit) for digit, glyph in enumerate(load_digit_glyphs().bool())}
    return [digit_by_bitmap.get(tuple(bitmap), "?") for bitmap in (patterns > 0.5).tolist()]


class SequenceTask(SupervisedTask):
    """Predicts the next glyph of `DIGIT_SEQUENCE` with a Jordan, Elman or feed-forward network."""

    def __init__(self, settings: SequenceSettings) -> None:
        self.feedback = settings.feedback
        self.glyphs = load_digit_glyphs()[DIGIT_SEQUENCE]
        inputs, targets = self.glyphs[:-1], self.glyphs[1:]
        if self.feedback != "none":  # a recurrent network takes the entire sequence as one sample
            inputs, targets = inputs[None], targets[None]
        super().__init__(
            name="sequence",
            train=Split(inputs, targets),
            test=None,
            schema=GLYPHS_FORMAT,
            defaults=DEFAULT_SETTINGS,
            application_settings=settings,
        )

    def build_predictor(self, settings: Settings) -> Predictor:
        if settings.fit.optimizer == "lm":
            require(
                self.feedback == "none",
                f"optimizer='lm' requires a feed-forward network, but feedback={self.feedback!r}; add --feedback none",
            )
        predictor = super().build_predictor(settings)
        predictor.metadata.recall_step_count = len(DIGIT_SEQUENCE) - 1
        return predictor

    def build_network(self, sizes: list[int], **options: Any) -> nn.Module:
        if self.feedback == "none":
            return super().build_network(sizes, **options)
        return Recurrent(sizes, feedback=self.feedback, **options)

    def evaluate(self, predictor: Predictor) -> EvaluationResult:
        stored = decode_glyphs(self.glyphs)
        recalled = decode_glyphs(recall_sequence(predictor, self.glyphs[0]))
        is_correct = [expected == actual for expected, actual in zip(stored[1:], recalled[1:], strict=True)]
        metrics = {"recalled": " ".join(recalled), "test_accuracy": sum(is_correct) / len(is_correct)}
        summary = f"Stored {' '.join(stored)}; recalled {' '.join(recalled)} from the first glyph."
        return super().evaluate(predictor) | EvaluationResult(metrics, [summary])

    def plot_figures(self, predictor: Predictor) -> dict[str, "Figure"]:
        from bp_torch.runs.logging.figures import plot_image_grid  # imports matplotlib

        patterns = torch.cat([self.glyphs, recall_sequence(predictor, self.glyphs[0])])
        images = list(patterns.view(-1, GLYPHS_FORMAT.size, GLYPHS_FORMAT.size).numpy())
        title = "stored (top) and recalled (bottom)"
        return {"recall": plot_image_grid(images, decode_glyphs(patterns), title, column_count=len(DIGIT_SEQUENCE))}
