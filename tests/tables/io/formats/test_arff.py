"""Tests for ARFF files."""

from pathlib import Path

import numpy as np
import pytest

import bp_torch as bp


def write_arff(attributes, rows):
    lines = ["@relation test", *(f"@attribute {attribute}" for attribute in attributes), "@data", *rows]
    Path("table.arff").write_text("\n".join(lines))
    return "table.arff"


def test_load_dataset_reads_arff_like_equivalent_csv(stone_table, load_file):
    stone_table.loc[4, "mass"] = np.nan
    stone_table["kind"] = stone_table.kind.replace("flint", "gray, flint")
    stone_table.to_csv("table.csv", index=False)
    header = (
        "% pebbles\n@RELATION stones\n@attribute length REAL\n@attribute 'mass' numeric\n"
        "@attribute kind {chalk, 'gray, flint', slate}\n\n@data\n% first\n"
    )
    body = stone_table.to_csv(index=False, header=False, na_rep="?", quotechar="'")
    Path("table.arff").write_text(header + body.replace("slate\n", "slate % checked\n"))
    actual, expected = load_file("table.arff"), load_file("table.csv")
    assert actual.classes == expected.classes
    assert actual.schema.columns == expected.schema.columns
    np.testing.assert_array_equal(actual.train.inputs, expected.train.inputs)


@pytest.mark.parametrize(
    "row", ["1.5\t?\t'a b'", "1.5 ?  'a b'", "1.5, ?\t'a b'", "1.5,,a b", "1.5,?,'a b',", "1.5 ? 'a b' {2} % note"]
)
def test_read_table_splits_arff_row(row, read_file):
    frame = read_file(write_arff(["x real", "y real", "z string"], [row, "2,3,c"])).frame
    assert frame.fillna(0).to_dict("list") == {"x": [1.5, 2], "y": [0, 3], "z": ["a b", "c"]}


def test_read_table_does_not_parse_quoted_braces_as_instance_weight(read_file):
    table = read_file(write_arff(["x real", "z string"], ["1,'a {2}'", "2,'{3}'"]))
    assert table.frame.z.tolist() == ["a {2}", "{3}"]
    assert table.row_weights is None


@pytest.mark.parametrize("row", ["1", "1,2,3", "1,2,{-1}"])
def test_read_table_rejects_arff_row_of_wrong_width(row, read_file):
    with pytest.raises(bp.InputError, match=r"line 6: \d cells, expected 2"):
        read_file(write_arff(["x real", "y real"], ["1,2", row]))


@pytest.mark.parametrize(
    ("date_format", "cell", "expected"),
    [
        ('"yy-MM-dd"', "24-09-19", "2024-09-19"),
        ("MM/dd/yy", "01/02/55", "1955-01-02"),
        ("yyyyMMdd % compact", "20240102", "2024-01-02"),
        ("\"d MMM yyyy 'at' h:mm a\"", "'2 Jan 2024 at 1:30 PM'", "2024-01-02 13:30:00"),
        ("", "2024-01-02T03:04:05", "2024-01-02T03:04:05"),
        ("HH:mm", "13:30", "13:30"),
        ("yyyy", "2024", 2024),
    ],
)
def test_read_table_uses_declared_date_format(date_format, cell, expected, read_file):
    frame = read_file(write_arff([f"day date {date_format}", "y real"], [f"{cell},1", "?,2"])).frame
    assert frame.day.iloc[0] == expected


def test_read_table_rejects_date_in_another_format(read_file):
    with pytest.raises(bp.InputError, match="line 5, column `day`: `31/01/24`"):
        read_file(write_arff(["day date yy-MM-dd", "y real"], ["31/01/24,1"]))


def test_train_uses_instance_weights():
    rows = [f"{index / 50},{cells}" for index in range(50) for cells in ("0.5", "10.5,{9}")]
    run = bp.train(write_arff(["x real", "y real"], rows), task="regress", optimizer="lm", hidden=1, epochs=20)
    assert bp.predict(run.model, {"x": 0.5}).prediction[0] == pytest.approx(9.5, abs=0.5)


def test_instance_weights_follow_sorted_and_dropped_rows(load_file):
    rows = [f"2024-01-{day:02},{'?' if day == 9 else day + 0.5},{{{day + 0.5}}}" for day in range(30, 0, -1)]
    dataset = load_file(write_arff(["day date yyyy-MM-dd", "y real"], rows))
    targets = dataset.train.targets.flatten()
    assert dataset.is_ordered
    np.testing.assert_allclose(dataset.sample_weights, targets / targets.mean(), rtol=1e-6)


def test_predict_carries_nominal_values_that_resemble_formulas(run_cli):
    path = write_arff(["rh {+ve,-ve}", "y real"], ["+ve,1.5", "-ve,2.5", "+ve,1.25"])
    bp.train(path, optimizer="adam", epochs=1, out="run")
    status, output, _ = run_cli("predict", "run", path, "--carry", "all")
    assert status == 0
    assert output.splitlines()[2].startswith("'-ve,2.5,")
