"""The ordinary PyTorch loop over batches, with a history that can be checkpointed and resumed."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from bp_torch.devices import copy_to_device, is_cuda_like, to_float64
from bp_torch.engines.autograd import derive_seed, fork_torch_rng
from bp_torch.engines.base import State
from bp_torch.engines.gpu.captured_step import CapturedStep
from bp_torch.engines.module_state import (
    copy_module_tensors,
    copy_optimizer_tensors,
    load_module_tensors,
    load_optimizer_tensors,
)
from bp_torch.io.migrations import migrate_optimizer_state
from bp_torch.nn.inspection import temporary_mode
from bp_torch.training.fit import Callback, validate_resume
from bp_torch.training.history import History
from bp_torch.training.progress import Progress


@dataclass(frozen=True, kw_only=True)
class BatchLoopConfig:
    """The data, the loss and the schedule of a `BatchLoop`."""

    load_batches: Callable[[range], Iterable[Any]]  # yields one batch for each of these steps
    compute_loss: Callable[[Any], Tensor]  # takes a batch whose arrays have been moved to the network's device
    compute_learning_rate: Callable[[int], float]  # takes the step index
    step_count: int
    steps_per_epoch: int
    seed: int = 0
    # Whether a GPU may replay the step as a CUDA graph. `compute_loss` must then not synchronize with the host, and
    # the optimizer must update its state in place and accept a tensor as `lr`.
    use_graphs: bool = False


class BatchLoop:
    """Trains `net` with `optimizer`. After each epoch, `history` holds everything that a resume needs."""

    def __init__(
        self, net: nn.Module, optimizer: torch.optim.Optimizer, config: BatchLoopConfig, resume: History | None = None
    ) -> None:
        self.net = net
        self.optimizer = optimizer
        self.config = config
        self.device = next(net.parameters()).device
        if resume and resume.progress:
            validate_resume(resume, copy_module_tensors(net))
        self.history = resume.copy_for_resume() if resume else History()
        self.history.engine, self.history.graphs = "autograd", False
        if self.history.progress is None:
            self.history.progress = self._create_snapshot(step=0)
        else:
            state = migrate_optimizer_state(self.state, [name for name, _ in net.named_parameters()])
            self.history.progress = replace(self.history.progress, state=state, best_state=state)
        self.captured_step: CapturedStep | None = None

    @property
    def state(self) -> State:
        """The weights, the optimizer's state and the step count after the last completed epoch."""
        assert self.history.progress is not None
        return self.history.progress.state

    def run(self, callbacks: Sequence[Callback] = ()) -> History:
        """Train to the last step, or until divergence or Ctrl-C, which both restore the last completed epoch."""
        history, start_time = self.history, time.perf_counter() - self.history.seconds
        load_module_tensors(self.state, self.net)
        load_optimizer_tensors(self.state, self.optimizer)
        if self.config.use_graphs and is_cuda_like(self.device):
            self.captured_step = CapturedStep(self._train_step, self.device)
            for group in self.optimizer.param_groups:  # a graph would capture a float `lr` as a constant
                group["lr"] = torch.zeros((), device=self.device)
        steps = range(int(self.state["step"]), self.config.step_count)
        batches = iter(self.config.load_batches(steps) if steps else ())
        history.stopped = None
        self.net.eval()  # for the callbacks
        try:
            while steps:
                epoch_steps, steps = steps[: self.config.steps_per_epoch], steps[self.config.steps_per_epoch :]
                error = self._train_epoch(batches, epoch_steps)
                if not (math.isfinite(error) and self._has_finite_weights()):
                    history.stopped = "diverged"
                    break
                history.errors.append(error)
                history.progress = self._create_snapshot(epoch_steps.stop)
                history.seconds = time.perf_counter() - start_time
                if steps:
                    self._run_callbacks(callbacks)
            history.stopped = history.stopped or "epochs"
        except KeyboardInterrupt:
            assert history.progress is not None
            history.truncate(int(history.progress.epochs[0]))
            history.stopped = "interrupted"

        load_module_tensors(self.state, self.net)
        self.optimizer.zero_grad()
        history.graphs = bool(self.captured_step and self.captured_step.has_replayed)
        history.seconds = time.perf_counter() - start_time
        self._run_callbacks(callbacks)
        return history

    def _train_epoch(self, batches: Iterator[Any], steps: range) -> float:
        """Take `steps`, and return their mean loss. Random layers depend only on the seed and the step."""
        losses, train_step = [], self.captured_step or self._train_step
        seed = derive_seed(self.config.seed, steps.start)
        with fork_torch_rng(seed, self.device), temporary_mode(self.net, training=True):
            for step, batch in zip(steps, islice(batches, len(steps)), strict=True):
                self._set_learning_rate(self.config.compute_learning_rate(step))
                losses.append(train_step(move_batch(batch, self.device)))
        return to_float64(torch.stack(losses)).mean().item()

    def _train_step(self, batch: Any) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.config.compute_loss(batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def _set_learning_rate(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr

    def _has_finite_weights(self) -> bool:
        return bool(torch.cat([w.detach().flatten() for w in self.net.parameters()]).isfinite().all())

    def _create_snapshot(self, step: int) -> Progress:
        state = copy_module_tensors(self.net) | copy_optimizer_tensors(self.optimizer) | {"step": torch.tensor(step)}
        return replace(Progress.from_initial_state(state, network_count=1), epochs=np.array([self.history.epochs]))

    def _run_callbacks(self, callbacks: Sequence[Callback]) -> None:
        for callback in callbacks:
            callback(self.net, self.history)


def move_batch[Batch](batch: Batch, device: torch.device) -> Batch:
    """Return the batch with each of its arrays and tensors as a tensor on `device`."""
    return tree_map_only((np.ndarray, Tensor), lambda array: copy_to_device(array, device), batch)
