"""Tests for .xlsx, .xls and .ods workbooks."""

import re
import zipfile
from datetime import time, timedelta
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt

import bp_torch as bp
from bp_torch.tables.io import limits


def write_xlsx(rows, merged_ranges=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for merged_range in merged_ranges:
        workbook.active.merge_cells(merged_range)
    workbook.save("table.xlsx")
    return "table.xlsx"


def write_ods(rows):
    """Write a sheet whose cells are given as the attributes of their XML elements."""
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table")
    )
    body = ""
    for row in rows:
        cells = "".join(f"<table:table-cell {attributes}/>" for attributes in row)
        body += f"<table:table-row>{cells}</table:table-row>"
    with zipfile.ZipFile("table.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {namespaces}><table:table table:name="data">{body}</table:table>'
            "</office:document-content>",
        )
    return "table.ods"


def format_ods_number(value):
    return f'office:value-type="float" office:value="{value}"'


def format_ods_time(value):
    return f'office:value-type="time" office:time-value="{value}"'


def test_sheet_setting_accepts_name_or_number(stone_table, sales_table, load_file):
    with pd.ExcelWriter("table.xlsx") as writer:
        stone_table.to_excel(writer, sheet_name="stones", index=False)
        sales_table.to_excel(writer, sheet_name="shop", index=False)
    assert load_file("table.xlsx").schema.targets == ("sales",)
    for sheet in ("stones", 1):
        assert load_file("table.xlsx", sheet=sheet).schema.targets == ("kind",)
    with pytest.raises(bp.InputError, match=r"stones.*shop"):
        load_file("table.xlsx", sheet="rocks")


def test_load_dataset_rejects_formula_without_cached_value(stone_table, load_file):
    stone_table.to_excel("table.xlsx", index=False)
    workbook = openpyxl.load_workbook("table.xlsx")
    workbook.active["B5"] = "=A5*100"
    workbook.save("table.xlsx")
    with pytest.raises(bp.InputError, match="B5"):
        load_file("table.xlsx")


