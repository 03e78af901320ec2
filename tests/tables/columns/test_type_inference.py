"""Tests for the inference of numeric, categorical and date columns, and of the target."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp
from bp_torch.io.schemas import CategoricalColumn, NumericColumn
from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.settings import TableSettings


def load_as_csv(frame, **settings):
    """Write the frame to table.csv and load that file, so that every cell is parsed from text."""
    frame.to_csv("table.csv", index=False)
    return load_dataset("table.csv", TableSettings(**settings))


def fit_first_column(frame, **settings):
    return load_as_csv(frame, **settings).schema.columns[0]


def test_load_dataset_distinguishes_zero_padded_numbers_from_postal_codes(sales_table):
    measurements = sales_table.assign(temp=(sales_table.temp * 3).round().map("{:03.0f}".format))
    assert isinstance(fit_first_column(measurements), NumericColumn)
    postal_codes = measurements.rename(columns={"temp": "zip"})
    assert isinstance(fit_first_column(postal_codes), CategoricalColumn)
    assert isinstance(fit_first_column(postal_codes, numeric="zip"), NumericColumn)


def test_categorical_setting_converts_numbers_to_categories(sales_table):
    column = fit_first_column(sales_table.round(), categorical="temp")
    assert column.categories == tuple(map(str, range(10, 31)))


def test_load_dataset_infers_regression_for_target_named_class_size(sales_table):
    assert load_as_csv(sales_table.round().rename(columns={"sales": "class_size"})).classes is None


@pytest.mark.parametrize(
    ("remarks", "reason"),
    [
        (["checked"] + [None] * 399, "mostly empty"),
        ([f"seen by team {index}x" for index in range(400)], "mostly distinct"),
    ],
)
def test_load_dataset_rejects_remarks_as_default_target(remarks, reason, sales_table):
    frame = sales_table.assign(remark=remarks)
    with pytest.raises(bp.InputError, match=f"`remark`, .*{reason}; set --target to one of `temp`, `wind`, `sales`"):
        load_as_csv(frame)
    assert load_as_csv(frame, target="sales").schema.targets == ("sales",)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%Y-%m-%d %H:%M"])
def test_date_features_are_independent_of_date_format(date_format, sales_table):
    dates = pd.date_range("2020-01-01", periods=400, freq="2D")
    expected = load_dataset(sales_table.assign(temp=dates), TableSettings())
    actual = load_as_csv(sales_table.assign(temp=dates.strftime(date_format)))
    assert expected.schema.columns[0].cycles == ("year", "week")
    np.testing.assert_array_equal(actual.train.inputs, expected.train.inputs)


@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%b %Y"])
def test_date_parsing_assigns_correct_century(date_format, sales_table):
    dates = pd.date_range("1950-01-01", periods=400, freq="2MS")
    expected = fit_first_column(sales_table.assign(temp=dates))
    actual = fit_first_column(sales_table.assign(temp=dates.strftime(date_format)), date_order="dmy")
    assert actual.range == expected.range


def test_date_order_is_required_for_ambiguous_dates_and_saved(sales_table):
    dates = pd.date_range("1990-01-01", periods=400, freq="MS")
    with pytest.raises(bp.InputError, match="--date-order"):
        load_as_csv(sales_table.assign(temp=dates.strftime("%d/%m/%Y")))
    run = bp.train("table.csv", date_order="dmy", weight_decay=0, epochs=3)
    Path("new.csv").write_text("temp,wind\n01/02/2000,5\n2000-02-01,5\n")
    day_first_prediction, iso_prediction = bp.predict(run, "new.csv")["prediction"]
    assert day_first_prediction == pytest.approx(iso_prediction)


@pytest.mark.parametrize("has_time_column", [False, True])
def test_train_fits_weekly_and_daily_cycles(has_time_column):
    timestamps = pd.date_range("2024-01-01", periods=24 * 70, freq="h")
    demand = 10 * np.sin(2 * np.pi * timestamps.hour / 24) + 5 * np.cos(2 * np.pi * timestamps.day_of_week / 7)
    if has_time_column:
        inputs = {"date": timestamps.strftime("%d/%m/%Y"), "time": timestamps.strftime("%H.%M.%S")}
    else:
        inputs = {"when": timestamps}
    pd.DataFrame(inputs | {"load": demand}).to_csv("table.csv", index=False)
    assert bp.train("table.csv", weight_decay=0, epochs=20).metrics["test_r2"] > 0.9


def test_predict_accepts_dates_reformatted_by_spreadsheet(sales_table):
    run = bp.train(sales_table.assign(temp=pd.date_range("2020-01-01", periods=400)), weight_decay=0, epochs=3)

    def predict_dates(*dates, **settings):
        pd.DataFrame({"temp": dates, "wind": 5}).to_csv("new.csv", index=False)
        return bp.predict(run, "new.csv", **settings)["prediction"].tolist()

    expected = predict_dates("2020-02-01", "2020-02-20")
    assert predict_dates("01/02/2020", "20/02/2020") == expected
    assert predict_dates("2/1/2020", "2/20/2020") == expected
    assert predict_dates("01/02/2020", date_order="dmy") == pytest.approx(expected[:1])
    with pytest.raises(bp.InputError, match="--date-order"):
        predict_dates("01/02/2020")
