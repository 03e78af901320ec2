"""A Numba type for a vector of 16 floats, with the subset of torch's operations that the formulas use.

This file generates LLVM IR, and contains no back-propagation. It exists because Numba's auto-vectorizer can
neither keep a tile of accumulators in registers nor vectorize `exp`. LLVM maps a `Vector` to the registers of the
target CPU. A scalar operand is cast to the vector's dtype, a comparison returns 1.0 or 0.0 in each lane, and
arithmetic propagates NaN.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

LANES = 16
INT32 = ir.IntType(32)
LANE_INDICES = ir.Constant(ir.VectorType(INT32, LANES), list(range(LANES)))

intrinsic: Any = extending.intrinsic  # Numba's type hints describe the definition, not the call from compiled code
INLINE_OPTIONS: Any = {"forceinline": True, "error_model": "numpy", "_nrt": False}
# `inline` compiles a function separately, and LLVM inlines it. `inline_ir` inlines its Numba IR before compilation,
# which compiles faster for a function with one call site.
inline = register_jitable(**INLINE_OPTIONS)
inline_ir: Any = njit(inline="always")


class Vector(types.Type):
    """The Numba type of `LANES` floats of one `dtype`."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    """Represents a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: Vector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, LANES))


def _emit_shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def emit_splat(builder: Any, scalar: Any) -> Any:
    """Emit a vector with `scalar` in every lane."""
    single_lane = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT32(0))
    return _emit_shuffle(builder, single_lane, [0] * LANES)


