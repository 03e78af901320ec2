import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp
from bp_torch.tables import application
from bp_torch.tables.evaluation.fit_plot import plot_fit
from bp_torch.tables.evaluation.intervals import fit_interval


def test_prediction_interval_covers_90_percent_of_small_and_large_values():
    rng = np.random.default_rng(0)
    predicted = rng.lognormal(0, 1, 20_000)
    actual = predicted * rng.lognormal(0, 0.3, 20_000)
    interval = fit_interval(predicted[:4000], actual[:4000])

    predicted, actual = predicted[4000:], actual[4000:]
    lower_margins, upper_margins = interval.compute_margins(predicted)
    covered_mask = (predicted - lower_margins <= actual) & (actual <= predicted + upper_margins)
    assert covered_mask[predicted < 0.5].mean() == pytest.approx(0.91, abs=0.06)
    assert covered_mask[predicted > 10].mean() == pytest.approx(0.91, abs=0.06)  # the largest 1%


def test_predict_imputes_mean_and_widens_interval_for_column_complete_in_training(linear_table):
    predictions = bp.predict(bp.train(linear_table, test="none"), linear_table.assign(a=np.nan))
    expected = 100 * linear_table.a.mean() + 10 * linear_table.b + linear_table.c
    assert predictions.prediction.to_numpy() == pytest.approx(expected.to_numpy(), abs=3)
    assert linear_table.y.between(predictions.low, predictions.high).mean() == pytest.approx(0.9, abs=0.03)


def test_train_writes_regression_report(sales_table, run_cli):
    sales_table.insert(0, "=noise", np.random.default_rng(0).normal(size=400))
    sales_table.to_csv("sales.csv", index=False)
    status, stdout, _ = run_cli("train", "sales.csv", "--out", "run")
    assert status == 0
    assert len(stdout.splitlines()) <= 8
    assert "Cross-validated RMSE 1." in stdout
    assert {path.stem for path in Path("run").glob("*.png")} == {"error", "importance", "predictions"}

    rows = pd.read_csv("run/held_out.csv")
    assert rows.columns.tolist() == ["line", "fold", "actual", "prediction", "low", "high"]
    assert rows.sort_values("line")["actual"].tolist() == sales_table["sales"].tolist()
    assert rows["line"].min() == 2

    metrics = json.loads(Path("run/metrics.json").read_text())
    fold_rmses = np.sqrt(((rows.actual - rows.prediction) ** 2).groupby(rows.fold).mean())
    assert fold_rmses.tolist() == pytest.approx([*metrics["cv_rmse_by_fold"], metrics["test_rmse"]], rel=1e-4)

    importance = pd.read_csv("run/importance.csv")
    assert importance["input"].tolist() == ["temp", "wind", "'=noise"]
    assert importance["share"][2] < 0.01

    _, stdout, _ = run_cli("predict", "run", "sales.csv")
    predictions = pd.read_csv(io.StringIO(stdout))
    assert predictions.columns.tolist() == ["prediction", "low", "high", "outside"]
    assert 0.85 < sales_table.sales.between(predictions.low, predictions.high).mean() < 0.95


def test_permutation_importance_finds_relevant_inputs_in_wide_table():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 120))).add_prefix("x")
    importance = bp.train(frame.assign(y=3 * frame.x117 + 2 * frame.x5)).tables["importance"]
    assert importance["input"][:2].tolist() == ["x117", "x5"]
    assert len(importance) == 100


@pytest.mark.parametrize("input_names", [["x"], ["day"], ["time"], ["site"], ["x", "z"], ["site", "day"]], ids="+".join)
@pytest.mark.parametrize("target_name", ["value", "label"])
def test_plot_fit_supports_one_or_two_inputs_of_any_type(input_names, target_name):
    indices = np.arange(40)
    frame = pd.DataFrame(
        {
            "x": np.sin(indices),
            "z": np.cos(indices),
            "site": np.array(["a", "b", "$\\bad{$"])[indices % 3],
            "day": pd.date_range("2024-01-01", periods=40),
            "time": [f"{hour % 24}:30" for hour in indices],
            "value": indices + np.sin(indices),
            "label": np.where(indices % 2, "$\\odd{$", "even"),
        }
    )
    bp.train(frame[[*input_names, target_name]], hidden=2, epochs=1, weight_decay=0, out="run")
    assert Path("run/fit.png").stat().st_size > 5000


def test_predictions_and_intervals_of_nonnegative_target_are_not_negative(sales_table):
    frame = sales_table[:150].assign(sales=(sales_table.sales - 30).clip(lower=0))
    run = bp.train(frame)
    for table in (run.tables["held_out"], bp.predict(run, frame)):
        assert table[["prediction", "low"]].min().tolist() == [0, 0]


def test_plot_fit_omits_outliers_of_regression(sales_table):
    sales_table.loc[7, "temp"] *= 1000
    task = application.load(sales_table, {}, resume_state=None)
    predictor = bp.train(sales_table, hidden=2, epochs=1, weight_decay=0).model
    figure = plot_fit(predictor, task.schema, task.train, task.test)["fit"]
    assert figure.axes[0].get_xlim()[1] < 35
    assert figure.get_supxlabel() == "Not shown: 1 row with an outlier"
