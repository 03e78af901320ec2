"""The training loop for one or more networks: plan epochs, run them on an engine, validate, and stop or restart."""

import copy
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from bp_torch.devices import copy_to_host, disable_autocast
from bp_torch.engines.autograd import derive_seed, fork_torch_rng
from bp_torch.engines.base import Engine, EngineResult, Plan, State
from bp_torch.engines.least_squares.engine import JacobianEngine
from bp_torch.engines.selection import create_engine
from bp_torch.errors import require
from bp_torch.training.algorithm import build_algorithm
from bp_torch.training.augmentation import Augmenter, EpochChunk
from bp_torch.training.data import TrainingData
from bp_torch.training.evaluation import Metrics, compute_metrics
from bp_torch.training.orders import OrderGenerator
from bp_torch.training.progress import Progress, StopReason, select_networks
from bp_torch.training.schedules import build_schedule
from bp_torch.training.settings import FitSettings

TARGET_SECONDS_PER_CALL = 0.5  # of the engine: amortizes the Python overhead, and still lets progress be reported
FIRST_CALL_SAMPLE_COUNT = 4096  # sets the length of the first engine call, before any timing is known
MAX_ORDER_LENGTH = 1 << 22  # sample indices over all the epochs of one engine call
MIN_RELATIVE_IMPROVEMENT = 0.01  # a smaller relative decrease of the training error does not reset `patience`


class EpochResults(NamedTuple):
    """The results of one `TrainingLoop.run_epochs` call."""

    errors: np.ndarray  # (M, epochs); NaN after a network's last epoch
    is_validation_epoch: bool  # whether validation and callbacks are due after the last of these epochs
    metrics: Metrics | None  # on the validation samples
    curves: Mapping[str, list[float]]  # as in `EngineResult`


