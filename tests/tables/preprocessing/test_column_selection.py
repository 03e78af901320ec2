"""Tests for the exclusion of ID columns and constant columns."""

import numpy as np
import pytest

import bp_torch as bp
from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.settings import TableSettings


def load_input_names(frame, **settings):
    return load_dataset(frame, TableSettings(**settings)).schema.input_names


@pytest.mark.parametrize("counter", [np.arange(400), 1000 + 10 * np.arange(400), np.arange(400)[::-1] * 7])
def test_load_dataset_excludes_named_counter_with_any_step(counter, sales_table):
    frame = sales_table.sort_values("sales")
    frame.insert(0, "sample", counter)
    assert load_input_names(frame) == ["temp", "wind"]
    assert load_input_names(frame, keep="sample") == ["sample", "temp", "wind"]


@pytest.mark.parametrize("name", ["id", "id_cliente", "patientid", "index", "No"])
def test_load_dataset_excludes_shuffled_ids_with_a_blank(name, sales_table):
    sales_table.insert(0, name, np.random.default_rng(0).permutation(400).astype(float))
    sales_table.loc[5, name] = np.nan
    assert load_input_names(sales_table) == ["temp", "wind"]


@pytest.mark.parametrize(("name", "step"), [("temp_c", 1), ("N", 5), ("position", 10), ("Unnamed: 0", 0.25)])
def test_load_dataset_keeps_sweep_with_monotonic_response(name, step, sales_table):
    sales_table.insert(0, name, step * sales_table.index)
    sales_table["sales"] = 10 * sales_table.index + sales_table.wind
    assert load_input_names(sales_table) == [name, "temp", "wind"]


def test_load_dataset_rejects_row_numbers_of_nearly_sorted_classes(sales_table):
    sales_table["sales"] = np.where((sales_table.index < 200) & (sales_table.index != 30), "ash", "oak")
    sales_table.insert(0, "Probe", 1001 + sales_table.index)
    with pytest.raises(bp.InputError, match="`Probe` counts the rows"):
        load_input_names(sales_table)


def test_load_dataset_keeps_column_with_one_value_and_blanks(sales_table):
    sales_table.insert(0, "promo", np.where(sales_table.index % 2, 1, np.nan))
    assert load_dataset(sales_table, TableSettings(test="none")).train.inputs[:4, 0].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("cell_format", ["{} ± {}", "{}/{}", "{}h {}m"])
def test_load_dataset_rejects_compound_measurements_unless_named_as_identifiers(cell_format, sales_table):
    cells = [cell_format.format(index, index % 37) for index in range(400)]
    with pytest.raises(bp.InputError, match=r"column `temp`.* is not a number"):
        load_input_names(sales_table.assign(temp=cells))
    assert load_input_names(sales_table.assign(phone=cells), target="sales") == ["temp", "wind"]


@pytest.mark.parametrize(
    "values", [np.arange(400), 20 + 5 * np.arange(400), np.random.default_rng(0).permutation(400) + 1]
)
@pytest.mark.parametrize("response", [lambda x: 20 * x, lambda x: 30 * np.sin(20 * x)])
def test_load_dataset_keeps_stepped_or_shuffled_quantity(values, response, sales_table):
    sales_table.insert(0, "dose", values)
    sales_table["sales"] += response(values / values.max())
    assert load_input_names(sales_table) == ["dose", "temp", "wind"]


def test_load_dataset_rejects_row_numbers_that_sort_the_target(sales_table):
    frame = sales_table.sort_values("sales")
    frame.insert(0, "riga", np.arange(400))
    with pytest.raises(bp.InputError, match=r"`riga` counts the rows.*--ignore.*--keep"):
        load_input_names(frame)
    assert load_input_names(frame, keep="riga") == ["riga", "temp", "wind"]
    assert load_input_names(frame[["riga", "sales"]]) == ["riga"]


@pytest.mark.parametrize("cell_format", ["<{}", "{} (est.)", "{} ± 0.1"])
@pytest.mark.parametrize("stride", [1, 4])
def test_load_dataset_never_drops_unparsable_numbers(cell_format, stride, sales_table):
    cells = (sales_table.temp + sales_table.index / 1e5).round(5).astype(str)
    cells[::stride] = cells[::stride].map(cell_format.format)
    try:
        column = load_dataset(sales_table.assign(temp=cells), TableSettings()).schema.columns[0]
    except bp.InputError as error:
        assert "column `temp`" in str(error)
    else:
        assert column.range == pytest.approx((10, 30), abs=0.5)


def test_load_dataset_encodes_partly_numeric_identifiers_as_categories(sales_table):
    tickets = [f"PC {index // 2}" if index % 8 < 2 else str(3000 + index // 2) for index in range(400)]
    dataset = load_dataset(sales_table.assign(ticket=tickets), TableSettings(target="sales"))
    assert len(dataset.schema.columns[-1].categories) == 200


def test_load_dataset_keeps_sorted_measurement(sales_table):
    sales_table["temp"] = np.sort(np.random.default_rng(0).choice(20_000, 400, replace=False))
    sales_table["sales"] = np.where(sales_table.temp > 10_000, "big", "small")
    assert load_input_names(sales_table) == ["temp", "wind"]


def test_load_dataset_excludes_column_constant_up_to_rounding(sales_table):
    sales_table.insert(0, "q", np.where(sales_table.index % 3, 0.3, 0.1 + 0.2))
    assert "Excluded `q` (constant)" in " ".join(load_dataset(sales_table, TableSettings()).notes)
