import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from bp_torch.engines.base import Samples
from bp_torch.tables.ensemble.encodings import compute_feature_statistics
from bp_torch.tables.ensemble.folded_samples import FoldedSamples
from bp_torch.tables.ensemble.linear import LinearCandidate, compute_l2_penalty


@pytest.mark.parametrize("has_classes", [False, True])
def test_linear_candidate_matches_ridge_or_logistic_regression(has_classes, blobs):
    features, labels = blobs[0].float(), blobs[1]
    if has_classes:
        samples = Samples(features, labels, torch.eye(3), torch.ones(60), has_classes)
    else:
        samples = Samples(features, torch.arange(60), labels[:, None].float(), torch.ones(60), has_classes)
    data = FoldedSamples(samples, fold_indices=np.arange(60) % 5)
    candidate = LinearCandidate(data, compute_feature_statistics(features), seed=0)
    state = candidate.create_initial_state()
    for epoch in range(10):
        state = candidate.run_epoch(state, epoch, epoch_count=25)

    fold = 2
    inputs, training_mask = candidate.encoding(features), data.fold_indices != fold
    alpha = 48 * compute_l2_penalty(epoch=9)  # scikit-learn sums the loss over the 48 training rows
    reference = LogisticRegression(alpha=alpha) if has_classes else Ridge(alpha)
    reference.fit(inputs[training_mask], labels[training_mask])
    expected = reference.predict_proba(inputs) if has_classes else reference.predict(inputs)[:, None]
    actual = candidate.create_trained_network(state["weights"], fold)(inputs).detach().numpy()
    assert actual == pytest.approx(expected, abs=0.03)
