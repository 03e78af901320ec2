"""The figures of a run. Labels from the data are rendered literally, never as mathtext."""

import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bp_torch.io.atomic import open_atomic
from bp_torch.training.history import History, Stage

# matplotlib's default font has no Chinese, Japanese or Korean glyphs. Common operating systems ship one of these.
CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "PingFang SC", "WenQuanYi Zen Hei")
LITERAL_TEXT_STYLE: dict[str, Any] = {
    "parse_math": False,
    "family": ["DejaVu Sans", *(name for name in CJK_FONTS if name in font_manager.get_font_names())],
}
MAX_LABELED_CLASSES = 64
MAX_SCATTER_POINTS = 5000
MAX_PLOTTED_TARGETS = 4


def create_subplots(
    row_count: int, column_count: int, width: float = 4.2, height: float = 3.4
) -> tuple[Figure, list[Any]]:
    """Return a figure and its axes in row-major order. `width` and `height` are inches per subplot."""
    figure = Figure((column_count * width, row_count * height), layout="constrained")
    return figure, list(figure.subplots(row_count, column_count, squeeze=False).flat)


def save_figure(figure: Figure, path: Path) -> bytes:
    """Write `figure` to the PNG file `path`, and return the file's content."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # no installed font covers a label's script
        figure.savefig(buffer, format="png", dpi=100)
    with open_atomic(path) as file:
        file.write(buffer.getvalue())
    return buffer.getvalue()


def truncate_label(label: object, max_length: int = 18) -> str:
    """Return `label` as one line of at most `max_length` characters."""
    text = " ".join(str(label).split())
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def plot_error_curves(history: History, goal: float, error_name: str, eval_split_name: str) -> Figure:
    """Plot the errors by epoch and, after growing or pruning, the hidden size of each stage."""
    figure, subplots = create_subplots(1, 2 if history.stages else 1, 6, 3.8)
    axes = subplots[0]
    marker = "." if history.epochs < 30 else ""
    axes.plot(range(1, history.epochs + 1), history.errors, label="training", marker=marker)
    if results := history.validation:
        axes.plot([result.epoch for result in results], [result.error for result in results], label=eval_split_name)
    if goal:
        axes.axhline(goal, color="gray", linestyle=":", label="goal")
    # A logarithmic axis of under one decade has almost no labels.
    values = [value for line in axes.lines for value in np.ravel(line.get_ydata()) if value > 0]
    spans_decade = bool(values) and max(values) >= 10 * min(values)
    axes.set(xlabel="epoch", ylabel=error_name, yscale="log" if spans_decade else "linear")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.legend(loc="best")
    if history.stages:
        _plot_hidden_sizes(subplots[1], history.stages)
    return figure


def _plot_hidden_sizes(axes: Any, stages: list[Stage]) -> None:
    accepted = [stage for stage in stages if stage.kept]
    rejected = [stage for stage in stages if not stage.kept]
    axes.plot([stage.epoch for stage in accepted], [stage.hidden for stage in accepted], "o-", label="accepted")
    axes.plot([stage.epoch for stage in rejected], [stage.hidden for stage in rejected], "x", label="rejected")
    axes.set(xlabel="epoch", ylabel="hidden units")
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.legend()


def plot_confusion_matrix(targets: np.ndarray, predictions: np.ndarray, classes: Sequence[Any]) -> Figure:
    """Plot the confusion matrix of two arrays of class indices."""
    class_count = len(classes)
    pair_counts = np.bincount(targets * class_count + predictions, minlength=class_count**2)
    matrix = pair_counts.reshape(class_count, class_count)
    side_inches = float(np.clip(0.3 * class_count + 2, 4, 14))
    figure, (axes,) = create_subplots(1, 1, side_inches, side_inches)
    axes.imshow(np.sqrt(matrix), cmap="Blues")
    axes.set(xlabel="predicted", ylabel="true")
    if class_count <= MAX_LABELED_CLASSES:
        labels = [truncate_label(name) for name in classes]
        rotation = 90 if max(map(len, labels)) > 3 else 0
        axes.set_xticks(range(class_count), labels, rotation=rotation, **LITERAL_TEXT_STYLE)
        axes.set_yticks(range(class_count), labels, **LITERAL_TEXT_STYLE)
        for row, column in np.argwhere(matrix):
            color = "white" if matrix[row, column] > matrix.max() / 3 else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=color, fontsize=8)
    return figure


def plot_image_grid(
    images: Sequence[np.ndarray], captions: Sequence[str], title: str, column_count: int = 10
) -> Figure:
    """Plot captioned images with values in [0, 1]. They share one `Axes`, which renders faster than subplots."""
    row_count = max(1, math.ceil(len(images) / column_count))
    column_count = min(column_count, max(len(images), 4))
    cell_width, cell_height = 1.1, 1.35  # in image widths; the extra height is for the caption
    figure, (axes,) = create_subplots(1, 1, 0.95 * column_count + 0.2, 1.15 * row_count + 0.5)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        row, column = divmod(index, column_count)
        left, top = cell_width * column, cell_height * row
        axes.imshow(image, cmap="Greys", vmin=-0.08, vmax=1, extent=(left, left + 1, top + 1, top))
        axes.text(left + 0.5, top + 1.04, caption, ha="center", va="top", fontsize=8, **LITERAL_TEXT_STYLE)
    axes.set(xlim=(0, cell_width * column_count), ylim=(cell_height * row_count, 0), title=title)
    axes.axis("off")
    return figure


def plot_predicted_vs_actual(targets: np.ndarray, predictions: np.ndarray, target_names: Sequence[str]) -> Figure:
    """Plot one row for each target: predicted against actual values, and the residuals."""
    target_count = min(len(target_names), MAX_PLOTTED_TARGETS)
    figure, subplots = create_subplots(target_count, 2, 4.4, 4.2)
    stride = len(targets) // MAX_SCATTER_POINTS + 1
    for index in range(target_count):
        actual, predicted = targets[::stride, index], predictions[::stride, index]
        scatter_axes, residual_axes = subplots[2 * index : 2 * index + 2]
        limits = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
        scatter_axes.plot(limits, limits, color="gray", linestyle=":")  # the diagonal also equalizes the axis ranges
        scatter_axes.plot(actual, predicted, ".", alpha=0.5)
        scatter_axes.set(xlabel="actual", ylabel="predicted", aspect="equal")
        scatter_axes.set_title(truncate_label(target_names[index], 40), **LITERAL_TEXT_STYLE)
        residual_axes.axhline(0, color="gray", linestyle=":")
        residual_axes.plot(predicted, actual - predicted, ".", alpha=0.5)
        residual_axes.set(xlabel="predicted", ylabel="actual − predicted", title="residuals")
    return figure
