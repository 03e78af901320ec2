import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bp_torch as bp


def load_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_text())


def read_visible_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("[!.]*.*")}


def test_train_digits_writes_run_directory(digits_run):
    directory = digits_run.directory
    metrics = load_metrics(directory)
    assert metrics["test_accuracy"] >= 0.98
    assert metrics["engine"] == "numba"
    assert metrics["device"] == "cpu"
    assert metrics["stopped"] == "epochs"
    assert pd.read_csv(directory / "history.csv")["error"].tolist() == pytest.approx(digits_run.history.errors)
    assert {path.stem for path in directory.glob("*.png")} == {"error", "confusion", "misread"}
    assert bp.load(directory).classes == list(range(10))


def test_train_summary_names_loss_and_samples(digits_run):
    expected_text = f"mean cross-entropy is {digits_run.history.error:.4g} on the augmented training samples"
    assert expected_text in str(digits_run)


def test_train_glyphs_reproduces_paper_experiment(run_cli):
    status, stdout, _ = run_cli("train", "glyphs")
    (directory,) = Path("runs/glyphs").iterdir()
    metrics = load_metrics(directory)
    assert status == 0
    assert "Reached the goal" in stdout
    assert str(directory) in stdout
    assert metrics["error"] < 1e-4
    assert metrics["glyphs_read"] == 10
    assert metrics["test_accuracy"] > 0.95
    assert [metrics[name] for name in ("hidden", "lr", "momentum", "batch_size")] == ["30", 1, 0.2, 1]


@pytest.mark.parametrize(
    ("task_name", "figure_name"),
    [("xor", "regions"), ("parity", "weights"), ("symmetry", "weights"), ("sine", "curve"), ("sequence", "recall")],
)
def test_train_reaches_goal_on_toy_tasks(task_name, figure_name):
    run = bp.train(task_name, out="run")
    assert run.history.stopped == "goal"
    assert Path("run", f"{figure_name}.png").exists()
    if task_name == "sine":
        assert run.metrics["test_rmse"] < 0.02
    else:
        assert run.metrics["test_accuracy"] == 1


def test_train_sequence_with_feedback_recalls_sequence():
    digit_grids = (Path(bp.__file__).parent / "characters/datasets/digits.txt").read_text().split("\n\n")
    Path("three.txt").write_text(digit_grids[3])
    run = bp.train("sequence", feedback="elman")
    assert bp.predict(run, "three.txt")["prediction"][0] == "3 1 4 1 5 9 2 6"


def test_train_sequence_without_feedback_misses_goal():
    run = bp.train("sequence", feedback="none")
    assert run.metrics["test_accuracy"] < 1
    assert run.metrics["goal_reached"] is False
    assert "MISSED" in str(run)


@pytest.mark.parametrize(
    ("flags", "expected_sizes"),
    [
        ("--preset listing --epochs 2000", [64, 30, 10]),
        ("--code binary", [64, 30, 4]),
        ("--hidden 0 --init zeros --epochs 200", [64, 10]),
        ("--hidden auto --order interleaved --winners 1", [64, 19, 10]),
        ("--hidden 20x15 --activation tanh,lateral:8 --optimizer adam --epochs 60", [64, 20, 15, 10]),
        ("--optimizer rprop --error rms --reduction sum", [64, 30, 10]),
    ],
)
def test_train_glyphs_with_textbook_variants(flags, expected_sizes, run_cli):
    assert run_cli("train", "glyphs", *flags.split(), "--out", "run")[0] == 0
    assert bp.load("run").net.sizes == expected_sizes
    assert load_metrics("run")["glyphs_read"] >= 9


