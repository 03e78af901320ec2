import subprocess
import sys

import pytest
import torch

import bp_torch as bp

TOP_LEVEL_MODULE_CLASSES = ["MLP", "Recurrent", "Lateral", "Predictor", "Sigmoid", "Linear"]


@pytest.mark.parametrize("name", bp.nn.__all__)
def test_nn_exports_documented_modules(name):
    module_class = getattr(bp.nn, name)
    assert issubclass(module_class, torch.nn.Module)
    assert module_class.__doc__


@pytest.mark.parametrize("name", TOP_LEVEL_MODULE_CLASSES)
def test_nn_exports_the_same_classes_as_the_top_level(name):
    assert getattr(bp.nn, name) is getattr(bp, name)


def test_optim_exports_the_optimizers():
    assert sorted(bp.optim.__all__) == ["Momentum", "Muon"]
    assert bp.optim.Momentum is bp.Momentum
    assert issubclass(bp.optim.Muon, torch.optim.Optimizer)


def test_nn_and_optim_do_not_import_torch_until_a_class_is_used():
    code = "import sys, bp_torch.nn.settings, bp_torch.optim; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
