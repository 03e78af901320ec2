"""Log a run's learning curves to TensorBoard.

TensorBoard plots the same tag of several runs in one chart, so the training curves and the validation or test
curves are separate runs. Its first page expands the first two tag groups in alphabetical order, which are "error"
and "learning".
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from torch import nn

from bp_torch.training.history import History
from bp_torch.training.logging.tensorboard_writer import TensorBoardWriter
from bp_torch.training.logging.throttle import Throttle

ERROR_POINTS_PER_OCTAVE = 64
DIAGNOSTIC_POINTS_PER_OCTAVE = 8  # fewer, because each point costs a pass over the probe samples


def is_point_logged(point_number: int, points_per_octave: int = ERROR_POINTS_PER_OCTAVE) -> bool:
    """Subsample a long curve: log every point at first, then `points_per_octave` each time its length doubles."""
    stride = 1
    while 2 * stride * points_per_octave <= point_number:
        stride *= 2
    return point_number % stride == 0


class CurveSource(NamedTuple):
    """The names of a run's curves, and the function that computes its diagnostics."""

    error_name: str  # such as "mean cross-entropy"
    eval_split_name: str  # "validation" or "test"
    compute_diagnostics: Callable[[int], dict[str, float]]  # takes the number of completed epochs


class CurveLogger:
    """A callback that logs errors, diagnostics and weight histograms. `exit_stack` closes the event files.

    `diagnostics` holds the (epoch, value) points of the `completed_epochs`, and is extended in place. A resumed run
    logs all points again, because the last events before a kill may not have been flushed.
    """

    def __init__(
        self,
        directory: Path,
        source: CurveSource,
        completed_epochs: int,
        diagnostics: dict[str, list[tuple[int, float]]],
        exit_stack: ExitStack,
    ) -> None:
        self.directory = directory
        self.source = source
        self.diagnostics = diagnostics
        self.exit_stack = exit_stack
        self.error_tag = f"error/{source.error_name}"
        self.train_writer = self._open_writer("training")
        self.eval_writer: TensorBoardWriter | None = None  # opened at the first validation result
        self.logged_epoch_count = 0
        self.logged_validation_count = 0
        self.logged_stage_count = 0
        self.callback_count = 0
        self.error_throttle = Throttle()
        self.histogram_throttle = Throttle()

        self.train_writer.add_multiline_chart("gradient sizes", "learning/size of gradient.*")
        for name, points in diagnostics.items():
            points[:] = [(epoch, value) for epoch, value in points if epoch <= completed_epochs]
            for epoch, value in points:
                self.train_writer.add_scalar(f"learning/{name}", value, epoch)
        if completed_epochs == 0 and not any(diagnostics.values()):
            self._record_diagnostics(0)

    def __call__(self, net: nn.Module, history: History) -> None:
        is_finished = history.stopped is not None
        self.callback_count += 1
        if is_point_logged(self.callback_count, DIAGNOSTIC_POINTS_PER_OCTAVE) or is_finished:
            self._record_diagnostics(history.epochs)
        self.histogram_throttle(lambda: self.train_writer.add_weight_histograms(net, history.epochs), force=is_finished)
        self.error_throttle(lambda: self.log_errors(history), force=is_finished)

    def log_errors(self, history: History) -> None:
        """Log the entries that `history` gained since the last call. The final point is always logged."""
        for epoch in range(self.logged_epoch_count + 1, history.epochs + 1):
            if is_point_logged(epoch) or (history.stopped and epoch == history.epochs):
                self.train_writer.add_scalar(self.error_tag, history.errors[epoch - 1], epoch)
                for name, values in history.curves.items():
                    self.train_writer.add_scalar(f"learning/{name.replace('_', ' ')}", values[epoch - 1], epoch)
        for stage in history.stages[self.logged_stage_count :]:
            self.train_writer.add_scalar("learning/hidden units", stage.hidden, stage.epoch)
        self.train_writer.flush()
        if history.validation:
            self._log_validation_results(history)
        self.logged_epoch_count = history.epochs
        self.logged_stage_count = len(history.stages)

    def _open_writer(self, run_name: str) -> TensorBoardWriter:
        return self.exit_stack.enter_context(TensorBoardWriter(self.directory / run_name))

    def _record_diagnostics(self, epoch: int) -> None:
        for name, value in self.source.compute_diagnostics(epoch).items():
            points = self.diagnostics.setdefault(name, [])
            if not points or points[-1][0] < epoch:
                points.append((epoch, value))
                self.train_writer.add_scalar(f"learning/{name}", value, epoch)

    def _log_validation_results(self, history: History) -> None:
        if self.eval_writer is None:
            self.eval_writer = self._open_writer(self.source.eval_split_name)
        validation_count = len(history.validation)
        for point_number in range(self.logged_validation_count + 1, validation_count + 1):
            if is_point_logged(point_number) or (history.stopped and point_number == validation_count):
                result = history.validation[point_number - 1]
                self.eval_writer.add_scalar(self.error_tag, result.error, result.epoch)
                if result.accuracy is not None:
                    self.eval_writer.add_scalar("learning/accuracy", result.accuracy, result.epoch)
        self.eval_writer.flush()
        self.logged_validation_count = validation_count
