"""Equations 1 to 3 of `backprop.py`, on the buffers of `layout.py`.

A function processes the samples in the rows `row_start` to `row_end` (exclusive). `layer` is a LAYER_DTYPE record,
and the loop index j is the first neuron of a panel.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from bp_torch.engines.base import Samples
from bp_torch.engines.cpu import simd
from bp_torch.engines.cpu.formulas import (
    SOFTMAX_INDEX,
    compute_error,
    compute_error_signal,
    is_kept,
    multiply_softmax_jacobian,
    phi,
    phi_prime,
)
from bp_torch.engines.cpu.layout import NetworkBuffers
from bp_torch.engines.cpu.matmul import StridedMatrix, multiply_panel, store_four_dot_products
from bp_torch.engines.cpu.memory import create_zero_vector, load, load_masked, store
from bp_torch.engines.cpu.simd import LANES, inline, mask_lanes, reduce_max, reduce_sum
from bp_torch.engines.cpu.thread_group import ThreadGroup, partition_range

MIN_ROWS_TO_TRANSPOSE = 24  # with fewer rows, transposing the weights for the backward pass costs more than it saves


class SampleArrays(NamedTuple):
    """The tensors of `Samples` as one-dimensional NumPy arrays."""

    inputs: np.ndarray
    labels: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_samples(cls, samples: Samples) -> "SampleArrays":
        tensors = (samples.inputs, samples.labels, samples.targets, samples.weights)
        return cls(*(tensor.numpy().ravel() for tensor in tensors))


class LossSpec(NamedTuple):
    """A `Loss` in types that Numba supports."""

    loss_index: int  # in LOSSES
    parameter: float
    cancels_derivative: bool
    has_softmax: bool  # whether the output o is softmax(v)


@inline
def load_sample(net: NetworkBuffers, data: SampleArrays, sample_index: int, row: int) -> None:
    """Copy the inputs of one sample to `row` of x, followed by the constant input of the biases."""
    input_count = net.layers[0].input_count
    for i in range(0, input_count + 1, LANES):
        inputs = load_masked(data.inputs, sample_index * input_count + i, input_count - i)
        store(net.x, row * net.stride + i, inputs + load(net.bias_inputs, i))


@inline
def get_layer_inputs(net: NetworkBuffers, layer: Any, row_start: int) -> StridedMatrix:
    """Return the inputs of `layer` from `row_start` on, as a matrix (samples, inputs)."""
    signals = net.x if layer.input_column == 0 else net.y
    return StridedMatrix(signals, row_start * net.stride + layer.input_column, net.stride, 1)


@inline
def compute_net_input(
    net: NetworkBuffers, layer: Any, w: np.ndarray, out: np.ndarray, row_start: int, row_end: int, group: ThreadGroup
) -> None:
    """Equation 1: write v = Σ w·x to the layer's columns of `out`."""
    for j in range(0, layer.neuron_count, LANES):
        start, end = partition_range(group, row_start, row_end, j, layer.neuron_count)
        panel_offset = layer.weight_offset + j * layer.panel_length
        out_offset = start * net.stride + layer.output_column + j
        inputs = get_layer_inputs(net, layer, start)
        multiply_panel(inputs, end - start, layer.input_count + 1, w, panel_offset, out, out_offset)


@inline
def apply_activation(net: NetworkBuffers, layer: Any, row_start: int, row_end: int, group: ThreadGroup) -> None:
    """Compute y = φ(v) for the part of v that this thread computed. `compute_output_error` applies softmax."""
    if layer.activation_index == SOFTMAX_INDEX:
        return
    for j in range(0, layer.neuron_count, LANES):
        start, end = partition_range(group, row_start, row_end, j, layer.neuron_count)
        for row in range(start, end):
            offset = row * net.stride + layer.output_column + j
            y = phi(layer.activation_index, (load(net.v, offset), layer.activation_parameter))
            store(net.y, offset, mask_lanes(y, layer.neuron_count - j) + load(net.bias_inputs, layer.output_column + j))


@inline
def apply_dropout(
    net: NetworkBuffers, layer: Any, mask_key: int, row_start: int, row_end: int, batch_offset: int, group: ThreadGroup
) -> None:
    """Multiply y by the dropout mask, and store the mask. Row `row_start` is sample `batch_offset` of its batch."""
    rate = layer.dropout_rate
    scale = 1 / (1 - rate)
    for j in range(0, layer.neuron_count, LANES):
        start, end = partition_range(group, row_start, row_end, j, layer.neuron_count)
        for row in range(start, end):
            offset = row * net.stride + layer.output_column + j
            unit_index = (batch_offset + row - row_start) * layer.neuron_count + j
            for lane in range(LANES):
                net.dropout_mask[uint64(offset + lane)] = scale if is_kept(mask_key, unit_index + lane, rate) else 0.0
            y = load(net.y, offset) * load(net.dropout_mask, offset)
            store(net.y, offset, mask_lanes(y, layer.neuron_count - j) + load(net.bias_inputs, layer.output_column + j))


