"""The `numba` engine: runs the compiled kernel with one thread per network, or a thread group for a large one."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from bp_torch.engines.base import Algorithm, EngineResult, Plan, Samples, State
from bp_torch.engines.cpu.blocks import MAX_BLOCK_SIZE, BlockBuffers
from bp_torch.engines.cpu.contention import ContentionMonitor
from bp_torch.engines.cpu.kernel import TrainingJob, build_kernel
from bp_torch.engines.cpu.layout import MICRO_BATCH_SIZE, MemoryLayout, NetworkBuffers, copy_panels
from bp_torch.engines.cpu.propagation import LossSpec, SampleArrays
from bp_torch.engines.cpu.thread_group import SPIN_LIMIT_INDEX, STOP_FLAG_INDEX, ThreadGroup, allocate_sync_state
from bp_torch.engines.stack import StackEngine
from bp_torch.nn.activations import Softmax
from bp_torch.nn.losses import LOSSES, CrossEntropy
from bp_torch.optim.base import Hyperparameters
from bp_torch.optim.rules import MomentumRule
from bp_torch.threads import run_in_threads

# Measured break-even points. "Work" is a weight count times a sample count.
MIN_BLOCKED_WEIGHTS = 1_500  # in the first layer; with fewer, updating them after every sample is faster than blocks
MIN_FULL_BLOCK_WEIGHTS = 100_000  # in the first layer; with fewer, blocks of half MAX_BLOCK_SIZE are faster
MIN_WORK_PER_THREAD = 500_000  # in one micro-batch, for each thread of a group
UPDATE_COST_IN_SAMPLES = 16  # of one step of any rule other than momentum
MEMORY_BOUND_BATCH_SIZE = 8  # in a smaller batch, loading and storing the weights costs more than the products

# Under load, the scheduler is slow to resume a thread that yields, so at a barrier it first spins for about 0.1 ms.
# But new threads often start on the same core, where spinning delays the other thread, so short calls do not spin.
MIN_WORK_FOR_SPINNING = 2e9  # in one call of `run`
SPIN_LIMIT = 300_000  # iterations

_compiled_signatures: set[tuple[Any, np.dtype, type]] = set()  # (kernel, dtype, the rule's `State`)


class Workspace(NamedTuple):
    """The memory that one worker needs to train one network at a time."""

    net: NetworkBuffers
    block: BlockBuffers


class NumbaEngine(StackEngine):
    """Trains plain MLPs on the CPU, with whole epochs in one compiled call."""

    name = "numba"

    def __init__(self, net: nn.Module, algorithm: Algorithm) -> None:
        super().__init__(net, algorithm)
        self.layout = MemoryLayout(self)
        self.contention_monitor = ContentionMonitor()
        self.workspaces: list[Workspace] = []
        loss = algorithm.loss
        has_softmax = isinstance(loss, CrossEntropy) or isinstance(self.activations[-1], Softmax)
        self.loss_spec = LossSpec(LOSSES.index(type(loss)), loss.parameter, loss.cancels_derivative, has_softmax)

    @classmethod
    def get_unsupported_reason(cls, net: nn.Module, algorithm: Algorithm) -> str | None:
        device = next(net.parameters()).device
        if device.type != "cpu":
            return f"its device is {device}, expected cpu"
        return super().get_unsupported_reason(net, algorithm)

    def run(self, state: State, samples: Samples, plan: Plan) -> EngineResult:
        state_names = ["weights", *self.rule.State._fields]
        old_arrays = [state[name].numpy() for name in state_names]
        new_arrays = [np.empty_like(array) for array in old_arrays]
        inactive_mask = plan.epochs == 0
        for old_array, new_array in zip(old_arrays, new_arrays, strict=True):
            new_array[inactive_mask] = old_array[inactive_mask]
        dtype = old_arrays[0].dtype
        step_counts = state["step"].numpy()[:, 0]
        errors = plan.allocate_errors()
        data = SampleArrays.from_samples(samples)

        # Several networks get one thread each. A single network gets a thread group, if it is large enough.
        active_indices = np.flatnonzero(plan.epochs).tolist()
        thread_count = torch.get_num_threads()
        group_size = 1
        if len(active_indices) == 1 and not self.contention_monitor.should_use_single_thread():
            group_size = self._compute_group_size(plan, active_indices[0], thread_count)
        workspaces = self._reserve_workspaces(min(thread_count, len(active_indices)), dtype)
        sync_state = allocate_sync_state(thread_count)
        if plan.epoch_length * int(plan.epochs.max()) * self.layout.padded_weight_count >= MIN_WORK_FOR_SPINNING:
            sync_state[SPIN_LIMIT_INDEX] = SPIN_LIMIT

        def train_network(workspace: Workspace, index: int, plan: Plan, group_size: int) -> None:
            net = workspace.net
            job = self._build_job(plan, index, step_counts[index])
            kernel = self._select_kernel(plan, index)
            self._copy_state(net, [array[index] for array in old_arrays], group_size, sync_state, to_panels=True)
            net.delta.fill(0)  # the previous network may have left NaN

            calls = []
            for rank in range(group_size):
                thread_net = net if rank == 0 else net.copy_for_thread()
                group = ThreadGroup(rank, group_size, sync_state)
                calls.append(partial(kernel, thread_net, workspace.block, data, job, group, errors[index]))
            start_time = time.perf_counter()
            cpu_seconds = _run_concurrently(calls, sync_state)
            sample_count = plan.epoch_length * int(np.count_nonzero(~np.isnan(errors[index])))
            if sample_count:
                self.contention_monitor.record_call(sample_count, time.perf_counter() - start_time, cpu_seconds)

            self._copy_state(net, [array[index] for array in new_arrays], group_size, sync_state, to_panels=False)

        def run_worker(workspace: Workspace, queue: Iterator[int]) -> None:
            for index in queue:
                if not sync_state[STOP_FLAG_INDEX]:
                    train_network(workspace, index, plan, group_size)

        # Compile by running zero epochs on the calling thread, where Ctrl-C can interrupt the compiler.
        for index in active_indices:
            signature = (self._select_kernel(plan, index), dtype, self.rule.State)
            if signature not in _compiled_signatures:
                train_network(workspaces[0], index, plan._replace(epochs=np.zeros_like(plan.epochs)), group_size=1)
                _compiled_signatures.add(signature)
        queue = iter(active_indices)  # shared by all workers
        _run_on_new_threads([partial(run_worker, workspace, queue) for workspace in workspaces], sync_state)

        new_state = {name: torch.from_numpy(array) for name, array in zip(state_names, new_arrays, strict=True)}
        epoch_counts = (~np.isnan(errors)).sum(1)
        batches_per_epoch = math.ceil(plan.epoch_length / self.algorithm.batch_size)
        new_state["step"] = torch.from_numpy(step_counts + epoch_counts * batches_per_epoch)[:, None]
        return EngineResult(new_state, errors)

    def _reserve_workspaces(self, worker_count: int, dtype: np.dtype) -> list[Workspace]:
        """Return `worker_count` workspaces, reusing those of earlier calls."""
        while len(self.workspaces) < worker_count:
            self.workspaces.append(Workspace(self.layout.allocate(dtype), BlockBuffers.allocate(dtype)))
        return self.workspaces[:worker_count]

    def _copy_state(
        self, net: NetworkBuffers, rows: list[np.ndarray], group_size: int, sync_state: np.ndarray, to_panels: bool
    ) -> None:
        """Copy one network's weights and rule state between `rows` and the kernel's panels."""
        calls = []
        for row, panels in zip(rows, (net.w, *net.rule_state), strict=True):
            calls.append(partial(copy_panels, net.layers, self.has_biases, row, panels, to_panels))
        if group_size > 1:
            _run_concurrently(calls, sync_state)
        else:
            for call in calls:
                call()

    def _is_blocked(self, plan: Plan, network_index: int) -> bool:
        """Return whether the first layer is trained in blocks of samples, as `blocks.py` describes."""
        is_linear = isinstance(self.rule, MomentumRule) and not plan.l1[network_index]
        return self.algorithm.batch_size == 1 and is_linear and self.parameter_sizes[0] >= MIN_BLOCKED_WEIGHTS

    def _select_kernel(self, plan: Plan, network_index: int) -> Any:
        return build_kernel(is_online=self.algorithm.batch_size == 1, is_blocked=self._is_blocked(plan, network_index))

    def _get_chunk_size(self) -> int:
        """Return the `chunk_size` of a `TrainingJob`: the batch size or, in online training, the block size."""
        if self.algorithm.batch_size > 1:
            return self.algorithm.batch_size
        return MAX_BLOCK_SIZE if self.parameter_sizes[0] >= MIN_FULL_BLOCK_WEIGHTS else MAX_BLOCK_SIZE // 2

    def _build_job(self, plan: Plan, network_index: int, step_count: int) -> TrainingJob:
        l2, decoupled_decay = self.rule.split_weight_decay(plan.weight_decay[network_index])
        hparams = Hyperparameters(
            lr=plan.lr[network_index],
            schedule=1.0,
            momentum=plan.momentum[network_index],
            l2=l2,
            l1=plan.l1[network_index],
            decoupled_decay=decoupled_decay,
            step=float(step_count),
        )
        return TrainingJob(
            orders=plan.orders[plan.order_indices[network_index]],
            schedule=plan.schedule[: plan.epochs[network_index]],
            hparams=hparams,
            goal=plan.goal[network_index],
            seed=plan.seeds[network_index],
            loss=self.loss_spec,
            error_reduction=self.algorithm.error_reduction,
            batch_size=self.algorithm.batch_size,
            sum_gradients=self.algorithm.sum_gradients,
            chunk_size=self._get_chunk_size(),
        )

    def _compute_group_size(self, plan: Plan, network_index: int, thread_count: int) -> int:
        """Return the number of threads, at most `thread_count`, that each get `MIN_WORK_PER_THREAD`."""
        if self._is_blocked(plan, network_index):
            work = self._get_chunk_size() * self.parameter_sizes[0]
        elif self.algorithm.batch_size > 1:
            sample_count = min(max(self.algorithm.batch_size, MEMORY_BOUND_BATCH_SIZE), MICRO_BATCH_SIZE)
            if not isinstance(self.rule, MomentumRule):
                sample_count += UPDATE_COST_IN_SAMPLES
            work = sample_count * self.layout.padded_weight_count
        else:  # the unblocked online kernel is single-threaded
            return 1
        return max(1, min(thread_count, work // MIN_WORK_PER_THREAD))


def _run_concurrently(calls: Sequence[Callable[[], None]], sync_state: np.ndarray) -> list[float]:
    """Run `calls` concurrently, and return the CPU seconds of each. A single call runs on the current thread."""
    cpu_seconds = []

    def run_timed(call: Callable[[], None]) -> None:
        start_time = time.thread_time()
        call()
        cpu_seconds.append(time.thread_time() - start_time)

    if len(calls) == 1:
        run_timed(calls[0])
    else:
        _run_on_new_threads([partial(run_timed, call) for call in calls], sync_state)
    return cpu_seconds


def _run_on_new_threads(calls: Sequence[Callable[[], None]], sync_state: np.ndarray) -> None:
    """Run each call on a new thread. On Ctrl-C or an exception, set the stop flag so that the kernels return."""

    def run_without_denormals(call: Callable[[], None]) -> None:
        # The velocities of unused inputs decay into denormals, which are slow. The setting is thread-local.
        torch.set_flush_denormal(True)
        call()

    request_stop = partial(sync_state.put, STOP_FLAG_INDEX, 1)
    run_in_threads([partial(run_without_denormals, call) for call in calls], stop=request_stop)
