"""Build and read the table of validation and test predictions with their targets, which is saved as held_out.csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bp_torch.nn.predictor import Predictor
from bp_torch.runs.split import Split
from bp_torch.runs.task import EvaluationResult
from bp_torch.tables.evaluation.intervals import compute_interval_columns


def build_prediction_table(
    predictor: Predictor, prediction_columns: Mapping[str, Any], samples: Split, lines: pd.Index, fold: Any
) -> pd.DataFrame:
    """Return each sample's line number, fold, target, prediction and interval, sorted by line number.

    `prediction_columns` is the result of `compute_prediction_columns`. `fold` is "test", or each sample's fold.
    """
    targets = samples.targets.numpy()
    columns = {lines.name or "line": lines.to_numpy(), "fold": fold}
    if predictor.classes:
        columns["actual"] = np.array(predictor.classes)[targets]
    else:
        for name, values in zip(prediction_columns, targets.T, strict=True):
            columns[name.replace("prediction", "actual", 1)] = values
    predictions = {name: np.asarray(values) for name, values in prediction_columns.items()}
    table = pd.DataFrame(columns | predictions | compute_interval_columns(predictor, predictions, samples.inputs))
    return table.iloc[lines.argsort()]


def extract_targets(table: pd.DataFrame, classes: Sequence[Any] | None, prefix: str = "prediction") -> np.ndarray:
    """Return the "prediction" or "actual" columns in the format of `Split.targets`: class indices or values."""
    if classes:
        return pd.Index(classes).get_indexer(table[prefix])
    return _extract_columns(table, prefix)


def evaluate_coverage(test_predictions: pd.DataFrame) -> EvaluationResult:
    """Compute the fraction of the test targets that lie within their prediction intervals."""
    actual = _extract_columns(test_predictions, "actual")
    low = _extract_columns(test_predictions, "low")
    high = _extract_columns(test_predictions, "high")
    coverage = float(np.mean((low <= actual) & (actual <= high)))
    return EvaluationResult(
        {"test_coverage": coverage}, [f"The 90% intervals cover {coverage:.1%} of the test values."]
    )


def _extract_columns(table: pd.DataFrame, prefix: str) -> np.ndarray:
    """Return (rows, targets) values from the column `prefix`, or from each target's `prefix_<name>`."""
    return table[[name for name in table if name.startswith(prefix)]].to_numpy(np.float64)
