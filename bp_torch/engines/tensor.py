"""The `tensor` engine: the four equations of `backprop.py` for many networks at once, with any update rule."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import copy_to_device, get_float64_device
from bp_torch.engines.base import EngineResult, Plan, Samples, State, should_continue
from bp_torch.engines.stack import StackEngine
from bp_torch.nn.dropout import compute_mask_key, create_dropout_mask
from bp_torch.optim.base import Hyperparameters, compute_penalty_gradient

MAX_CHUNK_BATCHES = 64
MAX_CHUNK_ELEMENTS = 1 << 23  # in a chunk's inputs and targets
STOP_CHECK_INTERVAL = 8  # in epochs; each `active.any()` synchronizes the host with the device


class TrainingState(NamedTuple):
    """M networks in training. `train_chunk` modifies their tensors in place."""

    state: State
    hyperparameters: Tensor  # (M, the fields of `Hyperparameters`)
    seeds: Tensor  # (M, 1)
    has_l2: bool  # whether any network has that penalty
    has_l1: bool

    def clone(self) -> "TrainingState":
        state = {name: tensor.clone() for name, tensor in self.state.items()}
        return self._replace(state=state, hyperparameters=self.hyperparameters.clone(), seeds=self.seeds.clone())

    def copy_from(self, source: "TrainingState") -> None:
        for name, tensor in self.state.items():
            tensor.copy_(source.state[name])
        self.hyperparameters.copy_(source.hyperparameters)
        self.seeds.copy_(source.seeds)


class BatchChunk(NamedTuple):
    """Consecutive batches. Each tensor is (M, samples, ...), since each network has its own sample order."""

    x: Tensor
    t: Tensor
    sample_weights: Tensor

    @classmethod
    def allocate(cls, samples: Samples, order: Tensor) -> "BatchChunk":
        """Return an uninitialized chunk for the sample indices `order`, (M, samples)."""
        sources = (samples.inputs, samples.targets, samples.weights)
        return cls(*(source.new_empty(*order.shape, *source.shape[1:]) for source in sources))

    def gather(self, samples: Samples, order: Tensor) -> "BatchChunk":
        """Fill the chunk with the samples at the indices `order`, and return it."""
        indices = order.flatten()
        torch.index_select(samples.inputs, 0, indices, out=self.x.flatten(0, 1))
        torch.index_select(samples.targets, 0, samples.labels.index_select(0, indices), out=self.t.flatten(0, 1))
        torch.index_select(samples.weights, 0, indices, out=self.sample_weights.flatten(0, 1))
        return self


class TensorEngine(StackEngine):
    name = "tensor"

    def compute_gradient(
        self, training: TrainingState, x: Tensor, t: Tensor, gradient_scales: Tensor, step_counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the output layer's v for a batch, and the gradient in the layout of the weights."""
        weights = training.state["weights"]
        layers = self.split_layers(weights)
        last = len(layers) - 1

        # (1) Forward, layer by layer. Dropout zeroes some of a hidden layer's y before the next layer reads them.
        inputs, v, y, masks = [x], [], [], {}
        for n, layer in enumerate(layers):
            v.append(self.compute_net_input(layer, inputs[n]))
            y.append(self.activations[n](v[n]))
            if self.dropout and n < last:
                key = compute_mask_key(training.seeds, step_counts, n)
                masks[n] = create_dropout_mask(key[..., None], y[n], self.dropout)
            inputs.append(y[n] * masks[n] if n in masks else y[n])

        # (2) The output layer's δ.
        delta = {last: gradient_scales[..., None] * self.algorithm.loss.delta(v[last], y[last], t)}

        # (3) The hidden layers' δ, back to front.
        for n in reversed(range(last)):
            delta[n] = self.activations[n].delta(delta[n + 1] @ layers[n + 1].W, v[n], y[n])
            if n in masks:
                delta[n] *= masks[n]

        # (4) ∂E/∂w = −Σ δ·x. A bias is a weight on the constant input 1.
        gradient, ones = torch.empty_like(weights), x.new_ones(*gradient_scales.shape, 1)
        for n, layer_gradient in enumerate(self.split_layers(gradient)):
            layer_gradient.W.baddbmm_(delta[n].mT, inputs[n], beta=0, alpha=-1)
            if layer_gradient.b is not None:
                layer_gradient.b[..., None].baddbmm_(delta[n].mT, ones, beta=0, alpha=-1)
        return v[last], gradient

    def train_chunk(self, training: TrainingState, chunk: BatchChunk) -> Tensor:
        """Take a step for each batch, and return each sample's E before its step."""
        weights, batch_size = training.state["weights"], self.algorithm.batch_size
        hyperparameters = Hyperparameters(*training.hyperparameters.split(1, dim=1))
        rule_state = tuple(training.state[name] for name in self.rule.State._fields)
        batch_count = math.ceil(chunk.x.shape[1] / batch_size)
        step_counts = training.state["step"] + torch.arange(batch_count, device=weights.device)  # before each batch
        step_numbers = (step_counts + 1).to(weights.dtype)
        gradient_scales, output_v = self.compute_gradient_scales(chunk.sample_weights), []
        for n in range(batch_count):
            rows = slice(n * batch_size, (n + 1) * batch_size)
            x, t = chunk.x[:, rows], chunk.t[:, rows]
            v, gradient = self.compute_gradient(training, x, t, gradient_scales[:, rows], step_counts[:, n, None])
            if training.has_l1:
                gradient += compute_penalty_gradient(weights, hyperparameters.l2, hyperparameters.l1)
            elif training.has_l2:  # the L2 term alone takes one operation instead of five
                gradient.addcmul_(hyperparameters.l2, weights)
            step_hyperparameters = hyperparameters._replace(step=step_numbers[:, n, None])
            delta_w, rule_state = self.rule.update(weights, gradient, rule_state, step_hyperparameters)
            weights += delta_w
            output_v.append(v)

        training.state["step"].add_(batch_count)
        for name, values in zip(self.rule.State._fields, rule_state, strict=True):
            training.state[name].copy_(values)
        v = torch.cat(output_v, 1)
        return chunk.sample_weights * self.algorithm.loss.compute_sample_errors(v, self.activations[-1](v), chunk.t)

    def compute_gradient_scales(self, sample_weights: Tensor) -> Tensor:
        """Return each sample's factor in its batch's gradient. Only a chunk's last batch can be incomplete."""
        if self.algorithm.sum_gradients:
            return sample_weights
        scales = sample_weights / self.algorithm.batch_size
        if remainder := scales.shape[1] % self.algorithm.batch_size:
            scales[:, -remainder:] = sample_weights[:, -remainder:] / remainder
        return scales

    def create_working_copy(self, training: TrainingState) -> TrainingState:
        """Return a copy that `train_chunk` may modify. `GraphEngine` overrides this method and the next."""
        return training.clone()

    def train_samples(self, training: TrainingState, samples: Samples, order: Tensor) -> Tensor:
        """Train on the samples at the indices `order`, (M, samples), and return their errors."""
        return self.train_chunk(training, BatchChunk.allocate(samples, order).gather(samples, order))

    def run(self, state: State, samples: Samples, plan: Plan) -> EngineResult:
        device, network_count, epoch_count = samples.inputs.device, len(plan.epochs), len(plan.schedule)
        orders, order_indices = (copy_to_device(array, device) for array in (plan.orders, plan.order_indices))
        epoch_limits, lr, goal = (
            copy_to_device(array, get_float64_device(device)) for array in (plan.epochs, plan.lr, plan.goal)
        )
        training = self.create_working_copy(self._build_training_state(state, plan))
        hyperparameters = Hyperparameters(*training.hyperparameters.unbind(1))
        errors = goal.new_full((network_count, epoch_count), math.nan)
        sample_errors = samples.weights.new_empty(network_count, plan.epoch_length)
        chunk_length = self._get_chunk_length(network_count)
        active = epoch_limits > 0
        for epoch, schedule_factor in enumerate(plan.schedule.tolist()):
            if epoch and epoch % STOP_CHECK_INTERVAL == 0 and not active.any():
                break
            hyperparameters.lr.copy_(lr * schedule_factor)
            hyperparameters.schedule.fill_(schedule_factor)
            order = orders[:, epoch].index_select(0, order_indices)
            for start in range(0, plan.epoch_length, chunk_length):
                rows = slice(start, start + chunk_length)
                sample_errors[:, rows] = self.train_samples(training, samples, order[:, rows])
            # Stopped networks are still computed, and their results are discarded.
            row_mask = active[:, None].to(device)
            state = {name: torch.where(row_mask, training.state[name], old) for name, old in state.items()}
            errors[:, epoch] = torch.where(active, self.algorithm.error_reduction.reduce(sample_errors), math.nan)
            if epoch + 1 < epoch_count:
                active = should_continue(errors[:, epoch], goal) & (epoch_limits > epoch + 1)
        return EngineResult(state, errors)

    def _get_chunk_length(self, network_count: int) -> int:
        """Return the number of samples in a chunk, which is a multiple of the batch size."""
        batch_element_count = network_count * self.algorithm.batch_size * (self.sizes[0] + self.sizes[-1])
        return self.algorithm.batch_size * max(1, min(MAX_CHUNK_ELEMENTS // batch_element_count, MAX_CHUNK_BATCHES))

    def _build_training_state(self, state: State, plan: Plan) -> TrainingState:
        device, dtype = state["weights"].device, state["weights"].dtype
        l2, decoupled_decay = self.rule.split_weight_decay(plan.weight_decay)
        unset = np.zeros_like(plan.lr)  # `run` sets these for each epoch, and `train_chunk` for each step
        columns = Hyperparameters(
            lr=unset,
            schedule=unset,
            momentum=plan.momentum,
            l2=l2,
            l1=plan.l1,
            decoupled_decay=decoupled_decay,
            step=unset,
        )
        return TrainingState(
            state=state,
            hyperparameters=copy_to_device(np.stack(columns, axis=1), device, dtype),
            seeds=copy_to_device(plan.seeds[:, None], device),
            has_l2=bool(l2.any()),
            has_l1=bool(plan.l1.any()),
        )
