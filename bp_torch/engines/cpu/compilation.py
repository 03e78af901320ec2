"""Compile functions with Numba, and cache the machine code for each version of the source."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

PACKAGE_DIRECTORY = Path(__file__).parents[2]
# The files that the training kernel is compiled from, relative to PACKAGE_DIRECTORY.
KERNEL_SOURCE_PATTERNS = ("engines/cpu/*.py", "optim/*.py", "nn/activations.py", "nn/dropout.py", "nn/losses.py")


def compute_source_digest() -> str:
    """Return a hash of all kernel source files. Numba's cache checks only the file of the outermost function."""
    digest = hashlib.sha256()
    for pattern in KERNEL_SOURCE_PATTERNS:
        for path in sorted(PACKAGE_DIRECTORY.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def compile_kernel(function: Callable[..., None]) -> Any:
    """Return `function` as a Numba function that releases the GIL and does not allocate memory."""
    kernel = numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)  # type: ignore[call-overload]
    with contextlib.suppress(RuntimeError):  # without a writable cache directory, each process compiles again
        kernel.enable_caching()
    return kernel
