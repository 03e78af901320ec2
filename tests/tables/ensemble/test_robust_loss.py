"""Outliers stay in the table, and neither degrade the other rows' predictions nor lose their information."""

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp


@pytest.mark.parametrize(
    ("column", "factor", "is_test_row"), [("y", 1000, False), ("y", 0.1, False), ("y", 1000, True), ("a", 1000, False)]
)
def test_one_typo_leaves_other_predictions_and_intervals_accurate(column, factor, is_test_row, linear_table):
    frame, new_rows = linear_table[:150].copy(), linear_table[150:]
    frame.loc[149 if is_test_row else 7, column] *= factor
    predictions = bp.predict(bp.train(frame, split="ordered"), new_rows)
    assert np.sqrt(np.square(predictions.prediction - new_rows.y).mean()) < 1.2
    assert (predictions.high - predictions.low).max() < 6


def test_folds_select_squared_error_for_extreme_targets_that_inputs_explain(linear_table):
    linear_table.loc[:4, "a"] *= [100, 150, 200, 250, 300]
    run = bp.train(linear_table.assign(y=100 * linear_table.a + 10 * linear_table.b))
    predictions = bp.predict(run, pd.DataFrame({"a": [5, 14, 600], "b": 5, "c": 5}))
    assert predictions.prediction.tolist() == pytest.approx([550, 1450, 60_050], rel=0.02)
    assert max(run.metrics["blend"], key=run.metrics["blend"].get).endswith("_squared")


def test_skewed_target_with_gross_error_is_predicted_near_its_mean():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"risk": rng.normal(size=400)})
    claims = np.exp(7 + 0.5 * frame.risk + rng.normal(0, 1, 400))  # the median is about half of the mean
    run = bp.train(frame.assign(claim=claims.mask(frame.index == 7, 3e6)), test="none")
    assert bp.predict(run, frame).prediction.mean() == pytest.approx(claims.mean(), rel=0.15)


def test_outlying_inputs_predict_rare_class():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"amount": rng.lognormal(3.5, 0.6, 400), "hour": rng.integers(24, size=400), "kind": "ok"})
    frame.loc[:6, "amount"] = rng.uniform(4000, 9000, 7)
    frame.loc[:5, "kind"] = "fraud"
    predictions = bp.predict(bp.train(frame), pd.DataFrame({"amount": [6000, 150], "hour": 3}))
    assert predictions.prediction.tolist() == ["fraud", "ok"]
