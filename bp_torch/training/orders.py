"""Generate the sample order of each epoch, as a function of the seed and the epoch only.

An order is the inside-out Fisher-Yates shuffle: step i draws j from 0 to i, and sets order[i] = order[j] and
order[j] = i. The CPU runs those steps in a compiled loop, and a GPU computes the same result in parallel.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import CPU, copy_to_device, is_cuda_like
from bp_torch.threads import run_in_threads

# The constants of SplitMix64 (Steele et al. 2014), as signed integers, since torch has little uint64 arithmetic.
GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64

PARALLEL_SHUFFLE_THRESHOLD = 1_000_000  # the CPU uses several threads for more indices than this
DEVICE_BLOCK_SIZE = 1 << 22  # the number of indices that a GPU shuffles at a time
# A chain of copies has an expected length below ln(N). One longer than 2⁷ has a probability under 1e-50.
POINTER_JUMPING_ROUNDS = 7


# The next four functions use only int64 operators, so that they run both in Numba and on tensors.
def _shift_right(z: Any, bit_count: int) -> Any:
    """Shift without extending the sign bit."""
    return (z >> bit_count) & ((1 << (64 - bit_count)) - 1)


def _hash_splitmix64(z: Any) -> Any:
    """Apply the output function of SplitMix64, which decorrelates consecutive integers."""
    z = (z ^ _shift_right(z, 30)) * FIRST_MULTIPLIER
    z = (z ^ _shift_right(z, 27)) * SECOND_MULTIPLIER
    return z ^ _shift_right(z, 31)


def _compute_epoch_key(seed: Any, epoch: Any) -> Any:
    """Return an epoch's random key. Seeding one of NumPy's generators would take longer than a small epoch."""
    return _hash_splitmix64(_hash_splitmix64(seed + GOLDEN_GAMMA) + epoch)


def _draw_swap_index(key: Any, i: Any) -> Any:
    """Return the j of step i, which is uniform in [0, i]."""
    random_32_bits = _shift_right(_hash_splitmix64(key + (i + 1) * GOLDEN_GAMMA), 32)
    return (random_32_bits * (i + 1)) >> 32


def _shuffle_sequentially(orders: np.ndarray, seeds: np.ndarray, first_epoch: int) -> None:
    """Fill `orders`, of shape (seeds, epochs, samples)."""
    seed_count, epoch_count, sample_count = orders.shape
    for seed_index in range(seed_count):
        for epoch in range(epoch_count):
            key = _compute_epoch_key(seeds[seed_index], first_epoch + epoch)
            for i in range(sample_count):
                j = _draw_swap_index(key, i)
                orders[seed_index, epoch, i] = orders[seed_index, epoch, j]
                orders[seed_index, epoch, j] = i


@cache
def _compile_sequential_shuffle() -> Callable[..., None]:
    """Load Numba and compile the loop. A GPU run never calls this."""
    from bp_torch.engines.cpu.compilation import compile_kernel
    from bp_torch.engines.cpu.simd import inline

    for function in (_shift_right, _hash_splitmix64, _compute_epoch_key, _draw_swap_index):
        inline(function)
    return compile_kernel(_shuffle_sequentially)


def shuffle_in_parallel(keys: Tensor, sample_count: int) -> Tensor:
    """Return the order for each of `keys`, of shape (keys, samples), with no loop over the samples."""
    i = torch.arange(sample_count, device=keys.device).expand(len(keys), -1)
    j = _draw_swap_index(keys[:, None], i)

    # Step i copies order[j]. That is the number of the latest earlier step with the same j, if there is one.
    sorted_j, sorted_steps = j.int().sort(stable=True)
    sorted_previous = torch.where(sorted_j.diff() == 0, sorted_steps[:, :-1], -1)
    previous_step = torch.full_like(j, -1).scatter_(1, sorted_steps[:, 1:], sorted_previous)
    has_previous = previous_step >= 0

    # Otherwise order[j] still holds what step j copied. Pointer jumping follows these chains to their ends.
    source_step = torch.where(has_previous, i, j)
    for _ in range(POINTER_JUMPING_ROUNDS):
        source_step = source_step.gather(1, source_step)
    copied_values = torch.where(has_previous, previous_step, i).gather(1, source_step)

    # Each step then overwrites order[j] with its own number, and the last one to do so has the largest.
    return copied_values.scatter_reduce_(1, j, i, "amax").int()


def _shuffle_on_cpu(seeds: np.ndarray, first_epoch: int, epoch_count: int, sample_count: int) -> np.ndarray:
    orders, shuffle = np.empty((len(seeds), epoch_count, sample_count), np.int32), _compile_sequential_shuffle()
    if orders.size > PARALLEL_SHUFFLE_THRESHOLD and len(seeds) > 1:
        thread_count = min(torch.get_num_threads(), len(seeds))
        shards = zip(np.array_split(orders, thread_count), np.array_split(seeds, thread_count), strict=True)
        run_in_threads([partial(shuffle, *shard, first_epoch) for shard in shards])
    else:
        shuffle(orders, seeds, first_epoch)
    return orders


def _shuffle_on_device(
    seeds: np.ndarray, first_epoch: int, epoch_count: int, sample_count: int, device: torch.device
) -> Tensor:
    keys = _compute_epoch_key(seeds[:, None], np.arange(first_epoch, first_epoch + epoch_count))
    key_blocks = copy_to_device(keys.ravel(), device).split(math.ceil(DEVICE_BLOCK_SIZE / sample_count))
    orders = torch.cat([shuffle_in_parallel(block, sample_count) for block in key_blocks])
    return orders.view(len(seeds), epoch_count, sample_count)


def generate_orders(
    seeds: np.ndarray,
    first_epoch: int,
    epoch_count: int,
    sample_count: int,
    shuffle: bool,
    labels: np.ndarray | None = None,
    device: torch.device = CPU,
) -> Any:
    """Return int32 sample indices of shape (seeds, epoch_count, sample_count). With `labels`, interleave the classes.

    The result is a tensor for a CUDA `device`, and otherwise an array with the same values.
    """
    device = device if is_cuda_like(device) else CPU
    orders: Any
    if not shuffle and device == CPU:
        orders = np.tile(np.arange(sample_count, dtype=np.int32), (len(seeds), epoch_count, 1))
    elif not shuffle:
        orders = torch.arange(sample_count, dtype=torch.int32, device=device).repeat(len(seeds), epoch_count, 1)
    elif device == CPU:
        orders = _shuffle_on_cpu(seeds, first_epoch, epoch_count, sample_count)
    else:
        orders = _shuffle_on_device(seeds, first_epoch, epoch_count, sample_count, device)
    if labels is None:
        return orders
    interleaved = _interleave_classes(torch.as_tensor(orders), labels)
    return interleaved.numpy() if device == CPU else interleaved


def _interleave_classes(orders: Tensor, labels: np.ndarray) -> Tensor:
    """Distribute each class evenly over the epoch, so that the last batches are not all of the largest class."""
    ordered_labels = copy_to_device(labels, orders.device)[orders]
    sorted_by_class = orders.gather(-1, ordered_labels.argsort(stable=True))
    relative_positions = np.concatenate([np.arange(count) / count for count in np.bincount(labels) if count])
    return sorted_by_class[..., copy_to_device(relative_positions.argsort(kind="stable"), orders.device)]


class OrderGenerator:
    """Generates the orders of one training run. On a GPU it prefetches several epochs, to amortize the launches."""

    def __init__(
        self,
        seeds: np.ndarray,
        sample_count: int,
        total_epoch_count: int,
        shuffle: bool,
        labels: np.ndarray | None,
        device: torch.device,
    ) -> None:
        self.generate = partial(
            generate_orders, seeds, sample_count=sample_count, shuffle=shuffle, labels=labels, device=device
        )
        self.total_epoch_count = total_epoch_count
        self.lookahead_epoch_count = DEVICE_BLOCK_SIZE // (len(seeds) * sample_count) if is_cuda_like(device) else 0
        self.cached_epochs = range(0)
        self.cached_orders: Any = None

    def get_orders(self, first_epoch: int, epoch_count: int) -> Any:
        """Return what `generate_orders` does for these epochs."""
        lookahead_epoch_count = min(self.lookahead_epoch_count, self.total_epoch_count - first_epoch)
        if first_epoch not in self.cached_epochs or first_epoch + epoch_count > self.cached_epochs.stop:
            if lookahead_epoch_count <= epoch_count:
                return self.generate(first_epoch, epoch_count)
            self.cached_orders = self.generate(first_epoch, lookahead_epoch_count)
            self.cached_epochs = range(first_epoch, first_epoch + lookahead_epoch_count)
        offset = first_epoch - self.cached_epochs.start
        orders = self.cached_orders[:, offset : offset + epoch_count]
        return orders.clone(memory_format=torch.contiguous_format)  # Triton would recompile for an unaligned view
