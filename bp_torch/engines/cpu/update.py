"""Equation 4 of `backprop.py`, fused with the update rule: each gradient is consumed while it is in a register."""

from typing import Any, NamedTuple

from bp_torch.engines.cpu.formulas import apply_rule, compute_penalty_gradient, is_momentum_state
from bp_torch.engines.cpu.layout import NetworkBuffers
from bp_torch.engines.cpu.matmul import TILE_ROWS, StridedMatrix, count_tiled_rows, multiply_four_rows, multiply_tile
from bp_torch.engines.cpu.memory import load, load_tuple, store, store_tuple
from bp_torch.engines.cpu.propagation import get_layer_inputs
from bp_torch.engines.cpu.simd import LANES, inline
from bp_torch.engines.cpu.thread_group import ThreadGroup, partition_range
from bp_torch.optim.base import Hyperparameters


class MicroBatchFlags(NamedTuple):
    """The position of a micro-batch in its batch."""

    is_first: bool
    is_last: bool  # only the last micro-batch updates the weights
    has_penalty: bool  # whether it adds the gradient of the L1 and L2 penalties


@inline
def get_transposed_inputs(net: NetworkBuffers, layer: Any, input_start: int, row_start: int) -> StridedMatrix:
    """Return the inputs of `layer` from `input_start` and `row_start` on, as a matrix (inputs, samples)."""
    x = get_layer_inputs(net, layer, row_start)
    return StridedMatrix(x.array, x.offset + input_start, 1, x.row_stride)


@inline
def _update_vector(
    net: NetworkBuffers, offset: int, gradient: Any, hparams: Hyperparameters, flags: MicroBatchFlags
) -> None:
    """Apply the update rule to the vector of weights at `offset`."""
    if not is_momentum_state(net.rule_state):  # a nonlinear rule needs the gradient of the whole batch
        if not flags.is_first:
            gradient += load(net.gradient, offset)
        if not flags.is_last:
            store(net.gradient, offset, gradient)
            return
    w = load(net.w, offset)
    if flags.has_penalty:
        gradient += compute_penalty_gradient(w, hparams.l2, hparams.l1)
    change, new_state = apply_rule(net.rule_state, (w, gradient, load_tuple(net.rule_state, offset), hparams))
    store_tuple(net.rule_state, offset, new_state)
    if flags.is_last:
        store(net.w, offset, w + change)


@inline
def _update_vectors(
    net: NetworkBuffers, offset: int, gradients: tuple[Any, ...], hparams: Hyperparameters, flags: MicroBatchFlags
) -> None:
    for n in range(len(gradients)):
        _update_vector(net, offset + n * LANES, gradients[n], hparams, flags)


@inline
def update_layer(
    net: NetworkBuffers,
    layer: Any,
    row_start: int,
    row_count: int,
    hparams: Hyperparameters,
    flags: MicroBatchFlags,
    group: ThreadGroup,
) -> None:
    """Apply the update rule to the weights of `layer`, with ∂E/∂w = −Σ δ·x over `row_count` rows from `row_start`."""
    if is_momentum_state(net.rule_state) and not flags.is_first:
        # The momentum rule is linear, so later micro-batches accumulate directly in the velocity, with α = 1.
        hparams = Hyperparameters(
            hparams.lr, hparams.schedule, 1.0, hparams.l2, hparams.l1, hparams.decoupled_decay, hparams.step
        )
    for j in range(0, layer.neuron_count, LANES):
        start, end = partition_range(group, 0, layer.panel_length, j, layer.neuron_count)
        if start >= end:
            continue
        for row in range(row_count):  # pack the panel's −δ contiguously, so that it stays in the L1 cache
            store(net.scratch, row * LANES, -load(net.delta, (row_start + row) * net.stride + layer.output_column + j))
        panel_offset = layer.weight_offset + j * layer.panel_length
        negated_deltas = StridedMatrix(net.scratch, 0, 0, LANES)
        tiled_end = start
        if row_count > 1:  # one sample needs no accumulation, so tiling has no benefit
            tiled_end += count_tiled_rows(end - start)
        for i in range(start, tiled_end, TILE_ROWS):
            tile_gradients = multiply_tile(get_transposed_inputs(net, layer, i, row_start), negated_deltas, row_count)
            _update_vectors(net, panel_offset + i * LANES, tile_gradients, hparams, flags)
        for i in range(tiled_end, end, 4):
            gradients = multiply_four_rows(get_transposed_inputs(net, layer, i, row_start), negated_deltas, row_count)
            _update_vectors(net, panel_offset + i * LANES, gradients, hparams, flags)
