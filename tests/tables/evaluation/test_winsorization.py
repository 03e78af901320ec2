import numpy as np
import pytest

from bp_torch.tables.evaluation.winsorization import winsorize_targets

DISTRIBUTIONS = {
    "normal": lambda rng: rng.normal(size=1000),
    "lognormal": lambda rng: rng.lognormal(0, 1, 1000),
    "mostly zero": lambda rng: rng.exponential(100, 1000) * (rng.random(1000) < 0.01),
    "one nonzero": lambda rng: np.eye(1000)[0],
    "constant": lambda rng: np.ones(1000),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_winsorize_targets_keeps_targets_without_gross_errors(distribution):
    targets = DISTRIBUTIONS[distribution](np.random.default_rng(0))[:, None]
    np.testing.assert_array_equal(winsorize_targets(targets, np.zeros_like(targets)), targets)


def test_winsorize_targets_changes_only_the_gross_error():
    predictions = np.column_stack([np.arange(200.0), np.arange(200.0)])
    targets = predictions + np.random.default_rng(0).normal(size=(200, 2))
    targets[150, 1] /= 10  # within the range of the other targets
    winsorized = winsorize_targets(targets, predictions)
    assert np.argwhere(winsorized != targets).tolist() == [[150, 1]]
    assert winsorized[150, 1] == pytest.approx(141, abs=3)


def test_winsorize_targets_stays_in_range_for_grossly_wrong_prediction():
    targets = np.random.default_rng(0).normal(size=(200, 1))
    predictions = np.zeros_like(targets)
    predictions[7] = 1e4
    assert winsorize_targets(targets, predictions).max() == targets.max()
