"""Tests for `evaluate` and `transform` with table models."""

import numpy as np
import pytest
import torch

import bp_torch as bp


def test_evaluate_reproduces_test_scores_and_applies_target_codes(sales_table):
    sales_table.loc[sales_table.index % 20 == 0, "sales"] = -999
    run = bp.train(sales_table[:300], test=sales_table[300:], out="run")
    evaluation = bp.evaluate("run", sales_table[300:])
    for key in ("test_rmse", "test_r2", "test_samples", "test_coverage"):
        assert evaluation.metrics[key] == pytest.approx(run.metrics[key])
    assert bp.evaluate("run", sales_table[:2]).metrics["test_samples"] == 1


def test_evaluate_lists_misclassified_rows_by_line(stone_table, run_cli):
    bp.train(stone_table, hidden=8, weight_decay=0, out="run")
    stone_table.loc[4, "kind"] = "chalk"
    stone_table[["kind", "mass", "length"]].to_csv("new.csv", index=False)
    assert bp.evaluate("run", "new.csv").tables["misclassified"]["line"].tolist() == [6]
    assert "(59 of 60)" in run_cli("evaluate", "run", "new.csv")[1]
    with pytest.raises(bp.InputError, match="lacks the target `kind`"):
        bp.evaluate("run", stone_table.drop(columns="kind"))


def test_transform_gives_the_features_that_predict_uses(sales_table):
    sales_table.insert(0, "site", np.resize(["north", "south", None], 400))
    model = bp.train(sales_table, hidden=8, weight_decay=0, epochs=3).model
    rows = sales_table[["wind", "site", "temp"]][:5]
    expected = torch.tensor(bp.predict(model, rows)["prediction"].to_numpy())
    torch.testing.assert_close(model(model.transform(rows))[:, 0], expected)
