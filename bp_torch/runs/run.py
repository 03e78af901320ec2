"""Run a task: resolve the settings, open the run directory, train, evaluate and write the results."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from bp_torch.devices import disable_autocast
from bp_torch.errors import require
from bp_torch.io.data_files import write_table
from bp_torch.runs.directory import create_run_directory
from bp_torch.runs.logging.console import print_message
from bp_torch.runs.logging.summary import format_results_hint, format_resume_hint, summarize_training
from bp_torch.runs.request import ResumeState, RunMetadata, RunRequest
from bp_torch.runs.resume_guard import ResumeGuard, has_diverged, has_reached_min_r2, mark_unusable
from bp_torch.runs.settings import Settings, resolve_settings
from bp_torch.runs.task import Task, Trainer, TrainingInfo
from bp_torch.settings import format_flag
from bp_torch.training.algorithm import get_rule
from bp_torch.training.fit import Callback
from bp_torch.training.history import History
from bp_torch.training.logging.progress_bar import ProgressBar

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from bp_torch.runs.logging.run_logger import RunLogger

RETRY_LR_DIVISOR = 5


@dataclass
class Run:
    """The result of `train`. `print(run)` prints the same summary as the command.

    Attributes:
        model: The trained model, on the CPU. For characters and tables it is a `Predictor`.
        history: The error of each epoch, the validation results and the reason why training stopped.
        metrics: The settings and the results, with the keys of `metrics.json`. Where a setting and a result have
            the same name, as `epochs` does, the value is the result.
        notes: Messages about how the data was loaded and how the settings were chosen.
        summary: The lines of the printed summary.
        directory: The run directory, or `None` if nothing was written.
        load_errors: One message for each input file that could not be read and was skipped.
        tables: The result tables by name. The run directory holds each as a CSV file.
    """

    model: nn.Module
    history: History
    metrics: dict[str, Any]
    notes: list[str]
    summary: list[str]
    directory: Path | None = None
    load_errors: list[str] = field(default_factory=list)
    tables: dict[str, "DataFrame"] = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join(self.summary)


def resolve_run_settings(task: Task, request: RunRequest) -> tuple[Settings, list[str]]:
    """Return the settings of a run, and messages on how they were chosen."""
    if request.resume_state:
        return resolve_settings(request.overrides, request.resume_state.metadata.settings), []
    defaults, notes = task.choose_defaults(request.overrides)
    return resolve_settings(request.overrides, defaults), notes


def reject_inapplicable_settings(task: Task, request: RunRequest) -> None:
    """Raise `InputError` if `request` overrides a setting that `task` does not use."""
    setting_names = task.get_setting_names()
    for name, value in request.overrides.items():
        is_unset = value is None or (isinstance(value, tuple | list) and not value)
        require(is_unset or name in setting_names, f"{format_flag(name)} does not apply to {task.name}; omit it")


@disable_autocast()
def run_task(task: Task, request: RunRequest, location: str | None, verbose: bool) -> Run:
    """Train and evaluate `task`. `location` is the task name or the path from which a resume reloads the data."""
    reject_inapplicable_settings(task, request)
    if verbose:
        print_message(*task.notes, *(f"error: {message}" for message in task.load_errors))
    settings, notes = resolve_run_settings(task, request)
    checksum = task.compute_checksum()
    resume_state = request.resume_state
    if resume_state:
        _validate_checksum(checksum, resume_state)
    max_retries = _get_max_retries(task, request, settings)
    trainer = task.create_trainer(settings, resume_state.history if resume_state else None)
    notes += trainer.info.description
    if verbose:
        print_message(*notes)

    with ExitStack() as exit_stack:
        metadata = _build_metadata(task, request, settings, location, checksum, trainer)
        directory = _open_run_directory(task, request, trainer, metadata, exit_stack)
        resume_guard = ResumeGuard(resume_state.directory, trainer) if resume_state else None
        logger = _create_logger(directory, trainer, metadata, resume_guard, exit_stack)
        _train_model(trainer, settings, logger, verbose)

        for _ in range(max_retries):
            if trainer.history.stopped != "diverged":
                break
            lr = settings.fit.lr / RETRY_LR_DIVISOR
            notes.append(f"Training diverged with lr={settings.fit.lr:g}; restarting with lr={lr:g}.")
            if verbose:
                print_message(notes[-1])
            settings = replace(settings, fit=replace(settings.fit, lr=lr))
            request = replace(request, overrides=request.overrides | {"lr": lr})  # a resume must keep this lr
            trainer = task.create_trainer(settings, None)
            metadata = _build_metadata(task, request, settings, location, checksum, trainer)
            logger = _create_logger(directory, trainer, metadata, None, exit_stack)
            _train_model(trainer, settings, logger, verbose)

        run = Run(
            model=trainer.model,
            history=trainer.history,
            metrics={"data": location or task.name} | metadata.settings,
            notes=task.notes + notes,
            summary=[],
            directory=directory,
            load_errors=task.load_errors,
        )
        if logger and resume_state and resume_guard and _has_resume_failed(run.history, resume_guard):
            _roll_back_resume(run, trainer, settings, resume_guard)
            logger.restore_curves(resume_state)
        else:
            _finalize_run(run, trainer, settings, logger)
    return run


def _validate_checksum(checksum: int, resume_state: ResumeState) -> None:
    expected_checksum = resume_state.metadata.checksum
    require(
        checksum == expected_checksum,
        f"the data has changed since {resume_state.directory} was trained: checksum {checksum:08x}, "
        f"expected {expected_checksum:08x}; restore the data, or start a new run",
    )


def _get_max_retries(task: Task, request: RunRequest, settings: Settings) -> int:
    """Return how often a diverged run may restart. Only a new run with the default learning rate may."""
    uses_lr = "lr" not in get_rule(settings.fit.optimizer).unused_settings
    if request.resume_state or "lr" in request.overrides or not uses_lr:
        return 0
    return task.max_divergence_retries


def _build_metadata(
    task: Task, request: RunRequest, settings: Settings, location: str | None, checksum: int, trainer: Trainer
) -> RunMetadata:
    """Return the checkpoint metadata. On a resume with another evaluation split, also clear its old results."""
    flag_values = settings.get_flag_values() | task.application_settings.get_flag_values()
    flag_values["finetune"] = request.overrides.get("finetune")
    task_settings = request.serialize_settings({name: flag_values[name] for name in task.get_setting_names()})
    overrides = request.serialize_settings(request.overrides)
    metadata = RunMetadata(location, overrides, task_settings, checksum, trainer.info.eval_split_name)
    if not request.resume_state:
        return metadata

    previous = request.resume_state.metadata
    if previous.eval_split_name != metadata.eval_split_name:
        trainer.history.validation = []
    return replace(
        metadata,
        diagnostics=copy.deepcopy(previous.diagnostics),
        resume_count=previous.resume_count + 1,
        loader_version=previous.loader_version,
    )


def _open_run_directory(
    task: Task, request: RunRequest, trainer: Trainer, metadata: RunMetadata, exit_stack: ExitStack
) -> Path | None:
    """Return the locked run directory, or None if the run writes no files."""
    if request.output_directory is None and not request.resume_state:
        return None
    schedule = request.overrides.get("schedule")
    require(
        not callable(schedule),
        f"schedule={schedule!r} is a function, which a run directory cannot store; pass the name of a schedule",
    )
    if request.resume_state:
        return request.resume_state.directory
    from bp_torch.runs.logging.run_logger import write_checkpoint  # imports TensorBoard

    def write_initial_checkpoint(directory: Path) -> None:
        write_checkpoint(directory, trainer.history, metadata)

    return exit_stack.enter_context(
        create_run_directory(str(request.output_directory), task.name, write_initial_checkpoint)
    )


def _create_logger(
    directory: Path | None,
    trainer: Trainer,
    metadata: RunMetadata,
    resume_guard: ResumeGuard | None,
    exit_stack: ExitStack,
) -> "RunLogger | None":
    if directory is None:
        return None
    from bp_torch.runs.logging.run_logger import RunLogger  # imports TensorBoard

    return RunLogger(directory, trainer, metadata, resume_guard, exit_stack)


def _train_model(trainer: Trainer, settings: Settings, logger: "RunLogger | None", verbose: bool) -> None:
    """Train until a stopping criterion is met, record divergence without overflow in the history, and refit."""
    callbacks: list[Callback] = [logger] if logger else []
    with ExitStack() as exit_stack:
        if verbose:
            total_epochs = None if settings.network.is_resizing else settings.fit.epochs
            callbacks.append(exit_stack.enter_context(ProgressBar(total_epochs)))
        history = trainer.train(callbacks)
    if history.stopped != "interrupted" and has_diverged(trainer):
        history.stopped = "diverged"
    if history.epochs and history.stopped not in ("diverged", "interrupted"):
        try:
            trainer.refit()
        except KeyboardInterrupt:  # a resume has no epochs left, and repeats only the refit
            history.stopped = "interrupted"


def _has_resume_failed(history: History, resume_guard: ResumeGuard) -> bool:
    return history.stopped == "diverged" or resume_guard.is_checkpoint_degraded() or resume_guard.is_model_degraded()


def _roll_back_resume(run: Run, trainer: Trainer, settings: Settings, resume_guard: ResumeGuard) -> None:
    """Restore the files after a failed resume, and set `run.model` to the saved model if there is one."""
    failure = "diverged" if run.history.stopped == "diverged" else "lost more than half of its R²"
    if run.history.stopped != "interrupted":
        run.history.stopped = "diverged"
    resume_guard.restore_backup()
    if resume_guard.saved_model:
        run.model = resume_guard.saved_model
    else:
        mark_unusable(run.model.cpu(), "diverged")
    run.metrics |= summarize_training(run.history, settings.fit, trainer).metrics
    run.summary = [
        f"The resume failed: by epoch {run.history.epochs:,} the network had {failure}.",
        f"{run.directory} keeps its previous model and checkpoint. "
        f"{_format_divergence_hint(settings)}, and resume again.",
    ]


def _finalize_run(run: Run, trainer: Trainer, settings: Settings, logger: "RunLogger | None") -> None:
    """Evaluate the model, add the results to `run`, and write them to the run directory."""
    history = run.history
    is_aborted = history.stopped in ("diverged", "interrupted")
    if not history.epochs or (is_aborted and not has_reached_min_r2(trainer)):
        mark_unusable(run.model, str(history.stopped))
    run.model.cpu().eval()

    result = summarize_training(history, settings.fit, trainer)
    if history.stopped == "diverged":
        result.summary_lines.append(f"{_format_divergence_hint(settings)}, and start a new run.")
    if not is_aborted:
        result |= trainer.evaluate(with_figures=logger is not None)
    run.tables = dict(result.tables)
    setting_values = dict(run.metrics)
    run.metrics |= result.metrics
    run.summary = result.summary_lines
    if logger is None:
        return

    logger.save_run(run.model, history, run.metrics | {"settings": setting_values})
    for name, table in run.tables.items():
        write_table(logger.directory / f"{name}.csv", table)
    figures = {**_plot_error_figure(history, trainer.info, settings), **result.figures}
    logger.log_results(result.metrics, run.notes + run.summary, figures)
    if history.stopped == "interrupted":
        run.summary.append(format_resume_hint("train", logger.directory))
    else:
        run.summary.append(format_results_hint(logger.directory))


def _format_divergence_hint(settings: Settings) -> str:
    """Name the flags that prevent divergence with the run's update rule."""
    unused_settings = get_rule(settings.fit.optimizer).unused_settings
    if "lr" in unused_settings:
        return "Set --weight-decay"
    hint = f"Lower --lr (currently {settings.fit.lr:g})"
    return hint if "momentum" in unused_settings else f"{hint} or --momentum"


def _plot_error_figure(history: History, info: TrainingInfo, settings: Settings) -> dict[str, "Figure"]:
    if history.stopped == "interrupted":  # plotting would delay the exit after Ctrl-C
        return {}
    from bp_torch.runs.logging.figures import plot_error_curves  # imports matplotlib

    return {"error": plot_error_curves(history, settings.fit.goal, info.error_name, info.eval_split_name)}
