"""Tests that `predict` parses tables as in training, preserves rows, and flags out-of-range inputs."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp


def train_on_csv(frame, out=None, **csv_options):
    """Write the frame to train.csv, and train one network. Setting `weight_decay` skips the hyperparameter search."""
    frame.to_csv("train.csv", index=False, **csv_options)
    return bp.train("train.csv", weight_decay=0, out=out)


def predict_text(run, text):
    """Return the predictions for the CSV `text` as a list."""
    Path("new.csv").write_text(text, encoding="utf-8")
    return bp.predict(run, "new.csv")["prediction"].tolist()


@pytest.mark.parametrize("row", [",5,5,0", ",5,5", "?,5,5", ",5,5,"])
def test_predict_preserves_column_positions_after_blank_column(row, linear_table):
    run = train_on_csv(linear_table, header=False)
    assert predict_text(run, row) == pytest.approx([555], abs=25)


def test_predict_requires_training_unit(linear_table):
    run = train_on_csv(linear_table.assign(a=linear_table.a.map("{} kg".format)))
    assert predict_text(run, "a,b,c\n2 kg,5,5\n5kg,5,5") == pytest.approx([255, 555], abs=15)
    with pytest.raises(bp.InputError, match=r"line 2, column `a`: `2000 g` is in g, but .* in kg"):
        predict_text(run, "a,b,c\n2000 g,5,5")


@pytest.mark.parametrize("rows", ["4%,5,5\n4,5,5", "4,5,5"])
def test_predict_rejects_unitless_number_in_percent_column(rows, linear_table):
    run = train_on_csv(linear_table.assign(a=linear_table.a.map("{}%".format)))
    with pytest.raises(bp.InputError, match="`4` is without a unit"):
        predict_text(run, "a,b,c\n" + rows)


def test_predict_uses_training_decimal_mark(linear_table):
    run = train_on_csv(linear_table, sep=";", decimal=",")
    assert predict_text(run, "a;b;c\n2,500;5;5") == pytest.approx([305], abs=15)


def test_predict_parses_numeric_label_as_category(linear_table):
    run = train_on_csv(
        linear_table.assign(a=np.where(linear_table.a > 5, "7", "low"), y=100 * (linear_table.a > 5) + linear_table.b)
    )
    assert predict_text(run, "a,b,c\n7,5,5") == pytest.approx([105], abs=5)


@pytest.mark.parametrize("empty_row", ["", ",,", "NA,NA,NA", "-,,-"])
def test_predict_returns_nan_for_empty_row(empty_row, linear_table):
    predictions = predict_text(train_on_csv(linear_table), f"a,b,c\n2,5,5\n{empty_row}\n8,5,5\n")
    assert predictions == pytest.approx([255, np.nan, 855], abs=15, nan_ok=True)


def test_predict_keeps_row_of_minus_sign_categories(linear_table):
    signs = (linear_table[["a", "b"]] > 5).map({True: "+", False: "-"}.get)
    run = train_on_csv(signs.assign(y=linear_table.y))
    assert predict_text(run, "a,b\n-,-\n+,+") == pytest.approx([335, 775], abs=40)


def test_predict_copies_carried_columns_verbatim(linear_table, run_cli):
    train_on_csv(linear_table, out="run")
    Path("new.csv").write_text("id,a,b,c\n007,2.50,5,5\n=A1,8,?,5\n")
    _, stdout, _ = run_cli("predict", "run", "new.csv", "--carry", "id", "--date-order", "dmy")
    assert [line.split(",")[0] for line in stdout.splitlines()] == ["id", "007", "'=A1"]

    _, stdout, _ = run_cli("predict", "run", "new.csv", "--carry", "all")
    result = pd.read_csv(io.StringIO(stdout), dtype=str)
    assert result.columns.tolist() == ["id", "a", "b", "c", "prediction", "outside"]
    assert result["a"].tolist() == ["2.50", "8"]
    assert result["b"].tolist() == ["5", "?"]
    assert bp.predict("run", linear_table[5:7], carry="all")["y"].equals(linear_table.y[5:7])


def test_predict_flags_out_of_range_rows(linear_table, run_cli):
    train_on_csv(linear_table.assign(site=["north", "south"] * 150)[["site", *linear_table]], out="run")
    Path("new.csv").write_text("site,a,b,c\nnorth,9.5,5,5\nnorth,5000,5,5\nwest,5,-20,5\nsouth,,5,5\n")
    exit_code, stdout, stderr = run_cli("predict", "run", "new.csv")
    assert exit_code == 0
    assert pd.read_csv(io.StringIO(stdout), keep_default_na=False)["outside"].tolist() == ["", "a", "site, b", ""]
    (warning,) = [line for line in stderr.splitlines() if "Outside" in line]
    assert "lines 3, 4" in warning


def test_predict_prints_no_warning_for_in_range_rows(linear_table, run_cli):
    train_on_csv(linear_table, out="run")
    _, _, stderr = run_cli("predict", "run", "train.csv")
    assert stderr == ""
