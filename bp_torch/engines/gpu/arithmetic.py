"""Triton implementations of the torch functions that the formulas use; see `engines/retarget.py`."""

import triton
import triton.language as tl


# The first five are wrapped, not imported, because Triton's interpreter replaces them in `tl` as it runs.
@triton.jit
def abs(v: tl.tensor) -> tl.tensor:
    return tl.abs(v)


@triton.jit
def exp(v: tl.tensor) -> tl.tensor:
    return tl.exp(v)


@triton.jit
def log(v: tl.tensor) -> tl.tensor:
    return tl.log(v)


@triton.jit
def sqrt(v: tl.tensor) -> tl.tensor:
    return tl.sqrt(v)


@triton.jit
def where(condition: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(condition, a, b)


@triton.jit
def pow(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Compute in float64, because Adam subtracts the result from 1."""
    return exp(exponent.to(tl.float64) * log(tl.full((), base, tl.float64))).to(exponent.dtype)


@triton.jit
def ones_like(v: tl.tensor) -> tl.tensor:
    return tl.zeros_like(v) + 1


@triton.jit
def sigmoid(v: tl.tensor) -> tl.tensor:
    exponential = exp(-abs(v))  # never overflows
    return where(v < 0, exponential, 1.0) / (1 + exponential)


@triton.jit
def tanh(v: tl.tensor) -> tl.tensor:
    return 2 * sigmoid(2 * v) - 1


@triton.jit
def relu(v: tl.tensor) -> tl.tensor:
    return where(v < 0, 0.0, v)


@triton.jit
def sign(v: tl.tensor) -> tl.tensor:
    return (v > 0).to(v.dtype) - (v < 0).to(v.dtype)


@triton.jit
def clamp(v: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return where(v < low, low, where(v > high, high, v))
