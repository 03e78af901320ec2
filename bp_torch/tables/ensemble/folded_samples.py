"""Training samples with their fold assignment. A candidate's network k trains on every fold except fold k."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bp_torch.engines.base import Samples
from bp_torch.nn.encoding import Encoding
from bp_torch.runs.inference import INFERENCE_BATCH_SIZE
from bp_torch.tables.ensemble.encodings import FeatureStatistics
from bp_torch.tables.folds import compute_predictable_mask


@dataclass(frozen=True)
class FoldedSamples:
    """Standardized samples and their folds. The inputs are not yet encoded, and a missing value is NaN."""

    samples: Samples
    fold_indices: np.ndarray  # (rows,)
    isolated_mask: np.ndarray | None = None  # (rows,): the result of `find_isolated_rows`

    @property
    def fold_count(self) -> int:
        return int(self.fold_indices.max()) + 1

    def to(self, device: torch.device) -> Self:
        return replace(self, samples=self.samples.to(device))

    def replace_samples(self, **fields: Any) -> Self:
        """Return a copy with these fields of `samples` replaced."""
        return replace(self, samples=replace(self.samples, **fields))

    def encode_rows(self, encoding: Encoding, row_indices: np.ndarray) -> Samples:
        """Return the selected rows with `encoding` applied to their inputs."""
        selected = self.samples.select(torch.from_numpy(row_indices))
        encoded_inputs = selected.inputs.new_empty(len(row_indices), encoding.width)
        for start in range(0, len(row_indices), INFERENCE_BATCH_SIZE):
            batch = slice(start, start + INFERENCE_BATCH_SIZE)
            encoded_inputs[batch] = encoding(selected.inputs[batch])
        return Samples(encoded_inputs, selected.labels, selected.targets, selected.weights, selected.has_classes)

    def select_training_rows(self, fold: int, max_count: int) -> np.ndarray:
        """Return the indices of at most `max_count` rows outside `fold`."""
        return _subsample_indices(np.flatnonzero(self.fold_indices != fold), max_count)

    def select_validation_rows(self, fold: int, max_count: int) -> np.ndarray:
        """Return the indices of at most `max_count` rows in `fold`.

        Isolated rows and rows of a class that occurs in no other fold are excluded, unless the fold has no other rows.
        """
        row_indices = np.flatnonzero(self.fold_indices == fold)
        predictable_mask = np.ones(len(row_indices), bool)
        if self.isolated_mask is not None:
            predictable_mask &= ~self.isolated_mask[row_indices]
        if self.samples.has_classes:
            labels = self.samples.labels.cpu().numpy()
            predictable_mask &= compute_predictable_mask(labels, self.fold_indices)[row_indices]
        if predictable_mask.any():
            row_indices = row_indices[predictable_mask]
        return _subsample_indices(row_indices, max_count)


@dataclass(frozen=True, kw_only=True)
class UnfoldedSamples(FoldedSamples):
    """Samples that belong to no fold, so that each of `network_count` networks trains on all of them."""

    network_count: int

    @classmethod
    def from_samples(cls, samples: Samples, network_count: int) -> Self:
        return cls(samples, fold_indices=np.full(len(samples), -1), network_count=network_count)

    @property
    def fold_count(self) -> int:
        return self.network_count

    def select_training_rows(self, fold: int, max_count: int) -> np.ndarray:
        return _subsample_indices(np.arange(len(self.samples)), max_count, seed=fold)


def find_isolated_rows(features: Tensor, statistics: list[FeatureStatistics], fold_indices: np.ndarray) -> np.ndarray:
    """Return a (rows,) mask of the rows with an outlier in a feature that has outliers in no other fold.

    No network can predict such a row out of fold, and its error would decide the epochs and the blend by chance.
    """
    isolated_mask = np.zeros(len(features), bool)
    for values, feature in zip(features.numpy().T, statistics, strict=True):
        if len(feature.outliers):
            outlier_mask = np.isin(values, feature.outliers)
            if len(np.unique(fold_indices[outlier_mask])) == 1:
                isolated_mask |= outlier_mask
    return isolated_mask


def _subsample_indices(indices: np.ndarray, max_count: int, seed: int = 0) -> np.ndarray:
    if len(indices) <= max_count:
        return indices
    return np.sort(np.random.default_rng(seed).choice(indices, max_count, replace=False))
