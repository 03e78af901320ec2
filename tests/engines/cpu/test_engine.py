"""Tests of the `numba` engine's multithreading and tiling."""

import os
import subprocess
import sys
from typing import NamedTuple

import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

import bp_torch as bp
from bp_torch.engines.cpu import engine as numba_engine
from bp_torch.engines.cpu import matmul
from bp_torch.engines.cpu.contention import ContentionMonitor
from bp_torch.engines.cpu.kernel import build_kernel

SAMPLE_COUNT = 300  # not a multiple of either block size, so the last block is partial


class KernelCall(NamedTuple):
    variant: str
    chunk_size: int
    rank: int
    group_size: int


@pytest.fixture
def kernel_calls(monkeypatch):
    """The set of distinct kernel calls that trained at least one epoch."""
    calls = set()

    def build_recording_kernel(is_online, is_blocked):
        kernel = build_kernel(is_online=is_online, is_blocked=is_blocked)
        variant = "blocked" if is_blocked else "online" if is_online else "batch"

        def record_and_run(net, block, data, job, group, epoch_errors):
            if len(job.schedule) > 0:  # a call with no epochs only triggers compilation
                calls.add(KernelCall(variant, job.chunk_size, group.rank, group.size))
            kernel(net, block, data, job, group, epoch_errors)

        return record_and_run

    monkeypatch.setattr(numba_engine, "build_kernel", build_recording_kernel)
    monkeypatch.setattr(numba_engine, "_compiled_signatures", set())  # keeps the wrappers out of the module's set
    # On a loaded machine, the engine would otherwise fall back to one thread.
    monkeypatch.setattr(ContentionMonitor, "should_use_single_thread", lambda self: False)
    return calls


def get_weights(net):
    return parameters_to_vector(net.parameters()).detach()


def train_on_random_data(sizes, engine, dtype, **fit_options):
    """Train a seeded MLP on seeded samples, and return its weights and its epoch errors."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.rand(SAMPLE_COUNT, sizes[0], generator=generator)
    labels = torch.randint(sizes[-1], (SAMPLE_COUNT,), generator=generator)
    net = bp.MLP(sizes, seed=0).to(dtype)
    history = bp.fit(net, inputs, labels, engine=engine, **{"lr": 0.003, "momentum": 0.7, "epochs": 2} | fit_options)
    return get_weights(net), torch.tensor(history.errors, dtype=torch.float64)


@pytest.mark.parametrize(
    ("sizes", "options", "variant", "chunk_size"),
    [
        ([301, 70, 5], {"batch_size": 1}, "blocked", 16),
        ([301, 70, 9, 5], {"batch_size": 1, "weight_decay": 0.1, "schedule": "linear"}, "blocked", 16),
        ([400, 50], {"batch_size": 1, "momentum": 0.0}, "blocked", 16),
        ([784, 300, 10], {"batch_size": 1}, "blocked", 32),
        ([301, 70, 5], {"batch_size": 1, "l1": 0.01}, "online", 16),  # L1 is nonlinear, so blocks do not apply
        ([301, 70, 5], {"batch_size": 30}, "batch", 30),
        ([301, 70, 5], {"batch_size": 290, "weight_decay": 0.1}, "batch", 290),  # several micro-batches
    ],
)
def test_numba_engine_result_is_independent_of_thread_count(
    sizes, options, variant, chunk_size, kernel_calls, monkeypatch
):
    monkeypatch.setattr(numba_engine, "MIN_WORK_PER_THREAD", 1)  # so that these small networks use every thread

    def train_with_threads(thread_count, dtype):
        monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
        kernel_calls.clear()
        result = train_on_random_data(sizes, "numba", dtype, **options)
        group_size = 1 if variant == "online" else thread_count  # the unblocked online kernel is single-threaded
        assert kernel_calls == {KernelCall(variant, chunk_size, rank, group_size) for rank in range(group_size)}
        return result

    textbook_result = train_on_random_data(sizes, "textbook", torch.float64, **options)
    for thread_count in (1, 3):
        assert_close(train_with_threads(thread_count, torch.float64), textbook_result, rtol=0, atol=1e-9)

    single_thread_result = train_with_threads(1, torch.float32)
    for thread_count in (2, 3):
        assert_close(train_with_threads(thread_count, torch.float32), single_thread_result, rtol=0, atol=0)
    tensor_engine_weights, _ = train_on_random_data(sizes, "tensor", torch.float32, **options)
    assert_close(single_thread_result[0], tensor_engine_weights, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("sizes", "batch_size", "variant", "group_size"),
    [
        ([64, 30, 10], 1, "blocked", 1),
        ([64, 30, 10], 32, "batch", 1),
        ([784, 300, 10], 1, "blocked", 3),
        ([784, 300, 10], 128, "batch", 3),
    ],
)
def test_numba_engine_multithreads_only_large_networks(
    sizes, batch_size, variant, group_size, kernel_calls, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    train_on_random_data(sizes, "numba", torch.float32, batch_size=batch_size, epochs=1)
    assert {(call.variant, call.group_size) for call in kernel_calls} == {(variant, group_size)}


def test_numba_engine_keeps_denormals_enabled_on_calling_thread(blobs):
    history = bp.fit(bp.MLP([5, 3]), *blobs, epochs=1)
    assert history.engine == "numba"
    assert (torch.tensor(1e-38) / 100).item() > 0


ALTERNATE_TILE_SCRIPT = """
from bp_torch.engines.cpu import matmul
constants = (8, 4, 8) if matmul.TILE_ROWS == 6 else (6, 2, 12)
matmul.TILE_ROWS, matmul.TILE_LEADING_ROWS, matmul.TILE_GROUP_ROWS = constants

import torch, bp_torch as bp
from bp_torch.engines.cpu import update
net = bp.load("net.safetensors")
history = bp.fit(net, *torch.load("data.pt"), batch_size=31, epochs=2)
bp.save(net, "net.safetensors")
print(history.engine, update.TILE_ROWS)
"""


def test_numba_engine_result_is_independent_of_tile_size(blobs):
    net = bp.MLP([5, 33, 18, 3], seed=0).double()
    bp.save(net, "net.safetensors")
    torch.save(blobs, "data.pt")
    bp.fit(net, *blobs, batch_size=31, epochs=2)
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}  # an empty cache forces recompilation
    stdout = subprocess.check_output([sys.executable, "-c", ALTERNATE_TILE_SCRIPT], env=environment, text=True)
    assert stdout.split() == ["numba", "8" if matmul.TILE_ROWS == 6 else "6"]
    assert_close(get_weights(bp.load("net.safetensors")), get_weights(net), rtol=0, atol=1e-14)


BACKGROUND_THREAD_SCRIPT = """
import threading, torch, bp_torch as bp
torch.set_num_threads(2)

def train_after_main_thread():
    threading.main_thread().join()
    print(bp.fit(bp.MLP([300, 200, 2]), torch.rand(64, 300), torch.arange(64) % 2, epochs=2).epochs)

threading.Thread(target=train_after_main_thread).start()
"""


def test_numba_engine_runs_after_main_thread_exits():
    process = subprocess.run([sys.executable, "-c", BACKGROUND_THREAD_SCRIPT], capture_output=True, text=True)
    assert process.stdout == "2\n", process.stderr
