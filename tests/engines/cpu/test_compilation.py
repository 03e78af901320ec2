import inspect
import shutil
from pathlib import Path

import pytest

from bp_torch.engines.cpu import compilation, simd
from bp_torch.nn import dropout
from bp_torch.nn.activations import ELEMENTWISE_ACTIVATIONS
from bp_torch.nn.losses import LOSSES
from bp_torch.optim.base import compute_penalty_gradient
from bp_torch.optim.rules import ELEMENTWISE_RULES

COMPILED_FUNCTIONS = [
    simd.exp,
    dropout.hash32,
    compute_penalty_gradient,
    *(activation.function for activation in ELEMENTWISE_ACTIVATIONS),
    *(loss.compute_error for loss in LOSSES),
    *(rule.update for rule in ELEMENTWISE_RULES),
]
SOURCE_PATHS = {
    Path(inspect.getfile(function)).relative_to(compilation.PACKAGE_DIRECTORY) for function in COMPILED_FUNCTIONS
}


@pytest.mark.parametrize("relative_path", sorted(SOURCE_PATHS), ids=str)
def test_compute_source_digest_changes_with_each_kernel_source_file(relative_path, tmp_path, monkeypatch):
    for path in SOURCE_PATHS:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(compilation.PACKAGE_DIRECTORY / path, tmp_path / path)
    monkeypatch.setattr(compilation, "PACKAGE_DIRECTORY", tmp_path)
    original_digest = compilation.compute_source_digest()
    with (tmp_path / relative_path).open("a") as file:
        file.write("# edited\n")
    assert compilation.compute_source_digest() != original_digest
