import numpy as np
import pytest
import torch

from bp_torch.engines.base import Samples
from bp_torch.tables.ensemble.adamw import SMALL_TABLE_CONFIGS, AdamWCandidate
from bp_torch.tables.ensemble.encodings import compute_feature_statistics
from bp_torch.tables.ensemble.folded_samples import FoldedSamples
from bp_torch.tables.ensemble.whitened import WhitenedCandidate

CONFIGS = {config.name: config for config in SMALL_TABLE_CONFIGS}
ROW_COUNT = 200


def train_candidate(candidate_class, config_name, features, targets):
    """Return the candidate, its weights and their mean outputs."""
    samples = Samples(features, torch.arange(ROW_COUNT), targets, torch.ones(ROW_COUNT), has_classes=False)
    data = FoldedSamples(samples, fold_indices=np.arange(ROW_COUNT) % 5)
    candidate = candidate_class(CONFIGS[config_name], data, compute_feature_statistics(features), 0, use_graphs=False)
    weights = candidate.run_epochs(candidate.create_initial_state(), epoch_count=5)["weights"]
    return candidate, weights, candidate.build_member(weights)(features).detach()


def test_huber_candidate_predicts_mean_of_skewed_target():
    features, noise = torch.randn(2, ROW_COUNT, 1, generator=torch.Generator().manual_seed(0))
    _, _, outputs = train_candidate(AdamWCandidate, "regularized", features, noise.exp())
    assert outputs.mean().item() == pytest.approx(noise.exp().mean().item(), rel=0.05)


def test_whitened_candidate_learns_small_difference_of_collinear_inputs():
    shared, difference = torch.randn(2, ROW_COUNT, 1, generator=torch.Generator().manual_seed(0))
    features = torch.cat([shared, shared + 0.01 * difference, shared], 1)
    candidate, weights, outputs = train_candidate(WhitenedCandidate, "whitened", features, difference)
    _, _, unwhitened_outputs = train_candidate(AdamWCandidate, "whitened", features, difference)
    assert (outputs - difference).std() < 0.2
    assert (unwhitened_outputs - difference).std() > 0.5
    torch.testing.assert_close(candidate.create_state_from_weights(weights)["weights"], weights, atol=1e-4, rtol=1e-4)
