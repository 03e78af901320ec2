"""A caller's autocast applies to the forward passes of the caller's own module, and to nothing else."""

import copy

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bp_torch as bp


def run_with_and_without_autocast(function):
    expected = function()
    with torch.autocast("cpu"):
        actual = function()
        assert torch.is_autocast_enabled("cpu")
    return actual, expected


@pytest.mark.parametrize("engine", ["numba", "tensor", "textbook", "autograd", "jacobian"])
def test_fit_of_plain_mlp_ignores_autocast(engine, blobs):
    data = (blobs[0].float(), blobs[1])
    options = {"optimizer": "lm" if engine == "jacobian" else "momentum", "engine": engine, "epochs": 2}
    actual, expected = run_with_and_without_autocast(
        lambda: bp.fit(bp.MLP([5, 4, 3], seed=0), *data, validation=data, **options)
    )
    assert actual.errors == expected.errors
    assert actual.validation == expected.validation


def test_study_ignores_autocast(blobs):
    data = (blobs[0].float(), blobs[1])
    actual, expected = run_with_and_without_autocast(
        lambda: bp.study(*data, test=data, hidden=3, seeds=2, epochs=2, engine="tensor").table
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_trace_ignores_autocast(blobs):
    actual, expected = run_with_and_without_autocast(lambda: bp.trace(bp.MLP([5, 4, 3], seed=0), *blobs).changes)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("application", ["tables", "characters"])
def test_train_and_predict_ignore_autocast(application, stone_table, draw_character, monkeypatch):
    monkeypatch.setattr("bp_torch.tables.ensemble.task.DEFAULT_EPOCHS", 1)

    def train_and_predict():
        if application == "tables":
            return bp.predict(bp.train(stone_table, target="mass"), stone_table)
        return bp.predict(bp.train("digits", epochs=1), draw_character("7"))

    pd.testing.assert_frame_equal(*run_with_and_without_autocast(train_and_predict), check_exact=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_fit_of_own_module_equals_mixed_precision_loop(dtype, blobs):
    """The resume also covers the loss scale, and the last assertion the weights that autocast has cached."""
    inputs, labels = blobs[0].float(), blobs[1]
    loader = DataLoader(TensorDataset(inputs, labels), 20)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))

    reference = copy.deepcopy(net)
    optimizer = bp.Momentum(reference.parameters())
    scaler = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)
    for batch_inputs, batch_labels in 4 * list(loader):
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype):
            loss = nn.functional.cross_entropy(reference(batch_inputs), batch_labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    with torch.autocast("cpu", dtype):
        net(inputs)
        bp.fit(net, loader, epochs=4, resume=bp.fit(net, loader, epochs=2, validation=loader))
        torch.testing.assert_close(net.state_dict(), reference.state_dict())
        torch.testing.assert_close(net(inputs), reference(inputs))
