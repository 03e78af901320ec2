"""Exact online training of a wide first layer, at the speed of matrix products.

The momentum rule with an L2 penalty is linear: a step multiplies the pair (W, V) of weights and velocities
by a 2×2 transition matrix A, and adds η·δ·x to both. So k steps after the start of a block of samples,

    (W, V) = Aᵏ·(W₀, V₀) + Σ_q (the impulse response after k − 1 − q steps)·δ_q·x_q

The net input W·x_p of sample p then needs only W₀·x_p, V₀·x_p and the Gram matrix x_q·x_p, which are all known
before the block starts. W and V are updated once per block; only the later layers are updated after every sample.
"""

from typing import Any, NamedTuple

import numpy as np

from bp_torch.engines.cpu.formulas import apply_momentum_rule
from bp_torch.engines.cpu.layout import MICRO_BATCH_SIZE, NetworkBuffers
from bp_torch.engines.cpu.matmul import StridedMatrix, compute_weighted_sum, multiply_four_rows, store_four_dot_products
from bp_torch.engines.cpu.memory import load, store
from bp_torch.engines.cpu.propagation import compute_net_input
from bp_torch.engines.cpu.simd import LANES, inline
from bp_torch.engines.cpu.thread_group import ThreadGroup, partition_range
from bp_torch.engines.cpu.update import get_transposed_inputs
from bp_torch.optim.base import Hyperparameters

MAX_BLOCK_SIZE = MICRO_BATCH_SIZE // 2  # in samples; the second half of the rows of `v` holds V₀·x
W, V = 0, 1  # row and column indices of A


class BlockBuffers(NamedTuple):
    """The working memory for one block of samples."""

    powers: np.ndarray  # (MAX_BLOCK_SIZE + 1, 2, 2): Aᵏ
    gram: np.ndarray  # (MAX_BLOCK_SIZE²,): x_p·x_q, times the impulse response from step q to step p

    @classmethod
    def allocate(cls, dtype: np.dtype) -> "BlockBuffers":
        return cls(powers=np.zeros((MAX_BLOCK_SIZE + 1, 2, 2)), gram=np.zeros(MAX_BLOCK_SIZE**2, dtype))


@inline
def compute_powers(block: BlockBuffers, hparams: Hyperparameters) -> None:
    """Fill `block.powers` by applying the rule repeatedly to a unit weight, and then to a unit velocity."""
    for column in range(2):
        w, velocity = (1.0, 0.0) if column == W else (0.0, 1.0)
        for k in range(MAX_BLOCK_SIZE + 1):
            block.powers[k, W, column] = w
            block.powers[k, V, column] = velocity
            velocity, _ = apply_momentum_rule(w, hparams.l2 * w, (velocity,), hparams)
            w += velocity


@inline
def _compute_impulse_response(block: BlockBuffers, hparams: Hyperparameters, step_count: int, component: int) -> float:
    """Return the contribution of a unit δ·x to `component` (W or V) after `step_count` further steps."""
    return hparams.lr * (block.powers[step_count, component, W] + block.powers[step_count, component, V])


@inline
def begin_block(
    net: NetworkBuffers, block: BlockBuffers, hparams: Hyperparameters, sample_count: int, group: ThreadGroup
) -> None:
    """Compute W₀·x, V₀·x and the Gram matrix for a block of `sample_count` samples."""
    layer, velocity = net.layers[0], net.rule_state[0]
    compute_net_input(net, layer, net.w, net.v, 0, sample_count, group)
    compute_net_input(net, layer, velocity, net.v[MAX_BLOCK_SIZE * net.stride :], 0, sample_count, group)
    for p in range(group.rank, sample_count, group.size):
        row_offset = p * MAX_BLOCK_SIZE
        for q in range(0, p, 4):
            previous_x = StridedMatrix(net.x, q * net.stride, net.stride, LANES)
            store_four_dot_products(net.x, p * net.stride, layer.panel_length, previous_x, block.gram, row_offset + q)
        for q in range(p):
            block.gram[row_offset + q] *= _compute_impulse_response(block, hparams, p - 1 - q, W)
        for q in range(p, min(p + 4, MAX_BLOCK_SIZE)):  # `compute_weighted_sum` reads a multiple of four coefficients
            block.gram[row_offset + q] = 0


@inline
def correct_net_input(net: NetworkBuffers, block: BlockBuffers, p: int) -> None:
    """Convert W₀·x of sample `p` to W·x, which includes the updates by the block's earlier samples."""
    layer = net.layers[0]
    for column in range(layer.output_column, layer.output_column + layer.neuron_count, LANES):
        offset = p * net.stride + column
        velocity_offset = offset + MAX_BLOCK_SIZE * net.stride
        v = block.powers[p, W, W] * load(net.v, offset) + block.powers[p, W, V] * load(net.v, velocity_offset)
        correction = compute_weighted_sum(block.gram, p * MAX_BLOCK_SIZE, net.delta, column, net.stride, p)
        store(net.v, offset, v + correction)


@inline
def _apply_transition(
    net: NetworkBuffers, offset: int, power: tuple[float, float, float, float], w_change: Any, velocity_change: Any
) -> None:
    """Set (W, V) = power·(W, V) + (w_change, velocity_change) for the vector at `offset`."""
    w_from_w, w_from_v, v_from_w, v_from_v = power
    w, velocity = load(net.w, offset), load(net.rule_state[0], offset)
    store(net.w, offset, w_from_w * w + (w_from_v * velocity + w_change))
    store(net.rule_state[0], offset, v_from_w * w + (v_from_v * velocity + velocity_change))


@inline
def finish_block(
    net: NetworkBuffers, block: BlockBuffers, hparams: Hyperparameters, sample_count: int, group: ThreadGroup
) -> None:
    """Apply the block's `sample_count` steps to the first layer's W and V."""
    layer, powers, k = net.layers[0], block.powers, sample_count
    power = powers[k, W, W], powers[k, W, V], powers[k, V, W], powers[k, V, V]
    for j in range(0, layer.neuron_count, LANES):
        start, end = partition_range(group, 0, layer.panel_length, j, layer.neuron_count)
        if start >= end:
            continue
        for q in range(k):  # scale δ_q by its impulse responses in W and in V at the end of the block
            delta = load(net.delta, q * net.stride + layer.output_column + j)
            w_response = _compute_impulse_response(block, hparams, k - 1 - q, W)
            store(net.scratch, q * LANES, w_response * delta)
            velocity_response = _compute_impulse_response(block, hparams, k - 1 - q, V)
            store(net.scratch, (MAX_BLOCK_SIZE + q) * LANES, velocity_response * delta)
        for i in range(start, end, 4):
            x = get_transposed_inputs(net, layer, i, 0)
            w0, w1, w2, w3 = multiply_four_rows(x, StridedMatrix(net.scratch, 0, 0, LANES), k)
            v0, v1, v2, v3 = multiply_four_rows(x, StridedMatrix(net.scratch, MAX_BLOCK_SIZE * LANES, 0, LANES), k)
            offset = j * layer.panel_length + i * LANES
            _apply_transition(net, offset, power, w0, v0)
            _apply_transition(net, offset + LANES, power, w1, v1)
            _apply_transition(net, offset + 2 * LANES, power, w2, v2)
            _apply_transition(net, offset + 3 * LANES, power, w3, v3)
