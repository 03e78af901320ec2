"""Tests for the encoding of columns with many categories."""

import numpy as np
import pandas as pd
import pytest
import torch

import bp_torch as bp
from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.settings import TableSettings


def create_rent_table(city_count):
    rng = np.random.default_rng(0)
    cities = rng.permutation(np.arange(10 * city_count) % city_count)
    sizes = rng.uniform(30, 120, len(cities))
    rents = rng.normal(500, 100, city_count)[cities] + 4 * sizes + rng.normal(0, 10, len(cities))
    return pd.DataFrame(
        {"city": [f"town {chr(97 + city % 26)}{city}x" for city in cities], "size": sizes, "rent": rents}
    )


def test_train_learns_every_category_and_flags_unseen_one():
    frame = create_rent_table(300)
    run = bp.train(frame, out="run")
    assert run.metrics["test_r2"] > 0.95
    new_rows = pd.concat([frame[:50], frame[:1].assign(city="Atlantis")])
    result = bp.predict("run", new_rows)
    assert result["outside"].tolist() == [""] * 50 + ["city"]
    assert (result["prediction"] - new_rows.rent)[:50].std() < 25


@pytest.mark.parametrize("class_count", [2, 5, 40])
def test_train_classifies_by_category(class_count):
    categories = np.arange(2000) % 200
    frame = pd.DataFrame({"product": [f"p-{index}-a" for index in categories], "noise": np.sin(np.arange(2000))})
    frame["shelf"] = [f"shelf {index % class_count}" for index in categories]
    assert bp.train(frame, weight_decay=0, epochs=30).metrics["test_accuracy"] > 0.97


def test_features_are_independent_of_test_targets():
    frame = create_rent_table(100)
    expected = load_dataset(frame, TableSettings())
    frame.loc[expected.test_lines, "rent"] = frame.rent[expected.test_lines].to_numpy()[::-1]
    actual = load_dataset(frame, TableSettings())
    torch.testing.assert_close(actual.train.inputs, expected.train.inputs)
    torch.testing.assert_close(actual.test.inputs, expected.test.inputs)
    assert actual.full_data.schema != expected.full_data.schema


def test_feature_does_not_reveal_random_target():
    frame = create_rent_table(100).assign(rent=np.random.default_rng(1).normal(size=1000))
    dataset = load_dataset(frame, TableSettings())
    for inputs, targets in (dataset.train, dataset.full_data.samples):
        assert abs(np.corrcoef(inputs[:, 0], targets[:, 0])[0, 1]) < 0.12
