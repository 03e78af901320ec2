import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bp_torch as bp
from bp_torch.nn.activations import ACTIVATIONS, create_activation


@pytest.mark.parametrize(
    ("activation", "v", "expected"),
    [
        (bp.Threshold(), [-1e-9, 0, 2], [0, 1, 1]),
        (bp.PiecewiseLinear(gain=2), [-1, 0.1, 1], [0, 0.7, 1]),
        (bp.Sigmoid(slope=2), [0, 1], [0.5, 1 / (1 + math.exp(-2))]),
        (bp.Tanh(), [1], [math.tanh(1)]),
        (bp.Gaussian(width=2), [0, 2], [1, math.exp(-1)]),
        (bp.Linear(), [-3], [-3]),
        (bp.ReLU(), [-1, 2], [0, 2]),
        (bp.Softmax(), [0, math.log(3)], [0.25, 0.75]),
    ],
)
def test_activation_matches_reference_values(activation, v, expected):
    assert activation(torch.tensor(v, dtype=torch.float64)).tolist() == pytest.approx(expected, abs=1e-15)


@given(st.sampled_from(list(ACTIVATIONS)), st.lists(st.floats(-1000, 1000), min_size=1, max_size=6), st.floats(0.1, 5))
def test_activation_delta_matches_autograd(name, net_inputs, parameter):
    activation = create_activation(f"{name}:{parameter}" if ACTIVATIONS[name].parameter_name else name)
    v = torch.tensor(net_inputs, dtype=torch.float64, requires_grad=True)
    y = activation(v)
    error_signal = torch.arange(1.0, len(v) + 1).double()
    (expected,) = torch.autograd.grad(y, v, error_signal)
    torch.testing.assert_close(activation.delta(error_signal, v, y), expected, rtol=0, atol=1e-12)


def test_threshold_backpropagates_the_sigmoid_derivative():
    v = torch.zeros(1, requires_grad=True)
    bp.Threshold()(v).backward()
    assert v.grad.item() == 0.25


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sigmod", "choose one of threshold, piecewise-linear, sigmoid"),
        ("tanh:2", "no parameter"),
        ("sigmoid:0", "above 0"),
        ("gaussian:wide", "number"),
    ],
)
def test_mlp_rejects_invalid_activation_name(name, message):
    with pytest.raises(bp.InputError, match=message):
        bp.MLP([2, 1], name)


@pytest.mark.parametrize(
    ("activation_class", "args", "kwargs", "suggestion"),
    [
        (bp.Linear, (4, 2), {}, "torch.nn.Linear(4, 2)"),
        (bp.Linear, (), {"in_features": 4, "out_features": 2}, "torch.nn.Linear(in_features=4, out_features=2)"),
        (bp.Softmax, (), {"dim": 1}, "torch.nn.Softmax(dim=1)"),
        (bp.ReLU, (), {"inplace": True}, "torch.nn.ReLU(inplace=True)"),
        (bp.Threshold, (0.5, 0), {}, "torch.nn.Threshold(0.5, 0)"),
    ],
)
def test_activation_with_torch_arguments_suggests_the_torch_class(activation_class, args, kwargs, suggestion):
    with pytest.raises(bp.InputError, match="is an activation") as error_info:
        activation_class(*args, **kwargs)
    assert suggestion in str(error_info.value)
