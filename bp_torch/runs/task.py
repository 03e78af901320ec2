"""The protocols that an application implements.

An application is a package with an `application.py`, whose `load(data, overrides, resume_state)` returns a `Task`.
The task provides default settings and, once the settings are resolved, creates a `Trainer`, which `run.py` drives.
For inputs with targets, `supervised.py` and `trainer.py` implement both protocols, and an application overrides
only the methods that differ.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import torch
from torch import nn

from bp_torch.runs.settings import Settings
from bp_torch.settings import SettingsGroup
from bp_torch.training.fit import Callback
from bp_torch.training.history import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class EvaluationResult(NamedTuple):
    """Entries of metrics.json, the matching lines of the printed summary, and tables and figures by name."""

    metrics: dict[str, Any]
    summary_lines: list[str]
    tables: Mapping[str, "DataFrame"] = {}
    figures: Mapping[str, "Figure"] = {}

    def __or__(self, other: "EvaluationResult") -> "EvaluationResult":
        return EvaluationResult(
            self.metrics | other.metrics,
            self.summary_lines + other.summary_lines,
            {**self.tables, **other.tables},
            {**self.figures, **other.figures},
        )


class TrainingInfo(NamedTuple):
    """The details of a training run that the console, the curves and the summary display."""

    device: torch.device
    description: list[str]  # the lines that are printed before training starts
    error_name: str  # such as "mean cross-entropy"
    training_data_description: str  # such as "the augmented training samples"
    eval_split_name: str  # the split that is evaluated during training: "validation" or "test"


class Trainer(Protocol):
    """Trains one model. The constructor validates the settings and has no side effects."""

    model: nn.Module
    info: TrainingInfo

    @property
    def history(self) -> History:
        """The history of the epochs run so far."""

    def train(self, callbacks: Sequence[Callback]) -> History:
        """Train until a stopping criterion is met or Ctrl-C is pressed."""

    def refit(self) -> None:
        """After training, optionally replace `model` by a copy that is also trained on the held-out samples.

        `history`, and thus the checkpoint, is unchanged.
        """

    def compute_diagnostics(self, epochs: int) -> dict[str, float]:
        """Return the scalars that TensorBoard shows beside the errors, after `epochs` epochs."""

    def copy_latest_model(self) -> nn.Module:
        """Return a copy of the model with the latest weights, which a resume continues from, not the best ones."""

    def compute_r2(self, model: nn.Module) -> float:
        """Return the R² on the training data of `model`, which is the current model or an earlier version."""

    def compute_untrained_error(self) -> float:
        """Return the error of one epoch with the initial weights and no updates."""

    def evaluate(self, with_figures: bool) -> EvaluationResult:
        """Return the test metrics and tables of the trained model and, if `with_figures` is set, its figures."""


class Task(Protocol):
    """A dataset with its default settings."""

    name: str
    notes: list[str]  # messages about loading and preprocessing
    load_errors: list[str]  # one message for each file that could not be read
    max_divergence_retries: ClassVar[int]  # restarts with a lower learning rate, if the default one diverges

    @property
    def application_settings(self) -> SettingsGroup:
        """The settings that are specific to the task's application."""

    def get_setting_names(self) -> list[str]:
        """Return the names of all settings that apply to the task, including `application_settings`."""

    def choose_defaults(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Return defaults for the settings that are not in `overrides`, and messages on how they were chosen."""

    def compute_checksum(self) -> int:
        """Return a checksum of the data, with which a resume detects changes."""

    def create_trainer(self, settings: Settings, resume: History | None) -> Trainer:
        """Return a trainer, which continues from the history `resume` if that is not None."""
