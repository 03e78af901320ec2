import io
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import bp_torch as bp


def test_train_writes_and_prints_nothing_by_default(stone_table, capfd):
    run = bp.train(stone_table)
    assert run.metrics["test_accuracy"] == 1
    assert run.directory is None
    assert capfd.readouterr() == ("", "")
    assert list(Path().iterdir()) == []


def test_predict_matches_columns_by_name(stone_table, run_cli):
    stone_table.to_csv("stones.csv", index=False)
    status, _, _ = run_cli("train", "stones.csv", "--out", "run")
    assert status == 0
    new_rows = pd.DataFrame({"note": ["x", "y"], "MASS": [700, 1500], "length": [7, 3]})
    new_rows.to_csv("new.csv", index=False, sep=";")
    Path("headerless.csv").write_text("5,1100\n")
    Path("short.csv").write_text("length,width\n1,2\n")

    status, stdout, stderr = run_cli("predict", "run", "new.csv", "short.csv", "headerless.csv")
    predictions = pd.read_csv(io.StringIO(stdout))
    assert predictions.columns.tolist() == ["file", "prediction", "confidence", "outside"]
    assert predictions["prediction"].tolist() == ["slate", "chalk", "flint"]
    assert status == 2
    assert "short.csv lacks the column `mass`" in stderr
    assert bp.predict("run", new_rows.set_axis([7, 9]))["prediction"].to_dict() == {7: "slate", 9: "chalk"}


@pytest.mark.parametrize("offset", [250_000, 1.7e12])
def test_predict_returns_regression_targets_in_original_units(offset):
    values = np.random.default_rng(0).uniform(0, 100, (200, 2))
    frame = pd.DataFrame({"when": offset + values[:, 0], "size": values[:, 1]})
    frame = frame.assign(price=offset + 5 * values.sum(1), tax=1e-4 * values[:, 0])
    run = bp.train(frame, target=["price", "tax"])
    predictions = bp.predict(run, frame)
    assert (predictions["prediction_price"] - frame["price"]).abs().mean() < 5
    assert (predictions["prediction_tax"] - frame["tax"]).abs().mean() < 1e-4
    assert run.metrics["test_rmse"] < 10


def test_train_accepts_task_override_and_separate_test_file(stone_table):
    stone_table["kind"] = [1, 2, 3] * 20
    assert bp.predict(bp.train(stone_table), stone_table[:3])["prediction"].tolist() == [1, 2, 3]
    stone_table[:9].to_csv("test.csv", index=False)
    run = bp.train(stone_table[9:], task="regress", test="test.csv")
    assert run.metrics["test_samples"] == 9
    assert run.metrics["test_rmse"] < 0.2


def test_train_with_balance_raises_recall_of_rare_class():
    rare_mask = np.arange(1000) < 30
    inputs = np.random.default_rng(0).normal(1.5 * rare_mask)
    frame = pd.DataFrame({"x": inputs, "y": np.where(rare_mask, "rare", "usual")})

    def compute_rare_class_recall(balance):
        predictions = bp.predict(bp.train(frame, balance=balance), frame[rare_mask])
        return (predictions["prediction"] == "rare").mean()

    assert compute_rare_class_recall(balance=False) < 0.3
    assert compute_rare_class_recall(balance=True) > 0.6


def test_train_rejects_balance_for_regression(stone_table):
    with pytest.raises(bp.InputError, match="--balance needs classes, but the target `mass` is numeric"):
        bp.train(stone_table, target="mass", balance=True)


def test_train_and_predict_treat_labels_as_literal_text(stone_table, run_cli):
    stone_table["kind"] = ["=1+1", r"$\bad{$", "*a*"] * 20
    stone_table.to_csv("stones.csv", index=False)
    status, _, _ = run_cli("train", "stones.csv", "--out", "run")
    assert status == 0  # matplotlib would raise if it parsed `$\bad{$` as mathtext
    _, stdout, _ = run_cli("predict", "run", "stones.csv")
    printed_labels = [line.split(",")[0] for line in stdout.splitlines()[1:4]]
    assert printed_labels == ["'=1+1", r"$\bad{$", "*a*"]
    assert bp.predict("run", stone_table[:1])["prediction"][0] == "=1+1"


@pytest.mark.parametrize(
    "options", [{}, {"code": "binary", "winners": 1, "activation": "threshold"}, {"target": "mass"}]
)
def test_torch_onnx_export_includes_scaling(options, stone_table):
    model = bp.train(stone_table, epochs=5, weight_decay=0, **options).model
    features = torch.tensor([[3.0, 1500, 0, 1], [7, torch.nan, 1, 0], [5, 1100, 0, 0]])[:, : model.net.sizes[0]]
    torch.onnx.export(model, (features[:2],), "model.onnx", dynamic_shapes=({0: "rows"},), verbose=False)
    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    (outputs,) = session.run(None, {"x": features.numpy()})
    torch.testing.assert_close(torch.from_numpy(outputs), model(features).detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("has_header", [True, False])
def test_predict_does_not_parse_data_row_as_header(has_header, stone_table):
    frame = stone_table.assign(site=["north", "south"] * 30, wet=[True, True, False] * 20)
    frame[["site", "wet", "mass", "kind"]].to_csv("stones.csv", index=False, header=has_header)
    run = bp.train("stones.csv", weight_decay=0)
    header = "site,wet,mass\n" if has_header else ""
    for rows in (["south,1,?"], ["south,1,?", "north,0,700", "north,False,700"]):
        Path("new.csv").write_text(header + "\n".join(rows))
        confidences = bp.predict(run, "new.csv")["confidence"]
        assert len(confidences) == len(rows)
        assert confidences[1:].nunique() <= 1


def test_predict_accepts_single_row_as_dict_series_list_or_array(stone_table):
    run = bp.train(stone_table, weight_decay=0)
    for row in ({"mass": 700, "length": 7}, stone_table.iloc[2], [7, 700], np.array([7, 700])):
        assert bp.predict(run, row)["prediction"].tolist() == ["slate"]


def test_train_retries_with_lower_learning_rate_after_divergence():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "c"])
    metrics = bp.train(frame.assign(y=frame.a * frame.b), batch_size=1, weight_decay=0, epochs=20).metrics
    assert metrics["lr"] < 0.05
    assert metrics["test_r2"] > 0.7


def test_resume_keeps_learning_rate_lowered_by_retry(stone_table, monkeypatch):
    divergence_results = iter([True])
    monkeypatch.setattr("bp_torch.runs.run.has_diverged", lambda _: next(divergence_results, False))
    first_run = bp.train(stone_table, optimizer="adam", epochs=2, out="run")
    resumed_run = bp.train(stone_table, resume="run", epochs=3)
    assert first_run.metrics["lr"] == pytest.approx(0.0006)
    assert resumed_run.metrics["lr"] == first_run.metrics["lr"]


def test_resume_of_format_1_run_uses_original_samples():
    """The current loader would treat −999 as missing and test on the latest years. The RMSE is from release 0.1.0."""
    indices = np.arange(60)
    values = indices * 7 % 23
    frame = pd.DataFrame({"year": 1950 + indices, "x": np.where(indices % 9, values, -999), "y": values + indices / 10})
    shutil.copytree(Path(__file__).parents[1] / "released/1/table-run", "run")
    assert bp.train(frame, resume="run", epochs=6).metrics["test_rmse"] == pytest.approx(6.99088, rel=1e-4)
