"""`trace`: run a training step of `backprop.py`, and record every intermediate value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.devices import copy_to_device, disable_autocast
from bp_torch.engines.textbook import TextbookEngine
from bp_torch.errors import require
from bp_torch.training.algorithm import build_algorithm
from bp_torch.training.augmentation import EpochChunk
from bp_torch.training.data import TrainingData, as_tensor
from bp_torch.training.fit import prepare_fit
from bp_torch.training.loop import TrainingLoop
from bp_torch.training.settings import FitSettings

# Above these limits, a table prints the first entries, an ellipsis and the last entry.
MAX_PRINTED_NEURONS = 10
MAX_PRINTED_WEIGHTS = 4
MAX_PRINTED_SAMPLES = 4
ELLIPSIS = "…"


@dataclass(frozen=True, repr=False)
class Step:
    """The values of one weight update, as `trace` returns them. `print(step)` shows one table per layer.

    `v`, `y` and `delta` hold one tensor per layer, of shape (neurons,) for one sample or (samples, neurons) for a
    batch.

    Attributes:
        v: The net inputs, v = Σwx + b.
        y: The outputs, y = φ(v).
        delta: The local gradients, δ = −∂E/∂v, which have the sign of t − o.
        changes: The updates Δw, in the order of `net.parameters()`.
        weights: The parameters after the update, in the same order.
        errors: The error E of each sample before the update.
        lr: The learning rate η of this step, including the schedule.
        momentum: The momentum α.
    """

    v: list[Tensor]
    y: list[Tensor]
    delta: list[Tensor]
    changes: list[Tensor]
    weights: list[Tensor]
    errors: Tensor
    lr: float
    momentum: float

    def __repr__(self) -> str:
        sample_count = len(self.errors)
        error_text = f"E = {self.errors.mean():.9g}"
        if sample_count > 1:
            error_text = f"a batch of {sample_count} with a mean {error_text}"
        lines = [f"η = {self.lr:g}, α = {self.momentum:g}, {error_text}"]
        for layer_index in range(len(self.v)):
            lines += ["", f"Layer {layer_index + 1}", *_align_columns(self._build_layer_table(layer_index))]
        return "\n".join(lines)

    def _build_layer_table(self, layer_index: int) -> list[list[str]]:
        """Return one row per neuron and sample. Δw covers the whole batch, so only a neuron's first row has it."""
        signals = [torch.atleast_2d(tensors[layer_index]) for tensors in (self.v, self.y, self.delta)]
        sample_count, neuron_count = signals[0].shape
        has_biases = len(self.changes) > len(self.v)
        weight_changes = self.changes[2 * layer_index] if has_biases else self.changes[layer_index]
        input_indices = _select_printed_indices(weight_changes.shape[1], MAX_PRINTED_WEIGHTS)
        max_neuron_count = MAX_PRINTED_NEURONS if sample_count == 1 else MAX_PRINTED_SAMPLES

        header = ["neuron", "sample", "v", "y", "δ", *(ELLIPSIS if i is None else f"Δw{i + 1}" for i in input_indices)]
        rows = [[*header, "Δb"] if has_biases else header]
        for neuron in _select_printed_indices(neuron_count, max_neuron_count):
            if neuron is None:
                rows.append([ELLIPSIS])
                continue
            change_cells = [ELLIPSIS if i is None else _format_number(weight_changes[neuron, i]) for i in input_indices]
            if has_biases:
                change_cells.append(_format_number(self.changes[2 * layer_index + 1][neuron]))
            for sample in _select_printed_indices(sample_count, MAX_PRINTED_SAMPLES):
                if sample is None:
                    rows.append(["", ELLIPSIS])
                    continue
                signal_cells = [_format_number(signal[sample, neuron]) for signal in signals]
                if sample == 0:
                    rows.append([str(neuron + 1), "1", *signal_cells, *change_cells])
                else:
                    rows.append(["", str(sample + 1), *signal_cells])
        if sample_count == 1:  # omit the sample column
            return [row[:1] + row[2:] for row in rows]
        return rows


