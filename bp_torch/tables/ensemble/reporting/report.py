"""Compute an ensemble's metrics and prediction intervals from its folds, without further training."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from bp_torch.io.predictor_metadata import PredictionInterval
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_prediction_columns
from bp_torch.runs.task import EvaluationResult
from bp_torch.tables.ensemble.parallel import open_thread_pool
from bp_torch.tables.evaluation.intervals import fit_interval
from bp_torch.tables.evaluation.metrics import evaluate_classification, evaluate_regression
from bp_torch.tables.evaluation.prediction_table import extract_targets
from bp_torch.tables.evaluation.winsorization import clip_residuals
from bp_torch.tables.task import TableTask

MIN_LAST_FOLD_SIZE = 19  # the smallest sample that determines a 90% interval
MAX_LISTED_INPUT_COUNT = 5
MIN_LISTED_IMPORTANCE = 0.02


def predict_out_of_fold(predictor: Predictor, task: TableTask, fold_indices: np.ndarray) -> pd.DataFrame:
    """Return the columns of `predict` for each training row, from the networks that were not trained on it."""

    def predict_fold(fold: int) -> pd.DataFrame:
        row_indices = np.flatnonzero(fold_indices == fold)
        fold_predictor = Predictor(predictor.net.select_fold(fold), predictor.classes).eval()
        fold_predictor.nonnegative_targets = predictor.nonnegative_targets
        fold_predictor.set_scaling(dict(predictor.named_buffers(recurse=False)))
        inputs = task.train.inputs[torch.from_numpy(row_indices)]
        return pd.DataFrame(compute_prediction_columns(fold_predictor, inputs, task.target_names), index=row_indices)

    with open_thread_pool() as parallel_map:
        return pd.concat(parallel_map(predict_fold, np.unique(fold_indices).tolist())).sort_index()


def fit_intervals(
    out_of_fold: pd.DataFrame, task: TableTask, fold_indices: np.ndarray, winsorize: bool
) -> list[PredictionInterval]:
    """Return a prediction interval for each target. `winsorize` keeps a gross error from widening the others."""
    predicted, actual = extract_targets(out_of_fold, task.classes), task.train.targets.numpy()
    if winsorize:
        actual = predicted + clip_residuals(actual - predicted, actual)
    last_fold_mask = fold_indices == fold_indices.max()
    # In a time series, only the last fold is predicted from earlier rows alone.
    if task.ordered and last_fold_mask.sum() >= MIN_LAST_FOLD_SIZE:
        predicted, actual = predicted[last_fold_mask], actual[last_fold_mask]
    return [fit_interval(predicted[:, index], actual[:, index]) for index in range(actual.shape[1])]


def evaluate_out_of_fold(out_of_fold: pd.DataFrame, task: TableTask, fold_indices: np.ndarray) -> EvaluationResult:
    """Return the cross-validated metrics over all training rows, with their standard deviation across the folds.

    If the task has a test split, the summary is shortened to one line.
    """
    predicted, actual = extract_targets(out_of_fold, task.classes), task.train.targets.numpy()
    fold_masks = [fold_indices == fold for fold in np.unique(fold_indices)]
    if task.classes:
        result = evaluate_classification(predicted, actual, actual, task.classes, "cv")
        _add_fold_accuracies(result.metrics, predicted == actual, fold_masks)
        metric_name = "accuracy"
        score_texts = [f"{result.metrics['cv_accuracy']:.2%}"]
        std_texts = [f"{result.metrics['cv_accuracy_std']:.2%}"]
    else:
        result = evaluate_regression(predicted, actual, actual, task.target_names, "cv")
        _add_fold_rmses(result.metrics, predicted - actual, fold_masks)
        metric_name = "RMSE"
        score_texts, std_texts = [], []
        for name, target_metrics in result.metrics["targets"].items():
            suffix = f" for `{name}`" if actual.shape[1] > 1 else ""
            score_texts.append(f"{target_metrics['cv_rmse']:.4g}")
            std_texts.append(f"{target_metrics['cv_rmse_std']:.2g}{suffix}")

    fold_count = len(fold_masks)
    if task.test is None:
        line = f"Across the {fold_count} folds, the {metric_name} has a standard deviation of {', '.join(std_texts)}."
        return EvaluationResult(result.metrics, [*result.summary_lines, line])
    scores = ", ".join(f"{score} ± {std}" for score, std in zip(score_texts, std_texts, strict=True))
    return EvaluationResult(result.metrics, [f"Cross-validated {metric_name} {scores} over {fold_count} folds."])


def _add_fold_accuracies(metrics: dict[str, Any], correct_mask: np.ndarray, fold_masks: list[np.ndarray]) -> None:
    fold_accuracies = [float(np.mean(correct_mask[mask])) for mask in fold_masks]
    metrics["cv_accuracy_std"] = float(np.std(fold_accuracies, ddof=1))
    metrics["cv_accuracy_by_fold"] = fold_accuracies


def _add_fold_rmses(metrics: dict[str, Any], residuals: np.ndarray, fold_masks: list[np.ndarray]) -> None:
    mean_squared_errors = np.array([np.square(residuals[mask]).mean(0) for mask in fold_masks])  # (folds, targets)
    fold_rmses = np.sqrt(mean_squared_errors.mean(1)).tolist()
    metrics["cv_rmse_std"] = float(np.std(fold_rmses, ddof=1))
    metrics["cv_rmse_by_fold"] = fold_rmses
    for index, target_metrics in enumerate(metrics["targets"].values()):
        target_metrics["cv_rmse_std"] = float(np.std(np.sqrt(mean_squared_errors[:, index]), ddof=1))


def summarize_model(blend_weights: dict[str, float], importance: pd.DataFrame) -> EvaluationResult:
    """Return the blend weights and each input's fraction of the importance as metrics, and the largest as one line."""
    sorted_weights = dict(sorted(blend_weights.items(), key=lambda item: -item[1]))
    weight_entries = [f"{name} {weight:.0%}" for name, weight in sorted_weights.items() if weight]
    line = f"Blend weights: {', '.join(weight_entries)}."

    fractions = dict(zip(importance["input"], importance["share"].tolist(), strict=True))
    entries = [f"`{name}` {fraction:.0%}" for name, fraction in fractions.items() if fraction >= MIN_LISTED_IMPORTANCE]
    if entries and len(fractions) > 1:
        line += f" Most important inputs: {', '.join(entries[:MAX_LISTED_INPUT_COUNT])}."
    return EvaluationResult({"blend": sorted_weights, "importance": fractions}, [line])
