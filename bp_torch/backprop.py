"""Back-propagation as the textbook defines it. Every faster engine is tested against this file.

Layers are indexed from 0. Layer n has the weights W[n], with a row for each neuron, and the biases b[n].
Inputs, outputs and δs have a row for each sample, so each statement handles a single sample or a batch.
"""

from dataclasses import dataclass

from torch import Tensor

from bp_torch.nn.activations import Activation
from bp_torch.nn.losses import Loss


@dataclass
class Network:
    W: list[Tensor]  # (neurons, inputs)
    b: list[Tensor]  # (neurons,)
    phi: list[Activation]  # phi[n](v) is φ(v), and phi[n].prime(v, y) is φ′(v)
    dW: list[Tensor]  # the last step's ΔW and Δb; zeros before the first step
    db: list[Tensor]
    other_loss: Loss | None = None  # a loss that the textbook does not cover, such as softmax with cross-entropy


def forward(net: Network, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return every layer's net input v and output y."""
    v: list[Tensor] = []
    y: list[Tensor] = []
    for n in range(len(net.W)):
        inputs = x if n == 0 else y[n - 1]
        v.append(inputs @ net.W[n].T + net.b[n])  # (1)  v = Σ w·x + b
        y.append(net.phi[n](v[n]))  # and y = φ(v)
    return v, y


def backward(net: Network, v: list[Tensor], y: list[Tensor], t: Tensor) -> list[Tensor]:
    """Return every layer's δ = −∂E/∂v, where E = ½ Σ (t − o)² and o is the last layer's y."""
    last = len(net.W) - 1
    o = y[last]
    delta = {}  # keyed by layer index, because the last layer is computed first
    if net.other_loss is None:
        delta[last] = (t - o) * net.phi[last].prime(v[last], o)  # (2)  δ = (t − o)·φ′(v)
    else:
        delta[last] = net.other_loss.delta(v[last], o, t)
    for n in reversed(range(last)):
        delta[n] = net.phi[n].prime(v[n], y[n]) * (delta[n + 1] @ net.W[n + 1])  # (3)  δⱼ = φ′(vⱼ)·Σ δₖ·wₖⱼ
    return [delta[n] for n in range(len(net.W))]


def update(net: Network, x: Tensor, y: list[Tensor], delta: list[Tensor], eta: float, alpha: float) -> None:
    """Apply the momentum step, with the learning rate η and the momentum α. A batch's δ·x are summed."""
    for n in range(len(net.W)):
        inputs = x if n == 0 else y[n - 1]
        net.dW[n] = eta * delta[n].T @ inputs + alpha * net.dW[n]  # (4)  Δw = η·δ·x + α·(the last Δw)
        net.db[n] = eta * delta[n].sum(dim=0) + alpha * net.db[n]  # a bias is a weight on a constant 1
        net.W[n] = net.W[n] + net.dW[n]
        net.b[n] = net.b[n] + net.db[n]


def step(
    net: Network, x: Tensor, t: Tensor, eta: float, alpha: float, sample_weight: Tensor | float = 1.0
) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """Train on the inputs x and their targets t, and return every layer's v, y and δ.

    `sample_weight` scales each sample's δ. To average over a batch, pass 1 / batch size.
    """
    v, y = forward(net, x)
    delta = backward(net, v, y, t)  # every δ is computed before any weight changes
    update(net, x, y, [sample_weight * layer_delta for layer_delta in delta], eta, alpha)
    return v, y, delta