def _select_printed_indices(count: int, max_count: int) -> list[int | None]:
    """Return at most `max_count` entries of `range(count)`, with None in place of the omitted indices."""
    if count <= max_count:
        return list(range(count))
    return [*range(max_count - 2), None, count - 1]


def _format_number(value: Tensor) -> str:
    return f"{value.item() + 0.0:.6g}"  # adding zero converts −0 to 0


def _align_columns(rows: list[list[str]]) -> list[str]:
    """Return one line per row, with right-aligned columns. A row may be shorter than the header."""
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=False)) for row in rows]


def trace(net: nn.Module, x: Any, t: Any, **settings: Any) -> Step:
    """Compute one weight update by the textbook's equations, without modifying `net`.

    Args:
        net: An `MLP` that the `textbook` engine supports.
        x: The inputs of one sample, of shape (features,), or of a batch, of shape (N, features).
        t: The corresponding targets: a class label per sample, or one float per sample and output.
        **settings: The settings of `fit`, such as `lr`, `loss` and `reduction`. `momentum` has no effect on the
            result, because a first step has no previous update.

    Returns:
        Every intermediate value of the update. Print it to see one table per layer.

    Raises:
        InputError: If the data or a setting is invalid, or the `textbook` engine does not support `net` or a setting.
    """
    x, t = as_tensor(x, "inputs"), as_tensor(t, "targets")
    is_single_sample = x.ndim == 1
    if is_single_sample:
        x, t = x[None], t[None]
    defaults = {"batch_size": None, "shuffle": False, "epochs": 1}
    fit_settings, data = prepare_fit(net, x, t, **defaults | settings)
    step = next(trace_steps(net, fit_settings, data))
    if not is_single_sample:
        return step
    return replace(step, v=[v[0] for v in step.v], y=[y[0] for y in step.y], delta=[delta[0] for delta in step.delta])


def trace_steps(net: nn.Module, settings: FitSettings, data: TrainingData) -> Iterator[Step]:
    """Yield the steps that `fit` would take, up to the epoch limit."""
    require(
        settings.engine in ("auto", "textbook"),
        f"trace always uses the textbook engine, got engine={settings.engine!r}; omit engine",
    )
    algorithm = build_algorithm(net, settings, data.samples)
    reason = TextbookEngine.get_unsupported_reason(net, algorithm)
    require(not reason, f"trace uses the textbook engine, which cannot train this network: {reason}")
    require(settings.epochs, "epochs must be at least 1 to trace a step, got 0")

    engine = TextbookEngine(net, algorithm)
    loop = TrainingLoop(net, [settings], data, engine)
    network = engine.to_network(engine.create_state(net))
    for epoch in range(settings.epochs):
        plan = loop.build_plan(epoch, np.array([1]))
        for inputs, targets, sample_weights in _iterate_batches(loop, plan.orders[0, 0], epoch):
            with disable_autocast():
                v, y, delta = engine.step(network, inputs, targets, sample_weights, plan, 0)
            yield Step(
                v=v,
                y=y,
                delta=delta,
                changes=engine.to_parameter_list(network.dW, network.db),
                weights=engine.to_parameter_list(network.W, network.b),
                errors=algorithm.loss.compute_sample_errors(v[-1], y[-1], targets),
                lr=float(plan.lr[0] * plan.schedule[0]),
                momentum=settings.momentum,
            )


def _iterate_batches(loop: TrainingLoop, order: np.ndarray, epoch: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the inputs, targets and sample weights of each batch of `epoch`, after augmentation if there is any."""
    chunks = loop.augmenter.iterate_chunks(epoch) if loop.augmenter else [EpochChunk(loop.samples, order)]
    for samples, orders in chunks:
        sample_indices = copy_to_device(orders.ravel(), samples.inputs.device)
        for batch_indices in sample_indices.split(loop.engine.algorithm.batch_size):
            yield samples.get_batch(batch_indices)
