"""The record of a training run."""

import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from bp_torch.engines.base import State
from bp_torch.training.loop import EpochResults
from bp_torch.training.progress import Progress


class ValidationResult(NamedTuple):
    """The metrics on the validation samples after one epoch.

    Attributes:
        epoch: The epoch number, counted from 1.
        error: The validation error.
        accuracy: The fraction of correct predictions, or `None` for regression.
    """

    epoch: int
    error: float
    accuracy: float | None


class Stage(NamedTuple):
    """The result of one hidden layer size that `grow` or `prune` trained.

    Attributes:
        hidden: The number of units in the last hidden layer.
        epoch: The last epoch of this stage, counted over all stages.
        error: The training error of the selected weights.
        validation_error: Their validation error, or `None` without validation samples.
        accuracy: Their validation accuracy, or `None` for regression or without validation samples.
        kept: Whether this size was accepted.
    """

    hidden: int
    epoch: int
    error: float
    validation_error: float | None
    accuracy: float | None
    kept: bool


@dataclass
class History:
    """The record of a training run, as `fit`, `grow` and `prune` return it and pass it to callbacks.

    Attributes:
        errors: The training error of each epoch.
        validation: One named tuple `(epoch, error, accuracy)` for each epoch that was validated.
        curves: The per-epoch values that the update rule reports, by name, such as `"mu"` for `lm`.
        stopped: The reason that training ended: `"goal"`, `"epochs"`, `"patience"`, `"diverged"` or
            `"interrupted"`. It is `None` during training.
        engine: The name of the engine that ran.
        graphs: Whether any CUDA graph was replayed.
        restarts: The number of restarts from new initial weights.
        best_epoch: The epoch whose weights were restored at the end, or `None` if no weights were restored.
        seconds: The training time, including that of the runs that this one resumed.
        stages: For `grow` and `prune`, one named tuple `(hidden, epoch, error, validation_error, accuracy, kept)`
            for each size that was trained.
        resume_state: Internal: the tensors that resume the last accepted stage, or an ensemble.
        progress: Internal: the engine state and the counters from which `fit(resume=...)` continues.
        diagnostics: Internal: the (epoch, value) points that `fit(log_dir=...)` logs again on a resume, by name.
    """

    errors: list[float] = field(default_factory=list, repr=False)
    validation: list[ValidationResult] = field(default_factory=list, repr=False)
    curves: dict[str, list[float]] = field(default_factory=dict, repr=False)
    stopped: str | None = None
    engine: str = ""
    graphs: bool = False
    restarts: int = 0
    best_epoch: int | None = None
    seconds: float = 0.0
    stages: list[Stage] = field(default_factory=list, repr=False)
    resume_state: State | None = field(default=None, repr=False, compare=False)
    progress: Progress | None = field(default=None, repr=False, compare=False)
    diagnostics: dict[str, list[tuple[int, float]]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def epochs(self) -> int:
        """The number of completed epochs."""
        return len(self.errors)

    @property
    def error(self) -> float | None:
        """The training error at `best_epoch` if that is set, else at the last epoch; `None` before the first epoch."""
        return self._get_selected_value(self.errors)

    @property
    def effective_weights(self) -> float | None:
        """The effective number of weights at the same epoch as `error`; `None` without Bayesian regularization."""
        return self._get_selected_value(self.curves.get("effective_weights", []))

    def _get_selected_value(self, values_per_epoch: list[float]) -> float | None:
        if not values_per_epoch:
            return None
        return values_per_epoch[(self.best_epoch or self.epochs) - 1]

    def record(self, progress: Progress, results: EpochResults) -> None:
        """Internal: append newly completed epochs.

        Args:
            progress: The progress of the network after those epochs.
            results: Their errors, curves and validation metrics.
        """
        errors = results.errors[0]
        self.errors += errors[~np.isnan(errors)].tolist()
        for name, values in results.curves.items():
            self.curves.setdefault(name, []).extend(values)
        last_validated_epoch = self.validation[-1].epoch if self.validation else 0
        if results.metrics and self.epochs > last_validated_epoch:
            error, accuracy = float(results.metrics.error[0]), float(results.metrics.accuracy[0])
            self.validation.append(ValidationResult(self.epochs, error, None if np.isnan(accuracy) else accuracy))
        self.restarts = int(progress.restart_count[0])
        self.progress = progress

    def copy_for_resume(self) -> Self:
        """Internal: create the history that a resumed run extends.

        Returns:
            A copy with its own `errors`, `validation` and `curves`, and with `stopped` and `best_epoch` cleared.
        """
        history = replace(self, stopped=None, best_epoch=None, diagnostics=copy.deepcopy(self.diagnostics))
        history.truncate(self.epochs)  # removes nothing, but copies the lists
        return history

    def truncate(self, epoch_count: int) -> None:
        """Internal: discard the errors, curves and validation results of the later epochs.

        Args:
            epoch_count: The number of epochs to keep.
        """
        self.errors = self.errors[:epoch_count]
        self.curves = {name: values[:epoch_count] for name, values in self.curves.items()}
        self.validation = [result for result in self.validation if result.epoch <= epoch_count]
