"""`Float32x16`: an explicit SIMD vector type for numba, with element-wise arithmetic and horizontal reductions.

numba vectorizes only long loops. Sums over a tile of grid points are short ones, and this type keeps them in registers.
LLVM maps it to the vector instructions of the CPU. A scalar operand is broadcast to all lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import NDArray

from ...core.jit import njit_no_alloc

VECTOR_WIDTH = 16
VECTOR_FIELD = ("f4", VECTOR_WIDTH)
"""The numpy type of a record field that holds a `Float32x16`."""
INT16_VECTOR_FIELD = ("i2", VECTOR_WIDTH)
"""The same in half the memory. Storing truncates to integers, which must be in range."""
VECTOR = np.dtype([("lanes", *VECTOR_FIELD)])
"""The element of an array of vectors."""

type Float32x16 = Any

_intrinsic: Any = extending.intrinsic

_FLOAT_VECTOR, _INT_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH), ir.VectorType(ir.IntType(32), VECTOR_WIDTH)
_CACHE_LINE_BYTES = 64
_FASTMATH_FLAGS = ("contract", "arcp")  # a·b + c may be fused, and a / 2 may be a multiplication


class _Float32x16Type(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x16")


_FLOAT32X16 = _Float32x16Type()
register_model(_Float32x16Type)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOAT_VECTOR))


def _build_intrinsic(
    emit_instruction: Callable[..., Any], result_type: types.Type, *argument_types: types.Type
) -> tuple:
    """Return the signature and codegen of an intrinsic. `emit_instruction` gets the builder and vector arguments."""

    def to_vector(context: Any, builder: Any, value: Any, numba_type: types.Type) -> Any:
        if numba_type == _FLOAT32X16:
            return value
        vector = builder.insert_element(
            _FLOAT_VECTOR(None), context.cast(builder, value, numba_type, types.float32), _INT_VECTOR.element(0)
        )
        return builder.shuffle_vector(vector, vector, _INT_VECTOR(None))

    def generate_code(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        return emit_instruction(
            builder, *(to_vector(context, builder, *pair) for pair in zip(values, argument_types, strict=True))
        )

    return result_type(*argument_types), generate_code


def _define_unary(
    emit_instruction: Callable[..., Any], result_type: types.Type = _FLOAT32X16
) -> Callable[[Float32x16], Any]:
    return _intrinsic(lambda _, a: _build_intrinsic(emit_instruction, result_type, a))


def _define_binary(emit_instruction: Callable[..., Any]) -> Callable[[Float32x16, Float32x16], Float32x16]:
    return _intrinsic(lambda _, a, b: _build_intrinsic(emit_instruction, _FLOAT32X16, a, b))


def _create_llvm_emitter(name: str, result_type: ir.Type, *leading_arguments: Any) -> Callable[..., Any]:
    def emit_instruction(builder: Any, a: Any) -> Any:
        signature = ir.FunctionType(result_type, [*(value.type for value in leading_arguments), _FLOAT_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{VECTOR_WIDTH}f32")
        return builder.call(function, [*leading_arguments, a], fastmath=("reassoc", "nnan", "nsz"))

    return emit_instruction


def _overload_operator(
    operation: Callable, in_place_operation: Callable | None, emit_instruction: Callable[..., Any]
) -> None:
    function = _define_binary(emit_instruction)
    for variant in filter(None, (operation, in_place_operation)):
        overload(variant)(lambda a, b: (lambda a, b: function(a, b)) if _FLOAT32X16 in (a, b) else None)


def _create_comparison_emitter(relation: str) -> Callable[..., Any]:
    """Return an emitter whose result is 1 in the lanes where `relation` holds, and 0 in the others."""
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(relation, a, b), _FLOAT_VECTOR)


_overload_operator(operator.add, operator.iadd, lambda builder, a, b: builder.fadd(a, b, flags=_FASTMATH_FLAGS))
_overload_operator(operator.sub, operator.isub, lambda builder, a, b: builder.fsub(a, b, flags=_FASTMATH_FLAGS))
_overload_operator(operator.mul, operator.imul, lambda builder, a, b: builder.fmul(a, b, flags=_FASTMATH_FLAGS))
_overload_operator(operator.truediv, operator.itruediv, lambda builder, a, b: builder.fdiv(a, b, flags=_FASTMATH_FLAGS))
_overload_operator(operator.eq, None, _create_comparison_emitter("=="))
_overload_operator(operator.gt, None, _create_comparison_emitter(">"))

broadcast_scalar = _define_unary(lambda _, a: a)
vector_min = _define_binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
vector_max = _define_binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
vector_sqrt = _define_unary(_create_llvm_emitter("sqrt", _FLOAT_VECTOR))
reduce_sum = _define_unary(_create_llvm_emitter("vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0)), types.float32)
reduce_min = _define_unary(_create_llvm_emitter("vector.reduce.fmin", ir.FloatType()), types.float32)
reduce_max = _define_unary(_create_llvm_emitter("vector.reduce.fmax", ir.FloatType()), types.float32)
_vector_floor = _define_unary(_create_llvm_emitter("floor", _FLOAT_VECTOR))
_bits_to_float = _define_unary(lambda builder, a: builder.bitcast(builder.fptosi(a, _INT_VECTOR), _FLOAT_VECTOR))
_float_to_bits = _define_unary(lambda builder, a: builder.sitofp(builder.bitcast(a, _INT_VECTOR), _FLOAT_VECTOR))


_STORED_TYPE_BY_FIELD = {
    types.NestedArray(types.float32, (VECTOR_WIDTH,)): _FLOAT_VECTOR,
    types.NestedArray(types.int16, (VECTOR_WIDTH,)): ir.VectorType(ir.IntType(16), VECTOR_WIDTH),
}


def _get_field_pointer(context: Any, builder: Any, numba_type: Any, field: Any) -> Any:
    data = context.make_array(numba_type)(context, builder, field).data
    return builder.bitcast(data, _STORED_TYPE_BY_FIELD[numba_type].as_pointer())


def _build_load(_: Any, field: Any) -> tuple | None:
    def generate_code(context: Any, builder: Any, _: Any, values: list[Any]) -> Any:
        vector = builder.load(_get_field_pointer(context, builder, field, values[0]), align=2)
        return builder.sitofp(vector, _FLOAT_VECTOR)  # llvmlite omits a cast to the same type

    return (_FLOAT32X16(field), generate_code) if field in _STORED_TYPE_BY_FIELD else None


def _build_store(_: Any, field: Any, value: types.Type) -> tuple | None:
    def generate_code(context: Any, builder: Any, _: Any, values: list[Any]) -> None:
        vector = builder.fptosi(values[1], _STORED_TYPE_BY_FIELD[field])
        builder.store(vector, _get_field_pointer(context, builder, field, values[0]), align=2)

    return (types.none(field, _FLOAT32X16), generate_code) if field in _STORED_TYPE_BY_FIELD else None


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> NDArray[np.void]:
    """Return an array of zeros that starts at a cache line, so that no vector straddles two."""
    buffer = np.zeros(math.prod(shape) * dtype.itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE_BYTES)


load_vector: Callable[[Any], Float32x16] = _intrinsic(_build_load)
"""Load a record's `VECTOR_FIELD`."""
store_vector: Callable[[Any, Float32x16], None] = _intrinsic(_build_store)

_MIN_EXPONENT = -60.0  # lower ones would lead to subnormal numbers, which are slow
_LN_2 = math.log(2)


@njit_no_alloc
def vector_exp(x: Float32x16) -> Float32x16:
    """Return eˣ = 2ⁿ·eʳ with a small r, for `x` ≤ 0. It is accurate to 5 digits, and 0 from `_MIN_EXPONENT` down."""
    clipped_x = vector_max(x, _MIN_EXPONENT)
    n = _vector_floor(clipped_x / _LN_2 + 0.5)
    r = clipped_x - n * _LN_2
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r / 720)))))
    return series * _bits_to_float((n + 127) * 2**23) * (x > _MIN_EXPONENT)


@njit_no_alloc
def vector_log(x: Float32x16) -> Float32x16:
    """Return ln x = n·ln 2 + ln m with m near 1, by the artanh series, to 6 digits. `x` is positive and normal."""
    n = _vector_floor(_float_to_bits(x) / 2**23 - 126.5)
    m = x * _bits_to_float((127 - n) * 2**23)
    z = (m - 1) / (m + 1)
    return n * _LN_2 + z * (2 + z * z * (2 / 3 + z * z * (2 / 5 + z * z * (2 / 7))))
