"""The candidate for smooth regression targets: a small tanh network, trained by Bayesian Levenberg-Marquardt."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bp_torch.engines.base import Plan, State
from bp_torch.engines.least_squares.engine import JacobianEngine
from bp_torch.optim.levenberg_marquardt import LevenbergMarquardt
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.encodings import FeatureStatistics, fit_encoding
from bp_torch.tables.ensemble.folded_samples import FoldedSamples
from bp_torch.training.checkpoint import add_prefix, extract_by_prefix

MAX_ROW_COUNT = 1500
MAX_PARAMETER_COUNT = 350
MIN_HIDDEN_SIZE = 3
MAX_HIDDEN_SIZE = 16
# One step costs residuals × parameters² operations.
MAX_OPERATIONS_PER_STEP = 3e7
OPERATIONS_PER_EPOCH = 3e7
MIN_STEPS_PER_EPOCH = 3
MAX_STEPS_PER_EPOCH = 10
MIN_REFIT_EPOCH_COUNT = 2


class LevenbergMarquardtCandidate(Candidate):
    """A network with one hidden layer, trained by Levenberg-Marquardt with Bayesian regularization.

    The optimizer trains one network at a time, so the state also holds each fold's state under the prefix "fold k/".
    """

    engine: JacobianEngine
    patience = 4

    def __init__(
        self, name: str, data: FoldedSamples, statistics: list[FeatureStatistics], hidden_size: int, seed: int
    ) -> None:
        encoding = fit_encoding(statistics, bin_count=0, clip_limit=math.inf)
        super().__init__(name, data, encoding, [hidden_size], "tanh", seed)
        self.networks = [self.create_network(fold).to(self.device) for fold in range(data.fold_count)]
        self.fold_samples = [
            data.encode_rows(self.encoding, data.select_training_rows(fold, MAX_ROW_COUNT))
            for fold in range(data.fold_count)
        ]
        algorithm = self.create_algorithm(self.networks[0], LevenbergMarquardt(bayesian=True), MAX_ROW_COUNT)
        # Each engine caches the Jacobian of its own fold.
        self.fold_engines = [JacobianEngine(network, algorithm) for network in self.networks]
        self.engine = self.fold_engines[0]

        residual_count = len(self.fold_samples[0]) * self.layer_sizes[-1]
        operations_per_step = residual_count * sum(self.engine.parameter_sizes) ** 2
        step_count = OPERATIONS_PER_EPOCH / operations_per_step
        self.steps_per_epoch = int(np.clip(step_count, MIN_STEPS_PER_EPOCH, MAX_STEPS_PER_EPOCH))

    def create_initial_state(self) -> State:
        fold_states = []
        for network, samples in zip(self.networks, self.fold_samples, strict=True):
            fold_states.append(self.engine.create_nguyen_widrow_state(network, samples))
        return _merge_fold_states(fold_states)

    def run_epoch(self, state: State, epoch: int, epoch_count: int) -> State:
        empty_orders = np.empty((1, self.steps_per_epoch, 0), np.int32)  # every step is full-batch
        plan = Plan.from_shared_settings(empty_orders, schedule=np.ones(self.steps_per_epoch))
        fold_states = []
        for fold, (engine, samples) in enumerate(zip(self.fold_engines, self.fold_samples, strict=True)):
            fold_states.append(engine.run(extract_by_prefix(f"fold {fold}/", state), samples, plan).state)
        return _merge_fold_states(fold_states)

    def rebuild(self, data: FoldedSamples, statistics: list[FeatureStatistics]) -> Self:
        return type(self)(self.name, data, statistics, self.layer_sizes[1], self.seed)

    def refit(self, weights: Tensor, last_state: State, best_epoch: int) -> Tensor:
        """Start from each fold's last estimate of λ, since the small initial one would overfit."""
        fold_states = []
        for fold, fold_weights in enumerate(weights.split(1)):
            decay = last_state[f"fold {fold}/decay"]
            fold_states.append(self.engine.create_state_from_weights(fold_weights) | {"decay": decay})
        epoch_count = max(best_epoch // 2, MIN_REFIT_EPOCH_COUNT)
        return self.run_epochs(_merge_fold_states(fold_states), epoch_count)["weights"]


def create_lm_candidate(
    data: FoldedSamples, statistics: list[FeatureStatistics], seed: int, name: str = "lm"
) -> LevenbergMarquardtCandidate | None:
    """Return the widest candidate within the operation budget, or None for classification or too wide a table."""
    if data.samples.has_classes:
        return None
    encoding = fit_encoding(statistics, bin_count=0, clip_limit=math.inf)
    output_count = data.samples.targets.shape[1]
    residual_count = min(len(data.samples), MAX_ROW_COUNT) * output_count
    parameter_limit = min(math.sqrt(MAX_OPERATIONS_PER_STEP / residual_count), MAX_PARAMETER_COUNT)
    parameters_per_unit = encoding.width + 1 + output_count
    hidden_size = min(int(parameter_limit / parameters_per_unit), MAX_HIDDEN_SIZE)
    if hidden_size < MIN_HIDDEN_SIZE:
        return None
    return LevenbergMarquardtCandidate(name, data, statistics, hidden_size, seed)


def _merge_fold_states(fold_states: list[State]) -> State:
    merged = {"weights": torch.cat([state["weights"] for state in fold_states])}
    for fold, state in enumerate(fold_states):
        merged |= add_prefix(f"fold {fold}/", state)
    return merged
