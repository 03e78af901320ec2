"""Tests that the train/test split respects duplicate rows, time order and groups."""

import numpy as np
import pandas as pd
import pytest

from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.settings import TableSettings


def load_frame(frame, **settings):
    return load_dataset(frame, TableSettings(**settings))


def get_first_feature_values(samples):
    return set(samples.inputs[:, 0].tolist())


@pytest.fixture
def table_with_duplicates():
    """A shuffled table with random labels, in which each row occurs four times."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(150, 8)).round(6)).add_prefix("x")
    frame["kind"] = rng.choice(["ash", "oak"], 150)
    return pd.concat([frame] * 4).sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.mark.parametrize("has_id_column", [False, True])
def test_split_keeps_duplicate_rows_together(has_id_column, table_with_duplicates):
    dataset = load_frame(table_with_duplicates.reset_index(names="id") if has_id_column else table_with_duplicates)
    assert get_first_feature_values(dataset.train).isdisjoint(get_first_feature_values(dataset.test))
    assert len(set(dataset.groups)) * 4 == len(dataset.groups)  # validation splits use these groups too


def test_train_does_not_outperform_baseline_on_duplicated_random_labels(table_with_duplicates, run_cli):
    table_with_duplicates.to_csv("table.csv", index=False)
    _, stdout, _ = run_cli("train", "table.csv", "--out", "run")
    assert "not significantly better than that baseline" in stdout


def test_split_does_not_group_equal_rows_of_low_cardinality_inputs():
    bits = np.random.default_rng(0).integers(0, 2, (200, 2))
    dataset = load_frame(pd.DataFrame({"a": bits[:, 0], "b": bits[:, 1], "xor": bits[:, 0] ^ bits[:, 1]}))
    assert dataset.groups is None
    assert len(dataset.train.inputs.unique(dim=0)) == 4


@pytest.mark.parametrize("is_descending", [False, True])
def test_split_tests_on_latest_rows_of_time_series(is_descending, sales_table):
    sales_table.insert(0, "date", pd.date_range("2020-01-01", periods=400))
    frame = sales_table[::-1] if is_descending else sales_table
    dataset = load_frame(frame)
    assert dataset.is_ordered
    assert min(get_first_feature_values(dataset.test)) > max(get_first_feature_values(dataset.train))
    assert not load_frame(frame, split="random").is_ordered
    assert not load_frame(frame.sample(frac=1, random_state=0)).is_ordered


def test_split_tests_on_latest_dates_of_concatenated_series(sales_table):
    sales_table.insert(0, "date", np.tile(pd.date_range("2020-01-01", periods=20), 20))
    dataset = load_frame(sales_table)
    assert get_first_feature_values(dataset.test) == {16, 17, 18, 19}
    assert max(get_first_feature_values(dataset.train)) == 15


@pytest.mark.parametrize(
    ("name", "is_time_column"), [("time_s", True), ("Time (s)", True), ("sale_year", True), ("cook_time", False)]
)
def test_split_detects_numeric_time_column_by_name(name, is_time_column, sales_table):
    assert load_frame(sales_table.sort_values("temp").rename(columns={"temp": name})).is_ordered == is_time_column


DATES = pd.date_range("1995-01-01", periods=400, freq="7D")


@pytest.mark.parametrize(
    "times",
    [
        DATES.year,
        DATES.strftime("%Y%m").astype(int),
        DATES.strftime("%Y%m%d").astype(int),
        (DATES - pd.Timestamp("1899-12-30")).days,
        (pd.bdate_range("2020-01-01", periods=400) - pd.Timestamp("1899-12-30")).days,
        (DATES - pd.Timestamp("1970-01-01")).total_seconds(),
    ],
)
def test_split_detects_time_column_by_values(times, sales_table):
    sales_table.insert(0, "时间点", times)
    dataset = load_frame(sales_table)
    assert dataset.is_ordered
    assert dataset.schema.input_names[0] == "时间点"


@pytest.mark.parametrize(("low", "high"), [(20_000, 60_000), (1800, 2100)])
def test_split_does_not_detect_sorted_prices_as_time_column(low, high, sales_table):
    sales_table.insert(0, "price", np.sort(np.random.default_rng(0).uniform(low, high, 400).round(1)))
    assert not load_frame(sales_table).is_ordered


def test_group_setting_keeps_groups_together_and_excludes_column(sales_table):
    sales_table["temp"] = sales_table.index // 10
    sales_table.insert(0, "patient", "p" + sales_table.temp.astype(str))
    dataset = load_frame(sales_table, group="patient")
    test_patients = get_first_feature_values(dataset.test)
    assert dataset.schema.input_names == ["temp", "wind"]
    assert len(test_patients) == 8
    assert test_patients.isdisjoint(get_first_feature_values(dataset.train))
