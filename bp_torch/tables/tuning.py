"""Choose the hyperparameters of a table's single network by a small cross-validated grid search."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from bp_torch.runs.settings import resolve_settings
from bp_torch.runs.split import Split, compute_holdout_mask
from bp_torch.runs.study import build_grid_defaults
from bp_torch.runs.supervised import SupervisedTask, scale_split
from bp_torch.studies.grid import Grid
from bp_torch.studies.study import StudyData, StudyRunner
from bp_torch.tables.folds import FOLD_COUNT, MIN_PREDICTABLE_FRACTION, MIN_ROW_COUNT

MAX_ROW_COUNT = 10_000  # the search subsamples a larger table
# Folds are added until one of these totals, summed over the folds, is reached.
SUFFICIENT_ROW_COUNT = 3000  # enough rows to rank the configurations
MAX_ELEMENT_COUNT = 1e6  # rows × features, which bounds the run time

PENALTY_GRID = {"weight_decay": [0.0, 1e-3, 0.01, 0.03, 0.1], "l1": [0.0, 3e-4, 3e-3]}
ACTIVATIONS = ("relu", "tanh")
LR_DIVISORS = (1, 5, 25, 125)  # tried in order, until no configuration diverges
SETTINGS_THAT_DISABLE_TUNING = ("weight_decay", "l1", "preset", "goal")
RESIZING_HIDDEN_SIZE = 64  # used during the search in place of --hidden grow or prune


def compute_default_schedule(row_count: int, feature_count: int) -> dict[str, Any]:
    """Return `batch_size`, `epochs` and `lr` for a few thousand updates, or a few passes over a large table."""
    batch_size = 32 if row_count < 50_000 else 128
    width_factor = min(1, (100 / feature_count) ** 0.5)  # a wide table is fitted in fewer updates
    update_count = np.clip(2 * row_count, 2000, 10_000) * width_factor
    epochs = max(round(update_count / math.ceil(row_count / batch_size)), 10)
    lr = min(0.05, 5 / feature_count)  # the step in the first layer's v grows with the number of standardized inputs
    return {"batch_size": batch_size, "epochs": epochs, "lr": _round_to_two_digits(lr)}


def tune_defaults(task: SupervisedTask, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the task's defaults with the activation and penalties of lowest validation error, and notes on them."""
    defaults = task.get_defaults(overrides)
    is_disabled = any(name in overrides for name in SETTINGS_THAT_DISABLE_TUNING)
    if is_disabled or task.base_model or overrides.get("optimizer", "momentum") != "momentum":
        return defaults, []
    split, groups, sample_weights = _subsample_rows(task)
    validation_masks = _build_validation_masks(split, task.ordered, groups)
    if not validation_masks:
        return defaults, []

    # The trials ignore an `epochs` override: their schedule is derived from the size of the subsample.
    trial_overrides = {name: value for name, value in overrides.items() if name != "epochs"}
    settings = resolve_settings(trial_overrides, defaults | compute_default_schedule(*split.inputs.shape))
    scaled_split = scale_split(task.build_predictor(settings), split)
    hidden_sizes = [RESIZING_HIDDEN_SIZE] if settings.network.is_resizing else task.get_hidden_sizes(settings)
    fixed_settings = build_grid_defaults(task, settings)
    fixed_settings |= {"hidden": hidden_sizes, "patience": None, "restarts": 0, "engine": "auto"}
    class_weight = "balanced" if settings.run.balance else None
    activations = [settings.network.activation] if "activation" in overrides else ACTIVATIONS
    learning_rates = [settings.fit.lr] if "lr" in overrides else [settings.fit.lr / divisor for divisor in LR_DIVISORS]

    for lr in learning_rates:
        results = []
        for activation in activations:
            trial_settings = fixed_settings | {"lr": lr, "activation": activation}
            results.append(
                _cross_validate(scaled_split, sample_weights, validation_masks, trial_settings, class_weight)
            )
        trials = pd.concat(results)
        if np.isfinite(trials["held_out_error"]).all():
            break

    best_trial = trials.iloc[trials["held_out_error"].argmin()]
    tuned = {"activation": best_trial["activation"], "lr": _round_to_two_digits(lr)}
    subsample_fraction = len(split.inputs) / len(task.train.inputs)
    for name in PENALTY_GRID:  # the full table has more rows, and so needs a proportionally weaker penalty
        tuned[name] = _round_to_two_digits(best_trial[name] * subsample_fraction)
    validation_row_count = sum(int(mask.sum()) for mask in validation_masks)
    note = (
        f"Tried {len(trials)} settings on {validation_row_count:,} validation rows; "
        f"chose {tuned['activation']}, weight decay {tuned['weight_decay']:g} and L1 {tuned['l1']:g}."
    )
    return defaults | tuned, [note]


