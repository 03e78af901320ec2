"""Find the gross errors among a regression's targets, from the out-of-fold residuals of a pilot model.

A pilot is a small model that is trained briefly, and only for its residuals. A gross error is a target whose residual
is an outlier.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.runs.inference import INFERENCE_BATCH_SIZE
from bp_torch.tables.ensemble.adamw import AdamWCandidate, CandidateConfig
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.encodings import FeatureStatistics
from bp_torch.tables.ensemble.folded_samples import FoldedSamples
from bp_torch.tables.ensemble.linear import LinearCandidate
from bp_torch.tables.evaluation.winsorization import clip_residuals, winsorize_targets

PILOT_CONFIG = CandidateConfig(
    "pilot",
    (32, 32),
    "silu",
    bin_count=4,
    lr=0.01,
    batch_size=32,
    clip_limit=5,
    huber_threshold=0.3,
    centers_residuals=False,
)
PILOT_EPOCH_COUNT = 6
LINEAR_PILOT_EPOCH_COUNT = 18  # the L2 penalty decays each epoch, and is negligible after this many
MAX_LINEAR_PILOT_COUNT = 4
MAX_ERROR_RATIO = 0.9  # a new pilot is adopted if its error is at most this fraction of the previous pilot's


class RobustTargets(NamedTuple):
    """The Huber loss, in two forms that need only the squared error."""

    winsorized: Tensor  # (rows, targets), in the targets' units: for training
    weights: Tensor  # (rows,), each residual's clipped norm over its norm: for scoring on the original targets


def fit_robust_targets(
    data: FoldedSamples, targets: Tensor, statistics: list[FeatureStatistics], seed: int
) -> RobustTargets | None:
    """Return None if no residual is a gross error. `targets` replaces the targets of `data`, and is not scaled."""
    values = targets.double().numpy()
    medians = np.broadcast_to(np.median(values, 0), values.shape)
    bounded_values = medians + clip_residuals(values - medians, values)
    predictions = _predict_with_pilot(data, bounded_values, statistics, seed, is_linear=False)
    winsorized = winsorize_targets(values, predictions)
    if np.array_equal(winsorized, values):
        return None

    # On a nearly linear table, a linear pilot has much smaller residuals, and so clips the gross errors further.
    for _ in range(MAX_LINEAR_PILOT_COUNT):
        linear_predictions = _predict_with_pilot(data, winsorized, statistics, seed, is_linear=True)
        if np.abs(winsorized - linear_predictions).mean() > MAX_ERROR_RATIO * np.abs(winsorized - predictions).mean():
            break
        predictions = linear_predictions
        winsorized = winsorize_targets(values, predictions)

    outlier_mask = (winsorized != values).any(1)
    clipped_norms = np.linalg.norm((winsorized - predictions)[outlier_mask], axis=1)
    residual_norms = np.linalg.norm((values - predictions)[outlier_mask], axis=1)
    weights = np.ones(len(values), np.float32)
    weights[outlier_mask] = clipped_norms / residual_norms
    return RobustTargets(torch.from_numpy(winsorized), torch.from_numpy(weights))


@torch.no_grad()
def _predict_with_pilot(
    data: FoldedSamples, targets: np.ndarray, statistics: list[FeatureStatistics], seed: int, is_linear: bool
) -> np.ndarray:
    """Train a network per fold on (rows, targets) `targets`, and return each one's predictions for its own fold."""
    mean, std = targets.mean(0), targets.std(0)
    scaled_targets = torch.from_numpy((targets - mean) / np.where(std > 0, std, 1))
    data = data.replace_samples(targets=scaled_targets.to(data.samples.targets))
    pilot: Candidate
    if is_linear:
        pilot, epoch_count = LinearCandidate(data, statistics, seed), LINEAR_PILOT_EPOCH_COUNT
    else:
        pilot, epoch_count = AdamWCandidate(PILOT_CONFIG, data, statistics, seed, use_graphs=False), PILOT_EPOCH_COUNT
    weights = pilot.run_epochs(pilot.create_initial_state(), epoch_count)["weights"]

    outputs = torch.empty_like(data.samples.targets)
    for fold in range(data.fold_count):
        network = pilot.create_trained_network(weights, fold).to(pilot.device)
        for row_indices in torch.from_numpy(np.flatnonzero(data.fold_indices == fold)).split(INFERENCE_BATCH_SIZE):
            outputs[row_indices] = network(pilot.encoding(data.samples.inputs[row_indices]))
    return mean + std * outputs.cpu().numpy()
