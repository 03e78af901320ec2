"""Check the package structure and the extension examples that docs/code.md describes."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import bp_torch

PACKAGE_DIRECTORY = Path(bp_torch.__file__).parent
REPOSITORY_ROOT = PACKAGE_DIRECTORY.parent
MAX_MODULES_PER_DIRECTORY = 16
# From the top layer to the bottom one.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"api", "estimators"},
    {"exporting"},
    {"applications"},
    {"tables", "characters", "noise", "classics"},
    {"runs"},
    {"studies"},
    {"training"},
    {"engines"},
    {"backprop"},
    {"optim", "pretrained"},
    {"nn"},
    {"io"},
    {"settings", "devices", "threads"},
    {"errors"},
]

ENGINE_COMPARISON_SCRIPT = """
import torch
import bp_torch as bp

inputs, labels = torch.linspace(-3, 3, 40).view(8, 5), torch.arange(8) % 3
state_dicts = []
for engine in ("numba", "autograd"):
    net = bp.MLP([5, 20, 3], "softplus", "softmax", seed=0).double()
    bp.fit(net, inputs, labels, engine=engine, optimizer="rmsprop", batch_size=3, epochs=3)
    state_dicts.append(net.state_dict())
torch.testing.assert_close(*state_dicts, rtol=0, atol=1e-9)
"""


def build_import_graph(package_directory):
    """Map each module of a package to the modules of that package that it imports.

    Imports inside functions and under `TYPE_CHECKING` are included. `from package import submodule` counts as an
    import of the submodule only.
    """
    paths = {}
    for path in package_directory.rglob("*.py"):
        module_name = ".".join(path.relative_to(package_directory.parent).with_suffix("").parts)
        paths[module_name.removesuffix(".__init__")] = path

    graph = {}
    for module_name, path in paths.items():
        imported_names = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path}:{node.lineno} has a relative import, expected an absolute one"
                for alias in node.names:
                    submodule_name = f"{node.module}.{alias.name}"
                    imported_names.add(submodule_name if submodule_name in paths else node.module)
        graph[module_name] = imported_names & paths.keys()
    return graph


def find_import_cycle(package_directory):
    """Return the module names of one import cycle, or an empty list if there is none."""
    try:
        graphlib.TopologicalSorter(build_import_graph(package_directory)).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def get_top_level_name(module_name):
    """Return "nn" for "bp_torch.nn.mlp", and "__init__" for "bp_torch"."""
    return [*module_name.split("."), "__init__"][1]


def test_modules_import_only_from_lower_layers():
    layer_indices = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    for module_name, imported_modules in build_import_graph(PACKAGE_DIRECTORY).items():
        importer = get_top_level_name(module_name)
        for imported_module in imported_modules:
            dependency = get_top_level_name(imported_module)
            if dependency != importer:
                assert layer_indices[dependency] > layer_indices[importer], f"{module_name} imports {imported_module}"


def test_package_has_no_import_cycle():
    assert find_import_cycle(PACKAGE_DIRECTORY) == []


@pytest.mark.parametrize(
    "source",
    [
        "def load():\n    from example.first import value",
        "if TYPE_CHECKING:\n    from example import first",
        "import example.first",
    ],
)
def test_find_import_cycle_detects_every_import_form(source, tmp_path):
    package_directory = tmp_path / "example"
    package_directory.mkdir()
    (package_directory / "first.py").write_text("from example.second import value")
    (package_directory / "second.py").write_text(source)
    assert set(find_import_cycle(package_directory)) == {"example.first", "example.second"}


def test_directories_do_not_exceed_module_limit():
    module_counts = Counter(path.parent for path in PACKAGE_DIRECTORY.rglob("*.py") if path.name != "__init__.py")
    assert {directory: count for directory, count in module_counts.items() if count > MAX_MODULES_PER_DIRECTORY} == {}


def test_backprop_module_has_at_most_100_lines():
    assert len((PACKAGE_DIRECTORY / "backprop.py").read_text(encoding="utf-8").splitlines()) <= 100


def test_readme_quotes_backprop_module():
    source = (PACKAGE_DIRECTORY / "backprop.py").read_text(encoding="utf-8")
    readme = (REPOSITORY_ROOT / "README.md").read_text(encoding="utf-8")
    quoted_lines = readme.split("```py\n")[1].split("```")[0].splitlines()
    assert len(quoted_lines) >= 4
    assert [line for line in quoted_lines if line.partition("#")[0].strip() not in source] == []


def register_example_class(path, class_source, existing_entry, new_entry):
    """Insert `class_source` above the registry in `path`, and add `new_entry` after `existing_entry`."""
    definitions, registry = path.read_text(encoding="utf-8").split("# The registry.")
    registry = registry.replace(existing_entry, f"{existing_entry}, {new_entry}", 1)
    path.write_text(f"{definitions}{class_source}\n#{registry}", encoding="utf-8")


def test_numba_engine_runs_documented_activation_and_rule():
    """Apply both extension examples of docs/code.md to a copy of the package."""
    code_blocks = (REPOSITORY_ROOT / "docs/code.md").read_text(encoding="utf-8").split("```py\n")[1:3]
    activation_source, rule_source = (block.split("```")[0] for block in code_blocks)
    shutil.copytree(PACKAGE_DIRECTORY, "bp_torch", ignore=shutil.ignore_patterns("__pycache__", "weights"))
    register_example_class(Path("bp_torch/nn/activations.py"), activation_source, "Softmax", "Softplus")
    register_example_class(Path("bp_torch/optim/rules.py"), rule_source, "Rprop()", "RMSprop()")

    environment = os.environ | {"PYTHONPATH": "."}
    process = subprocess.run(
        [sys.executable, "-c", ENGINE_COMPARISON_SCRIPT], capture_output=True, text=True, env=environment
    )
    assert process.returncode == 0, process.stderr
