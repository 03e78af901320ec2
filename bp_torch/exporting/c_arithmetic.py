"""The subset of torch's functions that the activations use, implemented to generate C expressions.

`engines/retarget.py` substitutes this module for torch, so each activation's formula is written only once. The
public functions therefore have torch's names.
"""

import numpy as np


def format_c_literal(value: float, dtype: type = np.float32) -> str:
    """Return the shortest C literal that round-trips `value` as a float or, for another `dtype`, as a double."""
    if np.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f" if dtype is np.float32 else repr(float(value))


class Expression:
    """A C expression of type float."""

    def __init__(self, code: str) -> None:
        self.code = code

    def __neg__(self) -> "Expression":
        return Expression(f"(-{self.code})")

    def __add__(self, other: "Operand") -> "Expression":
        return _build_binary_operation(self, "+", other)

    def __radd__(self, other: float) -> "Expression":
        return _build_binary_operation(other, "+", self)

    def __sub__(self, other: "Operand") -> "Expression":
        return _build_binary_operation(self, "-", other)

    def __rsub__(self, other: float) -> "Expression":
        return _build_binary_operation(other, "-", self)

    def __mul__(self, other: "Operand") -> "Expression":
        return _build_binary_operation(self, "*", other)

    def __rmul__(self, other: float) -> "Expression":
        return _build_binary_operation(other, "*", self)

    def __truediv__(self, other: "Operand") -> "Expression":
        return _build_binary_operation(self, "/", other)

    def __rtruediv__(self, other: float) -> "Expression":
        return _build_binary_operation(other, "/", self)

    def __lt__(self, other: "Operand") -> "Expression":
        return _build_binary_operation(self, "<", other)

    def __gt__(self, other: "Operand") -> "Expression":
        return _build_binary_operation(self, ">", other)


Operand = Expression | float


def _format_operand(operand: Operand) -> str:
    return operand.code if isinstance(operand, Expression) else format_c_literal(operand)


def _build_binary_operation(left: Operand, operator: str, right: Operand) -> Expression:
    return Expression(f"({_format_operand(left)} {operator} {_format_operand(right)})")


def _build_call(function_name: str, *arguments: Operand) -> Expression:
    return Expression(f"{function_name}({', '.join(map(_format_operand, arguments))})")


def abs(x: Expression) -> Expression:
    return _build_call("fabsf", x)


def clamp(x: Expression, low: Operand, high: Operand) -> Expression:
    return _build_call("fminf", _build_call("fmaxf", x, low), high)


def exp(x: Expression) -> Expression:
    return _build_call("expf", x)


def log(x: Expression) -> Expression:
    return _build_call("logf", x)


def ones_like(x: Expression) -> Expression:
    return Expression(format_c_literal(1))


def relu(x: Expression) -> Expression:
    return _build_call("fmaxf", x, 0)


def sigmoid(x: Expression) -> Expression:
    return 1 / (1 + exp(-x))


def sign(x: Expression) -> Expression:
    return (x > 0) - (x < 0)


def sqrt(x: Expression) -> Expression:
    return _build_call("sqrtf", x)


def tanh(x: Expression) -> Expression:
    return _build_call("tanhf", x)


def where(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    return Expression(f"({condition.code} ? {_format_operand(if_true)} : {_format_operand(if_false)})")
