"""Tests for the notes that `load_dataset` returns."""

import numpy as np
import pandas as pd

from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.settings import TableSettings


def test_load_dataset_returns_only_summary_for_clean_table(sales_table, stone_table):
    classification_table = stone_table.assign(width=stone_table.length / 2)[["width", *stone_table]]
    for frame in (sales_table, classification_table):
        (summary,) = load_dataset(frame, TableSettings()).notes
        assert "rows to train" in summary


def test_load_dataset_reports_count_of_truncated_notes():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 41))).add_prefix("x")
    for index in range(40):
        frame.iloc[index, index] = np.nan
    notes = load_dataset(frame, TableSettings()).notes
    shown_count = sum("is missing" in note for note in notes)
    assert shown_count < 40
    assert any(f"{40 - shown_count} more" in note for note in notes)


def test_load_dataset_suggests_group_setting_for_repeated_ids(sales_table):
    sales_table.insert(0, "patient_id", sales_table.index // 10)
    assert "pass it as --group" in load_dataset(sales_table, TableSettings()).notes[0]


def test_load_dataset_reports_leaking_input(sales_table):
    regression_table = sales_table.assign(tax=np.exp(sales_table.sales / 10))
    high_mask = sales_table.sales > 25
    classification_table = sales_table.assign(
        sales=np.where(high_mask, "high", "low"), tax=np.where(high_mask, "due", "no")
    )
    for frame in (regression_table, classification_table):
        notes = load_dataset(frame, TableSettings(target="sales")).notes
        (leakage_note,) = [note for note in notes if "leakage" in note]
        assert leakage_note.startswith("`tax` alone predicts the target")
