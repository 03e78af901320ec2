"""The `textbook` engine: calls `backprop.step` for each batch. The other engines are tested against it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from bp_torch import backprop
from bp_torch.devices import copy_to_device
from bp_torch.engines.base import Algorithm, EngineResult, Plan, Samples, State, should_continue
from bp_torch.engines.stack import StackEngine
from bp_torch.nn.activations import Softmax
from bp_torch.nn.losses import SquaredError
from bp_torch.optim.base import compute_penalty_gradient
from bp_torch.optim.rules import MomentumRule


class LayerSignals(NamedTuple):
    """The net input v, output y and local gradient δ of every layer in one step, each of shape (batch, neurons)."""

    v: list[Tensor]
    y: list[Tensor]
    delta: list[Tensor]


class TextbookEngine(StackEngine):
    """Trains one plain MLP without dropout by the momentum rule, on any device."""

    name = "textbook"
    supports_multiple_networks = False

    @classmethod
    def get_unsupported_reason(cls, net: nn.Module, algorithm: Algorithm) -> str | None:
        rule = algorithm.rule
        if not isinstance(rule, MomentumRule):
            return f"the optimizer is {getattr(rule, 'name', type(rule).__name__)}, expected momentum"
        if dropout := getattr(net, "dropout", 0):
            return f"it has dropout={dropout}, expected 0"
        return super().get_unsupported_reason(net, algorithm)

    def run(self, state: State, samples: Samples, plan: Plan) -> EngineResult:
        net = self.to_network(state)
        errors = plan.allocate_errors()
        step_count = 0
        for epoch in range(plan.epochs[0]):
            order = copy_to_device(plan.orders[0, epoch], samples.inputs.device)
            sample_errors = []
            for sample_indices in order.split(self.algorithm.batch_size):
                x, t, sample_weights = samples.get_batch(sample_indices)
                v, y, _ = self.step(net, x, t, sample_weights, plan, epoch)
                sample_errors.append(sample_weights * self.algorithm.loss.compute_sample_errors(v[-1], y[-1], t))
                step_count += 1
            error = self.algorithm.error_reduction.reduce(torch.cat(sample_errors))
            errors[0, epoch] = error.item()
            if not should_continue(error, float(plan.goal[0])):
                break
        new_state = {
            "weights": self._flatten_layers(net.W, net.b),
            "velocity": self._flatten_layers(net.dW, net.db),
            "step": state["step"] + step_count,
        }
        return EngineResult(new_state, errors)

    def step(
        self, net: backprop.Network, x: Tensor, t: Tensor, sample_weights: Tensor, plan: Plan, epoch: int
    ) -> LayerSignals:
        """Call `backprop.step`, and add the two features that it lacks: weight penalties, and layers without biases."""
        eta, alpha = float(plan.lr[0] * plan.schedule[epoch]), float(plan.momentum[0])
        l2, l1 = float(plan.weight_decay[0]), float(plan.l1[0])
        if not self.algorithm.sum_gradients:
            sample_weights = sample_weights / len(x)
        old_W, old_b = list(net.W), list(net.b)

        v, y, delta = backprop.step(net, x, t, eta, alpha, sample_weights[:, None])

        for n in range(len(net.W)):
            if l2 or l1:  # the rule is linear in the gradient, so the penalty's term can be added after the step
                W_change = -eta * compute_penalty_gradient(old_W[n], l2, l1)
                b_change = -eta * compute_penalty_gradient(old_b[n], l2, l1)
                net.W[n], net.dW[n] = net.W[n] + W_change, net.dW[n] + W_change
                net.b[n], net.db[n] = net.b[n] + b_change, net.db[n] + b_change
            if not self.has_biases:
                net.b[n] = net.db[n] = torch.zeros_like(net.b[n])
        return LayerSignals(v, y, delta)

    def to_network(self, state: State) -> backprop.Network:
        """Convert a state that holds one network to the structure that `backprop.step` updates."""
        W, b = self._unflatten_layers(state["weights"])
        dW, db = self._unflatten_layers(state["velocity"])
        loss = self.algorithm.loss
        is_textbook_loss = isinstance(loss, SquaredError) and not isinstance(self.activations[-1], Softmax)
        return backprop.Network(W, b, self.activations, dW, db, other_loss=None if is_textbook_loss else loss)

    def to_parameter_list(self, W: list[Tensor], b: list[Tensor]) -> list[Tensor]:
        """Return the tensors of `W` and `b` in the order of the module's `parameters()`."""
        parameters = []
        for layer_W, layer_b in zip(W, b, strict=True):
            parameters.append(layer_W)
            if self.has_biases:
                parameters.append(layer_b)
        return parameters

    def _flatten_layers(self, W: list[Tensor], b: list[Tensor]) -> Tensor:
        """Concatenate `W` and `b` into a state tensor of shape (1, P)."""
        return torch.cat([parameter.flatten() for parameter in self.to_parameter_list(W, b)])[None]

    def _unflatten_layers(self, flat_weights: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Split a state tensor of shape (1, P) into W and b. A layer without biases gets zeros."""
        W, b = [], []
        for layer in self.split_layers(flat_weights):
            W.append(layer.W[0])
            b.append(flat_weights.new_zeros(len(W[-1])) if layer.b is None else layer.b[0])
        return W, b
