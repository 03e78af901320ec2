"""Write a run's checkpoints, TensorBoard events and final results to its directory."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from bp_torch.io.data_files import write_csv, write_json
from bp_torch.nn.serialization import MODEL_FILENAME, save
from bp_torch.runs.directory import CHECKPOINT_FILENAME, HISTORY_FILENAME, METRICS_FILENAME
from bp_torch.runs.request import ResumeState, RunMetadata
from bp_torch.runs.resume_guard import ResumeGuard
from bp_torch.runs.task import Trainer
from bp_torch.training.checkpoint import save_checkpoint
from bp_torch.training.history import History
from bp_torch.training.logging.curves import CurveLogger, CurveSource
from bp_torch.training.logging.tensorboard_writer import TensorBoardWriter
from bp_torch.training.logging.throttle import Throttle

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The HParams table initially shows only five columns, so it gets only these settings and the user's overrides.
HPARAMS_SETTING_NAMES = ("hidden", "activation", "lr", "momentum", "batch_size")


def write_checkpoint(directory: Path, history: History, metadata: RunMetadata) -> None:
    """Write the checkpoint and history.csv to `directory`."""
    save_checkpoint(history, directory / CHECKPOINT_FILENAME, vars(metadata))
    validation_by_epoch = {result.epoch: (result.error, result.accuracy) for result in history.validation}
    split_name = metadata.eval_split_name
    header = ["epoch", "error", f"{split_name}_error", f"{split_name}_accuracy", *history.curves]
    rows = []
    for epoch, (error, *curve_values) in enumerate(zip(history.errors, *history.curves.values(), strict=True), 1):
        rows.append((epoch, error, *validation_by_epoch.get(epoch, (None, None)), *curve_values))
    write_csv(directory / HISTORY_FILENAME, header, rows)


class RunLogger:
    """The training callback that updates a run directory.

    `exit_stack` closes the event files. `resume_guard` is None for a new run.
    """

    def __init__(
        self,
        directory: Path,
        trainer: Trainer,
        metadata: RunMetadata,
        resume_guard: ResumeGuard | None,
        exit_stack: ExitStack,
    ) -> None:
        self.directory = directory
        self.trainer = trainer
        self.metadata = metadata
        self.resume_guard = resume_guard
        self.curve_logger = self._create_curve_logger(trainer.history, metadata, exit_stack)
        self.checkpoint_throttle = Throttle()

    def __call__(self, net: nn.Module, history: History) -> None:
        self.curve_logger(net, history)
        if history.stopped is None:  # `save_run` writes the final checkpoint, after the divergence check
            self.checkpoint_throttle(lambda: self._update_checkpoint(history))

    def _create_curve_logger(self, history: History, metadata: RunMetadata, exit_stack: ExitStack) -> CurveLogger:
        info = self.trainer.info
        source = CurveSource(info.error_name, info.eval_split_name, self.trainer.compute_diagnostics)
        return CurveLogger(self.directory, source, history.epochs, metadata.diagnostics, exit_stack)

    def _update_checkpoint(self, history: History) -> None:
        if not (self.resume_guard and self.resume_guard.is_checkpoint_degraded()):
            write_checkpoint(self.directory, history, self.metadata)

    def save_run(self, model: nn.Module, history: History, metrics: dict[str, Any]) -> None:
        """Write the final checkpoint, the model and metrics.json."""
        write_checkpoint(self.directory, history, self.metadata)
        save(model, self.directory / MODEL_FILENAME)
        write_json(self.directory / METRICS_FILENAME, metrics)
        if self.resume_guard:
            self.resume_guard.archive_backup()

    def restore_curves(self, resume_state: ResumeState) -> None:
        """Replace the curves of a failed resume with those of the checkpoint that it started from."""
        history = resume_state.history
        with ExitStack() as exit_stack:
            self._create_curve_logger(history, resume_state.metadata, exit_stack).log_errors(history)

    def log_results(self, metrics: dict[str, Any], summary_lines: list[str], figures: dict[str, "Figure"]) -> None:
        """Log the summary, the hyperparameters and the figures as a separate TensorBoard run.

        A server keeps the first hyperparameters that it reads for a run name, so each resume uses a new name and
        deletes the earlier results.
        """
        epoch = metrics["epochs"]
        logged_names = {*HPARAMS_SETTING_NAMES, *self.metadata.overrides}
        settings = {name: value for name, value in self.metadata.settings.items() if name in logged_names}
        with TensorBoardWriter(self._get_results_directory(self.metadata.resume_count)) as writer:
            writer.add_text("summary", summary_lines, epoch)
            writer.add_hyperparameters(settings, metrics, epoch)
            for name, figure in figures.items():
                from bp_torch.runs.logging.figures import save_figure  # imports matplotlib

                writer.add_png(name, save_figure(figure, self.directory / f"{name}.png"), epoch)
        for resume_count in range(self.metadata.resume_count):
            shutil.rmtree(self._get_results_directory(resume_count), ignore_errors=True)

    def _get_results_directory(self, resume_count: int) -> Path:
        return self.directory / (f"results-{resume_count + 1}" if resume_count else "results")
