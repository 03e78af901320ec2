"""Whole epochs of back-propagation in one compiled call. The entry point is `run_epochs`, at the end of the file."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bp_torch.engines.base import Reduction
from bp_torch.engines.cpu import blocks, propagation
from bp_torch.engines.cpu.blocks import BlockBuffers
from bp_torch.engines.cpu.compilation import compile_kernel, compute_source_digest
from bp_torch.engines.cpu.formulas import compute_mask_key
from bp_torch.engines.cpu.layout import MICRO_BATCH_SIZE, NetworkBuffers
from bp_torch.engines.cpu.propagation import LossSpec, SampleArrays
from bp_torch.engines.cpu.simd import LANES, inline, inline_ir
from bp_torch.engines.cpu.thread_group import ThreadGroup, is_stop_requested, partition_range, wait_at_barrier
from bp_torch.engines.cpu.update import MicroBatchFlags, update_layer
from bp_torch.optim.base import Hyperparameters


class TrainingJob(NamedTuple):
    """One network's part of the `Plan`, and the `Algorithm`, in types that Numba supports."""

    orders: np.ndarray  # (epochs, N): sample indices
    schedule: np.ndarray  # (epochs,): the factor on the learning rate
    hparams: Hyperparameters  # `lr` is before the schedule, and `step` counts the steps already taken
    goal: float
    seed: int
    loss: LossSpec
    error_reduction: Reduction
    batch_size: int
    sum_gradients: bool
    chunk_size: int  # samples per iteration: one batch or, in online training, several steps of one sample


class RowRange(NamedTuple):
    """The rows `start` to `end` (exclusive) of the signal buffers, and the position of their samples in training."""

    start: int
    end: int
    batch_offset: int  # the index within its batch of the sample in row `start`
    gradient_scale: float  # the factor on each sample's gradient: 1, or 1 / batch size
    step_count: int  # steps taken before this batch


@inline_ir
def propagate(
    net: NetworkBuffers,
    data: SampleArrays,
    job: TrainingJob,
    sample_indices: np.ndarray,
    rows: RowRange,
    group: ThreadGroup,
    is_blocked: bool,
) -> None:
    """Compute every layer's y in a forward pass, and then every layer's δ in a backward pass."""
    output_layer_index = len(net.layers) - 1
    for n in range(output_layer_index + 1):
        if n > 0 or not is_blocked:  # in a block, `blocks.py` has already computed the first layer's v
            propagation.compute_net_input(net, net.layers[n], net.w, net.v, rows.start, rows.end, group)
        propagation.apply_activation(net, net.layers[n], rows.start, rows.end, group)
        if net.layers[n].dropout_rate:
            mask_key = compute_mask_key(job.seed, rows.step_count, n)
            propagation.apply_dropout(net, net.layers[n], mask_key, rows.start, rows.end, rows.batch_offset, group)
        wait_at_barrier(group)

    start, end = partition_range(group, rows.start, rows.end, 0, 1)
    for row in range(start, end):
        propagation.compute_output_error(net, data, job.loss, sample_indices[row], row, rows.gradient_scale)

    for n in range(output_layer_index, -1, -1):
        layer = net.layers[n]
        is_hidden = n < output_layer_index
        if is_hidden:
            propagation.backpropagate_delta(net, net.layers[n + 1], rows.start, rows.end, group)
        if is_hidden or not (job.loss.cancels_derivative or job.loss.has_softmax):
            for j in range(0, layer.neuron_count, LANES):
                if is_hidden:  # each thread continues with the rows that it just computed, so no barrier is needed
                    start, end = partition_range(group, rows.start, rows.end, j, layer.neuron_count)
                propagation.multiply_by_derivative(net, layer, j, start, end)
        wait_at_barrier(group)


@inline
def compute_step_hparams(job: TrainingJob, epoch: int, batch_index: int) -> Hyperparameters:
    """Return the hyperparameters of one step, with the scheduled learning rate and the step's number."""
    base, factor = job.hparams, job.schedule[epoch]
    batches_per_epoch = (job.orders.shape[1] + job.batch_size - 1) // job.batch_size
    step = base.step + epoch * batches_per_epoch + batch_index + 1
    return Hyperparameters(base.lr * factor, factor, base.momentum, base.l2, base.l1, base.decoupled_decay, step)


@inline_ir
def train_sample(
    net: NetworkBuffers,
    data: SampleArrays,
    job: TrainingJob,
    sample_indices: np.ndarray,
    row: int,
    hparams: Hyperparameters,
    group: ThreadGroup,
    is_blocked: bool,
) -> None:
    """Take one online step on the sample in `row`, on this thread only. `is_blocked` skips the first layer's update."""
    single_thread = ThreadGroup(0, 1, group.sync_state)
    rows = RowRange(row, row + 1, 0, 1.0, int(hparams.step) - 1)
    propagate(net, data, job, sample_indices, rows, single_thread, is_blocked)
    for n in range(1 if is_blocked else 0, len(net.layers)):
        # Two call sites make `has_penalty` a constant, which removes its branch from the innermost loop.
        if hparams.l2 > 0 or hparams.l1 > 0:
            flags = MicroBatchFlags(is_first=True, is_last=True, has_penalty=True)
            update_layer(net, net.layers[n], row, 1, hparams, flags, single_thread)
        else:
            flags = MicroBatchFlags(is_first=True, is_last=True, has_penalty=False)
            update_layer(net, net.layers[n], row, 1, hparams, flags, single_thread)


