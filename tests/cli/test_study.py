from pathlib import Path

import numpy as np
import pandas as pd


def test_study_writes_report_and_resumes(run_cli):
    status, stdout, _ = run_cli("study", "xor", "--hidden", 2, 3, "--lr", 0.1, 0.3, "--seeds", 3, "--out", "study")
    assert status == 0
    assert "12 networks" in stdout
    assert Path("study/study.png").exists()
    assert len(pd.read_csv("study/summary.csv")) == 4
    assert len(list(Path("study/settings").iterdir())) == 4

    expected_table = Path("study/networks.csv").read_text()
    next(Path("study/networks").iterdir()).unlink()
    assert run_cli("study", "--resume", "study")[0] == 0
    assert Path("study/networks.csv").read_text() == expected_table


def test_study_creates_no_directory_for_invalid_factor(run_cli):
    assert run_cli("study", "xor", "--momentum", 0.1, 2, "--out", "study")[0] == 2
    assert not Path("study").exists()


def test_study_reports_restarts(run_cli):
    flags = ["--activation", "relu", "--momentum", 0.9, "--seeds", 4]
    _, stdout, _ = run_cli("study", "xor", *flags, "--out", "study")
    summary = pd.read_csv("study/summary.csv").iloc[0]
    assert "first_try" in stdout
    assert summary["restarts"] > 0
    assert summary["restarts"] == pd.read_csv("study/networks.csv")["restarts"].sum()

    run_cli("study", "xor", *flags, "--restarts", 0, "--out", "no-restarts")
    assert summary["first_try"] == pd.read_csv("no-restarts/summary.csv")["converged"][0]
    assert summary["first_try"] < summary["converged"]


def test_study_reports_validation_rmse_in_target_units(run_cli):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 400)
    columns = {"x": x, "price": 1e5 * x + rng.normal(0, 5000, 400), "tax": x + rng.normal(0, 0.1, 400)}
    pd.DataFrame(columns).to_csv("prices.csv", index=False)
    flags = ["--target", "price", "tax", "--hidden", 8, 16, "--seeds", 2]
    _, stdout, _ = run_cli("study", "prices.csv", *flags, "--out", "study")
    summary = pd.read_csv("study/summary.csv")
    assert "held_out_rmse_price" in stdout
    assert summary["held_out_rmse_price"].between(4000, 6500).all()
    assert summary["held_out_rmse_tax"].between(0.08, 0.13).all()
