"""`fit`: train one network."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bp_torch.devices import disable_autocast
from bp_torch.engines.autograd import AutogradEngine
from bp_torch.engines.base import State, move_state
from bp_torch.errors import InputError, require
from bp_torch.settings import document_settings
from bp_torch.training.algorithm import resolve_fit_settings
from bp_torch.training.data import TrainingData, prepare_data
from bp_torch.training.history import History
from bp_torch.training.loaders.arguments import FitData, create_loop
from bp_torch.training.logging.monitors import open_monitors
from bp_torch.training.loop import TrainingLoop
from bp_torch.training.progress import Progress, StopReason
from bp_torch.training.settings import FitSettings

Callback = Callable[[nn.Module, History], None]


@document_settings(FitSettings)
def fit(
    net: nn.Module,
    inputs: Any,
    targets: Any = None,
    *,
    sample_weight: Any = None,
    class_weight: Any = None,
    validation: Any = None,
    callbacks: Sequence[Callback] = (),
    resume: History | None = None,
    log_dir: str | Path | None = None,
    progress: bool = False,
    **settings: Any,
) -> History:
    """Train `net` in place by back-propagation, on its device and in its dtype.

    `net` is in evaluation mode in the callbacks and after the call, so dropout does not affect its predictions.
    Ctrl-C ends training early and returns the history up to the last completed epoch.

    Args:
        net: Any `nn.Module` with trainable parameters.
        inputs: A tensor, an array, a DataFrame or nested lists of shape (N, ...); or a `Dataset` or a `DataLoader`
            that yields `(inputs, targets)` or `(inputs, targets, sample_weight)`. It is not normalized.
        targets: A vector of N integer class labels, or one float per sample and output. Omit it for a `Dataset` or a
            `DataLoader`.
        sample_weight: A factor on the error of each sample, of shape (N,) or (N, 1). It is not normalized.
        class_weight: `"balanced"`, or a factor on the errors of each class.
        validation: The validation set, as `(inputs, targets)`, `(inputs, targets, sample_weight)`, a `Dataset` or a
            `DataLoader`.
        callbacks: Functions `callback(net, history)`. They are called at the interval `every`, and once more at the
            end with `history.stopped` set.
        resume: The history of an earlier call. Training continues exactly where that call stopped.
        log_dir: A directory for TensorBoard's event files. The curves of this history replace any earlier ones there.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The training history. Pass it as `resume` to continue training.

    Raises:
        InputError: If the data does not match `net`, or a setting is invalid or would be ignored.
    """
    data = FitData(inputs, targets, sample_weight, class_weight, validation)
    runner = FitRunner(create_loop(net, data, settings, first_epoch=resume.epochs if resume else 0), resume)
    with disable_autocast(), ExitStack() as exit_stack:
        return runner.run(callbacks, open_monitors(runner.loop, runner.history, log_dir, progress, exit_stack))


def prepare_fit(
    net: nn.Module,
    inputs: Any,
    targets: Any,
    *,
    sample_weight: Any = None,
    class_weight: Any = None,
    validation: Any = None,
    **settings: Any,
) -> tuple[FitSettings, TrainingData]:
    """Validate the arguments of `fit`, and return the resolved settings and the converted data."""
    fit_settings = resolve_fit_settings(settings)
    data = prepare_data(net, inputs, targets, fit_settings.code, class_weight, validation, sample_weight)
    return fit_settings, data


class FitRunner:
    """Runs a `TrainingLoop` of one network, whose index in every per-network array is 0, and records its history.

    The constructor validates `resume` and does not modify the network.
    """

    def __init__(self, loop: TrainingLoop, resume: History | None = None) -> None:
        self.loop = loop
        self.history = resume.copy_for_resume() if resume else History()
        self.history.engine = loop.engine.name
        self.history.graphs = False
        if resume and resume.progress:
            validate_resume(resume, loop.engine.create_state(loop.net))
            _validate_resumed_weight_decay(resume, loop.settings.weight_decay)
            self.history.progress = _restore_progress(resume.progress, resume.errors, loop)
        else:
            self.history.progress = Progress.from_initial_state(loop.create_initial_state(loop.net), network_count=1)

    def write_latest_weights(self, net: nn.Module) -> None:
        """Write the weights from which a resume would continue into `net`, a copy of the network."""
        assert self.history.progress is not None
        self.loop.engine.write_weights(self.history.progress.state, net)

    def run(self, callbacks: Sequence[Callback] = (), monitors: Sequence[Callback] = ()) -> History:
        """Train until a stopping condition holds or Ctrl-C is pressed, and leave the network in evaluation mode.

        `monitors` are read-only callbacks. They follow each engine call, so they do not shorten those calls.
        """
        loop, history, net = self.loop, self.history, self.loop.net
        assert history.progress is not None
        progress = history.progress
        start_time = time.perf_counter() - history.seconds
        net.eval()  # for the callbacks; an engine enables training mode only while it runs an epoch
        try:
            while self._is_active(progress):
                progress, results = loop.run_epochs(progress, has_callbacks=bool(callbacks))
                history.record(progress, results)
                history.graphs = loop.engine.has_replayed_graphs
                if monitors:
                    self._run_callbacks(monitors, progress)
                if callbacks and results.is_validation_epoch and self._is_active(progress):
                    history.seconds = time.perf_counter() - start_time
                    progress = self._run_callbacks(callbacks, progress)
            history.stopped = progress.get_stop_reason(0)
        except KeyboardInterrupt:  # roll back to the last completely recorded epoch
            progress = history.progress
            history.stopped = "interrupted"
            history.truncate(int(progress.epochs[0]))

        if progress.epochs[0] or isinstance(loop.engine, AutogradEngine):  # that engine trains the module itself
            loop.engine.write_weights(progress.selected_state, net)
        net.eval()  # a callback may have changed the mode
        history.best_epoch = int(progress.selected_epoch[0]) or None
        history.seconds = time.perf_counter() - start_time
        for callback in (*monitors, *callbacks):
            callback(net, history)
        return history

    def _is_active(self, progress: Progress) -> bool:
        return bool(self.loop.get_active_mask(progress)[0])

    def _run_callbacks(self, callbacks: Sequence[Callback], progress: Progress) -> Progress:
        """Call each callback on the current weights, and return `progress` with any changes that they made to them."""
        engine, net = self.loop.engine, self.loop.net
        engine.write_weights(progress.state, net)
        for callback in callbacks:
            callback(net, self.history)
        return replace(progress, state=progress.state | engine.read_weights(net))


def validate_resume(resume: History, initial_state: State) -> None:
    """Raise `InputError` if `resume` diverged, or if its state lacks a tensor like one of `initial_state`."""
    assert resume.progress is not None
    require(
        resume.stopped != "diverged",
        "cannot resume: that run diverged, so its weights are unusable; start a new run with a lower lr",
    )
    for name, expected in initial_state.items():
        actual = resume.progress.state.get(name)
        if actual is None:
            mismatch = "is missing"
        elif actual.shape != expected.shape:
            mismatch = f"has shape {tuple(actual.shape)}, expected {tuple(expected.shape)}"
        elif actual.dtype != expected.dtype:
            mismatch = f"has dtype {actual.dtype}, expected {expected.dtype}"
        else:
            continue
        raise InputError(
            f"cannot resume: state[{name!r}] {mismatch}; "
            "use the same network, dtype, optimizer and engine as the earlier run"
        )


def _validate_resumed_weight_decay(resume: History, weight_decay: float | str) -> None:
    was_bayesian = "effective_weights" in resume.curves
    require(
        was_bayesian == (weight_decay == "auto") or not resume.errors,
        f"cannot resume with weight_decay={weight_decay!r}: weight_decay cannot change to or from auto; "
        "use the earlier value, or omit resume",
    )


def _restore_progress(saved: Progress, errors: list[float], loop: TrainingLoop) -> Progress:
    """Move `saved` to the device of `loop`, and clear its stop reason unless that holds under the new settings."""
    stop_reason = StopReason.NOT_STOPPED
    if errors and errors[-1] < loop.goal[0]:
        stop_reason = StopReason.GOAL
    elif saved.stop_reason[0] == StopReason.PATIENCE and loop.patience:
        epochs_without_improvement = saved.epochs[0] - saved.last_improvement_epoch[0]
        if epochs_without_improvement >= loop.patience and saved.restart_count[0] >= loop.settings.restarts:
            stop_reason = StopReason.PATIENCE
    device = loop.samples.inputs.device
    return replace(
        saved,
        state=move_state(device, saved.state),
        best_state=move_state(device, saved.best_state),
        stop_reason=np.array([stop_reason]),
    )
