"""Tests for `--finetune` with table models."""

import numpy as np
import pytest

import bp_torch as bp


@pytest.mark.parametrize("settings", [{}, {"hidden": 32, "weight_decay": 0}])
def test_finetune_adapts_to_new_rows_and_resumes(settings, linear_table):
    linear_table["y"] += 200 * np.sin(linear_table.b)
    bp.train(linear_table[:250], out="base", **settings)
    new_rows = linear_table[250:].assign(y=linear_table.y + 150)[["c", "y", "a", "b"]]
    train_rows, test_rows = new_rows[:20], new_rows[20:]
    run = bp.train(train_rows, finetune="base", out="run")

    assert type(run.model.net) is type(bp.load("base").net)
    base_rmse = bp.evaluate("base", test_rows).metrics["test_rmse"]
    assert bp.evaluate("run", test_rows).metrics["test_rmse"] < 0.6 * base_rmse
    assert bp.train(train_rows, resume="run").metrics["test_rmse"] == pytest.approx(run.metrics["test_rmse"])


def test_finetune_retains_absent_class_and_rejects_changes_to_the_model(stone_table):
    bp.train(stone_table, out="base")
    run = bp.train(stone_table[stone_table.kind != "slate"], finetune="base", target="kind")
    assert set(bp.predict(run, stone_table)["prediction"]) == {"chalk", "flint", "slate"}
    with pytest.raises(bp.InputError, match="`granite` is not among the training classes"):
        bp.train(stone_table.replace("slate", "granite"), finetune="base")
    with pytest.raises(bp.InputError, match="--ignore conflicts with --finetune"):
        bp.train(stone_table, finetune="base", ignore="mass")
    with pytest.raises(bp.InputError, match="--lr applies to a single network"):
        bp.train(stone_table, finetune="base", lr=0.1)
