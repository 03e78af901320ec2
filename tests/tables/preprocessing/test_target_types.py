"""Tests for the choice between classification and regression, and for the labels of a text target."""

import numpy as np
import pandas as pd
import pytest

from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.settings import TableSettings


def load_classes(inputs, targets, name="y"):
    frame = pd.DataFrame(inputs).add_prefix("x").assign(**{name: targets})
    frame.to_csv("table.csv", index=False)
    return load_dataset("table.csv", TableSettings()).classes


def load_classes_of_ordered_levels(levels, name="y"):
    rng = np.random.default_rng(0)
    indices = rng.integers(len(levels), size=300)
    return load_classes(indices[:, None] + rng.normal(0, 0.5, (300, 2)), np.array(levels)[indices], name)


@pytest.mark.parametrize("levels", [[0, 1], [-1, 1], [2, 4], [1, 2, 3], [-1, 0, 1], list(range(10))])
def test_two_levels_and_consecutive_labels_are_classes(levels):
    assert load_classes_of_ordered_levels(levels) == levels


@pytest.mark.parametrize(
    "levels", [[0, 10, 20, 50, 100], [0, 5, 10], [1, 2, 4, 8], [3, 4, 5, 6, 7, 8], [0.5, 1, 1.5], list(range(1, 31))]
)
def test_uneven_offset_or_many_levels_are_a_quantity(levels):
    assert load_classes_of_ordered_levels(levels) is None


def test_column_named_as_class_has_classes_at_any_levels():
    assert load_classes_of_ordered_levels([10, 20, 50], name="class") == [10, 20, 50]


@pytest.mark.parametrize("mean", [0.6, 1.5, 4])
@pytest.mark.parametrize("seed", range(3))
def test_counts_are_a_quantity(mean, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(500, 3))
    assert load_classes(inputs, rng.poisson(mean * np.exp(0.4 * inputs[:, 0]))) is None


@pytest.mark.parametrize(
    ("levels", "probabilities"),
    [([1, 2, 3, 5, 6, 7], None), (list(range(1, 27)), None), ([0, 1, 2, 3, 4], [0.5, 0.25, 0.13, 0.08, 0.04])],
)
def test_irregular_or_many_labels_are_classes_if_unordered(levels, probabilities):
    rng = np.random.default_rng(0)
    indices = rng.choice(len(levels), 400, p=probabilities)
    centroids = rng.normal(0, 2, (len(levels), 5))
    assert load_classes(centroids[indices] + rng.normal(size=(400, 5)), np.array(levels)[indices]) == levels


@pytest.mark.parametrize(
    ("labels", "na_count", "is_class"),
    [
        (["EU", "APAC"], 5, True),
        (["yes", "no"], 100, False),
        (["Y", "N"], 100, False),
        (["cat", "dog"], 5, False),
        (["OUI", "NON"], 5, False),
        (["Europe", "Asia"], 5, True),
    ],
)
def test_load_dataset_treats_na_as_class_only_beside_similar_labels(labels, na_count, is_class):
    targets = [*np.resize(labels, 200), *["NA"] * na_count]
    classes = load_classes(np.random.default_rng(0).normal(size=(len(targets), 2)), targets)
    assert ("NA" in classes) == is_class
