import pytest
import torch
from torch import nn

import bp_torch as bp


@pytest.mark.parametrize("feedback", ["jordan", "elman"])
def test_recurrent_backpropagates_through_time(feedback):
    net = bp.Recurrent([2, 3, 2], "tanh", feedback=feedback, seed=0).double()
    x = torch.rand(1, 4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(net, x)
    (last_output_gradient,) = torch.autograd.grad(net(x)[0, -1].sum(), x)
    assert last_output_gradient[0, 0].abs().min() > 0


def test_recurrent_jordan_network_feeds_back_its_outputs():
    net = bp.Recurrent([1, 1], output="linear", bias=False, memory=0.5)
    nn.init.ones_(net.cell.layers[0].weight)
    assert net(torch.tensor([[1.0], [0], [0]])).flatten().tolist() == [1, 1, 1.5]
