"""Continue training an ensemble's networks on all rows: their own folds, and the test split.

The new rows may lie outside the range of the training rows, as the latest rows of a time series do. So each encoding is
fitted again, and the first layer's weights are converted to it.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bp_torch.engines.base import Samples
from bp_torch.nn.ensemble import Ensemble, FoldEnsemble
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.cross_validation import CandidateProgress, CrossValidation
from bp_torch.tables.ensemble.encodings import FeatureStatistics, compute_feature_statistics, convert_input_weights
from bp_torch.tables.ensemble.folded_samples import UnfoldedSamples
from bp_torch.tables.ensemble.parallel import open_thread_pool


def refit_ensemble(ensemble: Ensemble, cross_validation: CrossValidation, samples: Samples) -> Ensemble:
    """Return a copy of `ensemble`, the result of `cross_validation`, that is also trained on `samples`.

    `samples` is on the CPU, and begins with the training rows. The blend weights and the temperature are unchanged.
    """
    statistics = compute_feature_statistics(samples.inputs)
    device = cross_validation.data.samples.inputs.device
    samples = samples.to(device)

    def refit_member(candidate: Candidate, progress: CandidateProgress) -> FoldEnsemble:
        data = UnfoldedSamples.from_samples(_keep_training_targets(samples, candidate), candidate.data.fold_count)
        new_candidate = candidate.rebuild(data, statistics)
        weights = _convert_weights(progress.best.weights, candidate, new_candidate, statistics)
        weights = new_candidate.refit(weights, progress.state, progress.best.epoch)
        return new_candidate.build_member(weights)

    selected_indices = np.flatnonzero(cross_validation.compute_blend_weights())
    candidates = [cross_validation.candidates[index] for index in selected_indices]
    progresses = [cross_validation.progresses[index] for index in selected_indices]
    with open_thread_pool(device) as parallel_map:
        members = list(parallel_map(refit_member, candidates, progresses))
    return Ensemble(members, ensemble.shares, ensemble.temperature).eval()


def _keep_training_targets(samples: Samples, candidate: Candidate) -> Samples:
    """Return `samples` with the candidate's own targets, winsorized or not, for the training rows."""
    if samples.has_classes:
        return samples
    training_targets = candidate.data.samples.targets
    return replace(samples, targets=torch.cat([training_targets, samples.targets[len(training_targets) :]]))


def _convert_weights(weights: Tensor, old: Candidate, new: Candidate, statistics: list[FeatureStatistics]) -> Tensor:
    """Return the (folds, parameters) weights with which `new` computes the function that `old` does with `weights`."""
    if new.encoding is old.encoding:
        return weights
    W, b = old.engine.split_layers(weights)[0]
    assert b is not None
    new_W, bias_change = convert_input_weights(W, old.encoding, new.encoding, statistics)
    later_layers = weights[:, sum(old.engine.parameter_sizes[:2]) :]
    return torch.cat([new_W.flatten(1), b + bias_change, later_layers], 1)
