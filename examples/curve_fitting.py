"""Fit a damped sine with Adam and with Levenberg-Marquardt, and compare their errors."""

import torch

import bp_torch as bp

inputs = torch.linspace(0, 10, 100)[:, None]
targets = (-0.3 * inputs).exp() * (2 * inputs).sin()

rmse_by_optimizer = {}
for optimizer in ("adam", "lm"):
    net = bp.nn.MLP([1, 12, 1], activation="tanh", output="linear", seed=0)
    bp.fit(net, inputs, targets, optimizer=optimizer, epochs=300)
    with torch.no_grad():
        rmse_by_optimizer[optimizer] = (net(inputs) - targets).square().mean().sqrt().item()
    print(f"{optimizer}: RMSE {rmse_by_optimizer[optimizer]:.1e}")