def emit_intrinsic_call(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def get_type_suffix(vector_type: Any) -> str:
    """Return the suffix of an LLVM intrinsic's name for `vector_type`, such as "v16f32"."""
    return f"v{LANES}{vector_type.element.intrinsic_name}"


def _register_elementwise(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Make `function` callable on vectors and scalars in compiled code. `emit(builder, *vectors)` generates its IR."""
    arity = emit.__code__.co_argcount - 1

    def infer_type(*arg_types: Any) -> Vector | None:
        return next((arg_type for arg_type in arg_types if isinstance(arg_type, Vector)), None)

    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = []
        for arg, arg_type in zip(args, signature.args, strict=True):
            if not isinstance(arg_type, Vector):
                arg = emit_splat(builder, context.cast(builder, arg, arg_type, signature.return_type.dtype))
            vectors.append(arg)
        return emit(builder, *vectors)

    # Numba requires a typer with as many named parameters as `function` has.
    typer_by_arity: Any = {
        1: lambda a: infer_type(a),
        2: lambda a, b: infer_type(a, b),
        3: lambda a, b, c: infer_type(a, b, c),
    }
    type_callable(function)(lambda context: typer_by_arity[arity])
    remaining_types = [types.Any] * (arity - 1)
    lower_builtin(function, Vector, *remaining_types)(lower_call)
    if arity == 2:
        lower_builtin(function, types.Number, Vector)(lower_call)


def _register_primitive(emit: Callable[..., Any]) -> Any:
    """Register `emit(builder, *vectors)` so that compiled code can call it without the `builder` argument."""
    _register_elementwise(emit, emit)
    return emit


def _create_arithmetic_emitter(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))  # "contract" allows FMA


def _create_comparison_emitter(predicate: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(predicate, a, b), a.type(1.0), a.type(0.0))


for _operator_name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_elementwise(getattr(operator, _operator_name), _create_arithmetic_emitter(_instruction))
    _register_elementwise(getattr(operator, f"i{_operator_name}"), _create_arithmetic_emitter(_instruction))
_register_elementwise(operator.lt, _create_comparison_emitter("<"))
_register_elementwise(operator.gt, _create_comparison_emitter(">"))
_register_elementwise(operator.neg, lambda builder, a: builder.fneg(a))


@_register_primitive
def where(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("!=", condition, condition.type(0.0)), a, b)


@_register_primitive
def mask_lanes(builder: Any, a: Any, lane_count: Any) -> Any:
    """Return `a` in the first `lane_count` lanes, and 0 in the rest."""
    lane_mask = builder.fcmp_ordered("<", builder.sitofp(LANE_INDICES, a.type), lane_count)
    return builder.select(lane_mask, a, a.type(0.0))


@_register_primitive
def ones_like(builder: Any, a: Any) -> Any:
    return a.type(1.0)


@_register_primitive
def abs(builder: Any, a: Any) -> Any:
    return emit_intrinsic_call(builder, f"llvm.fabs.{get_type_suffix(a.type)}", a.type, a)


@_register_primitive
def sqrt(builder: Any, a: Any) -> Any:
    return emit_intrinsic_call(builder, f"llvm.sqrt.{get_type_suffix(a.type)}", a.type, a)


class FloatFormat(NamedTuple):
    """The constants of an IEEE 754 format that `exp` and `log` depend on."""

    bit_width: int
    mantissa_bits: int
    max_exp_argument: float  # `exp` overflows slightly above this value
    exp_term_count: int  # the number of terms with which each series reaches the format's precision
    log_term_count: int


FLOAT32 = FloatFormat(bit_width=32, mantissa_bits=23, max_exp_argument=87.0, exp_term_count=8, log_term_count=5)
FLOAT64 = FloatFormat(bit_width=64, mantissa_bits=52, max_exp_argument=708.0, exp_term_count=14, log_term_count=11)


def _get_float_format(vector: Any) -> FloatFormat:
    return FLOAT32 if isinstance(vector.type.element, ir.FloatType) else FLOAT64


def _emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_intrinsic_call(builder, f"llvm.fmuladd.{get_type_suffix(a.type)}", a.type, a, b, c)


def _emit_polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Emit Σ coefficients[k]·xᵏ by Estrin's scheme, whose dependency chain is shorter than that of Horner's rule."""
    terms = [x.type(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        pair_sums = [_emit_multiply_add(builder, high, x, low) for low, high in pairs]
        terms = pair_sums + terms[2 * len(pair_sums) :]
        x = builder.fmul(x, x)
    return terms[0]


@_register_primitive
def exp(builder: Any, x: Any) -> Any:
    """Return eˣ as 2ⁿ·eʳ, where x = n·ln 2 + r and eʳ is computed by its Taylor series."""
    float_format = _get_float_format(x)
    float_type = x.type
    int_type = ir.VectorType(ir.IntType(float_format.bit_width), LANES)
    limit = float_format.max_exp_argument
    for predicate, bound in (("<", float_type(-limit)), (">", float_type(limit))):
        x = builder.select(builder.fcmp_ordered(predicate, x, bound), bound, x)

    # Adding this constant rounds to the nearest integer, and leaves that integer in the low mantissa bits.
    rounding_bias = float_type(1.5 * 2**float_format.mantissa_bits)
    biased_n = _emit_multiply_add(builder, x, float_type(1 / math.log(2)), rounding_bias)
    r = _emit_multiply_add(builder, builder.fsub(biased_n, rounding_bias), float_type(-math.log(2)), x)
    exp_r = _emit_polynomial(builder, r, [1 / math.factorial(k) for k in range(float_format.exp_term_count)])
    exponent_bits = builder.shl(builder.bitcast(biased_n, int_type), int_type(float_format.mantissa_bits))
    power_of_two = builder.bitcast(builder.add(exponent_bits, builder.bitcast(float_type(1.0), int_type)), float_type)
    return builder.fmul(exp_r, power_of_two, flags=("contract",))


@_register_primitive
def log(builder: Any, x: Any) -> Any:
    """Return ln x for x > 0 as n·ln 2 + 2·artanh(s), where x = 2ⁿ·m, √½ ≤ m < √2 and s = (m − 1) / (m + 1)."""
    float_format = _get_float_format(x)
    float_type = x.type
    int_type = ir.VectorType(ir.IntType(float_format.bit_width), LANES)
    bits = builder.bitcast(x, int_type)
    shift = int_type(float_format.mantissa_bits)
    n = builder.ashr(builder.sub(bits, builder.bitcast(float_type(math.sqrt(0.5)), int_type)), shift)
    m = builder.bitcast(builder.sub(bits, builder.shl(n, shift)), float_type)
    s = builder.fdiv(builder.fsub(m, float_type(1.0)), builder.fadd(m, float_type(1.0)))
    coefficients = [2 / (2 * k + 1) for k in range(float_format.log_term_count)]
    series = _emit_polynomial(builder, builder.fmul(s, s), coefficients)
    log_x = _emit_multiply_add(builder, builder.sitofp(n, float_type), float_type(math.log(2)), builder.fmul(s, series))
    return builder.select(builder.fcmp_ordered("<", x, float_type(math.inf)), log_x, x)  # inf and NaN are unchanged


@inline
def pow(base: float, exponent: float) -> float:
    return base**exponent


@inline
def sigmoid(v: Any) -> Any:
    return 1 / (1 + exp(-v))


@inline
def tanh(v: Any) -> Any:
    return 1 - 2 / (1 + exp(2 * v))


@inline
def relu(v: Any) -> Any:
    return where(v < 0, 0, v)


@inline
def sign(v: Any) -> Any:
    return (v > 0) - (v < 0)


@inline
def clamp(v: Any, low: float, high: float) -> Any:
    return where(v < low, low, where(v > high, high, v))


def _create_reduction(emit_combine: Callable[..., Any]) -> Any:
    """Return an intrinsic that reduces a vector to a scalar by repeatedly combining its two halves."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector,) = args
        while vector.type.count > 1:
            lanes = list(range(vector.type.count))
            midpoint = len(lanes) // 2
            low_half = _emit_shuffle(builder, vector, lanes[:midpoint])
            high_half = _emit_shuffle(builder, vector, lanes[midpoint:])
            vector = emit_combine(builder, low_half, high_half)
        return builder.extract_element(vector, INT32(0))

    return intrinsic(lambda context, vector: (vector.dtype(vector), codegen))


reduce_sum = _create_reduction(lambda builder, a, b: builder.fadd(a, b))
reduce_max = _create_reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
