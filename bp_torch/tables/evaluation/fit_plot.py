"""Plot a model of one or two inputs over their whole range: as a curve, a surface or decision regions."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bp_torch.io.predictor_metadata import PredictionInterval
from bp_torch.io.schemas import CategoricalColumn, Column, DateColumn, NumericColumn, TableSchema, TargetEncodedColumn
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_outputs
from bp_torch.runs.logging.figures import (
    LITERAL_TEXT_STYLE,
    MAX_PLOTTED_TARGETS,
    MAX_SCATTER_POINTS,
    create_subplots,
    truncate_label,
)
from bp_torch.runs.logging.summary import format_count
from bp_torch.runs.split import Split
from bp_torch.tables.preprocessing.outliers import find_outliers

CURVE_GRID_SIZE = 400
SURFACE_GRID_SIZE = 120  # along each axis
GRID_MARGIN = 0.03  # the grid extends beyond the data by this fraction of its range
MAX_TICKS = 30
MAX_TITLE_LENGTH = 40
CLASS_COLORS = colormaps["tab10"](np.arange(10))
SCATTER_STYLE = {"s": 14, "edgecolors": "white", "linewidths": 0.4}


class InputAxis(NamedTuple):
    """One input as a plot axis. The coordinate of a category is its index, and that of a date its days since 1970."""

    column: Column
    grid: np.ndarray  # (grid size,) coordinates
    grid_features: np.ndarray  # (grid size, column.width)
    row_coordinates: np.ndarray  # (rows,)

    @classmethod
    def from_features(cls, column: Column, features: np.ndarray, grid_size: int) -> Self:
        """Build the axis from the column's (rows, column.width) features."""
        assert not isinstance(column, TargetEncodedColumn)
        if isinstance(column, CategoricalColumn):
            coordinates = np.where(features.any(1), features.argmax(1), np.nan)
            return cls(column, np.arange(column.width), np.eye(column.width), coordinates)
        if isinstance(column, NumericColumn):
            coordinates = features[:, 0]
        elif column.range:
            coordinates = features[:, 0] + column.range[0]
        else:  # a time of day, recovered from its sine and cosine
            coordinates = np.arctan2(features[:, 0], features[:, 1]) / (2 * np.pi) % 1
        minimum, maximum = np.nanmin(coordinates), np.nanmax(coordinates)
        margin = GRID_MARGIN * (maximum - minimum)
        grid = np.linspace(minimum - margin, maximum + margin, grid_size)
        grid_features = column.compute_features(grid)
        return cls(column, grid, grid_features, coordinates)

    def configure_labels(self, axis: Any) -> None:
        """Set the label and the tick format of a matplotlib axis."""
        axis.set_label_text(truncate_label(self.column.name, MAX_TITLE_LENGTH), **LITERAL_TEXT_STYLE)
        if isinstance(self.column, CategoricalColumn) and self.column.width <= MAX_TICKS:
            axis.set_ticks(self.grid, [truncate_label(name) for name in self.column.categories], **LITERAL_TEXT_STYLE)
        elif isinstance(self.column, DateColumn) and self.column.range:
            axis.set_major_locator(AutoDateLocator())
            axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
        elif isinstance(self.column, DateColumn):
            axis.set_major_formatter(_format_time_of_day)


def plot_fit(predictor: Predictor, schema: TableSchema, train: Split, test: Split | None) -> dict[str, Figure]:
    """Return the figure "fit", which shows the model and the samples; no figure if there are more than two inputs."""
    if len(schema.columns) > 2 or any(isinstance(column, TargetEncodedColumn) for column in schema.columns):
        return {}
    splits = [train] if test is None else [train, test]
    inputs = np.concatenate([split.inputs.numpy() for split in splits])
    targets = np.concatenate([split.targets.numpy() for split in splits])
    row_indices = np.linspace(0, len(inputs) - 1, min(len(inputs), MAX_SCATTER_POINTS)).astype(int)
    inputs, targets = inputs[row_indices].astype(np.float64), targets[row_indices]
    outlier_mask = np.zeros(len(inputs), bool)
    if not predictor.classes:  # an outlier would compress the curve or the surface to one pixel
        outlier_mask = np.any([find_outliers(values) for values in (*inputs.T, *targets.T)], 0)
        inputs, targets = inputs[~outlier_mask], targets[~outlier_mask]
    if np.isnan(inputs).all(0).any():
        return {}

    grid_size = CURVE_GRID_SIZE if len(schema.columns) == 1 else SURFACE_GRID_SIZE
    input_axes = [
        InputAxis.from_features(column, inputs[:, feature_slice], grid_size)
        for column, feature_slice in schema.iter_feature_slices()
    ]
    outputs = _predict_on_grid(predictor, input_axes)

    subplot_count = 1 if predictor.classes else min(len(schema.targets), MAX_PLOTTED_TARGETS)
    figure, subplots = create_subplots(1, subplot_count, 6.4, 4.6)
    for target_index, axes in enumerate(subplots):
        if predictor.classes and len(input_axes) == 1:
            _plot_class_scores(axes, input_axes[0], outputs, targets, predictor.classes)
        elif predictor.classes:
            _plot_decision_regions(axes, input_axes, outputs.argmax(-1), targets, predictor.classes)
        elif len(input_axes) == 1:
            intervals = predictor.metadata.intervals
            interval = intervals[target_index] if intervals else None
            is_nonnegative = bool(predictor.nonnegative_targets and predictor.nonnegative_targets[target_index])
            curve, values = outputs[:, target_index], targets[:, target_index]
            _plot_curve(axes, input_axes[0], curve, values, interval, is_nonnegative)
        else:
            _plot_surface(axes, input_axes, outputs[..., target_index], targets[:, target_index])
        axes.set_title(truncate_label(schema.targets[target_index], MAX_TITLE_LENGTH), **LITERAL_TEXT_STYLE)
        for input_axis, axis in zip(input_axes, (axes.xaxis, axes.yaxis), strict=False):
            input_axis.configure_labels(axis)
    if outlier_mask.any():
        figure.supxlabel(f"Not shown: {format_count(int(outlier_mask.sum()), 'row')} with an outlier", size="small")
    return {"fit": figure}


