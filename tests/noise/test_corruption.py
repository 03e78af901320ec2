import numpy as np
import pytest
import torch

from bp_torch import noise


@pytest.mark.parametrize(("m", "bright"), [(1, 0.5), (30, 0.5), (10, 0.8)])
def test_corrupt_samples_fixed_valued_impulses(m, bright):
    clean = np.full((300, 300), 128, np.uint8)
    noisy, noise_mask = noise.corrupt(clean, 0.4, m=m, bright=bright, seed=1)
    assert np.array_equal(noise_mask, noisy != 128)
    assert noise_mask.mean() == pytest.approx(0.4, abs=0.01)
    assert set(noisy[noise_mask]) == {*range(m), *range(256 - m, 256)}
    assert (noisy[noise_mask] > 128).mean() == pytest.approx(bright, abs=0.01)

    noisy_tensor, _ = noise.corrupt(torch.from_numpy(clean), 0.4, m=m, bright=bright, seed=1)
    assert np.array_equal(noisy_tensor, noisy)


def test_corrupt_samples_random_valued_impulses():
    noisy, noise_mask = noise.corrupt(np.zeros((200, 200), np.uint8), 0.5, "random")
    assert len(set(noisy[noise_mask])) == 256
    assert not noisy[~noise_mask].any()
