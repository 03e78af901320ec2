import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.tables.ensemble.encodings import compute_feature_statistics, convert_input_weights, fit_encoding


def test_fit_encoding_matches_worked_example():
    training_features = torch.tensor([[1.0], [2], [2], [6], [torch.nan]])
    encoding = fit_encoding(compute_feature_statistics(training_features), bin_count=4, clip_limit=3)
    std = np.std([1, 2, 2, 6])
    # Columns: the standardized value, zero-mean ramps over [1, 2] and [2, 6], and the missing-value indicator.
    expected = torch.tensor([[2 / std, 0.5, 0.5, 0], [0.75 / std, 0.5, -0.125, 2], [-3, -1.5, -0.5, 0]]).float()
    torch.testing.assert_close(encoding(torch.tensor([[4.0], [torch.nan], [-99]])), expected)


@given(st.lists(st.floats(-1e6, 1e6, width=32) | st.just(np.nan), min_size=1, max_size=60), st.integers(0, 32))
def test_fit_encoding_bounds_encoded_values_of_any_column(values, bin_count):
    features = torch.tensor(values)[:, None]
    encoding = fit_encoding(compute_feature_statistics(features), bin_count, clip_limit=3)
    assert encoding(features).abs().max() <= 3.001


def test_fit_encoding_adds_ramps_for_outliers_without_compressing_other_values():
    values = torch.linspace(10, 30, 200)[:, None]
    outliers = torch.tensor([[4000.0], [8000]])
    expected = fit_encoding(compute_feature_statistics(values), bin_count=4, clip_limit=math.inf)
    actual = fit_encoding(compute_feature_statistics(torch.cat([values, outliers])), bin_count=4, clip_limit=math.inf)
    torch.testing.assert_close(actual(values)[:, :-2], expected(values))
    torch.testing.assert_close(actual(torch.tensor([[30.0], [6000]]))[:, -2:], torch.tensor([[0.0, 0], [2, 1]]))


def test_fit_encoding_extrapolates_linearly_up_to_a_bound():
    encoding = fit_encoding(compute_feature_statistics(torch.linspace(-1, 1, 101)[:, None]), 0, clip_limit=math.inf)
    encoded = encoding(torch.tensor([[1.0], [10], [1e9]]))[:, 0]
    assert (encoded / encoded[0]).tolist() == pytest.approx([1, 10, 21])


def test_convert_input_weights_preserves_net_input_on_wider_range():
    new_features = torch.tensor([[0.0, 0], [1, 0], [2, 0], [3, 0], [4, 1], [torch.nan, 1]])
    new_statistics = compute_feature_statistics(new_features)
    old = fit_encoding(compute_feature_statistics(new_features[:3]), bin_count=4, clip_limit=math.inf)
    new = fit_encoding(new_statistics, bin_count=4, clip_limit=math.inf)
    W = torch.randn(1, 3, old.width, generator=torch.Generator().manual_seed(0))
    new_W, offsets = convert_input_weights(W, old, new, new_statistics)
    assert new.width > old.width
    torch.testing.assert_close(new(new_features) @ new_W[0].T + offsets, old(new_features) @ W[0].T, atol=1e-4, rtol=0)
