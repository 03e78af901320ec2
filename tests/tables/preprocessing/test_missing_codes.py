"""Tests for the handling of suspected missing-value codes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bp_torch as bp
from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.preprocessing.missing_codes import find_suspected_codes
from bp_torch.tables.preprocessing.outliers import find_outliers
from bp_torch.tables.settings import TableSettings

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(0, 10, size).round(1),
    "integers near zero": lambda rng, size: rng.normal(5, 12, size).round(),
    "lognormal": lambda rng, size: rng.lognormal(3, 1, size).round(2),
    "counts": lambda rng, size: rng.poisson(3, size).astype(float),
    "mostly zero": lambda rng, size: (rng.exponential(20, size) * (rng.random(size) < 0.03)).round(1),
    "scores up to 99": lambda rng, size: rng.integers(0, 100, size).astype(float),
    "signs": lambda rng, size: rng.integers(-1, 2, size).astype(float),
}


def load_notes(frame, **settings):
    return " ".join(load_dataset(frame, TableSettings(**settings)).notes)


@given(st.sampled_from(sorted(DISTRIBUTIONS)), st.integers(0, 1000), st.sampled_from([200, 5000]))
def test_code_and_outlier_detection_has_no_false_positives(distribution, seed, row_count):
    values = DISTRIBUTIONS[distribution](np.random.default_rng(seed), row_count)
    assert find_suspected_codes(values) == []
    assert not find_outliers(values).any()


@pytest.mark.parametrize(
    ("levels", "expected_codes"),
    [
        ([1, 2, 3, 4, 5, 99], [99]),
        ([0, 1, -999], [-999]),
        ([0, 1, 9], [9]),
        ([*range(20, 50), 9998, 9999], [9999, 9998]),
        ([-999, -888, *range(20, 50)], [-999, -888]),
        ([*range(20, 50), 1e20], [1e20]),
        ([9, 19, 29, 99], []),
        ([9.99, 14.99, 19.99, 24.99, 99.99], []),
        ([*np.arange(2, 8, 0.1), -18], []),
        ([*np.arange(2, 8, 0.1), -1], [-1]),
    ],
)
def test_find_suspected_codes_distinguishes_codes_from_valid_levels(levels, expected_codes):
    assert find_suspected_codes(np.repeat(np.array(levels, float), 5)) == expected_codes


def insert_code(frame, column, code):
    """Return a copy of `frame` with `code` in every ninth row of `column`, which is 45 of 400 rows."""
    return frame.assign(**{column: frame[column].mask(frame.index % 9 == 0, code)})


def count_rows(frame, **settings):
    return len(load_dataset(frame, TableSettings(**settings)).full_data.lines)


@pytest.mark.parametrize("code", [-200, -999, -9999, 9999, 999.9])
def test_suspected_input_code_gets_indicator_distinct_from_blank(code, sales_table):
    frame = insert_code(sales_table, "temp", code)
    frame.loc[1, "temp"] = np.nan
    features = load_dataset(frame, TableSettings(test="none")).train.inputs
    assert features[0, 0].isnan()
    assert features[:3, 1].tolist() == [1, 0, 0]
    assert features[:, 1].sum() == 45
    assert "has an indicator in `temp`" in load_notes(frame)
    assert load_dataset(frame, TableSettings(keep="temp")).train.inputs.shape[1] == 2


@pytest.mark.parametrize("settings", [{}, {"weight_decay": 0}])
@pytest.mark.parametrize("is_real", [False, True])
def test_train_fits_suspected_code_as_value_or_as_missing(is_real, settings, sales_table):
    frame = insert_code(sales_table, "temp", 99999)
    if is_real:
        frame.loc[frame.temp == 99999, "sales"] += 100
    result = bp.predict(bp.train(frame, **settings), pd.DataFrame({"temp": [99999, 25], "wind": 5}))
    assert result["prediction"].tolist() == pytest.approx([125 if is_real else 25, 35], abs=5)
    assert not result["outside"].any()


@pytest.mark.parametrize("code", [-999, -9999])
def test_conventional_negative_target_code_is_missing(code, sales_table):
    frame = insert_code(sales_table, "sales", code)
    assert count_rows(frame) == 355
    assert f"{code} is treated as missing in `sales`" in load_notes(frame)
    assert count_rows(frame, keep="sales") == 400


@pytest.mark.parametrize("code", [-200, 9999])
def test_target_code_is_missing_if_far_outside_several_other_columns(code, sales_table):
    frame = insert_code(sales_table, "sales", code)
    frame.loc[[4, 5], "temp"] = code
    with pytest.raises(bp.InputError, match="--missing"):
        count_rows(frame)
    frame.loc[[6, 7], "wind"] = code
    assert count_rows(frame) == 355


@pytest.mark.parametrize("code", [-200, 999, 9999])
def test_dominant_target_code_without_evidence_is_rejected(code, sales_table):
    frame = insert_code(sales_table, "sales", code)
    with pytest.raises(bp.InputError, match=f"is {code} in 45 of 400 rows.*--missing sales={code} .*--keep sales "):
        count_rows(frame)
    assert count_rows(frame, missing=f"sales={code}") == 355
    assert count_rows(frame, keep="sales") == 400


def test_frequent_dash_in_target_without_zeros_is_rejected(sales_table):
    frame = sales_table.assign(sales=(sales_table.sales + 100).astype(str).mask(sales_table.index % 4 == 0, "-"))
    with pytest.raises(bp.InputError, match="`-` could be 0 or a missing value"):
        count_rows(frame)
    assert count_rows(frame, missing="-") == 300


def test_load_dataset_keeps_target_minus_one_that_is_a_code_in_an_input():
    rng = np.random.default_rng(0)
    odds = rng.uniform(1.5, 6, 300).round(2)
    profit = np.where(rng.random(300) < 1 / odds, odds - 1, -1)
    days_since_race = np.where(rng.random(300) < 0.2, -1, rng.integers(10, 60, 300))
    assert count_rows(pd.DataFrame({"odds": odds, "days_since_race": days_since_race, "profit": profit})) == 300


def test_conventional_code_among_class_labels_is_missing(sales_table):
    frame = insert_code(sales_table.assign(sales=(sales_table.sales > 25).astype(int)), "sales", -999)
    assert load_dataset(frame, TableSettings()).classes == [0, 1]


def test_load_dataset_masks_sentinel_dates(sales_table):
    sales_table["temp"] = pd.date_range("2020-01-01", periods=400).strftime("%Y-%m-%d")
    sales_table.loc[[3, 5], "temp"] = ["9999-12-31", "1900-01-01"]
    assert "`temp` is missing on rows 3, 5" in load_notes(sales_table)


def test_missing_setting_applies_to_named_column_only(sales_table):
    frame = sales_table.assign(
        temp=sales_table.temp.mask(sales_table.index % 9 == 0, 0), wind=(sales_table.wind > 5).astype(int)
    )
    inputs = load_dataset(frame, TableSettings(missing="temp=0")).train.inputs
    assert inputs.isnan().any(0).tolist() == [True, False]
    assert inputs[:, 1].min() == 0
    with pytest.raises(bp.InputError, match="no column `tmp`"):
        load_dataset(frame, TableSettings(missing="tmp=0"))


@pytest.mark.parametrize(("code", "settings"), [(0, {"missing": 0}), ("n.d.", {"missing": "n.d."})])
def test_predict_applies_missing_codes_from_training(code, settings, sales_table):
    sales_table["temp"] = sales_table.temp.astype(object).mask(sales_table.index % 9 == 0, code)
    run = bp.train(sales_table, weight_decay=0, epochs=5, **settings)
    result = bp.predict(run, pd.DataFrame({"temp": [code, None], "wind": [5, 5]}))
    assert result["prediction"].nunique() == 1
    assert not result["outside"].any()
