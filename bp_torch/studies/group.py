"""Train a group of a study's networks, which share one architecture, in a single training loop."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from bp_torch.devices import copy_to_device, to_float64
from bp_torch.engines.base import Samples
from bp_torch.engines.stack import StackEngine
from bp_torch.nn.init import create_generator, initialize_stacked_layers
from bp_torch.studies.store import ResultShard
from bp_torch.training.evaluation import compute_metrics
from bp_torch.training.loop import TrainingLoop
from bp_torch.training.progress import Progress

SECONDS_BETWEEN_SHARDS = 2.0
FLOAT32_LIMIT = 1e38  # metrics are clipped to this value, so that they stay finite in float32


def compute_raggedness(curves: np.ndarray) -> np.ndarray:
    """Return the upward fraction of the total variation of log(curve), for each curve along the last axis.

    It is 0 for a curve that only falls, and ½ for one that only oscillates.
    """
    log_changes = np.diff(np.log(np.maximum(curves, 1e-30)))
    total_variation = np.abs(log_changes).sum(-1)
    return np.maximum(log_changes, 0).sum(-1) / np.where(total_variation > 0, total_variation, 1)


def create_initial_weights(engine: StackEngine, net: Any, seeds: list[int]) -> Tensor:
    """Return the (seeds, P) weights that `net.reset_parameters(seed)` gives, on the CPU."""
    weights = torch.empty(len(seeds), sum(engine.parameter_sizes), dtype=net.layers[0].weight.dtype)
    if net.init == "nguyen-widrow":  # its rescaling works on one network at a time
        net = copy.deepcopy(net).cpu().float()  # as a new `MLP` is
        for row, seed in zip(weights, seeds, strict=True):
            net.reset_parameters(seed)
            row.copy_(parameters_to_vector(net.parameters()).detach())
        return weights
    generators = [create_generator(seed) for seed in seeds]
    for layer, activation in zip(engine.split_layers(weights), engine.activations, strict=True):
        initialize_stacked_layers(layer.W, layer.b, net.init, activation, generators)
    return weights


class NetworkGroup:
    """Trains the networks of `loop`, and evaluates each on `evaluation_samples` when it has finished.

    `network_indices` maps the index of a network within the group to its index in the study.
    """

    def __init__(self, loop: TrainingLoop, network_indices: list[int], evaluation_samples: Samples | None) -> None:
        self.loop = loop
        self.network_indices = network_indices
        self.evaluation_samples = evaluation_samples
        self.progress = self._create_initial_progress()
        self.error_chunks = [np.empty((len(network_indices), 0))]  # one (M, epochs) array per engine call
        self.effective_weights: list[float] = []  # per epoch, under Bayesian regularization
        self.reported_mask = np.zeros(len(network_indices), bool)  # the networks that `train` has yielded

    def train(self) -> Iterator[ResultShard]:
        """Yield the results of the networks as they finish. On Ctrl-C, yield the pending results, then re-raise."""
        next_report_time = time.perf_counter() + SECONDS_BETWEEN_SHARDS
        try:
            while self.loop.get_active_mask(self.progress).any():
                progress, results = self.loop.run_epochs(self.progress)
                self.error_chunks.append(results.errors)
                self.effective_weights += results.curves.get("effective_weights", [])
                self.progress = progress  # assigned last, so that after Ctrl-C it has no epoch without its error
                if time.perf_counter() > next_report_time:
                    yield from self._report_finished_networks()
                    next_report_time = time.perf_counter() + SECONDS_BETWEEN_SHARDS
        except KeyboardInterrupt:
            yield from self._report_finished_networks()
            raise
        yield from self._report_finished_networks()

    def _create_initial_progress(self) -> Progress:
        loop, engine = self.loop, self.loop.engine
        if not (isinstance(engine, StackEngine) and engine.supports_multiple_networks):
            return Progress.from_initial_state(loop.create_initial_state(loop.net), network_count=1)
        device = loop.samples.inputs.device
        weights_by_seed = create_initial_weights(engine, loop.net, loop.unique_seeds.tolist()).to(device)
        weights = weights_by_seed[copy_to_device(loop.order_indices, device)]
        return Progress.from_initial_state(engine.create_state_from_weights(weights), len(weights))

    def _report_finished_networks(self) -> Iterator[ResultShard]:
        """Yield one shard with the networks that have finished since the last report, if there are any."""
        finished_mask = ~self.reported_mask & ~self.loop.get_active_mask(self.progress)
        if finished_mask.any():
            yield self._build_shard(np.flatnonzero(finished_mask))
            self.reported_mask |= finished_mask

    def _build_shard(self, group_indices: np.ndarray) -> ResultShard:
        """Evaluate the networks at `group_indices`, and collect their results, weights and error curves."""
        engine, state, samples = self.loop.engine, self.progress.selected_state, self.evaluation_samples
        if isinstance(engine, StackEngine):
            weights = state["weights"][torch.from_numpy(group_indices)]
            # Evaluate in float64, so that the metrics of a network do not depend on the others in its shard.
            state = {"weights": to_float64(weights)}
            samples = samples.double() if samples else None
        else:
            engine.write_weights(state, self.loop.net)
            weights = parameters_to_vector(self.loop.net.parameters()).detach()[None]
        metrics = compute_metrics(engine, state, samples, len(group_indices)) if samples else None

        errors = np.concatenate([chunk[group_indices] for chunk in self.error_chunks], axis=1)
        rows = self._build_rows(group_indices, errors)
        if metrics and samples:
            for row, error, accuracy, rmse in zip(rows, *metrics, strict=True):
                row["held_out_error"] = _round_to_float32(error)
                row["accuracy"] = float(accuracy)
                if not samples.has_classes:
                    row["rmse"] = [_round_to_float32(value) for value in rmse]
        completed_mask = np.arange(errors.shape[1]) < self.progress.epochs[group_indices, None]
        return ResultShard(rows, weights.cpu(), torch.from_numpy(errors[completed_mask]))

    def _build_rows(self, group_indices: np.ndarray, errors: np.ndarray) -> list[dict[str, Any]]:
        """Return the training results of each network, with NaN in place of its evaluation metrics."""
        epoch_counts = self.progress.epochs[group_indices]
        selected_epochs = self.progress.selected_epoch[group_indices]
        raggedness = np.zeros(len(group_indices))
        for epoch_count in np.unique(epoch_counts):  # curves of one length are processed together
            mask = epoch_counts == epoch_count
            raggedness[mask] = compute_raggedness(errors[mask, :epoch_count])

        rows = []
        for index, group_index in enumerate(group_indices.tolist()):
            epoch = selected_epochs[index] or epoch_counts[index]
            row = {
                "network": self.network_indices[group_index],
                "stopped": self.progress.get_stop_reason(group_index),
                "epochs": int(epoch_counts[index]),
                "restarts": int(self.progress.restart_count[group_index]),
                "error": float(errors[index, epoch - 1]) if epoch else np.nan,
                "held_out_error": np.nan,
                "accuracy": np.nan,
                "raggedness": float(raggedness[index]),
            }
            if self.effective_weights:
                row["effective_weights"] = self.effective_weights[epoch - 1]
            rows.append(row)
        return rows


def _round_to_float32(value: float) -> float:
    """Round to float32, which removes the low bits that depend on the order of summation."""
    return float(np.float32(min(value, FLOAT32_LIMIT)))
