"""Score a text recognizer on labeled lines."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch

from bp_torch.characters.ocr.decoding import compute_edit_distance
from bp_torch.characters.ocr.line_image import append_margin
from bp_torch.characters.ocr.reader import Reader, get_recognizer
from bp_torch.characters.ocr.recognizer import TextRecognizer
from bp_torch.characters.ocr.training.line_dataset import LabeledLine, load_lines
from bp_torch.devices import disable_autocast
from bp_torch.io.data_files import use_python_strings
from bp_torch.runs.logging.summary import format_count
from bp_torch.runs.task import EvaluationResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PLOTTED_LINES = 24
PLOT_COLUMN_COUNT = 4


class LineScores(NamedTuple):
    accuracy: float  # the fraction of the lines that are exactly correct
    character_error_rate: float  # the total edit distance over the total length of the true texts

    def __str__(self) -> str:
        return f"line accuracy {self.accuracy:.1%}, character error rate {self.character_error_rate:.1%}"

    def get_metrics(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}_accuracy": self.accuracy, f"{prefix}_character_error": self.character_error_rate}


def evaluate_lines(
    model: TextRecognizer | Reader, directory: str | Path, load_errors: list[str] | None = None
) -> EvaluationResult:
    """Score the recognizer of `model` on a directory of line images with a CSV file of their texts.

    The error of each skipped row and each unreadable image is appended to `load_errors`.
    """
    lines, errors = load_lines(Path(directory))
    if load_errors is not None:
        load_errors += errors
    return evaluate_recognizer(get_recognizer(model), lines, "test line", with_figures=True)


def evaluate_recognizer(
    recognizer: TextRecognizer, lines: Sequence[LabeledLine], line_noun: str, with_figures: bool
) -> EvaluationResult:
    """Return the scores and the tables of all and of the misread lines. An unreadable image is read as ""."""
    predictions = predict_texts(recognizer, lines)
    scores = compute_scores(lines, predictions)
    unreadable_count = sum(line.image is None for line in lines)
    metrics = scores.get_metrics("test") | {"test_samples": len(lines), "test_unreadable": unreadable_count}
    summary_lines = [f"On {format_count(len(lines), line_noun)}: {scores}."]
    if unreadable_count:
        summary_lines.append(f"That counts {format_count(unreadable_count, 'unreadable image')} as wrong.")
    table = _tabulate_predictions(lines, predictions)
    tables = {"held_out": table, "misclassified": table[table["edit_distance"] > 0]}
    figures = {"readings": _plot_predictions(lines, predictions)} if with_figures else {}
    return EvaluationResult(metrics, summary_lines, tables, figures)


@torch.no_grad()
@disable_autocast()
def predict_texts(recognizer: TextRecognizer, lines: Sequence[LabeledLine]) -> list[str]:
    """Transcribe each line at its own width."""
    weight = recognizer.output.weight
    predictions = []
    for line in lines:
        if line.image is None:
            predictions.append("")
            continue
        images = torch.from_numpy(append_margin(line.image))[None, None].to(weight)
        predictions += recognizer.decode(recognizer(images))
    return predictions


def compute_scores(lines: Sequence[LabeledLine], predictions: Sequence[str]) -> LineScores:
    distances = [compute_edit_distance(line.text, text) for line, text in zip(lines, predictions, strict=True)]
    return LineScores(distances.count(0) / len(lines), sum(distances) / sum(len(line.text) for line in lines))


@use_python_strings()
def _tabulate_predictions(lines: Sequence[LabeledLine], predictions: Sequence[str]) -> pd.DataFrame:
    rows = []
    for line, prediction in zip(lines, predictions, strict=True):
        rows.append((line.filename, line.text, prediction, compute_edit_distance(line.text, prediction)))
    return pd.DataFrame(rows, columns=["file", "actual", "prediction", "edit_distance"])


def _plot_predictions(lines: Sequence[LabeledLine], predictions: Sequence[str]) -> "Figure":
    """Plot the first lines with their predicted texts, the misread ones first."""
    from bp_torch.runs.logging.figures import LITERAL_TEXT_STYLE, create_subplots  # imports matplotlib

    results = sorted(zip(lines, predictions, strict=True), key=lambda result: result[0].text == result[1])
    row_count = int(np.ceil(min(len(results), MAX_PLOTTED_LINES) / PLOT_COLUMN_COUNT))
    figure, all_axes = create_subplots(row_count, PLOT_COLUMN_COUNT, 2.6, 1.2)
    for axes in all_axes:
        axes.axis("off")
    for axes, (line, prediction) in zip(all_axes, results, strict=False):
        is_correct = prediction == line.text
        title = prediction if is_correct else f"{line.text} as\n{prediction}"
        axes.set_title(title, color="black" if is_correct else "red", fontsize=10, **LITERAL_TEXT_STYLE)
        if line.image is not None:
            axes.imshow(line.image, cmap="Greys", vmin=-0.08, vmax=1)
    return figure
