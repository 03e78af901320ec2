import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.training.orders import _shuffle_on_device, generate_orders


@given(st.integers(0, 2**62), st.integers(0, 10**6), st.integers(1, 200))
def test_generate_orders_returns_permutations_determined_by_seed_and_epoch(seed, first_epoch, sample_count):
    orders = generate_orders(np.array([seed, 7]), first_epoch, 3, sample_count, shuffle=True)
    assert (np.sort(orders) == np.arange(sample_count)).all()
    third_epoch_order = generate_orders(np.array([seed]), first_epoch + 2, 1, sample_count, shuffle=True)
    assert (orders[0, 2] == third_epoch_order).all()


def test_generate_orders_samples_permutations_uniformly():
    orders = generate_orders(np.array([0]), first_epoch=0, epoch_count=24_000, sample_count=4, shuffle=True)[0]
    _, permutation_counts = np.unique(orders, axis=0, return_counts=True)
    assert len(permutation_counts) == 24
    assert permutation_counts.min() > 880
    assert permutation_counts.max() < 1120


@pytest.mark.parametrize("shuffle", [False, True])
def test_generate_orders_interleaves_classes(shuffle):
    labels = np.array([0, 0, 0, 0, 1, 1, 2, 2])
    orders = generate_orders(np.array([0]), 0, epoch_count=5, sample_count=8, shuffle=shuffle, labels=labels)[0]
    assert (labels[orders] == [0, 1, 2, 0, 0, 1, 2, 0]).all()
    assert (np.sort(orders) == np.arange(8)).all()


@given(seed=st.integers(0, 2**63 - 1), first_epoch=st.integers(0, 10**9), sample_count=st.integers(1, 3000))
def test_shuffle_on_device_equals_sequential_shuffle(seed, first_epoch, sample_count):
    arguments = (np.array([seed, 7]), first_epoch, 2, sample_count)
    actual = _shuffle_on_device(*arguments, torch.device("cpu"))
    assert np.array_equal(actual.numpy(), generate_orders(*arguments, shuffle=True))


def test_generate_orders_keeps_released_permutation():
    """A resumed run must see the orders that the release which started it would have used."""
    assert generate_orders(np.array([5]), 3, 1, 10, shuffle=True).ravel().tolist() == [4, 0, 5, 3, 9, 2, 7, 6, 8, 1]
