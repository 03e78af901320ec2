import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import bp_torch as bp


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (bp.Lateral(), [0, 5, 0, 0, 0, 0]),
        (bp.Lateral(3), [0, 5, 5, 0, 4, 0]),
        (bp.Lateral(groups=3), [0, 5, 5, 0, 4, 0]),
        (bp.Lateral(groups=2), [0, 5, 0, 0, 4, 0]),
    ],
)
def test_lateral_keeps_the_largest_values_and_breaks_ties_by_index(layer, expected):
    y = torch.tensor([1.0, 5, 5, -2, 4, 4], requires_grad=True)
    assert layer(y).tolist() == expected
    layer(y).sum().backward()
    assert y.grad.tolist() == [float(value != 0) for value in expected]


@given(st.permutations(range(1, 13)), st.integers(1, 3), st.sampled_from([1, 2, 4]))
def test_lateral_compete_ends_with_the_same_winners_as_forward(activations, winners, groups):
    layer = bp.Lateral(winners, groups)
    y = torch.tensor(activations, dtype=torch.float64)
    assert torch.equal(layer.compete(y)[-1] > 0, layer(y) > 0)


def test_lateral_rejects_a_neuron_count_that_groups_does_not_divide():
    with pytest.raises(bp.InputError, match="5 neurons"):
        bp.Lateral(groups=2)(torch.ones(5))


def test_lateral_output_stage_is_trainable(blobs):
    x, labels = blobs
    net = nn.Sequential(bp.MLP([5, 8, 3], "tanh", "softmax", seed=0), bp.Lateral()).double()
    bp.fit(net, x, labels, epochs=60)
    assert ((net(x) > 0).sum(1) == 1).all()
    assert (net(x).argmax(1) == labels).double().mean() > 0.75
