"""Run the examples of each manual page in order, and check the relative links and the API reference."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch

import bp_torch as bp
from bp_torch.applications import SETTING_DECLARATIONS

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = sorted(page for pattern in ("*.md", "docs/**/*.md", "examples/*.md") for page in REPOSITORY_ROOT.glob(pattern))
REFERENCE_PATH = REPOSITORY_ROOT / "docs/reference.md"
REFERENCE_SCRIPT_PATH = REPOSITORY_ROOT / "docs/generate_reference.py"
# These commands install packages, start a server, or need a GPU or a download. Other tests cover them in part.
SKIPPED_COMMAND_PREFIXES = ("pip install", "tensorboard", "torchrun", "bash benchmarks/", "python benchmarks/")


def get_page_id(page):
    return page.relative_to(REPOSITORY_ROOT).as_posix()


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`. A repeated anchor gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    slug_counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{index}" if index else slug for slug, count in slug_counts.items() for index in range(count)}


def find_broken_links(page):
    """Return the relative links of `page` whose file or anchor does not exist."""
    broken_links = []
    for link in re.findall(r"\]\(([^):]+)\)", read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken_links.append(link)
    return broken_links


def run_reference_script(package_parent):
    """Generate reference.md in the working directory, for the package in `package_parent`. Return the process."""
    command = [sys.executable, REFERENCE_SCRIPT_PATH, "reference.md"]
    environment = os.environ | {"PYTHONPATH": str(package_parent)}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def find_examples(page):
    """Return (language, code) for each `python` or `sh` code block of `page`."""
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=get_page_id)
def test_page_examples_run(page, run_cli):
    shutil.copytree(REPOSITORY_ROOT / "data", "data", ignore=shutil.ignore_patterns("*MNIST"))
    namespace = {}
    for language, code in find_examples(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.splitlines():
            if line.startswith(SKIPPED_COMMAND_PREFIXES):
                continue
            if not torch.cuda.is_available():
                line = line.replace("--device cuda", "--device cpu")
            program, *arguments = shlex.split(line.replace("python train.py", "bp-torch train"), comments=True)
            assert program == "bp-torch", line
            status, _, stderr = run_cli(*arguments)
            assert status == 0, f"{line}: {stderr}"


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_link_targets_exist(page):
    assert find_broken_links(page) == []


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# The `bp.fit` call\n\n## Limits\n\n## Limits\n\n```sh\n# comment\n```\n")
    valid_links = ["other.md", "other.md#the-bpfit-call", "other.md#limits-1", "#title", "https://example.org/#top"]
    broken_links = ["missing.md", "other.md#comment", "other.md#limits-2", "#limits"]
    page = tmp_path / "page.md"
    page.write_text("# Title\n\n" + " ".join(f"[text]({link})" for link in valid_links + broken_links))
    assert find_broken_links(page) == broken_links


def test_reference_is_up_to_date():
    process = run_reference_script(REPOSITORY_ROOT)
    assert process.stderr == ""  # griffe warns about malformed docstrings and unknown parameters
    expected = Path("reference.md").read_text(encoding="utf-8")
    assert REFERENCE_PATH.read_text(encoding="utf-8") == expected, "run `python docs/generate_reference.py`"


@pytest.mark.parametrize("module", [bp, bp.noise, bp.nn, bp.optim], ids=lambda module: module.__name__)
def test_reference_lists_every_public_name(module):
    prefix = module.__name__.replace("bp_torch", "bp")
    reference = REFERENCE_PATH.read_text(encoding="utf-8")
    assert [name for name in module.__all__ if f"| [`{prefix}.{name}`](#" not in reference] == []


@pytest.mark.parametrize(
    ("function_name", "setting_names"), [("fit", inspect.signature(bp.fit).parameters), ("train", SETTING_DECLARATIONS)]
)
def test_reference_describes_every_setting(function_name, setting_names):
    entry = read_prose(REFERENCE_PATH).split(f"### `bp.{function_name}`")[1].split("\n##")[0]
    assert [name for name in setting_names if f"- **{name}**" not in entry] == []


def test_reference_script_rejects_undocumented_members():
    shutil.copytree(REPOSITORY_ROOT / "bp_torch", "bp_torch", ignore=shutil.ignore_patterns("__pycache__", "weights"))
    with Path("bp_torch/training/history.py").open("a", encoding="utf-8") as file:  # `History` ends this module
        file.write("\n    extra_field: int = 0\n\n    def extra_method(self): ...\n")
    process = run_reference_script(Path.cwd())
    assert process.returncode == 1
    assert "bp.History has undocumented members: extra_field, extra_method" in process.stderr


def test_trace_example_prints_documented_output(capsys):
    page = REPOSITORY_ROOT / "docs/methods.md"
    exec(next(code for _, code in find_examples(page) if "bp.trace" in code), {})
    assert f"```text\n{capsys.readouterr().out}```" in page.read_text(encoding="utf-8")
