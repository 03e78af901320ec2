"""Resolve device names, query what a device supports, and copy data between the host and a device."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from bp_torch.errors import require

CPU = torch.device("cpu")
MPS_TYPE = "mps"  # Apple's GPUs, which have neither float64 nor CUDA graphs
AUTOCAST_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device for "cpu", "cuda", "cuda:N", "mps" or "auto", which prefers CUDA, then MPS, then the CPU."""
    name = str(name)
    require(
        re.fullmatch(r"cpu|auto|cuda(:\d{1,9})?|mps(:0)?", name),
        f"unknown device {name!r}; expected cpu, cuda, cuda:N, mps or auto",
    )
    if name == "cpu":
        return CPU
    if name == "auto":
        return _select_device()
    if name.startswith("cuda"):
        return _resolve_cuda_device(name)
    require(torch.backends.mps.is_available(), "device mps is unavailable: torch finds no Apple GPU; use --device cpu")
    return torch.device("mps", 0)


def _select_device() -> torch.device:
    if torch.cuda.is_available():
        for index in (torch.cuda.current_device(), *range(torch.cuda.device_count())):
            if _has_kernels(index):
                return torch.device("cuda", index)
    return torch.device("mps", 0) if torch.backends.mps.is_available() else CPU


def _resolve_cuda_device(name: str) -> torch.device:
    require(torch.cuda.is_available(), f"device {name} is unavailable: torch finds no CUDA device; use --device cpu")
    _, _, index_text = name.partition(":")
    index = int(index_text) if index_text else torch.cuda.current_device()
    device_count = torch.cuda.device_count()
    require(index < device_count, f"device {name} does not exist; expected cuda:0 to cuda:{device_count - 1}")
    require(
        _has_kernels(index),
        f"device {name} has the architecture {_get_architecture(index)}, but this torch has kernels only for "
        f"{', '.join(torch.cuda.get_arch_list())}; install a build of torch for that GPU, or use --device cpu",
    )
    return torch.device("cuda", index)


def _get_architecture(index: int) -> str:
    """Return the architecture of a GPU in the notation of `get_arch_list`, such as "sm_86" or "gfx90a"."""
    properties = torch.cuda.get_device_properties(index)
    if torch.version.hip:
        return properties.gcnArchName.partition(":")[0]
    return f"sm_{properties.major}{properties.minor}"


def _has_kernels(index: int) -> bool:
    """Return whether this build of torch can run on a GPU. A build that lists no targets is assumed to."""
    targets, architecture = torch.cuda.get_arch_list(), _get_architecture(index)
    is_compatible = _is_rocm_target_compatible if torch.version.hip else _is_cuda_target_compatible
    return not targets or any(is_compatible(target, architecture) for target in targets)


def _is_cuda_target_compatible(target: str, architecture: str) -> bool:
    """Apply CUDA's compatibility rules to a target such as "sm_80", "sm_90a" or "compute_90"."""
    match = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target)
    if not match:
        return False
    kind, suffix = match[1], match[3]
    target_version, version = int(match[2]), int(architecture.removeprefix("sm_"))
    if suffix == "a":  # architecture-specific code
        return version == target_version
    if kind == "compute" and not suffix:  # PTX, which the driver compiles for any later GPU
        return version >= target_version
    return version >= target_version and version // 10 == target_version // 10


def _is_rocm_target_compatible(target: str, architecture: str) -> bool:
    """A target is one architecture, with optional features as in "gfx90a:xnack-", or a family: "gfx10-3-generic"."""
    target = target.partition(":")[0]
    if target.endswith("-generic"):
        return architecture.startswith(target.removesuffix("-generic").replace("-", ""))
    return architecture == target


def is_cuda_like(device: torch.device) -> bool:
    """Return whether `device` gets the CUDA optimizations: graphs, asynchronous copies and shuffling on the device."""
    return device.type not in ("cpu", MPS_TYPE)


def get_float64_device(device: torch.device) -> torch.device:
    """Return where float64 work for `device` runs: on `device` itself, or on the CPU if it has no float64."""
    return CPU if device.type == MPS_TYPE else device


def to_float64(tensor: Tensor) -> Tensor:
    """Convert `tensor` to float64, on the CPU if its own device has no float64."""
    return tensor.to(get_float64_device(tensor.device)).double()


def validate_dtype(name: str, dtype: torch.dtype, device: torch.device) -> None:
    """Raise `InputError` if `device` does not support `dtype`. `name` identifies the data or model in the message."""
    require(
        dtype != torch.float64 or get_float64_device(device) == device,
        f"{name} has dtype float64, which device mps does not support; convert it to float32, or use --device cpu",
    )


@contextmanager
def disable_autocast() -> Iterator[None]:
    """Suspend the caller's autocast on every device. This also works as a decorator."""
    with ExitStack() as exit_stack:
        for device_type in filter(torch.is_autocast_enabled, AUTOCAST_DEVICE_TYPES):
            exit_stack.enter_context(torch.autocast(device_type, enabled=False))
            exit_stack.callback(torch.clear_autocast_cache)  # the cached casts of trained weights are stale
        yield


def copy_to_device(array: np.ndarray | Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return `array` as a tensor on `device`. Unless the array is large, a copy to CUDA does not synchronize."""
    return torch.as_tensor(array).to(device, dtype, non_blocking=is_cuda_like(device))


def copy_to_host(*values: np.ndarray | Tensor) -> list[np.ndarray]:
    """Convert each tensor to a float64 array, and return arrays unchanged.

    All tensors are copied in one transfer, which synchronizes the host with the device.
    """
    tensors = [value for value in values if isinstance(value, Tensor)]
    flat_arrays: list[np.ndarray] = []
    if tensors:
        concatenated = torch.cat([to_float64(tensor.detach()).flatten() for tensor in tensors]).cpu()
        flat_arrays = [chunk.numpy() for chunk in concatenated.split([tensor.numel() for tensor in tensors])]
    return [flat_arrays.pop(0).reshape(value.shape) if isinstance(value, Tensor) else value for value in values]
