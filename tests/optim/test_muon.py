import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bp_torch as bp
from bp_torch.optim.muon import Muon, orthogonalize


@given(st.integers(1, 12), st.integers(0, 99), st.booleans())
def test_orthogonalize_keeps_singular_vectors_and_equalizes_singular_values(row_count, seed, is_transposed):
    row_scales = torch.linspace(1, 4, row_count)[:, None]
    matrix = torch.randn(row_count, 40, generator=torch.Generator().manual_seed(seed)) * row_scales
    if is_transposed:
        matrix = matrix.T
    left_vectors, _, right_vectors = torch.linalg.svd(matrix, full_matrices=False)
    projection = left_vectors.T @ orthogonalize(matrix) @ right_vectors.T
    singular_values = projection.diagonal()
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.25
    assert (projection - singular_values.diag()).abs().max() < 1e-3


def test_muon_keeps_its_direction_after_an_outlier_gradient():
    parameter = torch.zeros(2, 2, requires_grad=True)
    optimizer = Muon([parameter], lr=0.1, weight_decay=0)
    for gradient_scale in [1.0] * 30 + [-1e6] + [1.0] * 10:
        previous_value = parameter.detach().clone()
        parameter.grad = gradient_scale * torch.eye(2)
        optimizer.step()
    assert (parameter - previous_value).diagonal().max() < -0.06


def test_muon_rejects_a_negative_learning_rate():
    with pytest.raises(bp.InputError, match="lr must be 0 or more, got -1"):
        Muon([torch.zeros(1, requires_grad=True)], lr=-1)
