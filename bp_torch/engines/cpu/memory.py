"""Vector loads and stores. Each `array` is one-dimensional and contiguous, and there are no bounds checks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from bp_torch.engines.cpu.simd import (
    INT32,
    LANE_INDICES,
    Vector,
    emit_intrinsic_call,
    emit_splat,
    get_type_suffix,
    intrinsic,
)


def get_element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return a pointer to `array[index]`, for an intrinsic whose first two arguments are `array` and `index`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [args[1]], inbounds=True)


def _get_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return the result of `get_element_pointer`, cast to a pointer to a vector."""
    vector_type = context.get_value_type(Vector(signature.args[0].dtype))
    return builder.bitcast(get_element_pointer(context, builder, signature, args), vector_type.as_pointer())


def _get_vector_pointers(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return a vector pointer into each array, for an intrinsic whose first two arguments are `arrays` and `index`."""
    arrays, index = args[:2]
    single_array_signature = types.void(signature.args[0].dtype, types.intp)
    return [
        _get_vector_pointer(context, builder, single_array_signature, (array, index))
        for array in cgutils.unpack_tuple(builder, arrays)
    ]


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    """Return `array[index : index + LANES]` as a vector."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, args), align=4)

    return Vector(array.dtype)(array, types.intp), codegen


@intrinsic
def load_masked(context: Any, array: Any, index: Any, lane_count: Any) -> Any:
    """Return `array[index : index + lane_count]` as a zero-padded vector, without reading beyond that range."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        lane_mask = builder.icmp_signed("<", LANE_INDICES, emit_splat(builder, args[2]))
        pointer = _get_vector_pointer(context, builder, signature, args)
        name = f"llvm.masked.load.{get_type_suffix(vector_type)}.p0"
        return emit_intrinsic_call(builder, name, vector_type, pointer, INT32(4), lane_mask, vector_type(0.0))

    return Vector(array.dtype)(array, types.intp, types.int32), codegen


@intrinsic
def broadcast(context: Any, array: Any, index: Any) -> Any:
    """Return a vector with `array[index]` in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_splat(builder, builder.load(get_element_pointer(context, builder, signature, args)))

    return Vector(array.dtype)(array, types.intp), codegen


@intrinsic
def create_zero_vector(context: Any, array: Any) -> Any:
    """Return a vector of zeros with the dtype of `array`."""
    vector_type = Vector(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(vector_type)(0.0)

    return vector_type(array), codegen


@intrinsic
def store(context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array[index : index + LANES]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_vector_pointer(context, builder, signature, args), align=4)

    return types.void(array, types.intp, Vector(array.dtype)), codegen


@intrinsic
def store_horizontal_sums(context: Any, array: Any, index: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Write the lane sums of four vectors to `array[index : index + 4]`.

    This takes a third of the instructions of four `reduce_sum` calls.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def add_lanes(x: Any, y: Any, lanes: list[int], distance: int) -> Any:
            """Return z[lane] + z[lane + distance] for each of `lanes`, where z is the concatenation of x and y."""
            mask_type = ir.VectorType(INT32, len(lanes))
            left = builder.shuffle_vector(x, y, mask_type(lanes))
            right = builder.shuffle_vector(x, y, mask_type([lane + distance for lane in lanes]))
            return builder.fadd(left, right)

        a, b, c, d = (add_lanes(vector, vector, list(range(8)), 8) for vector in args[2:])
        pair_lanes = [0, 2, 8, 10, 4, 6, 12, 14]  # this order compiles to one horizontal add on x86
        partial_sums = add_lanes(add_lanes(a, b, pair_lanes, 1), add_lanes(c, d, pair_lanes, 1), pair_lanes, 1)
        sums = add_lanes(partial_sums, partial_sums, [0, 1, 2, 3], 4)
        pointer = builder.bitcast(get_element_pointer(context, builder, signature, args), sums.type.as_pointer())
        builder.store(sums, pointer, align=4)

    return types.void(array, types.intp, a, b, c, d), codegen


@intrinsic
def load_tuple(context: Any, arrays: Any, index: Any) -> Any:
    """Return a tuple with the vector at `index` of each of `arrays`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _get_vector_pointers(context, builder, signature, args)
        vectors = [builder.load(pointer, align=4) for pointer in pointers]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(Vector(arrays.dtype.dtype), len(arrays))(arrays, types.intp), codegen


@intrinsic
def store_tuple(context: Any, arrays: Any, index: Any, vectors: Any) -> Any:
    """Write each of `vectors` at `index` of the corresponding array of `arrays`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for n, pointer in enumerate(_get_vector_pointers(context, builder, signature, args)):
            builder.store(builder.extract_value(args[2], n), pointer, align=4)

    return types.void(arrays, types.intp, vectors), codegen
