import copy

import pytest
import torch
from torch import nn

import bp_torch as bp


def step_with_unit_gradient(optimizer, parameter):
    parameter.grad = torch.ones_like(parameter)
    optimizer.step()


def test_momentum_applies_the_learning_rate_inside_the_velocity():
    parameter = nn.Parameter(torch.zeros(1))
    optimizer = bp.Momentum([parameter], lr=1.0, momentum=0.5)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.25)
    step_with_unit_gradient(optimizer, parameter)
    scheduler.step()
    step_with_unit_gradient(optimizer, parameter)
    assert parameter.item() == -1 - (0.25 + 0.5)  # `torch.optim.SGD` gives −1 − 0.25·1.5


def test_momentum_matches_sgd_at_a_constant_learning_rate():
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Flatten(), nn.Linear(9, 1)).double()
    reference_model = copy.deepcopy(model)
    x = torch.rand(5, 2, 4).double()
    for net, optimizer_class in ((model, bp.Momentum), (reference_model, torch.optim.SGD)):
        optimizer = optimizer_class(net.parameters(), lr=0.05, momentum=0.7, weight_decay=0.1)
        for _ in range(10):
            optimizer.zero_grad()
            net(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), reference_model.state_dict(), rtol=0, atol=1e-12)


def test_momentum_matches_the_momentum_rule_of_fit(blobs):
    hyperparameters = {"lr": 0.05, "momentum": 0.7, "weight_decay": 0.1, "l1": 0.01}
    net = bp.MLP([5, 4, 3], seed=0).double()
    reference_net = copy.deepcopy(net)
    bp.fit(net, *blobs, optimizer=bp.Momentum(net.parameters(), **hyperparameters), epochs=3)
    bp.fit(reference_net, *blobs, engine="autograd", epochs=3, **hyperparameters)
    torch.testing.assert_close(net.state_dict(), reference_net.state_dict(), rtol=0, atol=1e-12)


def test_momentum_step_returns_the_closure_loss_and_skips_parameters_without_gradients():
    parameter, unused_parameter = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
    optimizer = bp.Momentum([parameter, unused_parameter], lr=0.25, weight_decay=1.0)

    def compute_loss():
        loss = 2 * parameter.sum()
        loss.backward()
        return loss

    assert optimizer.step(compute_loss).item() == 2
    assert parameter.item() == 1 - 0.25 * (2 + 1)
    assert unused_parameter.item() == 1


def test_momentum_restores_its_velocity_from_a_state_dict():
    parameter = nn.Parameter(torch.zeros(1))
    optimizer = bp.Momentum([parameter], 1.0, 0.5)
    step_with_unit_gradient(optimizer, parameter)
    restored_optimizer = bp.Momentum([parameter])
    restored_optimizer.load_state_dict(optimizer.state_dict())
    step_with_unit_gradient(restored_optimizer, parameter)
    assert parameter.item() == -2.5


def test_momentum_supports_schedulers_that_cycle_the_momentum():
    optimizer = bp.Momentum([nn.Parameter(torch.zeros(1))])
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=10)
    assert optimizer.param_groups[0]["momentum"] == 0.95


@pytest.mark.parametrize(("name", "value"), [("lr", -1), ("lr", float("nan")), ("momentum", 1), ("weight_decay", -1)])
def test_momentum_rejects_invalid_hyperparameters(name, value):
    with pytest.raises(bp.InputError, match=name):
        bp.Momentum([nn.Parameter(torch.zeros(1))], **{name: value})