@pytest.mark.parametrize(("task_name", "dataset_name"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")])
def test_train_loads_idx_files_from_data_directory(task_name, dataset_name, run_cli, monkeypatch):
    def fail_download(*_, **__):
        raise RuntimeError("no network")

    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", fail_download)
    raw_directory = Path("data", dataset_name, "raw")
    status, _, stderr = run_cli("train", task_name)
    assert status == 2
    assert str(raw_directory) in stderr
    assert not Path("runs").exists()

    labels = np.arange(60, dtype=np.uint8) % 10
    images = (255 * (np.arange(784) // 84 == labels[:, None])).astype(np.uint8)
    image_archive = gzip.compress(struct.pack(">4I", 2051, 60, 28, 28) + images.tobytes())
    label_archive = gzip.compress(struct.pack(">2I", 2049, 60) + labels.tobytes())
    for split_name in ("train", "t10k"):
        (raw_directory / f"{split_name}-images-idx3-ubyte.gz").write_bytes(image_archive)
        (raw_directory / f"{split_name}-labels-idx1-ubyte.gz").write_bytes(label_archive)
    assert bp.train(task_name, distort=True, epochs=30, hidden=20).metrics["test_accuracy"] > 0.9


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--hiden 3", "unrecognized"),
        ("--lr fast", "invalid float"),
        ("--hidden 3y", "30x20"),
        ("--momentum 1", "below 1"),
        ("--activation sine", "choose one of"),
        ("--device gpu", "cuda:N"),
        ("--device cuda:99", "cuda:99"),
        ("--distort", "for characters"),
        ("--target y", "does not apply"),
        ("--epochs -1", "epochs"),
        ("--output tanh --loss cross-entropy", "softmax, sigmoid or linear"),
        ("--resume nowhere", "no checkpoint"),
        ("--seed -1", "seed"),
    ],
)
def test_train_rejects_invalid_flag_in_one_line(flags, expected_message, run_cli):
    status, stdout, stderr = run_cli("train", "xor", *flags.split())
    assert status == 2
    assert stdout == ""
    assert stderr.count("\n") == 1
    assert expected_message in stderr
    assert list(Path().iterdir()) == []


def test_train_saves_finite_weights_after_divergence(run_cli):
    status, stdout, _ = run_cli("train", "sine", "--lr", 50, "--out", "run")
    assert status == 1
    assert "Lower --lr" in stdout
    assert load_metrics("run")["stopped"] == "diverged"
    assert all(parameter.isfinite().all() for parameter in bp.load("run").parameters())


def test_train_rejects_existing_run_directory(run_cli):
    assert run_cli("train", "sine", "--epochs", 3, "--out", "run")[0] == 0
    assert "is in use" in run_cli("train", "xor", "--out", "run")[2]


def test_resume_rejects_changed_architecture_or_data(stone_table, run_cli):
    stone_table.to_csv("stones.csv", index=False)
    assert run_cli("train", "stones.csv", "--epochs", 3, "--out", "run")[0] == 0
    assert "--hidden cannot change" in run_cli("train", "--resume", "run", "--hidden", 5)[2]
    assert "after 5 epochs" in run_cli("train", "--resume", "run", "--epochs", 5)[1]
    stone_table[::-1].to_csv("stones.csv", index=False)
    assert "data has changed" in run_cli("train", "--resume", "run", "--epochs", 9)[2]


def test_resume_rejects_other_engine_but_accepts_more_restarts(run_cli):
    run_cli("train", "xor", "--hidden", 1, "--restarts", 0, "--patience", 20, "--out", "run")
    original_files = read_visible_files("run")
    assert run_cli("train", "--resume", "run", "--engine", "autograd")[0] == 2
    assert read_visible_files("run") == original_files
    assert "2 restarts" in run_cli("train", "--resume", "run", "--restarts", 2)[1]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("task_name", "expected_engine"), [("glyphs", "triton"), ("digits", "fused"), ("sequence", "autograd")]
)
def test_train_on_cuda(task_name, expected_engine):
    run = bp.train(task_name, device="cuda", out="run")
    assert run.metrics["engine"] == expected_engine
    assert run.metrics["test_accuracy"] > 0.95
    assert next(bp.load("run").parameters()).device == torch.device("cpu")
