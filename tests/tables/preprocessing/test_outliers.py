"""Tests that outliers stay in the data and do not damage the model."""

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp


@pytest.mark.parametrize("model_flags", [(), ("--weight-decay", 0)])
@pytest.mark.parametrize("column", ["temp", "sales"])
def test_train_reports_and_tolerates_single_outlier(column, model_flags, sales_table, run_cli):
    sales_table.loc[7, column] *= 1000
    sales_table.to_csv("table.csv", index=False)
    _, _, stderr = run_cli("train", "table.csv", "--out", "run", *model_flags)
    assert f"`{column}` has an outlier on line 9" in stderr
    assert "320 rows to train, 80 to test" in stderr
    residuals = bp.predict("run", sales_table[8:])["prediction"] - sales_table.sales[8:]
    assert np.sqrt(np.square(residuals).mean()) < 1.3


@pytest.mark.parametrize("settings", [{}, {"hidden": 32}])
def test_train_learns_class_from_outliers(settings):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"amount": rng.lognormal(3.5, 0.6, 600), "hour": rng.integers(0, 24, 600), "fraud": 0})
    frame.loc[:5, "amount"] = rng.uniform(4000, 8000, 6)
    frame.loc[:4, "fraud"] = 1
    result = bp.predict(bp.train(frame, **settings), pd.DataFrame({"amount": [6000, 30], "hour": 12}))
    assert result["prediction"].tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(3))
def test_train_does_not_diverge_on_sparse_inputs(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"temp": rng.normal(0, 1, 4000)})
    for name in ("rain", "snow"):
        frame[name] = (rng.random(4000) < 0.003) * rng.integers(1, 30, 4000)
    frame["smoke"] = np.exp(3 + 0.6 * frame.temp + rng.normal(0, 0.3, 4000))
    assert bp.train(frame, seed=seed, epochs=15).metrics["test_r2"] > 0.5
