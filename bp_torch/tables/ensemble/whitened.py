"""An AdamW candidate that trains on decorrelated inputs.

Gradient descent learns slowly along the principal axes of low variance, which hold much of the signal in collinear
inputs such as a spectrum. Whitening amplifies those axes. It is linear, so it is folded into the first layer's weights.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import to_float64
from bp_torch.engines.base import Samples, State
from bp_torch.tables.ensemble.adamw import AdamWCandidate, CandidateConfig
from bp_torch.tables.ensemble.encodings import FeatureStatistics
from bp_torch.tables.ensemble.folded_samples import FoldedSamples

WHITENING_EXPONENT = 0.5  # 1 would give every axis unit variance, and amplify the noise too much
STD_OFFSET = 1e-3  # bounds the gain
MIN_STD = 1e-5  # an axis with less is an exact dependency, such as the sum of a one-hot code, and is dropped
MAX_FEATURE_COUNT = 400  # bounds the time of the eigendecomposition


class WhitenedCandidate(AdamWCandidate):
    """The engine trains on (x − `mean`)·`projection`. The state holds its weights as "whitened weights"."""

    def __init__(
        self,
        config: CandidateConfig,
        data: FoldedSamples,
        statistics: list[FeatureStatistics],
        seed: int,
        use_graphs: bool,
    ) -> None:
        super().__init__(config, data, statistics, seed, use_graphs)
        inputs = to_float64(data.encode_rows(self.encoding, np.arange(self.row_count)).inputs)
        self.mean = inputs.mean(0)
        centered_inputs = inputs - self.mean
        variances, axes = torch.linalg.eigh(centered_inputs.T @ centered_inputs / self.row_count)
        stds = variances.clamp(min=0).sqrt()
        gains = (stds > MIN_STD) * (stds + STD_OFFSET) ** -WHITENING_EXPONENT
        gains /= (gains * stds).square().mean().sqrt().clamp(min=MIN_STD)  # the mean variance is then 1
        self.projection = axes * gains  # (inputs, axes)

    def encode_rows(self, row_indices: np.ndarray) -> Samples:
        samples = super().encode_rows(row_indices)
        inputs = (to_float64(samples.inputs) - self.mean) @ self.projection
        return replace(samples, inputs=inputs.float().to(self.device))

    def create_initial_state(self) -> State:
        whitened_weights = super().create_initial_state()["weights"]
        return self._unwhiten_state(self.engine.create_state_from_weights(whitened_weights))

    def create_state_from_weights(self, weights: Tensor) -> State:
        whitened_weights = to_float64(weights)
        W, b = self.engine.split_layers(whitened_weights)[0]
        assert b is not None
        b += W @ self.mean
        W.copy_(W @ torch.linalg.pinv(self.projection.T))
        return self._unwhiten_state(self.engine.create_state_from_weights(whitened_weights.float().to(self.device)))

    def run_epoch(self, state: State, epoch: int, epoch_count: int) -> State:
        engine_state = dict(state)
        engine_state["weights"] = engine_state.pop("whitened weights")
        return self._unwhiten_state(super().run_epoch(engine_state, epoch, epoch_count))

    def _unwhiten_state(self, engine_state: State) -> State:
        """Return the state whose "weights" compute the same function from the inputs x."""
        weights = to_float64(engine_state["weights"])
        W, b = self.engine.split_layers(weights)[0]
        assert b is not None
        W.copy_(W @ self.projection.T)
        b -= W @ self.mean
        return engine_state | {"weights": weights.float().to(self.device), "whitened weights": engine_state["weights"]}
