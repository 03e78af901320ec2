"""Tests for Parquet, .npy and .mat files."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import bp_torch as bp
from bp_torch.tables.io import limits

INPUTS = np.random.default_rng(0).random((30, 3))
TARGETS = INPUTS.sum(1, keepdims=True)


def write_mat(variables, **options):
    scipy.io.savemat("table.mat", variables, **options)
    return "table.mat"


def test_parquet_keeps_named_index_and_cell_types(read_file):
    columns = {"price": [Decimal("1.375")], "run": [pd.Timedelta(minutes=2)], "count": pd.array([None], "Int64")}
    pd.DataFrame(columns, pd.to_datetime(["2024-01-02"]).rename("day")).to_parquet("table.parquet")
    table = read_file("table.parquet")
    assert table.frame.day.tolist() == [pd.Timestamp("2024-01-02")]
    np.testing.assert_array_equal([table.parse_numbers(name).values[0] for name in columns], [1.375, 120, np.nan])


def test_parquet_list_column_is_rejected_unless_ignored(stone_table, load_file):
    stone_table.assign(vector=[[1, 2]] * 60).to_parquet("table.parquet")
    with pytest.raises(bp.InputError, match="`vector` has lists"):
        load_file("table.parquet")
    assert load_file("table.parquet", ignore=("vector",)).schema.targets == ("kind",)


@pytest.mark.parametrize("cells", [[0] * 100_000, ["a" * 1000] * 1000], ids=["many rows", "repeated string"])
def test_parquet_enforces_decoded_size_limit(cells, read_file, monkeypatch):
    pd.DataFrame({"x": cells}).to_parquet("table.parquet")
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    with pytest.raises(bp.InputError, match=r"(expands|decompresses) to.*over the limit"):
        read_file("table.parquet")


def test_npy_structured_array_has_named_columns(read_file):
    np.save("table.npy", np.array([(1.5, 2, b"a")], [("x", ">f2"), ("n", ">i4"), ("kind", "S3")]))
    assert read_file("table.npy").frame.to_dict("list") == {"x": [1.5], "n": [2], "kind": ["a"]}


@pytest.mark.parametrize(("input_count", "expected_shape"), [(1, (3, 1)), (3, (1, 3))])
def test_npy_vector_is_shaped_for_the_model(input_count, expected_shape, load_file, read_file):
    schema = load_file(np.hstack([INPUTS[:, :input_count], TARGETS])).schema
    np.save("table.npy", INPUTS[0])
    assert read_file("table.npy", schema).frame.shape == expected_shape


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, None]]), "pickled objects"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.zeros((2, 2), complex), "complex128"),
        (np.zeros((1, 20_001)), "limit of 20,000 columns"),
    ],
)
def test_npy_rejects_array_that_is_not_a_table(array, message, read_file):
    np.save("table.npy", array)
    with pytest.raises(bp.InputError, match=message):
        read_file("table.npy")


def test_npy_rejects_declared_shape_beyond_the_file(read_file):
    with Path("table.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 5)})
    with pytest.raises(bp.InputError, match="corrupt"):
        read_file("table.npy")


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"P": INPUTS.T, "T": TARGETS.T}, {"format": "4"}),
        ({"T": TARGETS, "X": INPUTS, "rate": 0.1, "about": "a trial"}, {"do_compression": True}),
        ({"age": TARGETS.T, "spectra": INPUTS}, {}),
        ({"data": np.hstack([INPUTS, TARGETS])}, {}),
        ({"data": {"y": TARGETS, "X": scipy.sparse.csc_array(INPUTS)}}, {}),
    ],
)
def test_mat_variables_are_joined_with_the_target_last(variables, options, read_file):
    np.testing.assert_array_equal(read_file(write_mat(variables, **options)).frame, np.hstack([INPUTS, TARGETS]))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array(["flint", "slate"] * 15, object), ["flint", "slate"]),
        (np.array(["ore", "slate"] * 15), ["ore", "slate"]),
        (np.tile(np.eye(3), 10), [1, 2, 3]),
    ],
    ids=["cell array", "character matrix", "one-hot"],
)
def test_mat_labels_are_classes(labels, expected, load_file):
    dataset = load_file(write_mat({"P": INPUTS.T, "T": labels}))
    assert dataset.classes == expected
    assert dataset.schema.input_names == ["P_row1", "P_row2", "P_row3"]


def test_mat_target_matrix_gives_several_targets(load_file):
    assert load_file(write_mat({"P": INPUTS.T, "T": INPUTS.T[:2] ** 2})).schema.targets == ("T_row1", "T_row2")


@pytest.mark.parametrize("sample_count", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("name", ["P", "P_new"])
@pytest.mark.parametrize("orient", [np.transpose, np.asarray])
def test_mat_for_inference_has_the_training_orientation(sample_count, name, orient, load_file, read_file):
    schema = load_file(write_mat({"P": orient(INPUTS), "T": orient(TARGETS)})).schema
    table = read_file(write_mat({name: orient(INPUTS[:sample_count])}), schema)
    np.testing.assert_array_equal(table.frame[schema.input_names], INPUTS[:sample_count])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"X": INPUTS, "y": TARGETS, "X_test": INPUTS[:9]}, "sample counts.*--sheet"),
        ({"X": INPUTS, "X_test": INPUTS[:9]}, "sample counts.*--sheet"),
        ({"X": INPUTS.T}, "its rows or its columns"),
        ({"X": INPUTS * 1j}, "no real 2-D matrix"),
    ],
)
def test_mat_rejects_ambiguous_variables(variables, message, read_file):
    with pytest.raises(bp.InputError, match=message):
        read_file(write_mat(variables))


def test_sheet_setting_selects_mat_variables(read_file):
    path = write_mat({"X": INPUTS, "y": TARGETS, "X_test": INPUTS[:9]})
    assert list(read_file(path, sheet="X,y").frame) == ["X_col1", "X_col2", "X_col3", "y"]


def test_mat_rejects_version_7_3(read_file):
    Path("table.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400))
    with pytest.raises(bp.InputError, match="save -v7"):
        read_file("table.mat")


@pytest.mark.parametrize("value", [{"X": np.zeros((1000, 100))}, scipy.sparse.csc_array((1000, 100))])
def test_mat_enforces_declared_size_limit_before_loading(value, read_file, monkeypatch):
    path = write_mat({"data": value}, do_compression=True)
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    monkeypatch.setattr(scipy.io, "loadmat", None)
    with pytest.raises(bp.InputError, match=r"(expands|decompresses) to.*over the limit"):
        read_file(path)
