"""Plot the figures of an ensemble's report."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bp_torch.nn.predictor import Predictor
from bp_torch.runs.logging.figures import (
    LITERAL_TEXT_STYLE,
    create_subplots,
    plot_confusion_matrix,
    plot_predicted_vs_actual,
    truncate_label,
)
from bp_torch.tables.evaluation.fit_plot import plot_fit
from bp_torch.tables.evaluation.prediction_table import extract_targets
from bp_torch.tables.task import TableTask

MAX_PLOTTED_INPUT_COUNT = 20
MAX_CALIBRATION_BIN_COUNT = 10
MIN_CALIBRATION_BIN_SIZE = 30


def plot_report_figures(
    predictor: Predictor, task: TableTask, predictions: pd.DataFrame, importance: pd.DataFrame
) -> dict[str, Figure]:
    """Return the figures by name. `predictions` holds the out-of-fold rows and the test rows."""
    figures = {"importance": _plot_importance(importance)}
    if task.classes:
        # Like the summary, the confusion matrix uses the test rows if there are any.
        rows = predictions if task.test is None else predictions[predictions["fold"] == "test"]
        actual = extract_targets(rows, task.classes, "actual")
        predicted = extract_targets(rows, task.classes, "prediction")
        figures["confusion"] = plot_confusion_matrix(actual, predicted, task.classes)
        figures["calibration"] = _plot_calibration(predictions)
    else:
        actual = extract_targets(predictions, None, "actual")
        predicted = extract_targets(predictions, None, "prediction")
        figures["predictions"] = plot_predicted_vs_actual(actual, predicted, task.target_names)
    return figures | plot_fit(predictor, task.schema, task.train, task.test)


def _plot_importance(importance: pd.DataFrame) -> Figure:
    top_inputs = importance[:MAX_PLOTTED_INPUT_COUNT]
    bar_count = len(top_inputs)
    figure, (axes,) = create_subplots(1, 1, 6, 1.1 + 0.25 * bar_count)
    axes.barh(range(bar_count), top_inputs["share"])
    axes.set_yticks(range(bar_count), [truncate_label(name, 30) for name in top_inputs["input"]], **LITERAL_TEXT_STYLE)
    axes.set(xlabel="permutation importance (fraction of the total)", xlim=(0, None), ylim=(bar_count - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _plot_calibration(predictions: pd.DataFrame) -> Figure:
    """Plot a reliability diagram: in each bin, a calibrated model's accuracy equals its mean confidence."""
    confidences = predictions["confidence"].to_numpy()
    correct_mask = (predictions["prediction"] == predictions["actual"]).to_numpy()
    bin_count = int(np.clip(len(predictions) // MIN_CALIBRATION_BIN_SIZE, 1, MAX_CALIBRATION_BIN_COUNT))
    bins = np.array_split(confidences.argsort(), bin_count)
    bin_confidences = [confidences[row_indices].mean() for row_indices in bins]
    bin_accuracies = [correct_mask[row_indices].mean() for row_indices in bins]

    axis_limits = (min(*bin_confidences, *bin_accuracies, 0.55) - 0.05, 1.02)
    figure, (axes,) = create_subplots(1, 1, 4.2, 4.2)
    axes.axline((1, 1), slope=1, color="gray", linestyle=":")
    axes.plot(bin_confidences, bin_accuracies, "o-")
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=axis_limits, ylim=axis_limits, aspect="equal")
    axes.set_title(f"{len(predictions):,} out-of-sample rows")
    return figure
