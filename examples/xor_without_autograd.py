"""Solve XOR with the four equations of `bp_torch/backprop.py`, without autograd."""

import torch

import bp_torch as bp
from bp_torch import backprop

torch.manual_seed(0)
inputs = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
targets = torch.tensor([[0.0], [1], [1], [0]])

weights = [torch.randn(4, 2), torch.randn(1, 4)]  # a 2-4-1 network; each matrix is (neurons, inputs)
biases = [torch.zeros(4), torch.zeros(1)]
net = backprop.Network(
    W=weights,
    b=biases,
    phi=[bp.nn.Tanh(), bp.nn.Sigmoid()],
    dW=[torch.zeros_like(weight) for weight in weights],
    db=[torch.zeros_like(bias) for bias in biases],
)

for _ in range(1000):
    v, y = backprop.forward(net, inputs)  # equation (1)
    delta = backprop.backward(net, v, y, targets)  # equations (2) and (3)
    backprop.update(net, inputs, y, delta, eta=0.3, alpha=0.8)  # equation (4)

_, y = backprop.forward(net, inputs)
outputs = y[-1]
for sample, output in zip(inputs, outputs, strict=True):
    print(f"{sample.int().tolist()} -> {output.item():.3f}")
