"""Write the tables, the figure and the TensorBoard runs of a study."""

import math
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bp_torch.io.atomic import open_atomic
from bp_torch.runs.logging.summary import format_results_hint, format_resume_hint
from bp_torch.studies.results import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FACTOR_SYMBOLS = {"hidden": "H", "lr": "η", "momentum": "α"}
MAX_TENSORBOARD_RUNS = 48  # TensorBoard is slow with hundreds of runs
MAX_CURVES_PER_SUBPLOT = 10
MAX_NETWORKS_PER_MEDIAN = 500
MAX_PRINTED_ROWS = 40


def write_report(study: Study, directory: Path) -> list[str]:
    """Write the results of `study` to `directory`, and return the summary lines."""
    if study.finished_count:
        with open_atomic(directory / "networks.csv") as file:
            study.table.to_csv(file, index=False)
        with open_atomic(directory / "summary.csv") as file:
            study.summary.to_csv(file)
    if study.interrupted:
        progress = f"Interrupted with {study.finished_count:,} of {study.planned_count:,} networks saved."
        return [progress, format_resume_hint("study", directory)]
    _write_tensorboard_runs(study, directory)
    totals = f"{study.finished_count:,} networks, {len(study.seeds)} seeds per setting."
    return [*_format_summary_table(study), f"{totals} {format_results_hint(directory)}"]


def _format_summary_table(study: Study) -> list[str]:
    """Format the columns of `study.summary` that apply to this study, followed by a legend."""
    summary = study.summary
    columns = list(study.varied_factors)
    legend = []
    if summary["goal"].any():
        columns.append("converged")
    if summary["restarts"].any():
        columns += ["first_try", "restarts"] if summary["goal"].any() else ["restarts"]
        legend.append("Stalled networks were restarted; first_try counts the seeds that converged without a restart.")
    columns += ["diverged", "epochs_median", "epochs_q1", "epochs_q3", "error"]
    if rmse_columns := list(summary.filter(like="held_out_rmse")):
        columns += rmse_columns
        legend.append(
            "error is on the training samples; held_out_rmse is on the validation or test samples, in target units."
        )
    if "effective_weights" in summary:
        columns.append("effective_weights")
    table = summary[[*columns, "accuracy", "raggedness"]].dropna(axis=1, how="all")
    return [table.to_string(index=False, max_rows=MAX_PRINTED_ROWS, float_format="{:.5g}".format, na_rep="-"), *legend]


def compute_quartile_curves(
    study: Study, setting_indices: list[int], point_count: int = 200
) -> tuple[np.ndarray, np.ndarray]:
    """Return log-spaced epochs and the error quartiles at each, with shape (3, len(epochs)).

    The curves end when 75% of the networks have stopped. A stopped network contributes its final error.
    """
    seed_count = len(study.seeds)
    rows = study.store.rows
    network_indices = [index * seed_count + offset for index in setting_indices for offset in range(seed_count)]
    stride = math.ceil(len(network_indices) / MAX_NETWORKS_PER_MEDIAN)
    network_indices = [index for index in network_indices[::stride] if rows[index]["epochs"]]
    if not network_indices:
        return np.empty(0, int), np.empty((3, 0))
    last_epoch = np.quantile([rows[index]["epochs"] for index in network_indices], 0.75, method="higher")
    epochs = np.unique(np.geomspace(1, last_epoch, point_count).round().astype(int))
    errors = [study.store.load_curve(index).take(epochs - 1, mode="clip") for index in network_indices]
    return epochs, np.quantile(errors, [0.25, 0.5, 0.75], axis=0)


def plot_study(study: Study) -> "Figure":
    """Plot the paper's figure: a subplot for each factor, with the median error and its quartiles for each value."""
    from bp_torch.runs.logging.figures import create_subplots  # imports matplotlib

    factors = study.varied_factors or ["hidden"]
    column_count = 2 if len(factors) == 4 else min(len(factors), 3)
    figure, subplots = create_subplots(math.ceil(len(factors) / column_count), column_count, 5, 3.7)
    for factor, axes in zip(factors, subplots, strict=False):
        _plot_factor(axes, study, factor)
    for axes in subplots[len(factors) :]:
        axes.axis("off")
    return figure


def _plot_factor(axes: Any, study: Study, factor: str) -> None:
    indices_by_value = _group_settings_by_value(study, factor)
    values = list(indices_by_value)
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    for value in values[:: math.ceil(len(values) / MAX_CURVES_PER_SUBPLOT)]:
        epochs, (lower_quartile, median, upper_quartile) = compute_quartile_curves(study, indices_by_value[value])
        if value is None:  # full-batch training, or a factor that the update rule does not use
            value = "full" if factor == "batch_size" else "-"
        (line,) = axes.plot(epochs, median, label=f"{FACTOR_SYMBOLS.get(factor, factor)} = {value}")
        axes.fill_between(epochs, lower_quartile, upper_quartile, color=line.get_color(), alpha=0.2, linewidth=0)
        if factor == "goal":  # these curves coincide and differ only in their last epoch, so mark it
            axes.plot(epochs[-1:], median[-1:], "o", color=line.get_color())
    axes.set(title=factor, xlabel="epoch", ylabel="training error")
    if any(np.any(line.get_ydata() > 0) for line in axes.lines):
        axes.set(xscale="log", yscale="log")
    axes.legend(fontsize=8, loc="lower left")


def _group_settings_by_value(study: Study, factor: str) -> dict[Any, list[int]]:
    """Map each value of `factor` to the indices of the settings that have it.

    In a one-at-a-time study, only settings whose other factors equal the baseline are included.
    """
    baseline = study.grid.base
    indices_by_value: dict[Any, list[int]] = {}
    for index, overrides in enumerate(study.grid.factor_overrides):
        if baseline is None or all(value == baseline[name] for name, value in overrides.items() if name != factor):
            indices_by_value.setdefault(study.settings[index][factor], []).append(index)
    return indices_by_value


def _write_tensorboard_runs(study: Study, directory: Path) -> None:
    """Write the figure, and one run with the median curve and the metrics for each of the best settings."""
    from bp_torch.runs.logging.figures import save_figure  # imports matplotlib
    from bp_torch.training.logging.tensorboard_writer import TensorBoardWriter  # imports TensorBoard

    shutil.rmtree(directory / "settings", ignore_errors=True)
    with TensorBoardWriter(directory / "results") as writer:
        writer.add_png("study", save_figure(plot_study(study), directory / "study.png"), 0)
    is_lower_better = {"converged": False, "accuracy": False, "held_out_error": True, "error": True}
    ranking = study.summary.sort_values(list(is_lower_better), ascending=list(is_lower_better.values()))
    for setting_index, row in ranking.head(MAX_TENSORBOARD_RUNS).iterrows():
        settings = study.settings[setting_index]
        run_name = ",".join(f"{factor}={settings[factor]}" for factor in study.varied_factors).replace(":", "_")
        with TensorBoardWriter(directory / "settings" / (run_name or "all")) as writer:
            epochs, (_, median, _) = compute_quartile_curves(study, [setting_index], point_count=100)
            for epoch, error in zip(epochs.tolist(), median.tolist(), strict=True):
                writer.add_scalar("error/median over the seeds", error, epoch)
            hyperparameters = {factor: settings[factor] for factor in study.varied_factors or settings}
            metrics = row.drop(list(settings)).astype(float).dropna().to_dict()
            writer.add_hyperparameters(hyperparameters, metrics, 0)
