import numpy as np
import torch

from bp_torch.nn.output_codes import create_class_codes
from bp_torch.noise.baselines.ensemble import select_samples, train_ensemble


def test_select_samples_returns_balanced_majority_labels(photograph):
    votes, labels = select_samples([photograph], seed=0)
    assert votes.shape == (120, 3)
    assert labels.sum() == 60
    assert np.array_equal(votes.sum(1) >= 2, labels)


def test_train_ensemble_fits_the_majority_vote(photograph):
    votes, labels = select_samples([photograph], seed=0)
    net, history = train_ensemble([photograph])
    assert net.sizes == [3, 3, 1]
    assert history.stopped == "goal"
    assert np.array_equal(net(torch.from_numpy(votes).float())[:, 0] >= 0.5, labels)
    unanimous_outputs = net(create_class_codes(8, "binary"))[[0, 7], 0]
    assert (unanimous_outputs > 0.5).tolist() == [False, True]
