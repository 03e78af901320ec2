"""Work partitioning and barriers for the threads that train one large network."""

import os
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bp_torch.engines.cpu.memory import get_element_pointer
from bp_torch.engines.cpu.simd import LANES, inline, intrinsic

# The layout of `sync_state`, an int64 array that all threads share.
STOP_FLAG_INDEX = 0  # a nonzero value makes all threads return
SPIN_LIMIT_INDEX = 1  # how many times a thread polls at a barrier before it yields its core
COUNTER_STRIDE = 16  # (rank + 1)·COUNTER_STRIDE is a thread's barrier counter; 128 bytes apart avoids false sharing

yield_processor = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())


class ThreadGroup(NamedTuple):
    """One thread's view of a group of `size` threads, in which its index is `rank`."""

    rank: int
    size: int
    sync_state: np.ndarray


def allocate_sync_state(thread_count: int) -> np.ndarray:
    return np.zeros((thread_count + 1) * COUNTER_STRIDE, np.int64)


@intrinsic
def atomic_load(context: Any, array: Any, index: Any) -> Any:
    """Return `array[index]` with acquire ordering."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(get_element_pointer(context, builder, signature, args), "acquire", 8)

    return types.int64(array, types.intp), codegen


@intrinsic
def atomic_store(context: Any, array: Any, index: Any, value: Any) -> Any:
    """Write `value` to `array[index]` with release ordering."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], get_element_pointer(context, builder, signature, args), "release", 8)

    return types.void(array, types.intp, types.int64), codegen


@inline
def is_stop_requested(group: ThreadGroup) -> bool:
    return atomic_load(group.sync_state, STOP_FLAG_INDEX) != 0


@inline
def wait_at_barrier(group: ThreadGroup) -> None:
    """Block until every thread of `group` has reached this barrier, or the stop flag is set."""
    if group.size > 1:
        counter_index = (group.rank + 1) * COUNTER_STRIDE
        barrier_count = atomic_load(group.sync_state, counter_index) + 1
        atomic_store(group.sync_state, counter_index, barrier_count)
        for rank in range(group.size):
            polled_index = (rank + 1) * COUNTER_STRIDE
            spin_count = 0
            while atomic_load(group.sync_state, polled_index) < barrier_count and not is_stop_requested(group):
                spin_count += 1
                if spin_count > group.sync_state[SPIN_LIMIT_INDEX]:
                    yield_processor()


@inline
def partition_range(group: ThreadGroup, start: int, end: int, neuron_index: int, neuron_count: int) -> tuple[int, int]:
    """Return this thread's subrange of `start` to `end` for the panel that begins at `neuron_index`.

    The ranges of all panels are concatenated and split evenly, so a thread always processes the same weights, which
    stay in its cache. The split is in units of four elements, so that no sum depends on `group.size`.
    """
    if group.size == 1:
        return start, end
    units_per_panel = (end - start + 3) // 4
    unit_count = units_per_panel * ((neuron_count + LANES - 1) // LANES)
    panel_unit_offset = units_per_panel * (neuron_index // LANES)
    start_unit = unit_count * group.rank // group.size - panel_unit_offset
    end_unit = unit_count * (group.rank + 1) // group.size - panel_unit_offset
    return min(start + 4 * max(start_unit, 0), end), min(start + 4 * max(end_unit, 0), end)
