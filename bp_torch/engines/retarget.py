"""Rebind a formula that is written for torch to the arithmetic of a compiler backend.

The activations, losses and update rules are plain functions that call a global module `xp`, which is torch. Each
backend has a module with the same functions to substitute for it: `cpu/simd.py` for Numba, `gpu/arithmetic.py` for
Triton, and `exporting/c_arithmetic.py` for the export to C. The functions are:

    abs  clamp  exp  log  ones_like  relu  sigmoid  sign  sqrt  tanh  where

A formula can use these functions, the operators + − * / < >, and numeric literals. No other global name is visible.
An update rule can also use `pow`, with `Hyperparameters.step` as the exponent.
"""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any


def retarget(formula: Callable[..., Any], xp: ModuleType, **extra_globals: Any) -> Any:
    """Return a copy of `formula` whose globals are `xp` and the `extra_globals` that the compiler requires."""
    return FunctionType(formula.__code__, {"__name__": formula.__module__, "xp": xp, **extra_globals})
