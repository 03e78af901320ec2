"""The kernel's memory layout.

Weights: each layer is split into panels of LANES neurons. A panel holds one vector per input and then one for
the bias, zero-padded to a multiple of four vectors. The update rule's state has the same layout.

Signals: v, y and δ are row-major buffers with one row per sample of a micro-batch. Each layer has its own
zero-padded columns. In y, the column after a layer's last neuron holds the constant input 1 of the next biases.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from bp_torch.engines.cpu.compilation import compile_kernel
from bp_torch.engines.cpu.formulas import get_activation_index
from bp_torch.engines.cpu.simd import LANES, inline
from bp_torch.engines.stack import StackEngine
from bp_torch.optim.rules import MomentumRule

MICRO_BATCH_SIZE = 64  # rows of the signal buffers; a larger batch is split into micro-batches
CACHE_LINE_BYTES = 64

LAYER_DTYPE = np.dtype(
    [
        ("input_count", np.int64),
        ("neuron_count", np.int64),
        ("panel_length", np.int64),  # in vectors
        ("weight_offset", np.int64),  # of the layer's first panel
        ("input_column", np.int64),  # the first column of the layer's inputs; 0 for the first layer
        ("output_column", np.int64),  # the first column of the layer's neurons
        ("activation_index", np.int64),  # see `get_activation_index`
        ("activation_parameter", np.float64),
        ("dropout_rate", np.float64),
    ]
)


class NetworkBuffers(NamedTuple):
    """The parameters and signals of one network during training. All arrays are one-dimensional."""

    layers: np.ndarray  # one LAYER_DTYPE record per layer
    w: np.ndarray
    rule_state: Any  # the update rule's `State`, of arrays with the layout of `w`
    gradient: np.ndarray  # in the layout of `w`: the sum over the earlier micro-batches of a batch
    v: np.ndarray
    y: np.ndarray
    delta: np.ndarray
    dropout_mask: np.ndarray  # the factor on y
    stride: int  # the row stride of v, y, δ, `dropout_mask` and x
    bias_inputs: np.ndarray  # one row of y, with 1 in the columns of the constant inputs and 0 elsewhere
    sample_errors: np.ndarray  # E of each row
    # `x` and `scratch` are thread-local. Loading the inputs on each thread is faster than sharing them between cores.
    x: np.ndarray  # the network's inputs, in the layout of y
    scratch: np.ndarray  # holds one panel of δ or of transposed weights

    def copy_for_thread(self) -> "NetworkBuffers":
        """Return a shallow copy with new thread-local buffers."""
        dtype = self.x.dtype
        return self._replace(x=allocate_aligned(len(self.x), dtype), scratch=allocate_aligned(len(self.scratch), dtype))


def round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def allocate_aligned(length: int, dtype: np.dtype) -> np.ndarray:
    """Return `length` zeros aligned to a cache line, so that no vector load is split across cache lines."""
    padded = np.zeros(length + 2 * LANES, dtype)
    padding_bytes = -padded.ctypes.data % CACHE_LINE_BYTES
    start = padding_bytes // padded.itemsize
    return padded[start : start + length]


class MemoryLayout:
    """The offsets and sizes of the buffers for the networks of one engine."""

    def __init__(self, engine: StackEngine) -> None:
        self.rule = engine.rule
        self.layers = np.zeros(len(engine.activations), LAYER_DTYPE)
        self.padded_weight_count = 0
        self.bias_columns = []
        input_column = 0
        for n, (layer, activation) in enumerate(zip(self.layers, engine.activations, strict=True)):
            input_count, neuron_count = engine.sizes[n : n + 2]
            panel_length = round_up(input_count + 1, 4)
            output_column = input_column + round_up(input_count + 1, LANES)
            layer["input_count"] = input_count
            layer["neuron_count"] = neuron_count
            layer["panel_length"] = panel_length
            layer["weight_offset"] = self.padded_weight_count
            layer["input_column"] = input_column
            layer["output_column"] = output_column
            layer["activation_index"] = get_activation_index(activation)
            layer["activation_parameter"] = activation.parameter
            if n < len(self.layers) - 1:
                layer["dropout_rate"] = engine.dropout
            if engine.has_biases:
                self.bias_columns.append(input_column + input_count)
            self.padded_weight_count += panel_length * round_up(neuron_count, LANES)
            input_column = output_column

        self.stride = round_up(input_column + engine.sizes[-1], LANES)
        if self.stride // LANES % 2 == 0:  # an odd number of vectors per row avoids cache set conflicts in a column
            self.stride += LANES

    def allocate(self, dtype: np.dtype) -> NetworkBuffers:
        """Return zero-initialized buffers for one network, with the constant inputs of the biases set."""

        def allocate_weights() -> np.ndarray:
            return allocate_aligned(self.padded_weight_count, dtype)

        def allocate_signals() -> np.ndarray:
            return allocate_aligned(MICRO_BATCH_SIZE * self.stride, dtype)

        bias_inputs = allocate_aligned(self.stride, dtype)
        bias_inputs[self.bias_columns] = 1
        y = allocate_signals()
        y.reshape(MICRO_BATCH_SIZE, -1)[:] = bias_inputs
        accumulates_in_velocity = isinstance(self.rule, MomentumRule)  # see `update_layer`
        return NetworkBuffers(
            layers=self.layers,
            w=allocate_weights(),
            rule_state=self.rule.State(*(allocate_weights() for _ in self.rule.State._fields)),
            gradient=allocate_aligned(0, dtype) if accumulates_in_velocity else allocate_weights(),
            v=allocate_signals(),
            y=y,
            delta=allocate_signals(),
            dropout_mask=allocate_signals(),
            stride=self.stride,
            bias_inputs=bias_inputs,
            sample_errors=np.zeros(MICRO_BATCH_SIZE),
            x=allocate_signals(),
            scratch=allocate_aligned(max(MICRO_BATCH_SIZE, self.stride) * LANES, dtype),
        )


@compile_kernel
def copy_panels(layers: np.ndarray, has_biases: bool, row: np.ndarray, panels: np.ndarray, to_panels: bool) -> None:
    """Copy `row` of a `StackEngine`'s state to `panels` if `to_panels` is true, and the other way otherwise."""
    if to_panels:
        panels.fill(0)  # the previous network may have left NaN in the padding
    layer_offset = 0
    for n in range(len(layers)):
        input_count, neuron_count, panel_length = layers[n].input_count, layers[n].neuron_count, layers[n].panel_length
        for j in range(neuron_count):
            lane = j % LANES
            lane_offset = layers[n].weight_offset + (j - lane) * panel_length + lane
            _copy_lane(row, layer_offset + j * input_count, panels, lane_offset, input_count, to_panels)
            if has_biases:  # in `row`, the biases follow the layer's weight matrix
                bias_offset = layer_offset + neuron_count * input_count + j
                _copy_lane(row, bias_offset, panels, lane_offset + input_count * LANES, 1, to_panels)
        layer_offset += neuron_count * (input_count + 1 if has_biases else input_count)


@inline
def _copy_lane(
    row: np.ndarray, row_offset: int, panels: np.ndarray, lane_offset: int, weight_count: int, to_panels: bool
) -> None:
    """Copy the weights of one neuron. Unsigned indices skip Numba's check for negative indices."""
    for i in range(weight_count):
        if to_panels:
            panels[uint64(lane_offset + i * LANES)] = row[uint64(row_offset + i)]
        else:
            row[uint64(row_offset + i)] = panels[uint64(lane_offset + i * LANES)]
