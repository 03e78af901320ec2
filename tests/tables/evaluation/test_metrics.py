"""Tests for the test metrics of table models and their baselines."""

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp


def test_classification_metrics_include_majority_class_baseline(run_cli):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=["a", "b", "c"])
    frame.assign(state=np.where(frame.index % 40, "fine", "fault")).to_csv("table.csv", index=False)
    _, stdout, _ = run_cli("train", "table.csv", "--out", "run")
    assert "always predicting `fine` scores 97.50%" in stdout
    assert "`fault` 0 of 5" in stdout
    assert "not significantly better" in stdout
    metrics = pd.read_json("run/metrics.json", typ="series")
    assert metrics["test_recall"] == {"fault": 0, "fine": 1}
    assert metrics["test_balanced_accuracy"] == 0.5


def test_regression_metrics_use_units_of_each_target(sales_table):
    frame = sales_table.assign(grams=1000 * sales_table.sales)
    train_frame, test_frame = frame[:300], frame[300:]
    run = bp.train(train_frame, test=test_frame, target=["sales", "grams"], weight_decay=0)
    predictions = bp.predict(run, test_frame)
    for name, metrics in run.metrics["targets"].items():
        targets = test_frame[name]
        errors = predictions[f"prediction_{name}"] - targets
        baseline_errors = targets - train_frame[name].mean()
        assert metrics["test_mae"] == pytest.approx(errors.abs().mean(), rel=1e-4)
        assert metrics["test_r2"] == pytest.approx(1 - (errors**2).mean() / targets.var(ddof=0), rel=1e-4)
        assert metrics["baseline_rmse"] == pytest.approx((baseline_errors**2).mean() ** 0.5)
