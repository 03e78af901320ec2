"""Compare training and inference on the simulated device without float64, of conftest.py, with the CPU."""

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bp_torch as bp
from bp_torch.devices import resolve_device

DEVICES = ("cpu", "mps")


def test_simulation_rejects_float64(mps):
    with pytest.raises(TypeError, match="float64"):
        torch.ones(2).to(resolve_device("auto")).double()


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("xor", {"hidden": "grow", "goal": 0}),
        ("parity", {"optimizer": "adam", "engine": "autograd"}),
        ("sine", {"optimizer": "lm", "weight_decay": "auto"}),
    ],
)
def test_train_matches_cpu(task, options, mps, monkeypatch):
    monkeypatch.setattr("bp_torch.studies.resizing.GROWTH_PATIENCE", 1)
    expected, actual = (bp.train(task, epochs=2, device=device, **options) for device in DEVICES)
    assert actual.metrics["device"] == "meta"
    assert actual.history.errors == pytest.approx(expected.history.errors, rel=1e-3)


def test_ensemble_and_its_predictions_match_cpu(mps, stone_table, monkeypatch):
    monkeypatch.setattr("bp_torch.tables.ensemble.task.DEFAULT_EPOCHS", 1)
    runs = {device: bp.train(stone_table, target="mass", device=device) for device in DEVICES}
    assert runs["mps"].metrics["device"] == "meta"
    expected, actual = (bp.predict(run, stone_table, device=device) for device, run in runs.items())
    pd.testing.assert_frame_equal(actual, expected, rtol=0.01)


def test_study_matches_cpu(mps, blobs):
    inputs, targets = blobs[0].float(), blobs[1].double() / 2
    options = {"hidden": 3, "lr": [0.1, 0.2], "seeds": 2, "epochs": 2, "patience": 2, "validation": (inputs, targets)}
    expected, actual = (bp.study(inputs, targets, device=device, **options) for device in DEVICES)
    assert mps["launches"] > 0
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-3)


def test_study_rejects_float64_inputs(mps, blobs):
    with pytest.raises(bp.InputError, match="inputs has dtype float64, which device mps"):
        bp.study(*blobs, device="mps")


def test_fit_moves_float64_batches_to_the_dtype_and_device_of_the_network(mps, blobs):
    loader, histories = DataLoader(TensorDataset(*blobs), 25), []
    for device in DEVICES:
        net = nn.Sequential(bp.MLP([5, 3], output="linear", seed=0)).to(resolve_device(device))
        histories.append(bp.fit(net, loader, validation=loader, epochs=2, class_weight="balanced", log_dir=device))
    assert mps["launches"] > 0
    assert histories[1].errors == pytest.approx(histories[0].errors)
    assert histories[1].validation[-1] == pytest.approx(histories[0].validation[-1])


def test_denoise_matches_cpu(mps, photograph):
    noisy, _ = bp.noise.corrupt(photograph[:32, :32], 0.3)
    expected, actual = (bp.noise.denoise(noisy, device=device).astype(int) for device in DEVICES)
    assert abs(actual - expected).max() <= 1