def _predict_on_grid(predictor: Predictor, input_axes: list[InputAxis]) -> np.ndarray:
    """Return the model's outputs on the grid, of shape (x, outputs) or (x, y, outputs)."""
    grid_indices = np.meshgrid(*(np.arange(len(axis.grid)) for axis in input_axes), indexing="ij")
    features = np.hstack(
        [axis.grid_features[indices.ravel()] for axis, indices in zip(input_axes, grid_indices, strict=True)]
    )
    outputs = compute_outputs(predictor, torch.from_numpy(features)).numpy()
    return outputs.reshape(*grid_indices[0].shape, -1)


def _plot_curve(
    axes: Any,
    x_axis: InputAxis,
    predictions: np.ndarray,
    targets: np.ndarray,
    interval: PredictionInterval | None,
    is_nonnegative: bool,
) -> None:
    axes.plot(x_axis.row_coordinates, targets, ".", color="gray", alpha=0.6, label="rows")
    if isinstance(x_axis.column, CategoricalColumn):
        axes.plot(x_axis.grid, predictions, "_", markersize=20, markeredgewidth=2, label="model")
    else:
        axes.plot(x_axis.grid, predictions, label="model")
        if interval:
            lower_margins, upper_margins = interval.compute_margins(predictions)
            low, high = predictions - lower_margins, predictions + upper_margins
            axes.fill_between(
                x_axis.grid, low.clip(min=0) if is_nonnegative else low, high, alpha=0.2, label="90% interval"
            )
    axes.legend()


def _plot_class_scores(
    axes: Any, x_axis: InputAxis, scores: np.ndarray, labels: np.ndarray, classes: list[Any]
) -> None:
    """Plot each class's score, with a rug plot of its samples below zero."""
    line_style = "o" if isinstance(x_axis.column, CategoricalColumn) else "-"
    for class_index in range(len(classes)):
        color = CLASS_COLORS[class_index % len(CLASS_COLORS)]
        axes.plot(x_axis.grid, scores[:, class_index], line_style, color=color)
        coordinates = x_axis.row_coordinates[labels == class_index]
        rug_height = -0.05 * (1 + class_index % 3)
        axes.plot(coordinates, np.full(len(coordinates), rug_height), "|", color=color)
    axes.set(ylabel="score")
    _add_class_legend(axes, classes)


def _plot_surface(axes: Any, input_axes: list[InputAxis], predictions: np.ndarray, targets: np.ndarray) -> None:
    x_axis, y_axis = input_axes
    color_scale = {"cmap": "viridis", "vmin": targets.min(), "vmax": targets.max()}
    mesh = axes.pcolormesh(x_axis.grid, y_axis.grid, predictions.T, **color_scale)
    axes.scatter(x_axis.row_coordinates, y_axis.row_coordinates, c=targets, **SCATTER_STYLE, **color_scale)
    axes.figure.colorbar(mesh, ax=axes)


def _plot_decision_regions(
    axes: Any, input_axes: list[InputAxis], predictions: np.ndarray, labels: np.ndarray, classes: list[Any]
) -> None:
    x_axis, y_axis = input_axes
    color_count = len(CLASS_COLORS)
    color_scale = {"cmap": ListedColormap(CLASS_COLORS), "vmin": -0.5, "vmax": color_count - 0.5}
    axes.pcolormesh(x_axis.grid, y_axis.grid, predictions.T % color_count, alpha=0.25, **color_scale)
    axes.scatter(x_axis.row_coordinates, y_axis.row_coordinates, c=labels % color_count, **SCATTER_STYLE, **color_scale)
    _add_class_legend(axes, classes)


def _add_class_legend(axes: Any, classes: list[Any]) -> None:
    """Add a legend, unless there are more classes than colors."""
    if len(classes) > len(CLASS_COLORS):
        return
    legend = axes.figure.legend(
        [Patch(color=color) for color in CLASS_COLORS[: len(classes)]],
        [truncate_label(name) for name in classes],
        loc="outside right upper",
    )
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT_STYLE)


def _format_time_of_day(days: float, _tick_index: int) -> str:
    day_fraction = days % 1
    return f"{int(day_fraction * 24)}:{int(day_fraction * 1440) % 60:02}"
