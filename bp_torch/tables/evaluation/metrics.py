"""Classification and regression metrics, each with a baseline that predicts the majority class or the training mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bp_torch.runs.task import EvaluationResult
from bp_torch.tables.formatting import format_list

SPLIT_TITLES = {"test": "Test", "cv": "Cross-validated"}  # each key is also the prefix of the keys in metrics.json
CRITICAL_Z_SCORE = 1.645  # one-sided, at a significance level of 5%
LARGE_ERROR_REDUCTION = 0.5  # a reduction by this fraction of the baseline error is significant for any row count


def evaluate_classification(
    predictions: np.ndarray, targets: np.ndarray, train_targets: np.ndarray, classes: Sequence[Any], split_name: str
) -> EvaluationResult:
    """Compute accuracy, balanced accuracy and recall from (rows,) class indices. `split_name` is "test" or "cv"."""
    majority_class = int(np.bincount(train_targets).argmax())
    correct_mask = predictions == targets
    baseline_correct_mask = targets == majority_class
    class_counts = np.bincount(targets, minlength=len(classes))
    correct_counts = np.bincount(targets[correct_mask], minlength=len(classes))
    present_classes = np.flatnonzero(class_counts)
    recalls = correct_counts[present_classes] / class_counts[present_classes]
    baseline_balanced_accuracy = 1 / len(present_classes) if majority_class in present_classes else 0

    recall_by_class = {}
    for index, recall in zip(present_classes.tolist(), recalls.tolist(), strict=True):
        recall_by_class[str(classes[index])] = recall
    metrics = {
        f"{split_name}_accuracy": float(correct_mask.mean()),
        f"{split_name}_samples": len(targets),
        "baseline_accuracy": float(baseline_correct_mask.mean()),
        f"{split_name}_balanced_accuracy": float(recalls.mean()),
        f"{split_name}_recall": recall_by_class,
    }

    recall_summaries = []
    for index in present_classes[recalls.argsort(kind="stable")].tolist():  # lowest recall first
        recall_summaries.append(f"`{classes[index]}` {correct_counts[index]:,} of {class_counts[index]:,}")
    summary_lines = [
        f"{SPLIT_TITLES[split_name]} accuracy {correct_mask.mean():.2%} ({correct_mask.sum():,} of {len(targets):,}); "
        f"always predicting `{classes[majority_class]}` scores {baseline_correct_mask.mean():.2%}.",
        f"Balanced accuracy {recalls.mean():.2%}, baseline {baseline_balanced_accuracy:.2%}. "
        f"Recall: {format_list(recall_summaries)}.",
    ]

    # The class-balanced error is tested too, since a model may trade some accuracy for recall on rare classes.
    errors, baseline_errors = ~correct_mask, ~baseline_correct_mask
    weights = 1 / class_counts[targets]
    has_lower_error = _is_significant_improvement(errors, baseline_errors)
    has_lower_balanced_error = _is_significant_improvement(weights * errors, weights * baseline_errors)
    if not (has_lower_error or has_lower_balanced_error):
        summary_lines.append("The model is not significantly better than that baseline.")
    return EvaluationResult(metrics, summary_lines)


def evaluate_regression(
    predictions: np.ndarray,
    targets: np.ndarray,
    train_targets: np.ndarray,
    target_names: Sequence[str],
    split_name: str,
) -> EvaluationResult:
    """Compute RMSE, MAE and R² from (rows, targets) arrays. `split_name` is "test" or "cv".

    The top-level metrics pool all targets, and so mix their units. The "targets" entry has each target's metrics.
    """
    absolute_errors = np.abs(predictions - targets)
    squared_errors = np.square(predictions - targets)
    baseline_squared_errors = np.square(train_targets.mean(0) - targets)

    metrics_by_target = {}
    summary_lines = []
    for index, name in enumerate(target_names):
        rmse = float(np.sqrt(squared_errors[:, index].mean()))
        baseline_rmse = float(np.sqrt(baseline_squared_errors[:, index].mean()))
        mae = float(absolute_errors[:, index].mean())
        variance = targets[:, index].var()
        r2 = float(1 - rmse**2 / variance) if variance else 0.0
        metrics_by_target[name] = {
            f"{split_name}_rmse": rmse,
            "baseline_rmse": baseline_rmse,
            f"{split_name}_mae": mae,
            f"{split_name}_r2": r2,
        }
        target_suffix = f" for `{name}`" if len(target_names) > 1 else ""
        summary_lines.append(
            f"{SPLIT_TITLES[split_name]} RMSE {rmse:.4g}{target_suffix}, MAE {mae:.4g}, R² {r2:.3f}; "
            f"always predicting the mean has an RMSE of {baseline_rmse:.4g}."
        )
        if not _is_significant_improvement(squared_errors[:, index], baseline_squared_errors[:, index]):
            summary_lines.append(f"The model is not significantly better than that baseline{target_suffix}.")

    r2_scores = [target_metrics[f"{split_name}_r2"] for target_metrics in metrics_by_target.values()]
    metrics = {
        f"{split_name}_rmse": float(np.sqrt(squared_errors.mean())),
        f"{split_name}_samples": len(targets),
        "baseline_rmse": float(np.sqrt(baseline_squared_errors.mean())),
        f"{split_name}_mae": float(absolute_errors.mean()),
        f"{split_name}_r2": float(np.mean(r2_scores)),
        "targets": metrics_by_target,
    }
    return EvaluationResult(metrics, summary_lines)


def summarize_refit(row_count: int, has_test_split: bool) -> EvaluationResult:
    """State that the scores describe the model before it was refitted to all `row_count` rows."""
    held_out_rows = "the test rows" if has_test_split else "their own fold"
    subject = "a model" if has_test_split else "networks"
    line = (
        f"The scores describe {subject} that never saw {held_out_rows}. "
        f"The saved model was then trained on all {row_count:,} rows."
    )
    return EvaluationResult({"refit_samples": row_count}, [line])


def _is_significant_improvement(errors: np.ndarray, baseline_errors: np.ndarray) -> bool:
    """Return whether the per-row `errors` are lower than `baseline_errors`, by a paired one-sided z-test."""
    reductions = baseline_errors.astype(float) - errors
    if reductions.mean() > LARGE_ERROR_REDUCTION * baseline_errors.mean():
        return True
    return bool(reductions.mean() > CRITICAL_Z_SCORE * reductions.std() / np.sqrt(len(reductions)))
