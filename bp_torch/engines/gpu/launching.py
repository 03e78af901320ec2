"""Launch helpers for the two Triton engines. This module does not import Triton, which some systems lack."""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def get_triton_unsupported_reason(net: Any) -> str | None:
    """Return why Triton kernels cannot run on the network's device, or None if they can."""
    device = net.layers[0].weight.device
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return f"it needs a CUDA device, not {device}"
    return None


def select_device(device: torch.device) -> AbstractContextManager[Any]:
    """Make `device` current, since Triton launches on the current GPU wherever its arguments are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def get_dot_precision() -> str:
    """Return the `input_precision` of `tl.dot` that follows `torch.set_float32_matmul_precision`.

    By default a product is as exact as float32, which takes three passes through NVIDIA's tensor cores ("tf32x3").
    AMD's compiler does not have that mode.
    """
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    if torch.version.hip:
        return "bf16x3" if allows_tf32 else "ieee"
    return "tf32" if allows_tf32 else "tf32x3"


def supports_dependent_launch(device: torch.device) -> bool:
    """Return whether a kernel can start before its predecessor ends: on NVIDIA's compute capability 9.0 and later."""
    return device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) >= (9, 0)


def round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def count_warps(total_size: int, size_per_warp: int) -> int:
    """Return the number of warps, a power of two, that hold `total_size` with at most `size_per_warp` each."""
    return round_up_to_power_of_two(math.ceil(total_size / size_per_warp))


def get_padded_size(count: int) -> int:
    """Return the length of a Triton tensor that holds `count` elements."""
    return max(2, round_up_to_power_of_two(count))
