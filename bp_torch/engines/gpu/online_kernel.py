"""Online training of one-hidden-layer networks: one program for each network, with its weights in registers."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from bp_torch.engines.gpu.formulas import compile_formula, compute_output_delta, compute_penalty_gradient
from bp_torch.optim.base import Hyperparameters
from bp_torch.optim.rules import MomentumRule

apply_momentum_rule = compile_formula(MomentumRule.update)


@triton.jit
def _update_weights(
    w: tensor, velocity: tensor, gradient: tensor, hyperparameters: tensor, HAS_PENALTY: constexpr
) -> tuple[tensor, tensor]:
    """Return the new weights and velocities."""
    if HAS_PENALTY:
        gradient += compute_penalty_gradient(w, hyperparameters.l2, hyperparameters.l1)
    delta_w, _ = apply_momentum_rule(w, gradient, (velocity,), hyperparameters)
    return w + delta_w, delta_w


@triton.jit(do_not_specialize=["sample_count", "epoch_count", "H"])
def run_epochs(
    # The state, and the output for the epochs' errors
    weights: tensor, velocity: tensor, errors: tensor,
    # The parameters of the hidden activation, the output activation and the loss
    parameters: tensor,
    # The `Samples`
    inputs: tensor, labels: tensor, targets: tensor, sample_weights: tensor, sample_count: tensor,
    # The `Plan`, with η for each network and epoch
    orders: tensor, order_indices: tensor, epochs: tensor, epoch_count: tensor,
    lr: tensor, momentum: tensor, l2: tensor, l1: tensor, goal: tensor, HAS_PENALTY: constexpr,
    # N inputs, H hidden units and K outputs; H is a run-time value, or a growing network would compile at each size.
    # HAS_BIASES is 1 or 0
    N: constexpr, H: tensor, K: constexpr, PADDED_N: constexpr, PADDED_H: constexpr, PADDED_K: constexpr,
    HAS_BIASES: constexpr,
    # The activations, the `Loss` and the epoch's `Reduction`
    HIDDEN: constexpr, HIDDEN_PRIME: constexpr, OUTPUT: constexpr, OUTPUT_PRIME: constexpr, SOFTMAX: constexpr,
    ERROR: constexpr, ERROR_SIGNAL: constexpr, CANCELS_DERIVATIVE: constexpr,
    IS_MEAN: constexpr, IS_SQUARED: constexpr, IS_MAX: constexpr,
) -> None:  # fmt: skip
    """Train network m, where m is the program ID."""
    m = tl.program_id(0).to(tl.int64)
    i, j, k = tl.arange(0, PADDED_N), tl.arange(0, PADDED_H), tl.arange(0, PADDED_K)

    # The offsets of W1, b1, W2 and b2 in the network's row, and their masks. Padding lanes stay zero.
    layer1_start = m * (H * (N + HAS_BIASES) + K * (H + HAS_BIASES))
    layer2_start = layer1_start + H * (N + HAS_BIASES)
    w1_offsets, w1_mask = layer1_start + j[:, None] * N + i[None, :], (j[:, None] < H) & (i[None, :] < N)
    w2_offsets, w2_mask = layer2_start + k[:, None] * H + j[None, :], (k[:, None] < K) & (j[None, :] < H)
    b1_offsets, b1_mask = layer1_start + H * N + j, j < H * HAS_BIASES
    b2_offsets, b2_mask = layer2_start + K * H + k, k < K * HAS_BIASES
    w1, w1_velocity = tl.load(weights + w1_offsets, w1_mask, 0.0), tl.load(velocity + w1_offsets, w1_mask, 0.0)
    b1, b1_velocity = tl.load(weights + b1_offsets, b1_mask, 0.0), tl.load(velocity + b1_offsets, b1_mask, 0.0)
    w2, w2_velocity = tl.load(weights + w2_offsets, w2_mask, 0.0), tl.load(velocity + w2_offsets, w2_mask, 0.0)
    b2, b2_velocity = tl.load(weights + b2_offsets, b2_mask, 0.0), tl.load(velocity + b2_offsets, b2_mask, 0.0)
    hidden_parameter = tl.load(parameters)
    output_parameter = tl.load(parameters + 1)
    loss_parameter = tl.load(parameters + 2)

    # Triton has no `break`, and its interpreter no `range` up to a run-time number, so these loops are `while`s.
    epoch = tl.zeros((), tl.int64)
    epoch_limit = tl.load(epochs + m)
    while epoch < epoch_limit:
        hyperparameters = Hyperparameters(
            lr=tl.load(lr + m * epoch_count + epoch),
            schedule=None,
            momentum=tl.load(momentum + m),
            l2=tl.load(l2 + m),
            l1=tl.load(l1 + m),
            decoupled_decay=None,
            step=None,
        )
        order = orders + (tl.load(order_indices + m) * epoch_count + epoch) * sample_count
        position = tl.zeros((), tl.int64)
        epoch_error = tl.zeros((), tl.float64)
        next_sample_index = tl.load(order).to(tl.int64)
        while position < sample_count:
            position += 1
            sample_index = next_sample_index
            # Load the next index now, to hide its latency.
            next_sample_index = tl.load(order + position, position < sample_count, 0).to(tl.int64)
            x = tl.load(inputs + sample_index * N + i, i < N, 0.0)
            t = tl.load(targets + tl.load(labels + sample_index) * K + k, k < K, 0.0)
            sample_weight = tl.load(sample_weights + sample_index)

            # (1) Forward.
            v1 = tl.sum(w1 * x[None, :], 1) + b1
            y = tl.where(j < H, HIDDEN(v1, hidden_parameter), 0.0)
            v2 = tl.sum(w2 * y[None, :], 1) + b2

            # (2) The output layer's δ.
            delta2, error = compute_output_delta(
                v2, t, k < K, output_parameter, loss_parameter,
                OUTPUT, OUTPUT_PRIME, SOFTMAX, ERROR, ERROR_SIGNAL, CANCELS_DERIVATIVE,
            )  # fmt: skip
            delta2 *= sample_weight

            # (3) The hidden layer's δ.
            delta1 = tl.where(j < H, tl.sum(w2 * delta2[:, None], 0) * HIDDEN_PRIME(v1, y, hidden_parameter), 0.0)

            # (4) The momentum step, on ∂E/∂w = −δ·x.
            w1, w1_velocity = _update_weights(
                w1, w1_velocity, -delta1[:, None] * x[None, :], hyperparameters, HAS_PENALTY
            )
            w2, w2_velocity = _update_weights(
                w2, w2_velocity, -delta2[:, None] * y[None, :], hyperparameters, HAS_PENALTY
            )
            if HAS_BIASES:
                b1, b1_velocity = _update_weights(b1, b1_velocity, -delta1, hyperparameters, HAS_PENALTY)
                b2, b2_velocity = _update_weights(b2, b2_velocity, -delta2, hyperparameters, HAS_PENALTY)

            error = (sample_weight * error).to(tl.float64)
            if IS_MAX:
                is_nan = error != error
                epoch_error = tl.where((error > epoch_error) | is_nan, error, epoch_error)
            elif IS_SQUARED:
                epoch_error += error * error
            else:
                epoch_error += error
        if IS_MEAN:
            epoch_error /= sample_count
        if IS_SQUARED:
            epoch_error = tl.sqrt(epoch_error)
        tl.store(errors + m * epoch_count + epoch, epoch_error)
        should_continue = (epoch_error >= tl.load(goal + m)) & (epoch_error < float("inf"))
        epoch = tl.where(should_continue, epoch + 1, epoch_limit)

    tl.store(weights + w1_offsets, w1, w1_mask)
    tl.store(weights + b1_offsets, b1, b1_mask)
    tl.store(weights + w2_offsets, w2, w2_mask)
    tl.store(weights + b2_offsets, b2, b2_mask)
    tl.store(velocity + w1_offsets, w1_velocity, w1_mask)
    tl.store(velocity + b1_offsets, b1_velocity, b1_mask)
    tl.store(velocity + w2_offsets, w2_velocity, w2_mask)
    tl.store(velocity + b2_offsets, b2_velocity, b2_mask)