def test_read_table_rejects_formula_with_prefixed_tags(read_file):
    with zipfile.ZipFile(write_xlsx([["a", "b"], [1, "=A2"]])) as source, zipfile.ZipFile("new.xlsx", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if "worksheets/" in name:
                content = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", content).replace(b"xmlns=", b"xmlns:x=")
            target.writestr(name, content)
    with pytest.raises(bp.InputError, match="`B2` were never calculated"):
        read_file("new.xlsx")


def write_formulas(formulas):
    """Write a table with XlsxWriter, and a formula for each (reference, result). Its default result is 0."""
    with xlsxwriter.Workbook("table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["site", "x", "y"], ["n", 1, 2], ["s", 5, 4], ["n", 3, 1], ["Total"]]):
            sheet.write_row(index, 0, row)
        for reference, result in formulas:
            sheet.write_formula(reference, "=C2-2", value=result)
    return "table.xlsx"


def test_read_table_rejects_formulas_stored_as_zero(read_file):
    with pytest.raises(bp.InputError, match="`B2`, `B3` were never calculated"):
        read_file(write_formulas([("B2", 0), ("B3", 0)]))


@pytest.mark.parametrize(("formulas", "expected"), [([("B2", 0), ("B3", 7)], [0, 7, 3]), ([("B5", 0)], [1, 5, 3])])
def test_read_table_accepts_calculated_zero_and_uncalculated_total(formulas, expected, read_file):
    assert read_file(write_formulas(formulas)).frame.x.tolist() == expected


@pytest.mark.parametrize("settings", [{}, {"decimal": ","}])
def test_typed_numbers_do_not_depend_on_decimal_mark(settings, read_file):
    rows = [[None, "size", "mixed", "label"], [None, 1.375, 2.125, "1,2"], [None, 3, "1,5", 1.375]]
    table = read_file(write_xlsx(rows), **settings)
    assert table.parse_numbers("size").values.tolist() == [1.375, 3]
    assert table.parse_numbers("mixed").values.tolist() == [2.125, 1.5]
    assert table.parse_labels("label").tolist() == ["1,2", "1.375"]


def test_typed_numbers_in_dataframe_do_not_depend_on_decimal_mark(read_file):
    assert read_file(pd.DataFrame({"x": [1.375, "1,5"]})).parse_numbers("x").values.tolist() == [1.375, 1.5]


def test_read_table_fills_merged_rows_but_not_titles_or_blanks(read_file):
    rows = [["Trial"], [], ["dose", "x\nin mm", "y"], [5, 1, 2], [None, 3, 1], [None, 2, 2], [7, 4, 1], [None, 9, 3]]
    frame = read_file(write_xlsx(rows, ["A1:C2", "A4:A5", "A7:A9"])).frame
    assert list(frame) == ["dose", "x in mm", "y"]
    assert frame.dose.fillna(0).to_dict() == {4: 5, 5: 5, 6: 0, 7: 7, 8: 7}


def test_read_table_skips_hidden_sheet_unless_selected(stone_table, sales_table, read_file):
    with pd.ExcelWriter("table.xlsx", engine="openpyxl") as writer:
        stone_table.to_excel(writer, sheet_name="stones", index=False)
        sales_table.to_excel(writer, sheet_name="shop", index=False)
        writer.sheets["shop"].sheet_state = "hidden"
    assert "kind" in read_file("table.xlsx").frame
    assert "hidden sheets `shop`" in read_file("table.xlsx").notes[1]
    assert "sales" in read_file("table.xlsx", sheet="shop").frame


def test_read_table_converts_durations_but_not_times_of_day(read_file):
    rows = [["run", "start", "y"], [timedelta(hours=50), time(9), 1], [timedelta(seconds=1.5), time(17), 2]]
    frame = read_file(write_xlsx(rows)).frame
    assert frame.run.tolist() == [180_000, 1.5]
    assert frame.start.tolist() == ["09:00:00", "17:00:00"]


def test_read_table_keeps_durations_as_text_for_model_trained_on_times(load_file, read_file):
    Path("table.csv").write_text("run,y\n03:00:00,1.5\n05:00:00,2.5\n04:00:00,3.5\n")
    path = write_xlsx([["run"], [timedelta(hours=4)]])
    assert read_file(path, load_file("table.csv").schema).frame.run.tolist() == ["4:00:00"]


def test_read_table_reads_xls(read_file):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data")
    for row_index, cells in enumerate([["x", "y"], [1.375, "a"], [2, "b"]]):
        sheet.write(row_index, 1, cells[0])
        sheet.write(row_index, 2, cells[1])
    sheet.write(0, 0, "dose")
    sheet.write_merge(1, 2, 0, 0, 5)
    workbook.save("table.xls")
    assert read_file("table.xls").frame.to_dict("list") == {"dose": [5, 5], "x": [1.375, 2], "y": ["a", "b"]}


def test_read_table_reads_merged_cells_and_durations_in_ods(read_file):
    merged_cell = format_ods_number(5) + ' table:number-rows-spanned="2"'
    rows = [[merged_cell, format_ods_time("PT30H00M00S")], ["", format_ods_time("PT01H00M00S")]]
    assert read_file(write_ods(rows), header=False).frame.to_numpy().tolist() == [[5, 108_000], [5, 3600]]


def test_read_table_rejects_uncalculated_formula_in_ods(read_file):
    with pytest.raises(bp.InputError, match="`B1` were never calculated"):
        read_file(write_ods([[format_ods_number(1), 'table:formula="of:=[.A1]"']]))


def test_read_table_enforces_decompressed_size_limit(read_file, monkeypatch):
    path = write_xlsx([["a" * 30_000, "b"], [1, 2]])
    monkeypatch.setattr(limits, "MAX_BYTES", 20_000)
    with pytest.raises(bp.InputError, match="decompresses to"):
        read_file(path)


@pytest.mark.parametrize("references", [["XFD1048576"], ["A1", "XFD1048576"]])
def test_read_table_rejects_sheet_with_distant_cell(references, read_file):
    with xlsxwriter.Workbook("table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for reference in references:
            sheet.write(reference, 1)
    with pytest.raises(bp.InputError, match="limit"):
        read_file("table.xlsx")
