from types import SimpleNamespace

import pytest
import torch

import bp_torch as bp
from bp_torch.devices import resolve_device


@pytest.fixture
def install_gpus(monkeypatch):
    """A function that makes torch report GPUs of the given architectures, and kernels for `targets`."""

    def patch_torch(architectures, targets, has_mps=False):
        def get_device_properties(index):
            architecture = architectures[index]
            if isinstance(architecture, str):
                return SimpleNamespace(gcnArchName=architecture)
            return SimpleNamespace(major=architecture[0], minor=architecture[1])

        monkeypatch.setattr(torch.version, "hip", "7.0" if targets and targets[0].startswith("gfx") else None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(architectures))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(architectures))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: targets)
        monkeypatch.setattr(torch.cuda, "get_device_properties", get_device_properties)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)

    return patch_torch


@pytest.mark.parametrize(
    ("architecture", "targets", "expected"),
    [
        ((8, 9), ["sm_75", "sm_86"], "cuda:0"),
        ((8, 0), ["sm_75", "sm_86"], "cpu"),
        ((6, 1), ["sm_75", "compute_75"], "cpu"),
        ((12, 0), ["sm_90"], "cpu"),
        ((12, 0), ["sm_90", "compute_90"], "cuda:0"),
        ((9, 0), ["sm_90a"], "cuda:0"),
        ((10, 3), ["sm_100a", "compute_100a"], "cpu"),
        ((10, 3), ["sm_100f"], "cuda:0"),
        ((12, 0), ["compute_100f"], "cpu"),
        ((9, 0), [], "cuda:0"),
        ("gfx90a:sramecc+:xnack-", ["gfx90a", "gfx1100"], "cuda:0"),
        ("gfx1031", ["gfx1030"], "cpu"),
        ("gfx1031", ["gfx10-3-generic"], "cuda:0"),
    ],
)
def test_auto_selects_cuda_only_if_torch_has_kernels(architecture, targets, expected, install_gpus):
    install_gpus([architecture], targets)
    assert str(resolve_device("auto")) == expected


def test_auto_skips_to_a_gpu_with_kernels(install_gpus):
    install_gpus([(6, 1), (8, 6)], ["sm_80"])
    assert str(resolve_device("auto")) == "cuda:1"


def test_auto_falls_back_to_mps(install_gpus):
    install_gpus([], [], has_mps=True)
    assert resolve_device("auto") == resolve_device("mps") == resolve_device(torch.device("mps", 0))
    assert resolve_device("auto").type == "mps"


@pytest.mark.parametrize(
    ("name", "message"), [("cuda", "sm_61, but this torch has kernels only for sm_75, sm_80"), ("mps", "no Apple GPU")]
)
def test_explicit_device_is_rejected_if_unusable(name, message, install_gpus):
    install_gpus([(6, 1)], ["sm_75", "sm_80"])
    with pytest.raises(bp.InputError, match=message):
        resolve_device(name)