def _round_to_two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _subsample_rows(task: SupervisedTask) -> tuple[Split, np.ndarray | None, torch.Tensor]:
    """Return at most about `MAX_ROW_COUNT` training rows, with their groups and sample weights."""
    row_count = len(task.train.inputs)
    sample_weights = torch.ones(row_count) if task.sample_weights is None else task.sample_weights
    if row_count <= MAX_ROW_COUNT:
        return task.train, task.groups, sample_weights
    mask = compute_holdout_mask(row_count, MAX_ROW_COUNT / row_count, task.train.labels, ordered=task.ordered)
    groups = None if task.groups is None else task.groups[mask]
    return task.train.select_rows(mask), groups, sample_weights[mask]


def _build_validation_masks(split: Split, is_ordered: bool, groups: np.ndarray | None) -> list[np.ndarray]:
    """Return a row mask for each usable fold. A small table needs every fold to rank the trials; a large one, one."""
    row_count = len(split.inputs)
    if row_count < MIN_ROW_COUNT:
        return []
    fold_count = round(min(SUFFICIENT_ROW_COUNT / row_count, MAX_ELEMENT_COUNT / split.inputs.numel()))
    fold_count = 1 if is_ordered else int(np.clip(fold_count, 1, FOLD_COUNT))
    masks = []
    for fold in range(fold_count):
        mask = compute_holdout_mask(
            row_count, 1 / FOLD_COUNT, split.labels, ordered=is_ordered, fold=fold, groups=groups
        )
        if mask.any() and _is_predictable(mask, split.labels):
            masks.append(mask)
    return masks


def _is_predictable(validation_mask: np.ndarray, labels: np.ndarray | None) -> bool:
    """Return whether enough validation rows have a class that occurs in the training rows.

    On a class that is absent from training, the most underfitted network would have the lowest error.
    """
    if labels is None:
        return True
    predictable_mask = np.isin(labels[validation_mask], labels[~validation_mask])
    return bool(predictable_mask.mean() >= MIN_PREDICTABLE_FRACTION)


def _cross_validate(
    split: Split,
    sample_weights: torch.Tensor,
    validation_masks: list[np.ndarray],
    settings: dict[str, Any],
    class_weight: str | None,
) -> pd.DataFrame:
    """Return a row for each penalty with its mean validation error, which is infinite if any fold diverged."""
    fold_errors = []
    for fold, mask in enumerate(validation_masks):
        grid = Grid(PENALTY_GRID, settings, seeds=[settings["seed"] + fold], base={})
        inputs, targets = split.select_rows(~mask)
        validation = (*split.select_rows(mask), sample_weights[mask])
        data = StudyData(inputs, targets, validation, class_weight=class_weight, sample_weight=sample_weights[~mask])
        study = StudyRunner(grid, data).run()
        if study.interrupted:
            raise KeyboardInterrupt
        diverged_mask = study.table["stopped"] == "diverged"
        fold_errors.append(study.table["held_out_error"].mask(diverged_mask).fillna(np.inf))
    return study.table.assign(held_out_error=np.mean(fold_errors, 0))
