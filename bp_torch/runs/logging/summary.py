"""The training metrics and the printed summary of a run."""

import shlex
from pathlib import Path

from bp_torch.runs.task import EvaluationResult, Trainer
from bp_torch.training.history import History
from bp_torch.training.settings import FitSettings


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or the plural of `noun`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def summarize_training(history: History, settings: FitSettings, trainer: Trainer) -> EvaluationResult:
    """Return the metrics and the summary lines that describe how training ended."""
    goal_reached = history.stopped == "goal" if settings.goal else None
    metrics = {
        "epochs": history.epochs,
        "error": history.error,
        "stopped": history.stopped,
        "goal_reached": goal_reached,
        "restarts": history.restarts,
        "seconds": history.seconds,
        "device": str(trainer.info.device),
        "engine": history.engine,
        "graphs_ran": history.graphs,
    }
    stop_reason = {
        "goal": f"Reached the goal of {settings.goal:g}",
        "epochs": "Stopped at the epoch limit",
        "patience": "Stopped early with no further improvement",
        "diverged": "Diverged",
        "interrupted": "Interrupted",
    }[history.stopped or "interrupted"]
    duration = format_count(history.epochs, "epoch")
    if history.restarts:
        duration += f" and {format_count(history.restarts, 'restart')}"
    lines = [f"{stop_reason} after {duration} in {history.seconds:.1f} s ({history.engine}, {trainer.info.device})."]

    if history.error is not None:
        line = f"The {trainer.info.error_name} is {history.error:.4g} on {trainer.info.training_data_description}"
        if history.best_epoch:
            line += f" (epoch {history.best_epoch:,}, whose weights are kept)"
        line += "."
        if goal_reached is False:
            line += f" The goal of {settings.goal:g} was MISSED."
        lines.append(line)
    if history.effective_weights is not None:
        metrics["effective_weights"] = history.effective_weights
        weight_count = sum(parameter.numel() for parameter in trainer.model.parameters())
        lines.append(f"Effective number of weights: {history.effective_weights:.1f} of {weight_count:,}.")
    if history.stages:
        hidden_sizes = [stage.hidden for stage in history.stages if stage.kept]
        metrics["hidden_units"] = hidden_sizes[-1]
        lines.append(f"Hidden units: from {hidden_sizes[0]} to {hidden_sizes[-1]}.")
    return EvaluationResult(metrics, lines)


def format_results_hint(directory: Path) -> str:
    return f"Results are in {directory}. For the curves: tensorboard --logdir {shlex.quote(str(directory))}"


def format_resume_hint(command: str, directory: Path) -> str:
    return f"To resume: bp-torch {command} --resume {shlex.quote(str(directory))}"
