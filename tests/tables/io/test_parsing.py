"""Tests for the parsing of delimited text, from the file to the task."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bp_torch as bp
from bp_torch.api import load_task
from bp_torch.tables.io import limits


def load_content(content, **settings):
    """Write text or bytes to a file, and load it as a task."""
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_task("table.csv", settings)


def to_csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def to_workbook(frame):
    """Return a workbook whose second sheet has the frame, offset from the top left cell."""
    with pd.ExcelWriter(buffer := io.BytesIO()) as writer:
        pd.DataFrame({"about": ["pebbles"]}).to_excel(writer, sheet_name="notes")
        frame.to_excel(writer, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


def format_column(frame, column, formatter):
    return frame.assign(**{column: frame[column].map(formatter)})


def format_german_number(value):
    return f"{value:_.2f}".replace(".", ",").replace("_", ".")


SERIALIZERS = {
    "semicolons and decimal commas": lambda frame: to_csv(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: to_csv(frame, decimal=","),
    "tabs in UTF-16": lambda frame: to_csv(frame, sep="\t").encode("utf-16"),
    "pipes": lambda frame: to_csv(frame, sep="|"),
    "aligned": lambda frame: frame.to_string(index=False),
    "aligned decimal commas": lambda frame: frame.to_string(index=False, decimal=","),
    "byte-order mark and CRLF": lambda frame: to_csv(frame, lineterminator="\r\n").encode("utf-8-sig"),
    "CR": lambda frame: to_csv(frame, lineterminator="\r"),
    "all quoted": lambda frame: to_csv(frame, quoting=1),
    "spaces": lambda frame: to_csv(frame).replace(",", " , "),
    "Excel separator directive": lambda frame: "sep=;\n" + to_csv(frame, sep=";"),
    "title": lambda frame: "Pebbles, from the beach\n\n,,\n" + to_csv(frame).replace("flint\n", "flint\n,,\n\n"),
    "comments": lambda frame: "# made by hand, twice\n# sizes in cm\n" + to_csv(frame),
    "units": lambda frame: to_csv(frame).replace("kind\n", "kind\ncm,g,\n"),
    "no header": lambda frame: to_csv(frame, header=False),
    "title and no header": lambda frame: "Pebbles\n" + to_csv(frame, header=False),
    "numbered header": lambda frame: to_csv(frame, header=["0", "1", "kind"]),
    "trailing separators": lambda frame: to_csv(frame).replace("\n", ",,\n"),
    "index": lambda frame: frame.to_csv(),
    "R row names": lambda frame: frame.to_csv(index_label=False),
    "repeated header": lambda frame: to_csv(frame[:30]) + to_csv(frame[30:]),
    "total and note": lambda frame: to_csv(frame) + "Total,66000,\n\nSource: our own\n",
    "thousands": lambda frame: to_csv(format_column(frame, "mass", "{:,.2f}".format)),
    "German thousands": lambda frame: to_csv(format_column(frame, "mass", format_german_number), sep=";", decimal=","),
    "currency": lambda frame: to_csv(format_column(frame, "mass", "${:.2f}".format)),
    "percent": lambda frame: to_csv(format_column(frame, "length", lambda value: f"{100 * value:.0f} %")),
    "exponents": lambda frame: to_csv(format_column(frame, "mass", "{:.6E}".format)),
    "label variants": lambda frame: to_csv(frame).replace("flint", " FLINT", 2).replace("slate", "Slate.\xa0", 3),
    "workbook": to_workbook,
}


@pytest.mark.parametrize("variant", SERIALIZERS)
def test_load_task_reads_format_variant_like_plain_csv(variant, stone_table):
    expected = load_content(to_csv(stone_table))
    actual = load_content(SERIALIZERS[variant](stone_table))
    assert expected.classes == ["chalk", "flint", "slate"]
    assert actual.classes == expected.classes
    torch.testing.assert_close((actual.train, actual.test), (expected.train, expected.test))


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("gbk", ["白垩", "燧石", "板岩"]),
        ("utf-8", ["白垩", "Ærø", "🪨"]),
        ("cp1252", ["Kreide", "Größe", "schön"]),
        ("cp1252", ["craie", "silex taillé", "gneiss"]),
        ("utf-16", ["a b", "é", "石"]),
    ],
)
def test_load_task_decodes_non_ascii_labels(encoding, labels, stone_table):
    stone_table["kind"] = labels * 20
    assert load_content(to_csv(stone_table).encode(encoding)).classes == sorted(labels)


@pytest.mark.parametrize(
    ("labels", "expected_classes"),
    [
        (["a", "A", "a", "b"], ["A", "a", "b"]),
        (["AaBb", "aabb", "aabb", "AABB"], ["AABB", "AaBb", "aabb"]),
        (["1", "2.0", "2", "3"], [1, 2, 3]),
        (["01", "1", "01", "001"], ["001", "01", "1"]),
        (["NA", "EU", "None", "-"], ["-", "EU", "NA", "None"]),
        (["Polish", "polish"] * 2, ["Polish", "polish"]),
        (["0", "1", "O", "I"], ["0", "1", "I", "O"]),
    ],
)
def test_load_task_does_not_merge_distinct_labels(labels, expected_classes, stone_table):
    assert load_content(to_csv(stone_table.assign(kind=labels * 15))).classes == expected_classes


def test_load_task_reports_missing_values_and_imputes_mean(stone_table):
    frame = stone_table.astype(object)
    frame.loc[3, "mass"] = "?"
    frame.loc[5, "length"] = ""
    frame.loc[8, "kind"] = ""
    frame.loc[9, "kind"] = "?"
    task = load_content(to_csv(frame))
    notes = " ".join(task.notes)
    assert "Dropped lines 10, 11" in notes
    assert "`mass` is missing on line 5" in notes
    torch.testing.assert_close(task.scaling["input_mean"], task.full_data.samples.inputs.nanmean(0))


def test_load_task_excludes_uninformative_columns(stone_table):
    extra_columns = {
        "id": range(60),
        "batch": 7,
        "note": [f"seen {index}" for index in range(60)],
        "day": "2024-01-02",
        "site": ["n", "s"] * 30,
        "blank": "",
    }
    task = load_content(to_csv(pd.DataFrame(extra_columns).join(stone_table)), ignore=["mass"])
    assert task.schema.input_names == ["site", "length"]
    for name in extra_columns:
        assert f"`{name}`" in " ".join(task.notes)


def test_load_task_keeps_day_counter_as_regression_input():
    frame = pd.DataFrame({"day": range(50), "rain": [0, 1] * 25, "height": np.arange(50) * 1.5})
    task = load_content(to_csv(frame), split="ordered")
    assert task.classes is None
    assert task.test.inputs[:, 0].tolist() == list(range(40, 50))


def test_load_task_parses_units_postal_codes_and_kept_counter(stone_table):
    extra_columns = {"hours": range(60), "zip": ["02134", "10001", "94110"] * 20}
    frame = pd.DataFrame(extra_columns).join(format_column(stone_table, "mass", "{} g".format))
    columns = load_content(to_csv(frame), keep="hours").schema.columns
    assert [len(getattr(column, "categories", ())) for column in columns] == [0, 3, 0, 0]


@pytest.mark.parametrize("header", ["color,size,buy\n", ""])
def test_header_detection_in_text_only_table(header):
    rows = "red,small,yes\nblue,large,no\nred,large,no\nblue,small,yes\n" * 3
    assert len(load_content(header + rows).train.inputs) == 12


@pytest.mark.parametrize("header", ["4000,3998,3996,kind", "400,402,404,protein", "1990,2000,2010,2020", "0,1,2,3"])
def test_header_detection_with_numeric_column_names(header):
    values = np.random.default_rng(0).random((12, 4)).round(3).astype(object)
    if header.endswith("kind"):
        values[:, 3] = ["a", "b"] * 6
    assert len(load_content(to_csv(pd.DataFrame(values), header=header.split(","))).train.inputs) == 12


@pytest.mark.parametrize("categories", [["18 to 24", "25 to 34"], ["Action|Comedy", "Drama|War"]])
@pytest.mark.parametrize("header", ["group,sex,buy\n", ""])
def test_separator_detection_ignores_other_separators_within_cells(categories, header):
    first, second = categories
    task = load_content(header + f"{first},M,yes\n{second},F,no\n{first},F,no\n{second},M,yes\n" * 4)
    assert task.classes == ["no", "yes"]
    assert list(task.schema.columns[0].categories) == categories


@pytest.mark.parametrize(("decimal", "expected"), [(",", 1.25), (".", 1250)])
def test_decimal_setting_resolves_ambiguous_numbers(decimal, expected):
    text = "a\tb\n" + "".join(f"{index},250\t{'xy'[index % 2]}\n" for index in range(1, 9))
    assert load_content(text, decimal=decimal).train.inputs[0].item() == expected


@pytest.mark.parametrize(
    ("corrupt_lines", "message"),
    [
        (lambda lines: lines[:1], "no rows"),
        (lambda lines: [], "is empty"),
        (
            lambda lines: [line for line in lines if "chalk" not in line and "slate" not in line],
            "`kind` has one class, `flint`",
        ),
        (lambda lines: [*lines[:9], "", "3.4x,1,flint", *lines[9:]], r"line 11, column `length`: `3.4x`"),
        (lambda lines: [*lines[:3], '3,1,"fl\nint"', "3,inf,flint", *lines[3:]], r"line 6, column `mass`: `inf`"),
        (lambda lines: [*lines[:9], "3,4,1200,flint", *lines[9:]], "line 10: 4 cells"),
        (lambda lines: [*lines[:9], "3,4,1,200,flint", *lines[9:]], "line 10: 5 cells"),
        (lambda lines: [*lines[:9], "1200,flint", *lines[9:]], "line 10: 2 cells"),
        (lambda lines: [*lines[:9], '3,1,"flint', *lines[9:]], "quotation"),
        (
            lambda lines: ["a\tb", *(f"{index},250\t{'xy'[index % 2]}" for index in range(1, 30))],
            "line 2, column `a`: 1,250 could have a decimal mark.*--decimal",
        ),
        (lambda lines: [line.split(",")[0] for line in lines], "needs an input column"),
    ],
)
def test_load_task_reports_cause_and_location_of_error(corrupt_lines, message, stone_table):
    lines = corrupt_lines(to_csv(stone_table).splitlines())
    with pytest.raises(bp.InputError, match=message):
        load_content("\n".join(lines))


def test_load_task_rejects_binary_file():
    with pytest.raises(bp.InputError, match=r"not a table|not text"):
        load_content(bytes(range(256)) * 8)


def test_load_task_enforces_column_limit():
    with pytest.raises(bp.InputError, match="over the limit of 20,000 columns"):
        load_content("1," * 30_000)


def test_load_task_enforces_file_size_limit(stone_table, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 100)
    with pytest.raises(bp.InputError, match="over the limit"):
        load_content(to_csv(stone_table))