class TrainingLoop:
    """Trains M networks with the architecture of `net`, one per element of `settings`.

    The elements may differ only in `lr`, `momentum`, `weight_decay`, `l1`, `goal` and `seed`. `seeds` overrides
    their seeds, so that many networks can share one settings object. The weights and the counters are not stored
    here: `run_epochs` takes a `Progress` and returns the next one.
    """

    def __init__(
        self,
        net: nn.Module,
        settings: Sequence[FitSettings],
        data: TrainingData,
        engine: Engine | None = None,
        seeds: Sequence[int] | None = None,
    ) -> None:
        self.net = net
        self.samples, self.validation = data
        self.settings = shared = settings[0]
        require(
            self.samples.has_classes or not shared.interleave,
            "interleave=True needs class labels, but targets is not a vector of integers",
        )
        self.engine = engine or create_engine(
            shared.engine, net, build_algorithm(net, shared, self.samples), len(settings)
        )
        self.schedule = build_schedule(shared)

        self.seeds = np.array(seeds or [network.seed for network in settings], np.int64)
        self.lr = np.array([network.lr for network in settings], np.float64)
        self.momentum = np.array([network.momentum for network in settings], np.float64)
        self.weight_decay = np.array([network.fixed_weight_decay for network in settings], np.float64)
        self.l1 = np.array([network.l1 for network in settings], np.float64)
        self.goal = np.array([network.goal for network in settings], np.float64)

        # Networks with the same seed share their sample orders and their augmented samples.
        self.unique_seeds, self.order_indices = np.unique(self.seeds, return_inverse=True)
        labels = self.samples.labels.cpu().numpy() if shared.interleave else None
        self.order_generator = OrderGenerator(
            self.unique_seeds, len(self.samples), shared.epochs, shared.shuffle, labels, self.samples.inputs.device
        )
        self.augmenter = None
        self.prefetched_epochs: dict[int, Iterator[EpochChunk]] = {}
        if shared.distort:
            batch_size = self.engine.algorithm.batch_size
            self.augmenter = Augmenter(
                self.samples, shared.distort, batch_size, self.unique_seeds, self.order_generator
            )

        self.patience = shared.patience
        if shared.restarts and not shared.patience:
            self.patience = max(shared.epochs // 20, 10)
        # This value adapts to the measured speed. It affects no result.
        self.epochs_per_call = max(1, FIRST_CALL_SAMPLE_COUNT // (len(self.samples) * len(settings)))

    @disable_autocast()
    def create_initial_state(self, net: Any) -> State:
        """Return the engine state of one network before its first step."""
        if isinstance(self.engine, JacobianEngine) and net.init in ("auto", "nguyen-widrow") and net.is_untrained():
            # The minimum that Levenberg-Marquardt reaches depends strongly on the initial weights.
            return self.engine.create_nguyen_widrow_state(net, self.samples)
        return self.engine.create_state(net)

    def get_active_mask(self, progress: Progress) -> np.ndarray:
        """Return an (M,) mask of the networks that have neither stopped nor reached the epoch limit."""
        return (progress.stop_reason == StopReason.NOT_STOPPED) & (progress.epochs < self.settings.epochs)

    def run_epochs(self, progress: Progress, has_callbacks: bool = False) -> tuple[Progress, EpochResults]:
        """Train the active networks for one or more epochs, at most up to the next validation epoch."""
        active_mask = self.get_active_mask(progress)
        first_epoch = int(progress.epochs[active_mask][0])  # all active networks are at the same epoch
        interval = self._get_validation_interval(has_callbacks)
        next_validation_epoch = min((first_epoch // interval + 1) * interval, self.settings.epochs)
        epoch_count = min(next_validation_epoch - first_epoch, self._get_max_epochs_per_call())

        start_time = time.perf_counter()
        epoch_counts = np.where(active_mask, epoch_count, 0)
        result, diverged_mask = self._run_with_rollback(progress.state, first_epoch, epoch_counts)
        self._update_epochs_per_call((time.perf_counter() - start_time) / epoch_count)

        stop_reason = np.where(self._has_reached_goal(result.errors), StopReason.GOAL, progress.stop_reason)
        stop_reason = np.where(diverged_mask, StopReason.DIVERGED, stop_reason)
        completed_epochs = progress.epochs + (~np.isnan(result.errors)).sum(1)
        progress = replace(progress, state=result.state, stop_reason=stop_reason, epochs=completed_epochs)

        stalled_mask = np.broadcast_to(result.stalled, active_mask.shape)  # at a minimum: no step lowers the error
        is_validation_epoch = (
            first_epoch + epoch_count == next_validation_epoch
            or not self.get_active_mask(progress).any()
            or bool(stalled_mask.any())
        )
        metrics = self._compute_validation_metrics(result.state) if is_validation_epoch else None
        if is_validation_epoch and self.patience:
            monitored_error = self._compute_monitored_error(result, metrics)
            progress = self._apply_early_stopping(progress, monitored_error, self.patience, stalled_mask)
        elif stalled_mask.any():
            progress = replace(progress, stop_reason=np.where(stalled_mask, StopReason.PATIENCE, stop_reason))
        return progress, EpochResults(result.errors, is_validation_epoch, metrics, result.curves)

    def build_plan(self, first_epoch: int, epoch_counts: np.ndarray, orders: np.ndarray | None = None) -> Plan:
        """Build the plan that trains network m for `epoch_counts[m]` epochs, starting at `first_epoch`."""
        max_epoch_count = int(epoch_counts.max())
        return Plan(
            orders=self.order_generator.get_orders(first_epoch, max_epoch_count) if orders is None else orders,
            schedule=self.schedule(np.arange(first_epoch, first_epoch + max_epoch_count)),
            order_indices=self.order_indices,
            epochs=epoch_counts,
            seeds=self.seeds,
            lr=self.lr,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            l1=self.l1,
            goal=self.goal,
            first_epoch=first_epoch,
        )

    def count_batches(self) -> int | None:
        """Return the number of batches in an epoch, or None if it is unknown."""
        return math.ceil(len(self.samples) / self.engine.algorithm.batch_size)

    def _get_max_epochs_per_call(self) -> int:
        return 1 if self.augmenter else self.epochs_per_call

    def _compute_validation_metrics(self, state: State) -> Metrics | None:
        return compute_metrics(self.engine, state, self.validation, len(self.seeds)) if self.validation else None

    def _run_engine(self, state: State, first_epoch: int, epoch_counts: np.ndarray) -> tuple[EngineResult, np.ndarray]:
        """Return the engine's result, with its errors on the host, and a mask of the networks with finite weights."""
        if self.augmenter:
            return self._run_augmented_epoch(self.augmenter, state, first_epoch, epoch_counts)
        result = self.engine.run(state, self.samples, self.build_plan(first_epoch, epoch_counts))
        finite_mask, errors = copy_to_host(self.engine.check_finite(result.state), result.errors)
        return result._replace(errors=errors), finite_mask.astype(bool)

    def _run_augmented_epoch(
        self, augmenter: Augmenter, state: State, epoch: int, epoch_counts: np.ndarray
    ) -> tuple[EngineResult, np.ndarray]:
        """Run one epoch, with one engine call per chunk, and return the same values as `_run_engine`."""
        chunks = self.prefetched_epochs.pop(epoch, None) or augmenter.iterate_chunks(epoch)
        chunk_errors, chunk_sizes = [], []
        for chunk in chunks:
            result = self.engine.run(state, chunk.samples, self.build_plan(epoch, epoch_counts, chunk.orders))
            state = result.state
            chunk_errors.append(result.errors)
            chunk_sizes.append(chunk.orders.shape[2])

        if not self.samples.inputs.is_cpu and epoch + 1 < self.settings.epochs:
            # Overlap the next epoch's augmentation with the GPU's work, before `copy_to_host` synchronizes.
            self.prefetched_epochs = {epoch + 1: augmenter.prefetch_chunks(epoch + 1)}
        finite_mask, *chunk_errors = copy_to_host(self.engine.check_finite(state), *chunk_errors)
        errors = self.engine.algorithm.error_reduction.combine(chunk_errors, chunk_sizes)
        return result._replace(errors=errors), finite_mask.astype(bool)

    def _run_with_rollback(
        self, state: State, first_epoch: int, epoch_counts: np.ndarray
    ) -> tuple[EngineResult, np.ndarray]:
        """Run the engine, and return its result and a mask of the networks that diverged.

        A network that diverged is rolled back to its last finite epoch, by rerunning it from `state`.
        """
        result, finite_mask = self._run_engine(state, first_epoch, epoch_counts)
        final_state, errors = result.state, result.errors
        finite_epoch_counts = np.isfinite(errors).sum(1)
        converged_mask = self._has_reached_goal(errors) | result.stalled
        error_overflow_mask = (finite_epoch_counts < epoch_counts) & ~converged_mask
        weight_overflow_mask = ~error_overflow_mask & (epoch_counts > 0) & ~finite_mask
        finite_epoch_counts[weight_overflow_mask] -= 1
        diverged_mask = error_overflow_mask | weight_overflow_mask

        rollback_mask = diverged_mask
        while rollback_mask.any():
            rollback_state = state
            if finite_epoch_counts[rollback_mask].any():
                rerun_epoch_counts = np.where(rollback_mask, finite_epoch_counts, 0)
                rerun_result, finite_mask = self._run_engine(state, first_epoch, rerun_epoch_counts)
                rollback_state = rerun_result.state
            final_state = select_networks(rollback_mask, rollback_state, final_state)
            # An epoch with a finite error can still end in non-finite weights; then go back one more epoch.
            rollback_mask = rollback_mask & ~finite_mask & (finite_epoch_counts > 0)
            finite_epoch_counts[rollback_mask] -= 1
        errors[np.arange(errors.shape[1]) >= finite_epoch_counts[:, None]] = np.nan
        return result._replace(state=final_state), diverged_mask

    def _has_reached_goal(self, errors: np.ndarray) -> np.ndarray:
        return np.any(errors < self.goal[:, None], axis=1)

    def _get_validation_interval(self, has_callbacks: bool) -> int:
        """Return the number of epochs between runs of validation, early stopping and callbacks."""
        if self.settings.every:
            return self.settings.every
        if self.patience and not self.validation:
            return max(self.patience // 4, 1)
        return 1 if self.validation or has_callbacks else self.settings.epochs

    def _update_epochs_per_call(self, seconds_per_epoch: float) -> None:
        # Each epoch needs a sample order per unique seed, and an error per network.
        elements_per_epoch = max(len(self.samples) * len(self.unique_seeds), len(self.seeds))
        max_epoch_count = max(1, MAX_ORDER_LENGTH // elements_per_epoch)
        self.epochs_per_call = int(np.clip(TARGET_SECONDS_PER_CALL / seconds_per_epoch, 1, max_epoch_count))

    def _compute_monitored_error(self, result: EngineResult, validation_metrics: Metrics | None) -> np.ndarray:
        """Return the error that early stopping monitors: the validation error if present, else the training error."""
        if validation_metrics:
            return validation_metrics.error
        if np.any(result.stalled):  # the last completed epoch may belong to an earlier engine call
            return compute_metrics(self.engine, result.state, self.samples, len(result.errors)).error
        return result.errors[:, -1]

    def _apply_early_stopping(
        self, progress: Progress, error: np.ndarray, patience: int, stalled_mask: np.ndarray
    ) -> Progress:
        """Record the best weights, and stop or restart the networks whose monitored `error` has reached a plateau."""
        running_mask = progress.stop_reason == StopReason.NOT_STOPPED
        best_mask = running_mask & (error < progress.best_error)

        improvement_threshold = progress.last_improvement_error
        if not self.validation:
            improvement_threshold = improvement_threshold * (1 - MIN_RELATIVE_IMPROVEMENT)
        improved_mask = running_mask & (error < improvement_threshold)
        last_improvement_error = np.where(improved_mask, error, progress.last_improvement_error)

        patience_exceeded_mask = ~improved_mask & (progress.epochs - progress.last_improvement_epoch >= patience)
        plateau_mask = running_mask & (patience_exceeded_mask | stalled_mask)
        can_restart = (progress.restart_count < self.settings.restarts) & (progress.epochs < self.settings.epochs)
        restart_mask = plateau_mask & can_restart
        return replace(
            progress,
            state=self._reinitialize_networks(progress.state, restart_mask, progress.restart_count + 1),
            best_state=select_networks(best_mask, progress.state, progress.best_state),
            stop_reason=np.where(plateau_mask & ~restart_mask, StopReason.PATIENCE, progress.stop_reason),
            restart_count=progress.restart_count + restart_mask,
            best_error=np.where(best_mask, error, progress.best_error),
            best_epoch=np.where(best_mask, progress.epochs, progress.best_epoch),
            last_improvement_error=np.where(restart_mask, np.inf, last_improvement_error),
            last_improvement_epoch=np.where(
                improved_mask | restart_mask, progress.epochs, progress.last_improvement_epoch
            ),
        )

    def _reinitialize_networks(self, state: State, restart_mask: np.ndarray, attempt_indices: np.ndarray) -> State:
        """Return `state` with new initial weights and a cleared optimizer state for the networks in `restart_mask`."""
        for index in np.flatnonzero(restart_mask):
            seed = derive_seed(self.seeds[index], attempt_indices[index])
            initial_state = self.create_initial_state(create_reinitialized_copy(self.net, seed))
            state = select_networks(np.arange(len(restart_mask)) == index, initial_state, state)
        return state


def create_reinitialized_copy(net: nn.Module, seed: int) -> nn.Module:
    """Copy `net` and call `reset_parameters` on each module that has it. Frozen parameters keep their values."""
    net_copy = copy.deepcopy(net).cpu()
    with fork_torch_rng(seed, torch.device("cpu")):
        for module in net_copy.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]
    for new_parameter, old_parameter in zip(net_copy.parameters(), net.parameters(), strict=True):
        if not old_parameter.requires_grad:
            new_parameter.copy_(old_parameter)
    return net_copy.to(next(net.parameters()).device)
