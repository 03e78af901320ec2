import pytest
import torch

import bp_torch as bp
from bp_torch.nn.dropout import compute_mask_key, create_dropout_mask


@pytest.fixture
def masks():
    """Four masks with a rate of 0.3. Each later one differs from the first in its seed, its step or its layer."""
    keys = [compute_mask_key(seed, step, layer) for seed, step, layer in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]]
    return torch.stack([create_dropout_mask(key, torch.ones(200, 100), 0.3) for key in keys])


def test_dropout_mask_is_unbiased(masks):
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (masks.mean((1, 2)) - 1).abs().max() < 0.015


def test_dropout_mask_is_uncorrelated_across_keys_samples_and_units(masks):
    shifted_by_sample, shifted_by_unit = masks[:1].roll(1, 1), masks[:1].roll(1, 2)
    correlations = torch.cat([masks, shifted_by_sample, shifted_by_unit]).flatten(1).corrcoef()
    assert (correlations - torch.eye(6)).abs().max() < 0.025


def test_dropout_is_active_only_in_training_mode():
    x = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    net = bp.MLP([4, 50, 2], dropout=0.5, seed=0)
    assert not torch.equal(net(x), net(x))
    assert torch.equal(net.eval()(x), bp.MLP([4, 50, 2], seed=0)(x))
