import pytest
import torch

import bp_torch as bp


def test_hidden_formulas_match_reference_values():
    assert bp.hidden_formulas(2, 1, 4, a=1) == (3, 3, 1)
    assert bp.hidden_formulas(64, 10, 3823) == (12, 19, 6)
    assert bp.hidden_formulas(1, 1, 1)[2] == 1


@pytest.mark.parametrize("bias", [True, False])
def test_add_unit_preserves_outputs(bias, blobs):
    inputs, labels = blobs
    net = bp.MLP([5, 4, 2, 3], bias=bias, seed=0).double()
    expected_outputs = net(inputs)
    bp.add_unit(net, seed=1)
    assert net.sizes == [5, 4, 3, 3]
    assert net.layers[1].weight[-1].any()
    torch.testing.assert_close(net(inputs), expected_outputs)
    assert bp.fit(net, inputs, labels, epochs=1).engine == "numba"


def test_remove_units_preserves_mean_logits(blobs):
    inputs, _ = blobs
    net = bp.MLP([5, 4, 3], init="unit", seed=0).double()
    expected_mean_logits = net.logits(inputs).mean(0)
    bp.remove_units(net, [0, 2], inputs)
    assert [parameter.shape for parameter in net.parameters()] == [(2, 5), (2,), (3, 2), (3,)]
    torch.testing.assert_close(net.logits(inputs).mean(0), expected_mean_logits)
