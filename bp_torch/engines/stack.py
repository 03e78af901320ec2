"""MLPs of one architecture, stacked as the rows of one matrix. Every engine except `autograd` builds on this."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.engines.base import Algorithm, Engine, State
from bp_torch.nn.activations import ACTIVATIONS, Activation
from bp_torch.nn.mlp import MLP, Layer
from bp_torch.optim.base import UpdateRule

HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def get_parameter_shapes(net: MLP) -> list[tuple[int, ...]]:
    """Return the shapes of W1, b1, W2, b2…"""
    shapes: list[tuple[int, ...]] = []
    for input_count, neuron_count in pairwise(net.sizes):
        shapes.append((neuron_count, input_count))
        if net.layers[0].bias is not None:
            shapes.append((neuron_count,))
    return shapes


def _has_hooks(net: nn.Module) -> bool:
    """Return whether any user code would run in the module's forward or backward pass."""
    for module in net.modules():
        if "forward" in vars(module) or any(getattr(module, hooks) for hooks in HOOK_ATTRIBUTES):
            return True
    if any(getattr(nn.modules.module, f"_global{hooks}") for hooks in HOOK_ATTRIBUTES):
        return True
    return any(w._backward_hooks or w._post_accumulate_grad_hooks for w in net.parameters())


def get_unsupported_reason(net: nn.Module) -> str | None:
    """Return why only autograd can train this module, or None if it is a plain MLP."""
    if type(net) is not MLP or any(type(layer) is not Layer for layer in net.layers):
        return "it is not a plain MLP"
    if any(type(layer.activation) not in ACTIVATIONS.values() for layer in net.layers):
        return 'it has an activation that is not built in (pass built-in ones by name, such as "tanh" for nn.Tanh())'
    dropout_rates = [getattr(layer.dropout, "rate", 0) for layer in net.layers]
    if dropout_rates[-1] or any(rate != net.dropout for rate in dropout_rates[:-1]):
        return "its dropout was changed"
    if _has_hooks(net):
        return "it has hooks"
    parameters = list(net.parameters())
    if [w.shape for w in parameters] != get_parameter_shapes(net):
        return "its layers were changed or share weights"
    if not all(w.requires_grad and w.is_contiguous() for w in parameters):
        return "it has frozen or non-contiguous parameters"
    if {w.dtype for w in parameters} not in ({torch.float32}, {torch.float64}):
        return "it is not in float32 or float64"
    return None


class LayerWeights(NamedTuple):
    W: Tensor  # (M, neurons, inputs)
    b: Tensor | None  # (M, neurons)


class StackEngine(Engine):
    """In its state, "weights" is (M, P): a row is one network's W1, b1, W2, b2… flattened.

    Each field of the update rule's state has the same layout under its own name, and "step" is (M, 1).
    """

    def __init__(self, net: Any, algorithm: Algorithm) -> None:
        super().__init__(net, algorithm)
        assert isinstance(algorithm.rule, UpdateRule)
        self.rule = algorithm.rule
        self.sizes: list[int] = list(net.sizes)
        self.parameter_shapes = get_parameter_shapes(net)
        self.parameter_sizes = [math.prod(shape) for shape in self.parameter_shapes]
        self.has_biases = net.layers[0].bias is not None
        self.dropout: float = net.dropout
        self.activations: list[Activation] = [layer.activation for layer in net.layers]

    @classmethod
    def get_unsupported_reason(cls, net: nn.Module, algorithm: Algorithm) -> str | None:
        if not isinstance(algorithm.rule, UpdateRule):
            return "optimizer is a torch optimizer instance"
        if not algorithm.rule.is_elementwise:
            return f"{algorithm.rule} needs the Jacobian"
        return get_unsupported_reason(net)

    def split_layers(self, flat: Tensor) -> list[LayerWeights]:
        """Return views of each layer's weights and biases in an (M, P) tensor."""
        blocks = flat.split(self.parameter_sizes, 1)
        tensors = [block.unflatten(1, shape) for block, shape in zip(blocks, self.parameter_shapes, strict=True)]
        if self.has_biases:
            return [LayerWeights(W, b) for W, b in zip(tensors[::2], tensors[1::2], strict=True)]
        return [LayerWeights(W, None) for W in tensors]

    @staticmethod
    def compute_net_input(layer: LayerWeights, inputs: Tensor) -> Tensor:
        """Return v = Σ w·x + b, of shape (M, batch, neurons)."""
        if layer.b is None:
            return inputs @ layer.W.mT
        if len(inputs) == 1 and not inputs.is_cpu:  # cuBLAS adds the bias in the same kernel, but not in a batch
            return torch.addmm(layer.b[0], inputs[0], layer.W[0].T)[None]
        return torch.baddbmm(layer.b[:, None], inputs, layer.W.mT)

    def evaluate(self, state: State, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        y = inputs.expand(len(state["weights"]), -1, -1)
        for layer, activation in zip(self.split_layers(state["weights"]), self.activations, strict=True):
            v = self.compute_net_input(layer, y)
            y = activation(v)
        return y, self.algorithm.loss.compute_sample_errors(v, y, targets)

    def create_state(self, net: nn.Module) -> State:
        return self.create_state_from_weights(self.read_weights(net)["weights"])

    def create_state_from_weights(self, weights: Tensor) -> State:
        """Return the state of networks with these weights (M, P) before their first step."""
        state = {"weights": weights, "step": weights.new_zeros(len(weights), 1, dtype=torch.int64)}
        for name in self.rule.State._fields:
            state[name] = torch.zeros_like(weights)
        return state

    def read_weights(self, net: nn.Module) -> State:
        return {"weights": torch.cat([w.detach().flatten() for w in net.parameters()])[None]}

    @torch.no_grad()
    def write_weights(self, state: State, net: nn.Module, row: int = 0) -> None:
        for w, values in zip(net.parameters(), state["weights"][row].split(self.parameter_sizes), strict=True):
            w.copy_(values.view_as(w))

    def check_finite(self, state: State) -> np.ndarray | Tensor:
        weights = state["weights"]
        if weights.is_cpu:  # torch's thread pool would busy-wait and compete with the Numba kernel
            return np.isfinite(weights.numpy()).all(1)
        return weights.isfinite().all(1)
