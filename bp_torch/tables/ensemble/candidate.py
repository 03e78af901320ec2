"""The base class of the ensemble's candidates."""

import copy
import zlib
from abc import ABC, abstractmethod
from typing import ClassVar, Self

from torch import Tensor

from bp_torch.engines.autograd import derive_seed
from bp_torch.engines.base import REDUCTIONS, Algorithm, State
from bp_torch.engines.stack import StackEngine
from bp_torch.nn.encoding import Encoding
from bp_torch.nn.ensemble import FoldEnsemble
from bp_torch.nn.losses import create_loss
from bp_torch.nn.mlp import MLP
from bp_torch.optim.base import UpdateRule
from bp_torch.tables.ensemble.encodings import FeatureStatistics
from bp_torch.tables.ensemble.folded_samples import FoldedSamples


class Candidate(ABC):
    """One network architecture, and the procedure that trains a copy of it for each fold.

    `state["weights"]` has shape (folds, parameters), in the layout of `StackEngine`. A state is never modified in
    place.
    """

    engine: StackEngine
    patience: ClassVar[int | None] = None  # early stopping: the number of epochs without a lower out-of-fold error

    def __init__(
        self, name: str, data: FoldedSamples, encoding: Encoding, hidden_sizes: list[int], activation: str, seed: int
    ) -> None:
        self.name = name
        self.seed = seed
        self.data = data
        self.device = data.samples.inputs.device
        self.encoding = encoding.to(self.device)
        self.layer_sizes = [encoding.width, *hidden_sizes, data.samples.targets.shape[1]]
        self.activation = activation
        self.fold_seeds = [derive_seed(seed, zlib.crc32(name.encode()), fold) for fold in range(data.fold_count)]

    def create_network(self, fold: int, dropout: float = 0.0) -> MLP:
        """Return the untrained network of `fold`, on the CPU."""
        output = "softmax" if self.data.samples.has_classes else "linear"
        return MLP(
            self.layer_sizes, self.activation, output, init="glorot", dropout=dropout, seed=self.fold_seeds[fold]
        )

    def create_trained_network(self, weights: Tensor, fold: int) -> MLP:
        """Return the network of `fold` with the parameters `weights[fold]`, on the CPU."""
        network = self.create_network(fold)
        self.engine.write_weights({"weights": weights[fold : fold + 1].cpu()}, network)
        return network

    def build_member(self, weights: Tensor) -> FoldEnsemble:
        """Return the encoding and the networks with these (folds, parameters) weights, on the CPU."""
        networks = [self.create_trained_network(weights, fold) for fold in range(self.data.fold_count)]
        return FoldEnsemble(copy.deepcopy(self.encoding).cpu(), networks)

    def create_algorithm(
        self, network: MLP, rule: UpdateRule, batch_size: int, regression_loss: str = "squared"
    ) -> Algorithm:
        loss_name = "cross-entropy" if self.data.samples.has_classes else regression_loss
        loss = create_loss(loss_name, network.layers[-1].activation)
        return Algorithm(loss, rule, batch_size, sum_gradients=False, error_reduction=REDUCTIONS["mean"])

    def compute_selection_penalty(self, epoch: int, error: float) -> float:
        """Return the term that is added to the out-of-fold `error` of `epoch` when the best epoch is selected."""
        return 0.0

    def run_epochs(self, state: State, epoch_count: int) -> State:
        """Return the state after a whole schedule of `epoch_count` epochs."""
        for epoch in range(epoch_count):
            state = self.run_epoch(state, epoch, epoch_count)
        return state

    @abstractmethod
    def create_initial_state(self) -> State:
        """Return the state before the first epoch."""

    @abstractmethod
    def run_epoch(self, state: State, epoch: int, epoch_count: int) -> State:
        """Train every fold's network for one epoch and return the new state. `epoch` is zero-based."""

    @abstractmethod
    def rebuild(self, data: FoldedSamples, statistics: list[FeatureStatistics]) -> Self:
        """Return a candidate with the same hidden layers, which `refit` trains on `data`."""

    @abstractmethod
    def refit(self, weights: Tensor, last_state: State, best_epoch: int) -> Tensor:
        """Continue training `weights`, which are from `best_epoch` of a run on fewer rows.

        That run ended in `last_state`. Return the new weights, of shape (folds, parameters).
        """
