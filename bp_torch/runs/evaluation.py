"""The result of `evaluate`, and the files that it writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from bp_torch.io.data_files import write_json, write_table
from bp_torch.runs.directory import METRICS_FILENAME
from bp_torch.runs.task import EvaluationResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass
class Evaluation:
    """The result of `evaluate`. `print(evaluation)` prints the same summary as the command.

    Attributes:
        metrics: The scores, under the keys that `train` gives its test scores.
        summary: The lines of the printed summary.
        tables: The result tables by name. `held_out` has each sample's target and prediction.
        figures: The Matplotlib figures by name.
        notes: Messages about how the data was loaded.
        load_errors: One message for each image that could not be read. Such an image counts as misclassified.
    """

    metrics: dict[str, Any]
    summary: list[str]
    tables: dict[str, "DataFrame"] = field(default_factory=dict)
    figures: dict[str, "Figure"] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    load_errors: list[str] = field(default_factory=list)

    @classmethod
    def from_result(cls, result: EvaluationResult, notes: Sequence[str] = (), load_errors: Sequence[str] = ()) -> Self:
        """Internal: build an evaluation from an application's result."""
        tables, figures = dict(result.tables), dict(result.figures)
        return cls(result.metrics, result.summary_lines, tables, figures, list(notes), list(load_errors))

    def __str__(self) -> str:
        return "\n".join(self.summary)


def write_evaluation(evaluation: Evaluation, directory: Path) -> None:
    """Write metrics.json, each table as CSV and each figure as PNG."""
    from bp_torch.runs.logging.figures import save_figure  # imports matplotlib

    write_json(directory / METRICS_FILENAME, evaluation.metrics)
    for name, table in evaluation.tables.items():
        write_table(directory / f"{name}.csv", table)
    for name, figure in evaluation.figures.items():
        save_figure(figure, directory / f"{name}.png")
