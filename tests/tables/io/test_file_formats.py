"""Tests for legacy encodings, the detection of formats, and what all formats have in common."""

import io
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch

import bp_torch as bp
from bp_torch.io.migrations import LOADER_OPTIONS
from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.settings import TableSettings
from bp_torch.training.checkpoint import load_checkpoint, save_checkpoint

# The names of two inputs and of the target, followed by three class labels.
TEXT_BY_ENCODING = {
    "cp1250": "délka šířka třída červená žlutá zelená",
    "cp1251": "длина ширина сорт белый красный синий",
    "koi8-r": "длина ширина сорт белый красный синий",
    "cp1252": "Länge Größe Güte grün weiß mäßig",
    "cp1254": "uzunluk ağırlık sınıf kırmızı yeşil beyaz",
    "shift_jis": "長さ 重さ 種類 あかい しろい 青色",
    "euc_kr": "온도 습도 상태 정상 불량 주의",
    "big5": "長度 重量 種類 紅色 藍色 黃色",
    "gbk": "长度 重量 种类 红色 蓝色 黄色",
}


def load_file(path, **settings):
    return load_dataset(path, TableSettings(**settings))


@pytest.mark.parametrize("encoding", TEXT_BY_ENCODING)
def test_load_dataset_detects_and_reports_legacy_encoding(encoding, stone_table):
    tokens = TEXT_BY_ENCODING[encoding].split()
    column_names, labels = tokens[:3], tokens[3:]
    frame = stone_table.assign(kind=labels * 20).set_axis(column_names, axis=1)
    frame.to_csv("table.csv", index=False, encoding=encoding)
    dataset = load_file("table.csv")
    assert dataset.classes == sorted(labels)
    assert dataset.schema.column_names == tuple(column_names)
    assert any("Detected the encoding" in note for note in dataset.notes)


def test_encoding_setting_overrides_detection(stone_table):
    stone_table.assign(kind=["빨강", "파랑", "노랑"] * 20).to_csv("table.csv", index=False, encoding="euc_kr")
    assert load_file("table.csv", encoding="euc_kr").classes == ["노랑", "빨강", "파랑"]


def test_load_dataset_decodes_few_accents_as_a_common_encoding(stone_table):
    stone_table.assign(kind=["café", "thé"] * 30).to_csv("table.csv", index=False, encoding="cp1252")
    assert load_file("table.csv").classes == ["café", "thé"]


@pytest.mark.parametrize("encoding", TEXT_BY_ENCODING)
def test_load_table_decodes_short_file_like_the_training_file(encoding, stone_table):
    tokens = TEXT_BY_ENCODING[encoding].split()
    frame = stone_table.assign(kind=tokens[3:] * 20).set_axis(tokens[:3], axis=1)
    frame.to_csv("table.csv", index=False, encoding=encoding)
    schema = load_file("table.csv").schema
    for new_encoding in (encoding, "utf-8"):
        frame.iloc[:1, :2].to_csv("new.csv", index=False, encoding=new_encoding)
        assert list(load_table("new.csv", TableSettings(), schema).frame) == tokens[:2]


def test_load_table_detects_rare_encoding_for_older_model(stone_table):
    frame = stone_table.assign(kind=["ขาว", "แดง", "เขียว"] * 20).set_axis(["ความยาว", "น้ำหนัก", "ชนิด"], axis=1)
    frame.to_csv("table.csv", index=False, encoding="cp874")
    schema = replace(load_file(frame).schema, encoding=None)
    assert list(load_table("table.csv", TableSettings(), schema).frame) == list(frame)


WRITERS = {
    "table.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "table.npy": lambda frame, path: np.save(path, frame.to_numpy()),
    "table.mat": lambda frame, path: scipy.io.savemat(path, {"P": frame.values[:, :3].T, "T": frame.values[:, 3:].T}),
}


@pytest.mark.parametrize("filename", WRITERS)
def test_format_works_for_train_test_predict_and_study(filename, linear_table, run_cli):
    WRITERS[filename](linear_table, filename)
    actual, expected = load_file(filename), load_file(linear_table)
    torch.testing.assert_close((actual.train, actual.test), (expected.train, expected.test))

    assert run_cli("train", filename, "--test", filename, "--optimizer", "adam", "--epochs", 2, "--out", "run")[0] == 0
    status, output, _ = run_cli("predict", "run", filename, "--carry", "all")
    assert status == 0
    assert pd.read_csv(io.StringIO(output)).iloc[:, :4].to_numpy().tolist() == linear_table.to_numpy().tolist()
    assert run_cli("study", filename, "--hidden", 2, 3, "--epochs", 2, "--seeds", 1, "--out", "study")[0] == 0


@pytest.mark.parametrize("filename", WRITERS)
def test_load_dataset_rejects_truncated_file(filename, linear_table):
    WRITERS[filename](linear_table, filename)
    Path(filename).write_bytes(Path(filename).read_bytes()[:2000])
    with pytest.raises(bp.InputError, match=r"corrupt|cannot be read"):
        load_file(filename)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 2 1\n0 1\n1\n1 1\n0\n", "FANN"),
        ("<html><table><tr><td>1</td></tr></table></html>", "HTML"),
        ("# Created by Octave 9\n# name: x\n 1 2\n# name: y\n 3 4\n", "Octave"),
    ],
)
def test_load_dataset_names_unsupported_text_format(text, message):
    Path("table.xls").write_text(text)
    with pytest.raises(bp.InputError, match=message):
        load_file("table.xls")


@pytest.mark.parametrize("filename", ["table.xls", "table.mat"])
@pytest.mark.parametrize("first_line", ["2 2 1", "PAR1 PAR2 y", "MATLAB R y"])
def test_load_dataset_reads_text_that_resembles_another_format(filename, first_line):
    Path(filename).write_text(f"{first_line}\n0 1 5\n1 1 6\n3 2 7\n4 0 8\n")
    assert len(load_file(filename, header=True).train.inputs) == 4


def test_resume_parses_the_table_as_its_release_did(stone_table, monkeypatch):
    stone_table.assign(mass=stone_table.mass.map("CHF {}".format)).to_csv("table.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setitem(LOADER_OPTIONS, 3, LOADER_OPTIONS[2])
        bp.train("table.csv", optimizer="adam", epochs=2, out="run")
    history, metadata = load_checkpoint("run/checkpoint.safetensors")
    save_checkpoint(history, "run/checkpoint.safetensors", metadata | {"loader_version": 2})
    assert bp.train(resume="run", epochs=3).model.metadata.schema.input_names == ["length"]
    assert load_file("table.csv").schema.input_names == ["length", "mass"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require file names to be Unicode")
@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".npy", ".mat"])
def test_predict_accepts_file_name_that_is_not_utf8(suffix, linear_table):
    WRITERS[f"table{suffix}"](linear_table, f"table{suffix}")
    path = shutil.copy(f"table{suffix}", os.fsdecode(b"caf\xe9") + suffix)
    run = bp.train(path, optimizer="adam", epochs=1)
    assert bp.predict(run.model, [path, path]).file[0] == path
