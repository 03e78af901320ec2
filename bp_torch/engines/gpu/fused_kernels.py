"""Triton kernels for one step of `backprop.py` on a batch, for M networks at once.

A step of a small network is limited by the latency of its launches, not by arithmetic, so it has only three:

1. `compute_partial_sums` multiplies the inputs by the first layer's weights, split over the inputs (split-K).
2. `compute_sample_deltas` does everything that depends on one sample alone: the rest of the forward pass and all δs.
3. `update_layers` computes the gradients of all layers and applies the update rule.

If a later layer is too large for one program of the second kernel, the first two kernels start at that layer instead.
Each layer before it then adds a launch of `compute_outputs` and one of `compute_hidden_deltas`.

In the indices, m is the network, p one of the B samples, i one of a layer's N inputs and j one of its H neurons.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from bp_torch.engines.gpu.formulas import compute_mask_key, compute_output_delta, compute_penalty_gradient, is_kept
from bp_torch.optim.base import Hyperparameters

HYPERPARAMETER_COUNT = constexpr(len(Hyperparameters._fields))


class Layer(NamedTuple):
    """One layer of M networks, as a kernel argument. Upper-case fields are compile-time constants."""

    x: Any  # (M, B, N): the inputs
    x_stride: Any  # from one network to the next
    w: Any  # (M, H, N): the weights, which each network's biases follow in memory
    w_stride: Any
    y: Any  # (M, B, H): the outputs, after dropout
    delta: Any  # (M, B, H): δ. Between the forward and the backward pass it can hold φ′(v)
    y_stride: Any  # also that of delta
    N: Any
    H: Any
    activation_parameter: Any
    INDEX: Any  # of the layer in its network
    PADDED_H: Any
    HAS_BIASES: Any
    PHI: Any
    PHI_PRIME: Any


@triton.jit
def wait_for_previous_kernel(OVERLAP: constexpr) -> None:
    """Wait until the previous kernel has finished, and then let the next one start.

    With programmatic dependent launch (OVERLAP), a kernel starts while its predecessor still runs. Before this call it
    may read only what the predecessor does not write, and must bypass the L1 cache (".cg") for values that change.
    All earlier kernels have finished by then, so weights that an earlier step wrote can be loaded.
    """
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def multiply_tiles(
    a: tensor, a_mask: tensor, a_stride: tensor, b: tensor, b_mask: tensor, b_stride: tensor, term_count: tensor,
    DEPTH: constexpr, ITERATIONS: constexpr, PRECISION: constexpr,
) -> tensor:  # fmt: skip
    """Return Σₖ a[k·a_stride]·b[k·b_stride], DEPTH terms at a time. `a` points to the rows and `b` to the columns."""
    total = tl.zeros((a.shape[0], b.shape[0]), tl.float32)
    for iteration in range(ITERATIONS):
        k = iteration * DEPTH + tl.arange(0, DEPTH)
        a_tile = tl.load(a[:, None] + k[None, :] * a_stride, a_mask[:, None] & (k[None, :] < term_count), 0.0)
        b_tile = tl.load(b[None, :] + k[:, None] * b_stride, b_mask[None, :] & (k[:, None] < term_count), 0.0)
        total = tl.dot(a_tile, b_tile, total, input_precision=PRECISION)
    return total


@triton.jit
def load_biases(layer: tensor, m: tensor, j: tensor) -> tensor:
    """Return the biases of the neurons j, or zeros if the layer has none."""
    biases = layer.w + m * layer.w_stride + layer.H * layer.N
    return tl.load(biases + j, j < layer.H * layer.HAS_BIASES, 0.0, cache_modifier=".cg")


@triton.jit
def apply_activation(
    layer: tensor, v: tensor, element_index: tensor, seed: tensor, step: tensor, DROPOUT: constexpr
) -> tuple[tensor, tensor]:
    """Return a hidden layer's y = φ(v) and φ′(v), each multiplied by the dropout mask."""
    y = layer.PHI(v, layer.activation_parameter)
    derivative = layer.PHI_PRIME(v, y, layer.activation_parameter)
    if DROPOUT > 0:
        key = compute_mask_key(seed, step, layer.INDEX)
        mask = is_kept(key, element_index.to(tl.int64), DROPOUT).to(tl.float32) / (1 - DROPOUT)
        y *= mask
        derivative *= mask
    return y, derivative


