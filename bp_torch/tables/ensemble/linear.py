"""The candidate without a hidden layer: ridge or logistic regression, with an L2 penalty that decays every epoch.

Highly collinear inputs, such as a spectrum, are too ill-conditioned for gradient descent. In the basis of their
principal axes the Hessian of the squared error is diagonal, so dividing the gradient by it reaches the minimum in one
step. The Hessian of the cross-entropy is at most half of that (Böhning 1992), so the same step is stable, and is
iterated.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from bp_torch.engines.base import Samples, State
from bp_torch.engines.tensor import TensorEngine
from bp_torch.optim.rules import RULES
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.encodings import FeatureStatistics, fit_encoding
from bp_torch.tables.ensemble.folded_samples import FoldedSamples

INITIAL_L2_PENALTY = 300.0
L2_PENALTY_DECAY = 0.4  # per epoch
MIN_L2_PENALTY = 1e-7  # below this, float32 cannot represent the differences between the weights
# An L2 penalty that is a factor of 10 from the default is selected only if it lowers the total out-of-fold error by:
CLASSIFICATION_COST_PER_DECADE = 0.8  # times the error of a row misclassified with probability 1
REGRESSION_COST_PER_DECADE = 4  # times the mean error of a row
CLASSIFICATION_STEPS_PER_EPOCH = 12
MOMENTUM = 0.8
MAX_SVD_OPERATIONS = 2e9  # rows × inputs × min(rows, inputs)
MAX_ROW_COUNT = 10_000


class PrincipalComponents(NamedTuple):
    """One fold's training rows in the basis of their principal axes, in float64."""

    mean: Tensor  # (inputs,)
    axes: Tensor  # (axes, inputs)
    design_matrix: Tensor  # (rows, axes + 1): each row's coordinates, followed by the constant 1
    hessian_diagonal: Tensor  # (axes + 1,): the weighted mean square of each column of `design_matrix`
    targets: Tensor  # (rows, outputs)
    sample_weights: Tensor  # (rows, 1), normalized to sum to 1

    @classmethod
    def from_samples(cls, samples: Samples) -> Self:
        inputs, targets, sample_weights = samples.double().get_batch(slice(None))
        sample_weights = (sample_weights / sample_weights.sum())[:, None]
        mean = (sample_weights * inputs).sum(0)
        axes = torch.linalg.svd(sample_weights.sqrt() * (inputs - mean), full_matrices=False).Vh
        design_matrix = torch.cat([(inputs - mean) @ axes.T, torch.ones_like(sample_weights)], 1)
        hessian_diagonal = (sample_weights * design_matrix * design_matrix).sum(0)
        return cls(mean, axes, design_matrix, hessian_diagonal, targets, sample_weights)


class LinearCandidate(Candidate):
    """A linear model. The state also holds each fold's weights in its principal basis, as "axis weights k"."""

    patience = 8

    def __init__(
        self, data: FoldedSamples, statistics: list[FeatureStatistics], seed: int, name: str = "linear"
    ) -> None:
        encoding = fit_encoding(statistics, bin_count=0, clip_limit=math.inf)
        super().__init__(name, data, encoding, [], "linear", seed)
        # The engine provides only the weight layout and the forward pass.
        network = self.create_network(0)
        self.engine = TensorEngine(network, self.create_algorithm(network, RULES["momentum"], 1))

        tall_row_limit = MAX_SVD_OPERATIONS / encoding.width**2
        wide_row_limit = math.sqrt(MAX_SVD_OPERATIONS / encoding.width)
        max_row_count = int(min(max(tall_row_limit, wide_row_limit), MAX_ROW_COUNT))
        self.fold_components = []
        for fold in range(data.fold_count):
            samples = data.encode_rows(self.encoding, data.select_training_rows(fold, max_row_count))
            self.fold_components.append(PrincipalComponents.from_samples(samples))

    def create_initial_state(self) -> State:
        fold_weights = []
        for components in self.fold_components:
            design_matrix = components.design_matrix
            fold_weights.append(design_matrix.new_zeros(design_matrix.shape[1], self.layer_sizes[-1]))
        return self._build_state(fold_weights)

    def run_epoch(self, state: State, epoch: int, epoch_count: int) -> State:
        l2_penalty = compute_l2_penalty(epoch)
        fold_weights = []
        for fold, components in enumerate(self.fold_components):
            fold_weights.append(self._minimize_loss(components, state[f"axis weights {fold}"], l2_penalty))
        return self._build_state(fold_weights)

    def rebuild(self, data: FoldedSamples, statistics: list[FeatureStatistics]) -> Self:
        return type(self)(data, statistics, self.seed, self.name)

    def refit(self, weights: Tensor, last_state: State, best_epoch: int) -> Tensor:
        """Solve again for the L2 penalty of `best_epoch`. The problem is convex, so `weights` is not needed."""
        return self.run_epochs(self.create_initial_state(), best_epoch)["weights"]

    def compute_selection_penalty(self, epoch: int, error: float) -> float:
        """Penalize the log distance of the epoch's L2 penalty from the default, 1 / row_count.

        Without this prior, a small table would select an extreme L2 penalty by chance.
        """
        row_count = len(self.data.samples)
        decade_count = abs(math.log10(compute_l2_penalty(epoch) * row_count))
        has_classes = self.data.samples.has_classes
        cost_per_decade = CLASSIFICATION_COST_PER_DECADE if has_classes else REGRESSION_COST_PER_DECADE * error
        return decade_count * cost_per_decade / row_count

    def _minimize_loss(self, components: PrincipalComponents, w: Tensor, l2_penalty: float) -> Tensor:
        """Take preconditioned steps with momentum from the previous epoch's `w`, of shape (axes + 1, outputs)."""
        has_classes = self.data.samples.has_classes
        x, t = components.design_matrix, components.targets
        penalties = torch.full_like(w, l2_penalty)
        penalties[-1] = 0  # the biases are not penalized
        hessian_bound = components.hessian_diagonal[:, None] / (2 if has_classes else 1) + penalties
        velocity = torch.zeros_like(w)
        for _ in range(CLASSIFICATION_STEPS_PER_EPOCH if has_classes else 1):
            v = x @ w
            o = v.softmax(1) if has_classes else v
            negative_gradient = x.T @ (components.sample_weights * (t - o)) - penalties * w
            velocity = negative_gradient / hessian_bound + MOMENTUM * velocity
            w = w + velocity
        return w

    def _build_state(self, fold_weights: list[Tensor]) -> State:
        """Return a state with each fold's weights both in its principal basis and in the basis of the inputs."""
        state, flat_weights = {}, []
        for fold, (components, w) in enumerate(zip(self.fold_components, fold_weights, strict=True)):
            W = w[:-1].T @ components.axes
            b = w[-1] - W @ components.mean
            flat_weights.append(torch.cat([W.flatten(), b]))
            state[f"axis weights {fold}"] = w
        return state | {"weights": torch.stack(flat_weights).float().to(self.device)}


def compute_l2_penalty(epoch: int) -> float:
    return max(INITIAL_L2_PENALTY * L2_PENALTY_DECAY**epoch, MIN_L2_PENALTY)
