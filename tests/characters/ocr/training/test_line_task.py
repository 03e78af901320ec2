"""Tests of fine-tuning the text recognizer on a directory of lines, and of scoring it."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

import bp_torch as bp
from bp_torch.characters.ocr.training import line_task
from bp_torch.characters.ocr.training.evaluation import evaluate_lines


@pytest.fixture
def write_lines(render_line):
    """A function that writes an image of each text, and labels.csv with `extra_rows` appended."""

    def write_directory(name, texts, extra_rows=()):
        directory = Path(name)
        directory.mkdir()
        for index, text in enumerate(texts):
            render_line(text).save(directory / f"{index}.png")
        rows = ["file,text", *(f"{index}.png,{text}" for index, text in enumerate(texts)), *extra_rows]
        (directory / "labels.csv").write_text("\n".join(rows))
        return directory

    return write_directory


def test_finetuning_learns_a_new_letter_and_resumes(run_cli, write_lines, render_line, monkeypatch):
    # These make 20 small batches enough.
    monkeypatch.setattr("bp_torch.training.synthetic.WARMUP_STEPS", 1)
    for name, line_count in (("USER", 3), ("LETTER", 1), ("NUMBER", 1)):
        monkeypatch.setattr(line_task, f"{name}_LINES_PER_BATCH", line_count)
    write_lines("lines", ["X1", "2X", "3X", "X5"], ["missing.png,1"])
    write_lines("test", ["X7", "4X"])
    arguments = ["lines", "--finetune", "text-recognizer", "--test", "test"]
    _, _, stderr = run_cli("train", *arguments, "--epochs", 1, "--out", "run")
    assert "New characters: X" in stderr
    assert "missing.png does not exist" in stderr

    run = bp.train(resume="run", epochs=2)

    metrics = json.loads(Path("run/metrics.json").read_bytes())
    assert (metrics["base_test_accuracy"], metrics["test_accuracy"]) == (0, 1)
    assert (metrics["base_test_character_error"], metrics["test_character_error"]) == (0.5, 0)
    assert pd.read_csv("run/history.csv")["test_accuracy"].iloc[-1] == 1
    assert "Before fine-tuning: line accuracy 0.0%" in str(run)
    images = [render_line("X"), render_line("0985")]
    assert bp.read(images, "run")["text"].tolist() == ["X", "0985"]


def test_finetuning_on_correctly_read_lines_splits_off_20_percent_and_does_not_diverge(write_lines):
    directory = write_lines("lines", ["12", "34", "56", "78", "90"])
    run = bp.train(directory, finetune="text-recognizer", epochs=1)
    assert run.history.stopped == "epochs"
    assert (run.metrics["train_samples"], run.metrics["test_samples"], run.metrics["test_accuracy"]) == (4, 1, 1)
    assert not torch.equal(run.model.output.weight, bp.load_pretrained("text-recognizer").output.weight)


def test_train_numbers_starts_from_the_base_model(monkeypatch):
    monkeypatch.setattr("bp_torch.characters.ocr.training.trainer.TEST_SAMPLE_COUNT", 20)
    assert bp.train("numbers", finetune="text-recognizer", epochs=1).metrics["test_accuracy"] > 0.5


def test_evaluate_lines_counts_unreadable_images_as_wrong(write_lines):
    directory = write_lines("lines", ["007", "4W"], ["corrupt.png,12", "missing.png,345"])
    (directory / "corrupt.png").write_text("not an image")
    load_errors = []

    result = evaluate_lines(bp.Reader.shipped(), directory, load_errors)

    expected = {"test_accuracy": 0.25, "test_character_error": 0.6, "test_samples": 4, "test_unreadable": 2}
    assert result.metrics == expected
    assert result.tables["misclassified"]["actual"].tolist() == ["4W", "12", "345"]
    assert len(load_errors) == 2