@triton.jit(do_not_specialize=["B", "batch_index"])
def compute_outputs(
    layer: tensor, B: tensor, seeds: tensor, step_counts: tensor, batch_index: tensor, DROPOUT: constexpr,
    ROWS: constexpr, COLUMNS: constexpr, DEPTH: constexpr, ITERATIONS: constexpr,
    PRECISION: constexpr, OVERLAP: constexpr,
) -> None:  # fmt: skip
    """(1) Compute a tile of y = φ(Σ w·x + b) for a large hidden layer, and store φ′(v) in `layer.delta`."""
    m = tl.program_id(0).to(tl.int64)
    p = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    j = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    N, H = layer.N, layer.H
    wait_for_previous_kernel(OVERLAP)

    biases = load_biases(layer, m, j)
    x, w = layer.x + m * layer.x_stride + p * N, layer.w + m * layer.w_stride + j * N
    v = multiply_tiles(x, p < B, 1, w, j < H, 1, N, DEPTH, ITERATIONS, PRECISION) + biases[None, :]

    element_index = p[:, None] * H + j[None, :]
    seed, step = tl.load(seeds + m), tl.load(step_counts + m) + batch_index
    y, derivative = apply_activation(layer, v, element_index, seed, step, DROPOUT)
    mask = (p[:, None] < B) & (j[None, :] < H)
    tl.store(layer.y + m * layer.y_stride + element_index, y, mask)
    tl.store(layer.delta + m * layer.y_stride + element_index, derivative, mask)


