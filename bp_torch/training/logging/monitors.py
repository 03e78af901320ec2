"""Create the read-only callbacks behind the `log_dir` and `progress` arguments of `fit`."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path

from torch import nn

from bp_torch.engines.autograd import AutogradEngine
from bp_torch.errors import InputError, require
from bp_torch.training.diagnostics import (
    compute_probe_diagnostics,
    compute_rate_diagnostic,
    format_error_name,
    select_probe_samples,
)
from bp_torch.training.history import History
from bp_torch.training.logging.batch_statistics import BatchStatistics
from bp_torch.training.loop import TrainingLoop

Monitor = Callable[[nn.Module, History], None]


def open_monitors(
    loop: TrainingLoop, history: History, log_dir: str | Path | None, progress: bool, exit_stack: ExitStack
) -> list[Monitor]:
    """Return the monitors that the arguments request. `exit_stack` closes them."""
    require(isinstance(log_dir, str | PathLike | None), f"log_dir must be a path or None, got {log_dir!r}")
    monitors = []
    if log_dir is not None:
        monitors.append(_open_curve_logger(loop, history, Path(log_dir), exit_stack))
    if progress:
        monitors.append(_open_progress_bar(loop, history, exit_stack))
    return monitors


def _open_curve_logger(loop: TrainingLoop, history: History, directory: Path, exit_stack: ExitStack) -> Monitor:
    from bp_torch.training.logging.curves import CurveLogger, CurveSource  # imports TensorBoard

    loss = loop.engine.algorithm.loss
    compute_net_diagnostics: Callable[[], dict[str, float]]
    if isinstance(loop.engine, AutogradEngine):
        statistics = BatchStatistics(loop.net)
        loop.engine.batch_callbacks.append(statistics.record_batch)
        compute_net_diagnostics = statistics.compute_diagnostics
    else:
        compute_net_diagnostics = partial(compute_probe_diagnostics, loop.net, loss, select_probe_samples(loop.samples))

    def compute_diagnostics(epoch_count: int) -> dict[str, float]:
        return compute_rate_diagnostic(loop, epoch_count) | compute_net_diagnostics()

    source = CurveSource(format_error_name(loop.settings.error, loss), "validation", compute_diagnostics)
    try:
        return CurveLogger(directory, source, history.epochs, history.diagnostics, exit_stack)
    except OSError as error:
        raise InputError(f"cannot write to log_dir {directory}: {error.strerror}") from error


def _open_progress_bar(loop: TrainingLoop, history: History, exit_stack: ExitStack) -> Monitor:
    from bp_torch.training.logging.progress_bar import FitProgressBar  # imports tqdm

    bar = exit_stack.enter_context(FitProgressBar(history.epochs, loop.settings.epochs, loop.count_batches()))
    if isinstance(loop.engine, AutogradEngine):
        loop.engine.batch_callbacks.append(bar.record_batch)
    return bar
