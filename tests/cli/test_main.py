"""Behavior common to all commands: help, imports, output encoding and error reporting."""

import os
import subprocess
import sys

import pytest
import torch

import bp_torch as bp
from bp_torch.applications import SETTING_DECLARATIONS
from bp_torch.cli import main
from bp_torch.engines.selection import ENGINES
from bp_torch.nn.activations import ELEMENTWISE_ACTIVATIONS
from bp_torch.nn.init import INIT_NAMES
from bp_torch.optim.rules import RULES
from bp_torch.training.loop import TrainingLoop
from bp_torch.training.schedules import SCHEDULES


def get_imported_modules(code):
    """Run `code` in a new interpreter, and return the names in its `sys.modules`."""
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_main_prints_nothing_at_exit_after_importing_triton():
    pytest.importorskip("triton")
    code = "import triton.language, torch._dynamo; from bp_torch.cli import main; main(['trace', 'xor'])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


def test_main_reports_usage_errors_without_importing_torch():
    code = "from bp_torch.cli import main; main(['train', '--oops']); main(['train', '--hidden', 'x'])"
    assert "torch" not in get_imported_modules(code)


def test_public_names_do_not_import_slow_libraries():
    slow_modules = {"numba", "pandas", "sklearn", "matplotlib", "torchvision", "tensorboard", "triton", "torch._dynamo"}
    code = "import bp_torch as bp; bp.MLP, bp.fit, bp.Momentum, bp.load, bp.study, bp.noise.denoise"
    assert slow_modules & get_imported_modules(code) == set()


def test_main_writes_utf_8_regardless_of_system_encoding(stone_table):
    stone_table["kind"] = ["白垩", "燧石", "板岩"] * 20
    stone_table.to_csv("stones.csv", index=False)
    bp.train("stones.csv", weight_decay=0, out="run")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    for arguments, expected_text in ((["train", "--help"], "η"), (["predict", "run", "stones.csv"], "燧石")):
        output = subprocess.check_output([sys.executable, "-m", "bp_torch", *arguments], env=environment)
        assert expected_text in output.decode()


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "the GPU is out of memory"),
        (RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be…"), "the GPU is out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate"), "out of memory"),
        (MemoryError(), "out of memory"),
    ],
)
def test_main_reports_out_of_memory_in_one_line(error, expected_message, run_cli, monkeypatch):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(TrainingLoop, "run_epochs", raise_error)
    status, _, stderr = run_cli("train", "xor")
    assert status == 2
    assert stderr.splitlines()[-1].startswith(f"error: {expected_message}")


def test_help_shows_metavars(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert "--lr RATE" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("setting_name", "registered_names"),
    [
        ("activation", [activation.name for activation in ELEMENTWISE_ACTIVATIONS]),
        ("optimizer", RULES),
        ("engine", ENGINES),
        ("schedule", SCHEDULES),
        ("init", INIT_NAMES[1:]),
    ],
)
def test_help_lists_every_registered_name(setting_name, registered_names):
    help_text = SETTING_DECLARATIONS[setting_name].help
    assert [name for name in registered_names if name not in help_text] == []
