from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bp_torch as bp
from bp_torch.engines import selection
from bp_torch.tables.ensemble.cross_validation import CrossValidation


def test_cross_validation_excludes_each_fold_from_its_network():
    """The target is pure noise, so only training on the validation rows could predict it."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 21))).add_prefix("x")
    run = bp.train(frame, test="none")
    assert run.metrics["cv_r2"] < 0.05
    assert "better than that baseline" in str(run)  # the end of the warning that the model is not better


def test_ensemble_fits_noiseless_curve_accurately():
    x = np.linspace(0, 10, 100)
    frame = pd.DataFrame({"x": x, "y": np.exp(-0.3 * x) * np.sin(2 * x)})
    assert bp.train(frame).metrics["test_rmse"] < 0.002 * frame.y.std()


def test_ensemble_without_test_split_trains_on_all_rows_and_resumes(stone_table, run_cli):
    stone_table.to_csv("stones.csv", index=False)
    status, stdout, stderr = run_cli("train", "stones.csv", "--test", "none", "--out", "run")
    assert status == 0
    assert "60 rows to train, none to test" in stderr
    assert "Cross-validated accuracy 100.00% (60 of 60)" in stdout
    assert "Test" not in stdout
    assert {"calibration", "confusion", "fit"} <= {path.stem for path in Path("run").glob("*.png")}

    _, stdout, _ = run_cli("train", "--resume", "run", "--epochs", 27)
    assert "after 27 epochs" in stdout
    _, _, stderr = run_cli("train", "--resume", "run", "--lr", 0.1)
    assert "that run is an ensemble" in stderr


def test_cross_validation_saves_model_on_interrupt_and_resumes_bit_exactly(sales_table, monkeypatch):
    thread_count = torch.get_num_threads()
    uninterrupted_run = bp.train(sales_table)
    record_epoch = CrossValidation._record_epoch

    def record_epoch_and_interrupt(cross_validation):
        record_epoch(cross_validation)
        if cross_validation.history.epochs == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CrossValidation, "_record_epoch", record_epoch_and_interrupt)
        interrupted_run = bp.train(sales_table, out="run")
    assert interrupted_run.history.stopped == "interrupted"
    assert interrupted_run.history.epochs == 7
    assert (bp.predict("run", sales_table).prediction - sales_table.sales).abs().mean() < 2

    resumed_run = bp.train(sales_table, resume="run")
    torch.testing.assert_close(bp.load("run").state_dict(), uninterrupted_run.model.state_dict(), rtol=0, atol=0)
    assert resumed_run.history.errors == uninterrupted_run.history.errors
    assert torch.get_num_threads() == thread_count


def test_ensemble_matches_default_with_tensor_engine_and_uncached_encoding(stone_table, monkeypatch):
    """A GPU uses the tensor engine, and a large table is encoded once per epoch."""
    monkeypatch.setattr("bp_torch.tables.ensemble.task.DEFAULT_EPOCHS", 3)
    expected = bp.train(stone_table).history
    monkeypatch.setattr(selection, "ENGINES", {"tensor": selection.ENGINES["tensor"]})
    monkeypatch.setattr("bp_torch.tables.ensemble.adamw.MAX_CACHED_ELEMENT_COUNT", 0)
    actual = bp.train(stone_table).history
    assert expected.engine == "numba"
    assert actual.engine == "tensor"
    assert np.array([*actual.curves.values()]) == pytest.approx(np.array([*expected.curves.values()]), rel=0.01)


@pytest.mark.gpu
def test_ensemble_trains_on_cuda(sales_table):
    metrics = bp.train(sales_table, device="cuda").metrics
    assert metrics["device"].startswith("cuda")
    assert metrics["test_rmse"] < 1.3
