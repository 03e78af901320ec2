"""Detect failed training, and restore a run's files after a failed resume."""

import shutil
from contextlib import suppress
from pathlib import Path

from torch import nn

from bp_torch.errors import InputError
from bp_torch.io.atomic import open_atomic
from bp_torch.nn.predictor import Predictor
from bp_torch.nn.serialization import MODEL_FILENAME, load
from bp_torch.runs.directory import CHECKPOINT_FILENAME, HISTORY_FILENAME, METRICS_FILENAME
from bp_torch.runs.task import Trainer

RUN_FILENAMES = (CHECKPOINT_FILENAME, MODEL_FILENAME, HISTORY_FILENAME, METRICS_FILENAME)
BACKUP_SUBDIRECTORY = ".backup"  # holds a copy of RUN_FILENAMES during a resume
PREVIOUS_SUBDIRECTORY = "previous"  # holds that copy after a successful resume

MIN_TRAINED_R2 = 0.05  # a model with a lower R² counts as untrained
DIVERGENCE_FACTOR = 5  # relative to the error of the untrained network


def has_reached_min_r2(trainer: Trainer) -> bool:
    return trainer.compute_r2(trainer.model) >= MIN_TRAINED_R2


def has_diverged(trainer: Trainer) -> bool:
    """Detect divergence without overflow: an error spike that left very large weights or dead units."""
    errors = trainer.history.errors
    if not errors or has_reached_min_r2(trainer):
        return False
    return max(errors) > DIVERGENCE_FACTOR * trainer.compute_untrained_error()


def mark_unusable(model: nn.Module, reason: str) -> None:
    """Record in a predictor that training failed, so that `predict` rejects it."""
    if isinstance(model, Predictor):
        model.metadata.unusable_reason = reason


def has_r2_halved(previous_r2: float, current_r2: float) -> bool:
    return previous_r2 >= MIN_TRAINED_R2 and current_r2 < previous_r2 / 2


class ResumeGuard:
    """Backs up a run's files before a resume, and detects when the resume degrades the model."""

    def __init__(self, directory: Path, trainer: Trainer) -> None:
        self.directory = directory
        self.backup_directory = directory / BACKUP_SUBDIRECTORY
        self.trainer = trainer
        self.initial_epoch_count = trainer.history.epochs
        self.initial_restart_count = trainer.history.restarts
        self.checkpoint_r2 = trainer.compute_r2(trainer.copy_latest_model())
        self.saved_model: nn.Module | None = None
        self.saved_model_r2 = 0.0
        with suppress(InputError):  # a killed run has no model file, and the resume replaces a corrupt one
            self.saved_model = load(directory)
            self.saved_model_r2 = trainer.compute_r2(self.saved_model)
        self._create_backup()

    def is_checkpoint_degraded(self) -> bool:
        """Return whether the latest weights have less than half of the checkpoint's R², unless after a restart."""
        if self.trainer.history.restarts > self.initial_restart_count:
            return False
        return has_r2_halved(self.checkpoint_r2, self.trainer.compute_r2(self.trainer.copy_latest_model()))

    def is_model_degraded(self) -> bool:
        """Return whether the final model has less than half of the saved model's R²."""
        return has_r2_halved(self.saved_model_r2, self.trainer.compute_r2(self.trainer.model))

    def restore_backup(self) -> None:
        """Restore the run's files by renaming, which also works on a full disk."""
        self._move_backup(self.directory)

    def archive_backup(self) -> None:
        """After a successful resume, move the backup to `previous/`, or delete it if no epoch was run."""
        if self.trainer.history.epochs != self.initial_epoch_count:
            previous_directory = self.directory / PREVIOUS_SUBDIRECTORY
            shutil.rmtree(previous_directory, ignore_errors=True)
            previous_directory.mkdir(exist_ok=True)
            self._move_backup(previous_directory)
        shutil.rmtree(self.backup_directory, ignore_errors=True)

    def _create_backup(self) -> None:
        for filename in RUN_FILENAMES:
            path = self.directory / filename
            if path.exists():
                with path.open("rb") as source, open_atomic(self.backup_directory / filename) as destination:
                    shutil.copyfileobj(source, destination)

    def _move_backup(self, destination: Path) -> None:
        for filename in RUN_FILENAMES:
            with suppress(FileNotFoundError):
                (self.backup_directory / filename).replace(destination / filename)
        shutil.rmtree(self.backup_directory, ignore_errors=True)
