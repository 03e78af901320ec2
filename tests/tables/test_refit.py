"""The saved model is trained on all rows, while the scores and the checkpoint are not affected by the test rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bp_torch as bp
from bp_torch.tables.ensemble.trainer import EnsembleTrainer
from bp_torch.tables.trainer import TableTrainer
from bp_torch.training.checkpoint import load_checkpoint

SINGLE_NETWORK = {"hidden": 32, "weight_decay": 0}
parametrize_model = pytest.mark.parametrize("options", [{}, SINGLE_NETWORK], ids=["ensemble", "single"])


@pytest.fixture(autouse=True)
def _short_ensemble_training(monkeypatch):
    monkeypatch.setattr("bp_torch.tables.ensemble.task.DEFAULT_EPOCHS", 5)


@pytest.fixture
def price_table():
    """Prices that grow exponentially, so that the latest years cannot be extrapolated."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"year": np.repeat(np.arange(1995, 2025), 5), "km": rng.uniform(0, 2, 150).round(2)})
    return frame.assign(price=(1000 * np.exp(0.13 * (frame.year - 1995) - 0.1 * frame.km)).round())


@pytest.mark.parametrize("options", [{}, {"test": "none"}, SINGLE_NETWORK], ids=["ensemble", "no-test", "single"])
def test_saved_model_predicts_latest_rows(options, price_table):
    run = bp.train(price_table, **options)
    latest_rows = price_table[price_table.year == 2023]
    assert bp.predict(run, latest_rows).prediction.tolist() == pytest.approx(latest_rows.price.tolist(), rel=0.05)
    assert run.metrics["refit_samples"] == 150
    assert "The saved model was then trained on all 150 rows" in str(run)


@parametrize_model
def test_test_targets_affect_only_the_saved_model(options, price_table):
    changed_table = price_table.assign(price=price_table.price.mask(price_table.year >= 2019, 20_000))
    run, changed_run = bp.train(price_table, out="run", **options), bp.train(changed_table, out="changed", **options)
    pd.testing.assert_series_equal(run.tables["held_out"].prediction, changed_run.tables["held_out"].prediction)
    histories = [load_checkpoint(Path(name, "checkpoint.safetensors"))[0] for name in ("run", "changed")]
    states = [history.resume_state or history.progress.state for history in histories]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert bp.predict("changed", price_table[-5:]).prediction.mean() == pytest.approx(20_000, rel=0.15)


@parametrize_model
def test_test_file_is_not_trained_on_and_scores_the_saved_model(options, stone_table):
    test_rows = stone_table[:9].assign(kind="flint")
    run = bp.train(stone_table[9:], test=test_rows, **options)
    predictions = bp.predict(run, test_rows)
    assert predictions.prediction.tolist() == stone_table.kind[:9].tolist()
    assert run.tables["held_out"].confidence[-9:].tolist() == predictions.confidence.tolist()
    assert "The scores describe" not in str(run)


@pytest.mark.parametrize(("options", "trainer_class"), [({}, EnsembleTrainer), (SINGLE_NETWORK, TableTrainer)])
def test_resume_after_interrupted_refit_matches_uninterrupted_run(options, trainer_class, price_table, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    expected = bp.train(price_table, **options)
    with monkeypatch.context() as patch:
        patch.setattr(trainer_class, "refit", interrupt)
        assert bp.train(price_table, out="run", **options).history.stopped == "interrupted"
    for _ in range(2):  # the second resume starts beside a saved model that has seen the test rows
        actual = bp.train(price_table, resume="run")
        torch.testing.assert_close(bp.load("run").state_dict(), expected.model.state_dict(), rtol=0, atol=0)
        pd.testing.assert_frame_equal(actual.tables["held_out"], expected.tables["held_out"])


def test_single_network_refit_tolerates_typo_in_test_row(sales_table):
    frame = sales_table.copy()
    frame.loc[399, "sales"] *= 1000
    run = bp.train(frame, split="ordered", **SINGLE_NETWORK)
    assert (bp.predict(run, sales_table).prediction - sales_table.sales).std() < 1.2


def test_single_network_is_saved_as_scored_if_refit_diverges(sales_table, monkeypatch):
    monkeypatch.setattr("bp_torch.tables.trainer.REFIT_LR_DIVISORS", (1e-4,))
    run = bp.train(sales_table, **SINGLE_NETWORK)
    assert "the saved model is the scored one" in str(run)
    assert (bp.predict(run, sales_table).prediction - sales_table.sales).std() < 1.2
