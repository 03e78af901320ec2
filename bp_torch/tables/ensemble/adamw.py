"""Candidates with two hidden layers, trained by AdamW. One engine call trains the networks of all folds."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import copy_to_host
from bp_torch.engines.base import Plan, Samples, State
from bp_torch.engines.selection import create_engine
from bp_torch.engines.stack import StackEngine
from bp_torch.nn.encoding import Encoding
from bp_torch.optim.rules import RULES
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.encodings import FeatureStatistics, fit_encoding
from bp_torch.tables.ensemble.folded_samples import FoldedSamples
from bp_torch.training.orders import generate_orders

BETA_1 = 0.9

# An epoch is a fixed number of samples, not one pass over the rows. Above BASE_ROW_COUNT rows, the epoch size and the
# batch size grow as powers of the row count.
BASE_ROW_COUNT = 4000
BASE_EPOCH_SIZE = 3840
EPOCH_SIZE_EXPONENT = 0.55  # a million rows then train in about half a minute
BATCH_SIZE_EXPONENT = 0.3
MIN_BATCHES_PER_PASS = 8
MAX_PASSES_PER_EPOCH = 6
BATCH_SIZE_MULTIPLE = 16
MAX_CACHED_ELEMENT_COUNT = 20_000_000  # above this, each epoch encodes only the rows that it uses
MAX_REFIT_EPOCH_COUNT = 10
REFIT_LR_FACTOR = 0.7


@dataclass(frozen=True)
class CandidateConfig:
    name: str
    hidden_sizes: tuple[int, ...]
    activation: str
    bin_count: int
    lr: float
    batch_size: int  # for up to BASE_ROW_COUNT rows
    clip_limit: float = 3  # for numeric features, in standard deviations from the median
    shrinkage: float = 0.0  # of the first layer's weights, in standard errors of their gradient
    weight_decay: float = 0.05
    dropout: float = 0.0
    init_scale: float = 1.0  # of the first layer's initial weights; an irrelevant input then starts with less effect
    label_smoothing: float = 0.05  # the fraction of each class target that is replaced by the class frequencies
    huber_threshold: float | None = None  # in standard deviations of a regression target; None for the squared error
    centers_residuals: bool = True  # with the Huber loss
    is_whitened: bool = False
    max_row_count: float = math.inf  # on a larger table, the candidate adds run time but no accuracy


# Both sets were selected for their contribution to the blend, by cross-validation on the benchmark's training files.
# This one is the faster. Runs of release 0.2.0 resume with it, so it must not change.
CANDIDATE_CONFIGS = (
    CandidateConfig("smooth", (64, 64), "silu", bin_count=12, lr=0.004, batch_size=64),
    CandidateConfig(
        "sparse", (64, 64), "relu", bin_count=12, lr=0.01, batch_size=64, shrinkage=2, max_row_count=200_000
    ),
    CandidateConfig("fine", (48, 48), "relu", bin_count=32, lr=0.002, batch_size=32, shrinkage=0.3),
    CandidateConfig("plain", (64, 64), "silu", bin_count=0, lr=0.01, batch_size=32, clip_limit=5),
)
SMALL_TABLE_ROW_COUNT = 20_000  # up to this size, the following set is used
SMALL_TABLE_CONFIGS = (
    CandidateConfig("smooth", (64, 64), "silu", bin_count=12, lr=0.004, batch_size=64),
    CandidateConfig(
        "sparse", (64, 64), "relu", bin_count=20, lr=0.01, batch_size=64,
        shrinkage=1.5, dropout=0.05, init_scale=0.3, label_smoothing=0.01, huber_threshold=0.2,
    ),
    CandidateConfig("fine", (48, 48), "relu", bin_count=96, lr=0.003, batch_size=64, shrinkage=0.6),
    CandidateConfig("plain", (64, 64), "silu", bin_count=0, lr=0.01, batch_size=32, clip_limit=5),
    CandidateConfig(
        "regularized", (64, 32), "silu", bin_count=8, lr=0.002, batch_size=64,
        weight_decay=1, init_scale=0.1, label_smoothing=0.01, huber_threshold=0.3,
    ),
    CandidateConfig(
        "whitened", (64, 64), "silu", bin_count=0, lr=0.02, batch_size=32,
        clip_limit=30, weight_decay=0.15, huber_threshold=0.3, is_whitened=True,
    ),
)  # fmt: skip


class AdamWCandidate(Candidate):
    """An MLP trained by AdamW with a linearly decaying learning rate."""

    def __init__(
        self,
        config: CandidateConfig,
        data: FoldedSamples,
        statistics: list[FeatureStatistics],
        seed: int,
        use_graphs: bool,
        encoding: Encoding | None = None,
    ) -> None:
        encoding = encoding or fit_encoding(statistics, config.bin_count, config.clip_limit)
        super().__init__(config.name, data, encoding, list(config.hidden_sizes), config.activation, seed)
        self.config = config
        self.row_count = len(data.samples)

        size_ratio = max(self.row_count / BASE_ROW_COUNT, 1)
        batch_size = min(config.batch_size * size_ratio**BATCH_SIZE_EXPONENT, self.row_count / MIN_BATCHES_PER_PASS)
        self.batch_size = BATCH_SIZE_MULTIPLE * max(int(batch_size / BATCH_SIZE_MULTIPLE), 1)
        epoch_size = min(BASE_EPOCH_SIZE * size_ratio**EPOCH_SIZE_EXPONENT, MAX_PASSES_PER_EPOCH * self.row_count)
        self.steps_per_epoch = math.ceil(epoch_size / self.batch_size)

        network = self.create_network(0, config.dropout).to(self.device)
        regression_loss = f"huber:{config.huber_threshold}" if config.huber_threshold else "squared"
        algorithm = self.create_algorithm(network, RULES["adamw"], self.batch_size, regression_loss)
        engine = create_engine("auto", network, replace(algorithm, use_graphs=use_graphs), data.fold_count)
        assert isinstance(engine, StackEngine)
        self.engine = engine

        self.smoothed_targets = _smooth_labels(data.samples, config.label_smoothing)

    def encode_rows(self, row_indices: np.ndarray) -> Samples:
        """Return the samples on which the engine trains."""
        return self.data.encode_rows(self.encoding, row_indices)

    @cached_property
    def cached_samples(self) -> Samples | None:
        if self.row_count * self.encoding.width > MAX_CACHED_ELEMENT_COUNT:
            return None
        return self.encode_rows(np.arange(self.row_count))

    def create_initial_state(self) -> State:
        networks = [self.create_network(fold) for fold in range(self.data.fold_count)]
        weights = torch.cat([self.engine.read_weights(network)["weights"] for network in networks])
        self.engine.split_layers(weights)[0].W.mul_(self.config.init_scale)
        return self.engine.create_state_from_weights(weights.to(self.device))

    def create_state_from_weights(self, weights: Tensor) -> State:
        """Return the state from which training continues with these (folds, parameters) weights."""
        return self.engine.create_state_from_weights(weights)

    def run_epoch(self, state: State, epoch: int, epoch_count: int) -> State:
        row_indices = self._generate_epoch_rows(epoch)
        if self.cached_samples is None:
            samples, sample_indices = self.encode_rows(row_indices), np.arange(len(row_indices))
        else:
            samples, sample_indices = self.cached_samples, row_indices

        # Each network skips the rows of its own fold. The engine requires orders of equal length, so a short order
        # wraps around.
        order_length = self.steps_per_epoch * self.batch_size
        orders = np.empty((self.data.fold_count, 1, order_length), np.int32)
        for fold in range(self.data.fold_count):
            training_mask = self.data.fold_indices[row_indices] != fold
            orders[fold, 0] = np.resize(sample_indices[training_mask], order_length)

        lr_factor = 1 - epoch / epoch_count
        plan = Plan.from_shared_settings(
            orders, np.array([lr_factor]), self.config.lr, BETA_1, self.config.weight_decay
        )
        result = self.engine.run(state, replace(samples, targets=self.smoothed_targets), plan)
        return self._center_residuals(self._shrink_first_layer(result.state, lr_factor), samples, orders[:, 0])

    def rebuild(self, data: FoldedSamples, statistics: list[FeatureStatistics]) -> Self:
        config = replace(self.config, lr=REFIT_LR_FACTOR * self.config.lr)
        return type(self)(config, data, statistics, self.seed, self.engine.algorithm.use_graphs)

    def refit(self, weights: Tensor, last_state: State, best_epoch: int) -> Tensor:
        """Repeat the schedule in fewer epochs. A network that overfitted early gets few."""
        state = self.create_state_from_weights(weights)
        return self.run_epochs(state, min(best_epoch, MAX_REFIT_EPOCH_COUNT))["weights"]

    def _generate_epoch_rows(self, epoch: int) -> np.ndarray:
        """Return the row indices of `epoch`: its slice of an infinite sequence of shuffled passes.

        The slice is long enough to fill `steps_per_epoch` batches after one fold's rows are removed.
        """
        fold_count = self.data.fold_count
        length = self.steps_per_epoch * self.batch_size * fold_count // (fold_count - 1)
        first_pass, offset = divmod(epoch * length, self.row_count)
        pass_count = math.ceil((offset + length) / self.row_count)
        seeds = np.array(self.fold_seeds[:1])
        passes = generate_orders(seeds, first_pass, pass_count, self.row_count, shuffle=True, device=self.device)
        (row_indices,) = copy_to_host(passes.ravel()[offset : offset + length])
        return row_indices.astype(np.int64)

    def _shrink_first_layer(self, state: State, lr_factor: float) -> State:
        """Soft-threshold the first layer's weights: the truncated gradient method (Langford et al. 2009).

        An AdamW step is η times the gradient divided by its per-batch magnitude. Averaged over all rows, sampling noise
        alone makes that ratio about √(batch_size / row_count), so the weights of an input whose ratio is below
        `shrinkage` times that value stay at 0. The threshold decays faster than η, so that the remaining weights reach
        their unbiased values.
        """
        if not self.config.shrinkage:
            return state
        threshold_ratio = self.config.shrinkage * math.sqrt(self.batch_size / self.row_count) * lr_factor**2
        lr = self.config.lr * lr_factor
        weights = state["weights"].clone()
        W = self.engine.split_layers(weights)[0].W
        W.copy_(torch.nn.functional.softshrink(W, self.steps_per_epoch * lr * threshold_ratio))
        return state | {"weights": weights}

    def _center_residuals(self, state: State, samples: Samples, orders: np.ndarray) -> State:
        """Add each network's mean residual on the rows in `orders[fold]` to its output biases.

        The Huber loss alone would predict a skewed target near its median instead of its mean.
        """
        if samples.has_classes or not (self.config.huber_threshold and self.config.centers_residuals):
            return state
        weights = state["weights"].clone()
        output_count = self.layer_sizes[-1]
        for fold, order in enumerate(orders):
            inputs, targets, sample_weights = samples.get_batch(torch.from_numpy(np.unique(order)).long())
            outputs, _ = self.engine.evaluate({"weights": weights[fold : fold + 1]}, inputs, targets)
            weights[fold, -output_count:] += sample_weights @ (targets - outputs[0]) / sample_weights.sum().clamp(min=1)
        return state | {"weights": weights}


def _smooth_labels(samples: Samples, fraction: float) -> torch.Tensor:
    """Return the targets with label smoothing (Szegedy et al. 2016), which limits overconfidence on training rows."""
    if not samples.has_classes:
        return samples.targets
    class_weights = samples.weights.new_zeros(len(samples.targets)).index_add(0, samples.labels, samples.weights)
    return (1 - fraction) * samples.targets + fraction * class_weights / class_weights.sum()