@inline_ir
def train_block(
    net: NetworkBuffers,
    block: BlockBuffers,
    data: SampleArrays,
    job: TrainingJob,
    sample_indices: np.ndarray,
    epoch: int,
    epoch_offset: int,
    group: ThreadGroup,
) -> None:
    """Take an online step on each sample of the block at `epoch_offset`. Only the first layer is multithreaded."""
    hparams = compute_step_hparams(job, epoch, epoch_offset)
    if epoch_offset == 0:  # the powers depend on the epoch's learning rate
        if group.rank == 0:
            blocks.compute_powers(block, hparams)
        wait_at_barrier(group)
    blocks.begin_block(net, block, hparams, len(sample_indices), group)
    wait_at_barrier(group)
    if group.rank == 0:
        for row in range(len(sample_indices)):
            blocks.correct_net_input(net, block, row)
            step_hparams = compute_step_hparams(job, epoch, epoch_offset + row)
            train_sample(net, data, job, sample_indices, row, step_hparams, group, is_blocked=True)
    wait_at_barrier(group)
    blocks.finish_block(net, block, hparams, len(sample_indices), group)


@inline_ir
def train_micro_batch(
    net: NetworkBuffers,
    data: SampleArrays,
    job: TrainingJob,
    sample_indices: np.ndarray,
    batch_offset: int,
    batch_size: int,
    hparams: Hyperparameters,
    group: ThreadGroup,
) -> None:
    """Accumulate the gradient of the micro-batch at `batch_offset`. The last one of a batch updates the weights."""
    sample_count = len(sample_indices)
    gradient_scale = 1.0 if job.sum_gradients else 1 / batch_size
    rows = RowRange(0, sample_count, batch_offset, gradient_scale, int(hparams.step) - 1)
    propagate(net, data, job, sample_indices, rows, group, is_blocked=False)
    is_last = batch_offset + sample_count == batch_size
    flags = MicroBatchFlags(batch_offset == 0, is_last, is_last and (hparams.l2 > 0 or hparams.l1 > 0))
    for n in range(len(net.layers)):
        update_layer(net, net.layers[n], 0, sample_count, hparams, flags, group)


@inline
def accumulate_error(reduction: Reduction, accumulator: float, error: float) -> float:
    """Return `accumulator` after including one sample's `error`. NaN propagates in every reduction."""
    if reduction.is_max:
        return error if error > accumulator or math.isnan(error) else accumulator
    return accumulator + (error * error if reduction.is_squared else error)


@inline
def finalize_error(reduction: Reduction, accumulator: float, sample_count: int) -> float:
    """Return the epoch's error from the accumulated errors of its `sample_count` samples."""
    error = accumulator / sample_count if reduction.is_mean else accumulator
    return math.sqrt(error) if reduction.is_squared else error


@cache
def build_kernel(is_online: bool, is_blocked: bool) -> Any:
    """Return the kernel for mini-batch, online or blocked online training. Each variant compiles on first use."""
    source_digest = compute_source_digest()

    def run_epochs(
        net: NetworkBuffers,
        block: BlockBuffers,
        data: SampleArrays,
        job: TrainingJob,
        group: ThreadGroup,
        epoch_errors: np.ndarray,
    ) -> None:
        """Train one network in place, and write the error of each epoch to `epoch_errors`."""
        source_digest  # noqa: B018 (closure variables are part of Numba's cache key)
        for epoch in range(len(job.schedule)):
            order = job.orders[epoch]
            accumulator = 0.0
            for chunk_start in range(0, len(order), job.chunk_size):
                chunk_size = min(job.chunk_size, len(order) - chunk_start)
                for offset in range(0, chunk_size, MICRO_BATCH_SIZE):
                    end = min(offset + MICRO_BATCH_SIZE, chunk_size)
                    sample_indices = order[chunk_start + offset : chunk_start + end]
                    for row in range(len(sample_indices)):
                        propagation.load_sample(net, data, sample_indices[row], row)

                    if is_blocked:
                        train_block(net, block, data, job, sample_indices, epoch, chunk_start, group)
                    elif is_online:
                        for row in range(len(sample_indices)):
                            hparams = compute_step_hparams(job, epoch, chunk_start + row)
                            train_sample(net, data, job, sample_indices, row, hparams, group, is_blocked=False)
                    else:
                        hparams = compute_step_hparams(job, epoch, chunk_start // job.batch_size)
                        train_micro_batch(net, data, job, sample_indices, offset, chunk_size, hparams, group)

                    for row in range(len(sample_indices)):
                        accumulator = accumulate_error(job.error_reduction, accumulator, net.sample_errors[row])
                    wait_at_barrier(group)
                    if is_stop_requested(group):
                        return
            epoch_errors[epoch] = finalize_error(job.error_reduction, accumulator, len(order))
            if not job.goal <= epoch_errors[epoch] < math.inf:  # the goal is reached, or training has diverged
                return

    return compile_kernel(run_epochs)
