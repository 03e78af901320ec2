"""Validation of the arguments of `fit`."""

import copy
import re
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bp_torch as bp

RAMP = torch.linspace(-1, 1, 50)[:, None]


@pytest.fixture
def net():
    return bp.MLP([5, 6, 3], "tanh", seed=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"inputs": torch.ones(60, 5).index_fill(0, torch.tensor(7), torch.nan)},
            "NaN or infinity in 1 of 60 rows, first in row 7",
        ),
        ({"inputs": torch.ones(60, 4)}, "takes 5 inputs"),
        ({"inputs": [["a"] * 5] * 60}, "must be numbers"),
        ({"targets": torch.zeros(59).long()}, "60 inputs but 59"),
        ({"targets": torch.arange(60)}, "0 to 2"),
        ({"targets": torch.zeros(60)}, "integers for classes"),
        ({"targets": torch.full((60, 3), torch.inf)}, "NaN or infinity"),
        ({"targets": torch.full((60, 3), 2.0), "loss": "cross-entropy"}, "from 0 to 1"),
        ({"sample_weight": torch.ones(59)}, "must be 60 numbers"),
        ({"sample_weight": -torch.ones(60)}, "0 or more.* got -1 at index 0"),
        ({"sample_weight": torch.zeros(60)}, "not all zero"),
        ({"validation": (torch.ones(60, 5),)}, "validation must be .* length 1"),
        ({"loss": "huber:0"}, "above 0"),
        ({"momentum": 1.0}, "below 1"),
        ({"momentum": 0.5, "optimizer": "rprop"}, "has no momentum"),
        ({"batch_size": 0}, "batch_size"),
        ({"error": "median"}, "mean, sum, max, rms"),
        ({"engine": "triton", "batch_size": 1}, "needs a CUDA device"),
        ({"epoch": 3}, "did you mean epochs"),
    ],
)
def test_fit_rejects_invalid_argument_without_modifying_network(overrides, message, net, blobs):
    initial_weights = copy.deepcopy(net.state_dict())
    with pytest.raises(bp.InputError, match=message):
        bp.fit(net, **{"inputs": blobs[0], "targets": blobs[1]} | overrides)
    torch.testing.assert_close(net.state_dict(), initial_weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("create_optimizer", "name", "value"),
    [
        (partial(torch.optim.SGD, lr=0.01), "lr", 50),
        (partial(torch.optim.SGD, lr=0.01), "lr", 0.1),  # the default of `fit`
        (partial(torch.optim.SGD, lr=0.01), "lr", 0),
        (torch.optim.SGD, "momentum", 0.5),
        (partial(torch.optim.SGD, momentum=0.9), "momentum", 0),
        (torch.optim.SGD, "weight_decay", 0.1),
        (torch.optim.SGD, "l1", 0.1),
        (torch.optim.AdamW, "weight_decay", 0),  # AdamW's default is 0.01
        (torch.optim.Rprop, "schedule", "cosine"),
        (bp.Momentum, "lr", 0.5),
    ],
)
def test_fit_rejects_setting_that_optimizer_instance_ignores(create_optimizer, name, value, net, blobs):
    with pytest.raises(bp.InputError, match=re.escape(f"{name}={value!r} would be ignored")):
        bp.fit(net, *blobs, optimizer=create_optimizer(net.parameters()), **{name: value})


def test_fit_accepts_zero_penalties_when_optimizer_instance_has_none(net, blobs):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    assert bp.fit(net, *blobs, optimizer=optimizer, weight_decay=0, l1=0, epochs=1).epochs == 1


@pytest.mark.parametrize(
    ("other_net", "engine", "message"),
    [
        (bp.MLP([5, 7, 3]), "tensor", "state['weights'] has shape (1, 57), expected (1, 66)"),
        (bp.MLP([5, 6, 3]).double(), "tensor", "state['weights'] has dtype torch.float32, expected torch.float64"),
        (bp.MLP([5, 6, 3]), "autograd", "state['net.layers.0.weight'] is missing"),
    ],
)
def test_fit_rejects_resume_with_mismatched_state(other_net, engine, message, net, blobs):
    history = bp.fit(net, *blobs, epochs=1, engine="tensor")
    with pytest.raises(bp.InputError, match=re.escape(message)):
        bp.fit(other_net, *blobs, resume=history, engine=engine)


@pytest.mark.parametrize(
    ("net", "targets"),
    [
        (bp.MLP([1, 1]), 300 + RAMP),
        (bp.MLP([1, 1]), RAMP),
        (bp.MLP([1, 1], output="relu"), RAMP),
        (nn.Sequential(nn.Linear(1, 1), nn.Tanh()), 2 * RAMP),
    ],
)
def test_fit_rejects_targets_outside_output_range(net, targets):
    with pytest.raises(bp.InputError, match="use a linear output"):
        bp.fit(net, RAMP, targets)


class OutputScalingSequential(nn.Sequential):
    def forward(self, x):
        return 400 * super().forward(x)


@pytest.mark.parametrize(
    ("net", "targets"),
    [
        pytest.param(bp.MLP([1, 1], output="tanh"), 1.05 * RAMP, id="small_overshoot"),
        pytest.param(OutputScalingSequential(nn.Linear(1, 1), nn.Sigmoid()), 300 + RAMP, id="scaled_output"),
    ],
)
def test_fit_accepts_plausible_targets_outside_activation_range(net, targets):
    assert bp.fit(net, RAMP, targets, epochs=1, lr=0).epochs == 1


def test_grow_rejects_data_loader(blobs):
    with pytest.raises(bp.InputError, match="only fit takes a DataLoader"):
        bp.grow(bp.MLP([5, 6, 3]), DataLoader(TensorDataset(*blobs)), None)