@inline
def apply_softmax(net: NetworkBuffers, offset: int, neuron_count: int) -> None:
    """Compute y = softmax(v) for the neurons from `offset`, and overwrite v with log y, which cross-entropy needs."""
    max_v = net.v[offset]
    for j in range(0, neuron_count, LANES):
        max_v += reduce_max(mask_lanes(simd.relu(load(net.v, offset + j) - max_v), neuron_count - j))
    lane_sums = create_zero_vector(net.v)
    for j in range(0, neuron_count, LANES):
        exponentials = mask_lanes(simd.exp(load(net.v, offset + j) - max_v), neuron_count - j)
        store(net.y, offset + j, exponentials)
        lane_sums += exponentials
    denominator = reduce_sum(lane_sums)
    log_denominator = math.log(denominator)
    for index in range(offset, offset + neuron_count, LANES):
        store(net.y, index, load(net.y, index) / denominator)
        store(net.v, index, load(net.v, index) - max_v - log_denominator)


@inline
def compute_output_error(
    net: NetworkBuffers, data: SampleArrays, loss: LossSpec, sample_index: int, row: int, gradient_scale: float
) -> None:
    """Equation 2: store one sample's E and its output δ times `gradient_scale`, without the elementwise φ′(v)."""
    layer = net.layers[len(net.layers) - 1]
    offset = row * net.stride + layer.output_column
    output_count = layer.neuron_count
    if loss.has_softmax:
        apply_softmax(net, offset, output_count)
    scale = data.weights[sample_index] * gradient_scale
    error_terms = weighted_signals = create_zero_vector(net.v)
    for j in range(0, output_count, LANES):
        v, o = load(net.v, offset + j), load(net.y, offset + j)
        t = load_masked(data.targets, data.labels[sample_index] * output_count + j, output_count - j)
        error_signal = scale * compute_error_signal(loss.loss_index, (o, t, loss.parameter))
        store(net.delta, offset + j, error_signal)
        weighted_signals += error_signal * o
        error_terms += mask_lanes(compute_error(loss.loss_index, (v, o, t, loss.parameter)), output_count - j)
    if loss.has_softmax and not loss.cancels_derivative:
        for index in range(offset, offset + output_count, LANES):
            delta = multiply_softmax_jacobian(load(net.delta, index), load(net.y, index), reduce_sum(weighted_signals))
            store(net.delta, index, delta)
    net.sample_errors[row] = np.float64(data.weights[sample_index]) * reduce_sum(error_terms)


@inline
def backpropagate_delta(net: NetworkBuffers, layer: Any, row_start: int, row_end: int, group: ThreadGroup) -> None:
    """Equation 3: write Σₖ δₖ·wₖⱼ for each input j of `layer` to the previous layer's columns of δ."""
    for j in range(0, layer.input_count, LANES):
        start, end = partition_range(group, row_start, row_end, j, layer.input_count)
        input_count = min(LANES, layer.input_count - j)
        weight_offset = layer.weight_offset + j * LANES
        if row_end - row_start < MIN_ROWS_TO_TRANSPOSE:
            for i in range(0, input_count, 4):
                weights = StridedMatrix(net.w, weight_offset + i * LANES, LANES, layer.panel_length * LANES)
                for row in range(start, end):
                    out_offset = row * net.stride + layer.input_column + j + i
                    delta_offset = row * net.stride + layer.output_column
                    store_four_dot_products(net.delta, delta_offset, layer.neuron_count, weights, net.delta, out_offset)
        elif start < end:
            _transpose_weights(net, layer, weight_offset, input_count)
            deltas = StridedMatrix(net.delta, start * net.stride + layer.output_column, net.stride, 1)
            out_offset = start * net.stride + layer.input_column + j
            multiply_panel(deltas, end - start, layer.neuron_count, net.scratch, 0, net.delta, out_offset)


@inline
def _transpose_weights(net: NetworkBuffers, layer: Any, weight_offset: int, input_count: int) -> None:
    """Copy the weights of `input_count` inputs from `weight_offset` to `scratch`, as one vector per neuron."""
    for k in range((layer.neuron_count + 3) // 4 * 4):
        lane = k % LANES
        lane_offset = weight_offset + (k - lane) * layer.panel_length + lane
        for i in range(input_count):
            net.scratch[uint64(k * LANES + i)] = net.w[uint64(lane_offset + i * LANES)]


@inline
def multiply_by_derivative(net: NetworkBuffers, layer: Any, j: int, row_start: int, row_end: int) -> None:
    """Multiply δ by φ′(v) for the panel that starts at neuron `j`."""
    for row in range(row_start, row_end):
        offset = row * net.stride + layer.output_column + j
        delta, y = load(net.delta, offset), load(net.y, offset)
        if layer.dropout_rate:  # φ′ needs y before the mask scaled it; a dropped unit's y is lost, but its δ is 0
            delta, y = delta * load(net.dropout_mask, offset), y * (1 - layer.dropout_rate)
        derivative = phi_prime(layer.activation_index, (load(net.v, offset), y, layer.activation_parameter))
        store(net.delta, offset, mask_lanes(delta * derivative, layer.neuron_count - j))
