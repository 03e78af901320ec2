"""Tests for units that are a shared prefix or suffix."""

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp
from bp_torch.tables.columns.type_inference import is_numeric_column
from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.preprocessing.features import encode_table
from bp_torch.tables.settings import TableSettings

AMOUNTS = np.arange(2, 42) ** 2
SETTINGS = TableSettings(test="none")


def build_frame(cells):
    return pd.DataFrame({"cost": cells, "y": np.sin(np.arange(len(cells)))})


@pytest.mark.parametrize(
    "template", ["Ł{}", "ฃ{:.2f}", "{}╟C", "{} Kč", "{}円", "CHF {:,.2f}", "Rs. {}", "R$ {}", "{} m2", "${}/h", "{} кг"]
)
def test_shared_affix_is_a_unit(template):
    dataset = load_dataset(build_frame([template.format(amount) for amount in AMOUNTS]), SETTINGS)
    assert dataset.train.inputs.flatten().tolist() == AMOUNTS.tolist()


def test_affixed_numbers_keep_signs_and_missing_values():
    dataset = load_dataset(build_frame(["Ł1.50", "-Ł2", "Ł-3", "(Ł4)", "Ł0.5", "-", None]), SETTINGS)
    np.testing.assert_array_equal(dataset.train.inputs.flatten(), [1.5, -2, -3, -4, 0.5, np.nan, np.nan])


@pytest.mark.parametrize(
    "cells",
    [
        ["Q1", "Q2", "Q3", "Q4"] * 10,
        ["1月", "2月", "3月"] * 10,
        ["v1.1", "v1.2", "v1.10"] * 10,
        [f"v{major}.{minor}" for major in range(3) for minor in range(12)] * 3,
        ["1-5", "2-5", "3-5"] * 10,
        [f"店{index}" for index in range(40)] * 3,
        [f"lot {amount}" for amount in AMOUNTS] * 3,
        [f"P{amount:04}" for amount in AMOUNTS],
        [f"user_{amount}" for amount in AMOUNTS],
        [f"SKU {1000 + amount}" for amount in AMOUNTS],
        [f"{amount}-left.jpg" for amount in AMOUNTS],
        [f"{amount}@example.org" for amount in AMOUNTS],
        [f"scan_{amount}.5.png" for amount in AMOUNTS],
    ],
    ids=lambda cells: cells[0],
)
def test_labels_with_shared_affix_are_not_numbers(cells):
    assert not is_numeric_column("name", pd.Series(cells))


def test_typo_among_affixed_numbers_is_rejected():
    with pytest.raises(bp.InputError, match=r"row 40, column `cost`: `Ł3x4` is not a number"):
        load_dataset(build_frame([*(f"Ł{amount}" for amount in AMOUNTS), "Ł3x4"]), SETTINGS)


def test_model_accepts_its_unit_in_any_decoding_and_rejects_another():
    schema = load_dataset(build_frame([f"Ł{amount}" for amount in AMOUNTS]), SETTINGS).schema
    table = load_table(build_frame(["Ł1", "£2", "Ј3", "4"]), SETTINGS, schema)
    assert encode_table(table, schema).features.flatten().tolist() == [1, 2, 3, 4]
    with pytest.raises(bp.InputError, match="is in €, but the model was trained on values in Ł"):
        encode_table(load_table(build_frame(["€1"]), SETTINGS, schema), schema)


@pytest.mark.parametrize("template", ["£{:.2f}", "€{}", "{}°C", "{:.1f} µg"])
@pytest.mark.parametrize("encoding", [None, "cp1251", "koi8-r"])
def test_incorrect_encoding_loses_no_number(template, encoding):
    build_frame([template.format(amount) for amount in AMOUNTS]).to_csv("table.csv", index=False, encoding="cp1252")
    dataset = load_dataset("table.csv", TableSettings(test="none", encoding=encoding))
    assert dataset.train.inputs.flatten().tolist() == AMOUNTS.tolist()
