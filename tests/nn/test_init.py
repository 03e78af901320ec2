import math

import pytest
import torch

import bp_torch as bp


@pytest.mark.parametrize(
    ("init", "expected_bound"),
    [
        ("small", 0.3),
        ("unit", 1),
        ("fan-in", 2.4 / 50),
        ("glorot", math.sqrt(6 / 90)),
        ("he", math.sqrt(6 / 50)),
        (0.7, 0.7),
        ("zeros", 0),
    ],
)
def test_uniform_init_has_the_expected_bound(init, expected_bound):
    weight = bp.MLP([50, 40], init=init, seed=0).layers[0].weight
    assert weight.abs().max().item() == pytest.approx(expected_bound, rel=0.01)


def test_normal_init_has_unit_standard_deviation():
    weight = bp.MLP([50, 40], init="normal", seed=0).layers[0].weight
    assert weight.std().item() == pytest.approx(1, abs=0.05)


def test_nguyen_widrow_init_spaces_units_evenly():
    hidden_layer = bp.MLP([1, 10, 1], "tanh", init="nguyen-widrow", seed=0).layers[0]
    centers = (-hidden_layer.bias / hidden_layer.weight[:, 0]).sort().values
    torch.testing.assert_close(centers, torch.linspace(-1, 1, 10))


def test_nguyen_widrow_init_sets_the_weight_norms():
    norms = bp.MLP([2, 9, 1], "tanh", init="nguyen-widrow", seed=0).layers[0].weight.norm(dim=1)
    assert norms.tolist() == pytest.approx([0.7 * 3] * 9)


@pytest.mark.parametrize("init", ["zeros", 0, 0.0, "0", "0.0"])
def test_zero_init_is_rejected_with_hidden_layers(init):
    with pytest.raises(bp.InputError, match="cannot break the symmetry"):
        bp.MLP([2, 2, 1], init=init)
