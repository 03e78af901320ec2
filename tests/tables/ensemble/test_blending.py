import pytest
import torch

from bp_torch.tables.ensemble.blending import fit_blend_weights, fit_temperature

ROW_COUNT = 5000


def test_fit_blend_weights_cancels_opposite_errors():
    targets = torch.zeros(ROW_COUNT, 1)
    noise = torch.randn(ROW_COUNT, 1, generator=torch.Generator().manual_seed(0))
    outputs = torch.stack([noise, -3 * noise, targets + 5])
    assert fit_blend_weights(outputs, targets, torch.ones(ROW_COUNT)).tolist() == [0.75, 0.25, 0]


def test_fit_temperature_corrects_overconfidence():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(ROW_COUNT, 3, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    temperature = fit_temperature((2 * logits).softmax(1), torch.eye(3)[labels], torch.ones(ROW_COUNT))
    assert temperature == pytest.approx(2, rel=0.1)
