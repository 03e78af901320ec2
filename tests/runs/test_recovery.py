"""A run stays usable after divergence, a failed resume, a kill or a full disk."""

import errno
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp
from bp_torch.runs.directory import lock_directory
from bp_torch.runs.resume_guard import RUN_FILENAMES

TRAIN_SCRIPT = Path(__file__).parents[2] / "train.py"


@pytest.fixture
def linear_csv():
    """The path of a table with y = 3x + 5."""
    x = np.linspace(0, 10, 200)
    pd.DataFrame({"x": x, "y": 3 * x + 5}).to_csv("linear.csv", index=False)
    return "linear.csv"


def read_run_files(directory):
    return {filename: Path(directory, filename).read_bytes() for filename in RUN_FILENAMES}


def wait_until(condition, process, poll_seconds):
    """Block until `condition()` is true or `process` exits."""
    while process.poll() is None and not condition():
        time.sleep(poll_seconds)


@pytest.mark.parametrize(
    ("train_flags", "resume_flags"),
    [
        pytest.param("", "--epochs 600 --lr 2", id="overflow"),
        pytest.param("", "--epochs 51 --lr 3 --momentum 0.99", id="stops-before-overflow"),
        pytest.param("--activation sigmoid --loss huber:0.01 --lr 1", "--epochs 90 --lr 3000", id="never-overflows"),
        pytest.param("--patience 99", "--epochs 51 --lr 3 --momentum 0.99", id="only-latest-weights-degrade"),
    ],
)
def test_resume_failure_restores_run_files(train_flags, resume_flags, linear_csv, run_cli):
    flags = ["--epochs", 50, "--weight-decay", 0, "--schedule", "constant", *train_flags.split()]
    assert run_cli("train", linear_csv, *flags, "--out", "run")[0] == 0
    original_files = read_run_files("run")

    status, stdout, _ = run_cli("train", "--resume", "run", *resume_flags.split())
    assert status == 1
    assert "keeps its previous model" in stdout
    assert read_run_files("run") == original_files

    assert run_cli("train", "--resume", "run", "--epochs", 60)[0] == 0
    assert json.loads(read_run_files("run")["metrics.json"])["lr"] <= 1

    # Neither a resume with no remaining epochs nor a failed one replaces `previous/`.
    run_cli("train", "--resume", "run")
    run_cli("train", "--resume", "run", *resume_flags.split(), "--epochs", 99)
    assert read_run_files("run/previous") == original_files


def test_resume_failure_keeps_checkpoint_of_killed_run(run_cli):
    run_cli("train", "--hidden", 30, "--epochs", 10, "--out", "run")
    Path("run/model.safetensors").unlink()
    original_checkpoint = Path("run/checkpoint.safetensors").read_bytes()
    assert run_cli("train", "--resume", "run", "--epochs", 30, "--lr", 20)[0] == 1
    assert Path("run/checkpoint.safetensors").read_bytes() == original_checkpoint


def test_train_reports_dead_units_as_divergence():
    assert bp.train(hidden=30, epochs=10, lr=50).history.stopped == "diverged"


def test_train_does_not_report_slow_convergence_as_divergence():
    run = bp.train("sine", hidden=500, epochs=1, lr=np.float32(1e-7), seed=np.int64(0), out="run")
    assert run.history.stopped == "epochs"


def test_resume_writes_no_checkpoint_while_diverging(linear_csv, monkeypatch):
    bp.train(linear_csv, epochs=50, weight_decay=0, out="run")
    original_files = read_run_files("run")
    monkeypatch.setattr("bp_torch.training.logging.throttle.MAX_THROTTLE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("bp_torch.runs.run._roll_back_resume", lambda *_: None)  # simulates a kill before the rollback
    assert bp.train(resume="run", epochs=99, lr=3).history.epochs > 50
    assert read_run_files("run") == original_files


def test_predict_rejects_diverged_or_untrained_model(linear_csv, run_cli):
    assert run_cli("train", linear_csv, "--lr", 2, "--weight-decay", 0, "--out", "diverged")[0] == 1
    assert run_cli("train", linear_csv, "--epochs", 0, "--weight-decay", 0, "--out", "untrained")[0] == 0
    expected_hints = {"diverged": "--lr", "diverged/model.safetensors": "--lr", "untrained": "--resume"}
    for model_path, expected_hint in expected_hints.items():
        status, stdout, stderr = run_cli("predict", model_path, linear_csv)
        assert status == 2
        assert stdout == ""
        assert expected_hint in stderr

    run_cli("train", "--resume", "untrained", "--epochs", 30)
    assert bp.predict("untrained", [2.0])["prediction"][0] == pytest.approx(11, abs=0.5)


@pytest.mark.parametrize("subcommand", ["train", "study"])
def test_resume_rejects_locked_directory(subcommand, run_cli):
    run_cli(subcommand, "xor", "--out", "run")
    with lock_directory(Path("run")):
        status, _, stderr = run_cli(subcommand, "--resume", "run")
    assert status == 2
    assert "locked by another run" in stderr
    assert run_cli(subcommand, "--resume", "run")[0] == 0


def test_resume_succeeds_after_kill_at_directory_creation(run_cli):
    arguments = [sys.executable, "-m", "bp_torch", "train", "glyphs", "--out", "run"]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        wait_until(Path("run").exists, process, poll_seconds=0.0001)
        process.kill()
    assert "Reached the goal" in run_cli("train", "--resume", "run")[1]


@pytest.mark.parametrize(("stop_signal", "expected_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_resume_after_signal_matches_uninterrupted_run(stop_signal, expected_status, run_cli):
    flags = ["glyphs", "--goal", "0", "--epochs", "200000", "--hidden", "12"]
    history_path = Path("run/history.csv")
    arguments = [sys.executable, TRAIN_SCRIPT, *flags, "--out", "run"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: history_path.exists() and history_path.stat().st_size > 999, process, poll_seconds=0.005)
        process.send_signal(stop_signal)
        stdout, _ = process.communicate()
    assert process.returncode == expected_status
    if stop_signal == signal.SIGINT:
        assert "--resume run" in stdout

    assert run_cli("train", "--resume", "run")[0] == 0
    assert run_cli("train", *flags, "--out", "uninterrupted")[0] == 0
    for filename in ("model.safetensors", "history.csv"):
        assert Path("run", filename).read_bytes() == Path("uninterrupted", filename).read_bytes()


@pytest.mark.parametrize("successful_write_count", range(0, 8, 2))
def test_resume_on_full_disk_keeps_run_usable(successful_write_count, linear_csv, run_cli, monkeypatch):
    run_cli("train", linear_csv, "--epochs", 50, "--weight-decay", 0, "--out", "run")
    write_counter = itertools.count()

    def fsync_until_disk_is_full(_):
        if next(write_counter) >= successful_write_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_disk_is_full)
        status, _, stderr = run_cli("train", "--resume", "run", "--epochs", 60)
    assert status == 2
    assert stderr.splitlines()[-1].startswith("error: the disk is full")
    assert bp.predict("run", [2.0])["prediction"][0] == pytest.approx(11, abs=0.5)
    assert run_cli("train", "--resume", "run", "--epochs", 60)[0] == 0
