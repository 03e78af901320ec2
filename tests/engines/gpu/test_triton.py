import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
CHECKS_PATH = Path(__file__).with_name("triton_checks.py")


def run_check(*arguments, interpret):
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpret))}
    return subprocess.run([sys.executable, CHECKS_PATH, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("check", ["check_online_engine", "check_fused_engine"])
def test_kernels_match_reference_in_interpreter(check):
    result = run_check(check, "cpu", interpret=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("check", ["check_online_compilation", "check_fused_compilation"])
def test_kernels_compile_for_gpu_targets(check):
    result = run_check(check, interpret=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("check", ["check_online_engine", "check_fused_engine"])
def test_kernels_match_reference_on_gpu(check):
    runpy.run_path(str(CHECKS_PATH))[check]("cuda")