@triton.jit(do_not_specialize=["B"])
def compute_partial_sums(
    layer: tensor, B: tensor, partial_sums: tensor, SLICES: constexpr,
    ROWS: constexpr, COLUMNS: constexpr, DEPTH: constexpr, ITERATIONS: constexpr,
    PRECISION: constexpr, OVERLAP: constexpr,
) -> None:  # fmt: skip
    """(1) Compute a tile of Σ w·x over one slice of the inputs. `partial_sums` is (M, SLICES, B, H)."""
    m, slice_index = (tl.program_id(0) // SLICES).to(tl.int64), tl.program_id(0) % SLICES
    p = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    j = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    N, H = layer.N, layer.H
    wait_for_previous_kernel(OVERLAP)

    first_input = slice_index * DEPTH * ITERATIONS
    x = layer.x + m * layer.x_stride + p * N + first_input
    w = layer.w + m * layer.w_stride + j * N + first_input
    sums = multiply_tiles(x, p < B, 1, w, j < H, 1, N - first_input, DEPTH, ITERATIONS, PRECISION)
    offsets = ((m * SLICES + slice_index) * B + p[:, None]) * H + j[None, :]
    tl.store(partial_sums + offsets, sums, (p[:, None] < B) & (j[None, :] < H))


@triton.jit(
    do_not_specialize=["B", "sample_stride", "batch_index"],
    do_not_specialize_on_alignment=["targets", "sample_weights", "errors"],
)
def compute_sample_deltas(
    layers: tensor, B: tensor, partial_sums: tensor, SLICES: constexpr,
    targets: tensor, sample_weights: tensor, errors: tensor, sample_stride: tensor, gradient_scale: tensor,
    seeds: tensor, step_counts: tensor, batch_index: tensor, DROPOUT: constexpr,
    loss_parameter: tensor, OUTPUT: constexpr, OUTPUT_PRIME: constexpr, SOFTMAX: constexpr,
    ERROR: constexpr, ERROR_SIGNAL: constexpr, CANCELS_DERIVATIVE: constexpr, OVERLAP: constexpr,
) -> None:  # fmt: skip
    """(1) to (3) for one sample, from the partial sums of `layers[0]` to the output layer and back."""
    m, p = tl.program_id(0).to(tl.int64), tl.program_id(1)
    LAST: constexpr = len(layers) - 1

    # Load the parameters first, so that their latencies overlap. weights[n] connects layers n and n + 1.
    weights, biases = (), ()  # type: tuple, tuple
    for n in tl.static_range(len(layers)):
        j = tl.arange(0, layers[n].PADDED_H)
        biases += (load_biases(layers[n], m, j),)
        if n > 0:
            i = tl.arange(0, layers[n - 1].PADDED_H)
            w = layers[n].w + m * layers[n].w_stride + j[:, None] * layers[n].N + i[None, :]
            mask = (j[:, None] < layers[n].H) & (i[None, :] < layers[n].N)
            weights += (tl.load(w, mask, 0.0, cache_modifier=".cg"),)
    sample_index, k, K = m * sample_stride + p, tl.arange(0, layers[LAST].PADDED_H), layers[LAST].H
    t = tl.load(targets + sample_index * K + k, k < K, 0.0)
    sample_weight = tl.load(sample_weights + sample_index)
    wait_for_previous_kernel(OVERLAP)
    seed, step = tl.load(seeds + m), tl.load(step_counts + m) + batch_index

    # (1) Forward.
    j, H = tl.arange(0, layers[0].PADDED_H), layers[0].H
    v = biases[0]
    for slice_index in tl.static_range(SLICES):
        v += tl.load(partial_sums + ((m * SLICES + slice_index) * B + p) * H + j, j < H, 0.0)
    derivatives = ()  # type: tuple
    for n in tl.static_range(LAST):
        j, H = tl.arange(0, layers[n].PADDED_H), layers[n].H
        y, derivative = apply_activation(layers[n], v, p * H + j, seed, step, DROPOUT)
        tl.store(layers[n].y + m * layers[n].y_stride + p * H + j, y, j < H)
        derivatives += (derivative,)
        v = tl.sum(weights[n] * y[None, :], 1) + biases[n + 1]

    # (2) The output layer's δ.
    delta, error = compute_output_delta(
        v, t, k < K, layers[LAST].activation_parameter, loss_parameter,
        OUTPUT, OUTPUT_PRIME, SOFTMAX, ERROR, ERROR_SIGNAL, CANCELS_DERIVATIVE,
    )  # fmt: skip
    delta *= sample_weight * gradient_scale
    tl.store(layers[LAST].delta + m * layers[LAST].y_stride + p * K + k, delta, k < K)
    tl.store(errors + sample_index, sample_weight * error)

    # (3) The hidden layers' δ, back to front.
    for n in tl.static_range(LAST - 1, -1, -1):
        j, H = tl.arange(0, layers[n].PADDED_H), layers[n].H
        delta = derivatives[n] * tl.sum(weights[n] * delta[:, None], 0)
        tl.store(layers[n].delta + m * layers[n].y_stride + p * H + j, delta, j < H)


@triton.jit(do_not_specialize=["B"])
def compute_hidden_deltas(
    layer: tensor, B: tensor, previous_delta: tensor,
    ROWS: constexpr, COLUMNS: constexpr, DEPTH: constexpr, ITERATIONS: constexpr,
    PRECISION: constexpr, OVERLAP: constexpr,
) -> None:  # fmt: skip
    """(3) Compute a tile of δᵢ = φ′(vᵢ)·Σ δⱼ·wⱼᵢ for the layer before `layer`, whose `previous_delta` holds φ′(v)."""
    m = tl.program_id(0).to(tl.int64)
    p = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    i = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    N, H = layer.N, layer.H
    wait_for_previous_kernel(OVERLAP)

    offsets, mask = m * layer.x_stride + p[:, None] * N + i[None, :], (p[:, None] < B) & (i[None, :] < N)
    derivative = tl.load(previous_delta + offsets, mask, 0.0)
    delta, w = layer.delta + m * layer.y_stride + p * H, layer.w + m * layer.w_stride + i
    error_signal = multiply_tiles(delta, p < B, 1, w, i < N, N, H, DEPTH, ITERATIONS, PRECISION)
    tl.store(previous_delta + offsets, derivative * error_signal, mask)


@triton.jit
def load_each(pointers: tensor, offsets: tensor, mask: tensor) -> tuple:
    """Return a tuple of the values at `offsets` from each of the pointers."""
    values = ()  # type: tuple
    for n in tl.static_range(len(pointers)):
        values += (tl.load(pointers[n] + offsets, mask, 0.0, cache_modifier=".cg"),)
    return values


@triton.jit
def update_tile(
    layer: tensor, rule_state: tensor, B: tensor, m: tensor, j: tensor, column_tile: tensor, hyperparameters: tensor,
    RULE: constexpr, COLUMNS: constexpr, DEPTH: constexpr, ITERATIONS: constexpr,
    PRECISION: constexpr, OVERLAP: constexpr, IS_BIAS: constexpr,
) -> None:  # fmt: skip
    """(4) Pass ∂E/∂w = −Σ δ·x to the update rule, for a tile of the weights or for the biases of the neurons j."""
    N, H = layer.N, layer.H
    i = column_tile * COLUMNS + tl.arange(0, COLUMNS)
    if IS_BIAS:
        offsets, mask = m * layer.w_stride + H * N + j, j < H
    else:
        offsets, mask = m * layer.w_stride + j[:, None] * N + i[None, :], (j[:, None] < H) & (i[None, :] < N)
    w = tl.load(layer.w + offsets, mask, 0.0, cache_modifier=".cg")
    state = load_each(rule_state, offsets, mask)
    wait_for_previous_kernel(OVERLAP)

    delta = layer.delta + m * layer.y_stride + j
    if IS_BIAS:
        sums = tl.zeros((DEPTH, j.shape[0]), tl.float32)
        for iteration in range(ITERATIONS):
            p = iteration * DEPTH + tl.arange(0, DEPTH)
            sums += tl.load(delta[None, :] + p[:, None] * H, (p[:, None] < B) & (j[None, :] < H), 0.0)
        gradient = -tl.sum(sums, 0)
        tl.debug_barrier()  # several threads can load one bias, so none may store before all have loaded
    else:
        x = layer.x + m * layer.x_stride + i
        gradient = -multiply_tiles(delta, j < H, H, x, i < N, N, B, DEPTH, ITERATIONS, PRECISION)

    gradient += compute_penalty_gradient(w, hyperparameters.l2, hyperparameters.l1)
    delta_w, new_state = RULE(w, gradient, state, hyperparameters)
    tl.store(layer.w + offsets, w + delta_w, mask)
    for n in tl.static_range(len(rule_state)):
        tl.store(rule_state[n] + offsets, new_state[n], mask)


@triton.jit(do_not_specialize=["B", "batch_index"])
def update_layers(
    layers: tensor, rule_states: tensor, B: tensor, hyperparameter_rows: tensor, step_counts: tensor,
    batch_index: tensor, tile_count: tensor, RULE: constexpr,
    ROWS: constexpr, COLUMNS: constexpr, DEPTH: constexpr, ITERATIONS: constexpr,
    PRECISION: constexpr, OVERLAP: constexpr,
) -> None:  # fmt: skip
    """(4) Update one tile of one layer. A network has `tile_count` tiles; a last column of tiles takes the biases."""
    m, tile = (tl.program_id(0) // tile_count).to(tl.int64), tl.program_id(0) % tile_count
    row = hyperparameter_rows + m * HYPERPARAMETER_COUNT  # holds the fields of `Hyperparameters` in their order
    step = (tl.load(step_counts + m) + batch_index + 1).to(tl.float32)
    hyperparameters = Hyperparameters(
        lr=tl.load(row),
        schedule=tl.load(row + 1),
        momentum=tl.load(row + 2),
        l2=tl.load(row + 3),
        l1=tl.load(row + 4),
        decoupled_decay=tl.load(row + 5),
        step=step,
    )

    for n in tl.static_range(len(layers)):
        row_tile_count = (layers[n].H + ROWS - 1) // ROWS
        weight_column_count = (layers[n].N + COLUMNS - 1) // COLUMNS
        layer_tile_count = row_tile_count * (weight_column_count + layers[n].HAS_BIASES)
        if (tile >= 0) & (tile < layer_tile_count):
            j, column_tile = tile % row_tile_count * ROWS + tl.arange(0, ROWS), tile // row_tile_count
            if column_tile < weight_column_count:
                update_tile(
                    layers[n], rule_states[n], B, m, j, column_tile, hyperparameters,
                    RULE, COLUMNS, DEPTH, ITERATIONS, PRECISION, OVERLAP, IS_BIAS=False,
                )  # fmt: skip
            else:
                update_tile(
                    layers[n], rule_states[n], B, m, j, column_tile, hyperparameters,
                    RULE, COLUMNS, DEPTH, ITERATIONS, PRECISION, OVERLAP, IS_BIAS=True,
                )  # fmt: skip
        tile -= layer_tile_count
