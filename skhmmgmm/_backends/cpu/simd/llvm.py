"""The compiled form of `lanes`: each function as a few LLVM vector instructions.

LLVM splits a vector of any width over the registers that the machine has.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from skhmmgmm._backends.cpu.simd import lanes
from skhmmgmm._runtime.jit import lowerings

_INT32 = ir.IntType(32)
_LOADER: Any = sys.modules[__name__].__loader__  # reads from a zip too
_SOURCE = f"{_LOADER.get_source(__name__)} {lanes.STRIP_BYTES}"


class LanesType(types.Type):
    """Numba's type for `width` floats side by side."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}x{width})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


class _Emitter:
    """Builds the instructions of one call, spreading scalars over the lanes."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder = context, builder
        self.kinds, self.args = signature.args, args
        self.kind = _first_lanes(signature.return_type, *signature.args)
        self.vector = context.get_value_type(self.kind)
        self.float = np.finfo(self.kind.dtype.name)
        self.integers = ir.VectorType(ir.IntType(self.float.bits), self.kind.width)

    def lanes(self, position: int) -> Any:
        value, kind = self.args[position], self.kinds[position]
        if isinstance(kind, LanesType):
            return value
        scalar = self.context.cast(self.builder, value, kind, self.kind.dtype)
        first = self.builder.insert_element(self.vector(None), scalar, _INT32(0))
        return self.pick(first, [0] * self.kind.width)

    def pick(self, value: Any, positions: Any, other: Any = None) -> Any:
        mask = ir.VectorType(_INT32, len(positions))([_INT32(p) for p in positions])
        return self.builder.shuffle_vector(value, other or value, mask)

    def pointer(self) -> Any:
        array = self.context.make_array(self.kinds[0])(self.context, self.builder, self.args[0])
        values = cgutils.unpack_tuple(self.builder, self.args[1])
        index = [
            self.context.cast(self.builder, value, kind, types.intp)
            for value, kind in zip(values, self.kinds[1], strict=True)
        ]
        first = cgutils.get_item_pointer(
            self.context, self.builder, self.kinds[0], array, index
        )
        return self.builder.bitcast(first, self.vector.as_pointer())

    def fold(self, combine: Callable[[Any, Any], Any]) -> Any:
        value, half = self.args[0], self.kind.width // 2
        while half:
            low, high = range(half), range(half, 2 * half)
            value = combine(self.pick(value, low), self.pick(value, high))
            half //= 2
        return self.builder.extract_element(value, _INT32(0))

    def larger(self, first: Any, second: Any) -> Any:
        greater = self.builder.fcmp_ordered(">", first, second)
        return self.builder.select(greater, first, second)

    def whole(self, value: int) -> Any:
        return self.integers([self.integers.element(value)] * self.kind.width)

    def real(self, value: float) -> Any:
        return self.vector([self.vector.element(value)] * self.kind.width)


def _first_lanes(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def _define(
    function: Any,
    typer: Callable[..., Any],
    emit: Callable[[_Emitter], Any],
    *signatures: tuple[Any, ...],
) -> None:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(_Emitter(context, builder, signature, args))

    lowerings[function] = _SOURCE
    type_callable(function)(lambda context: typer)
    for signature in signatures or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *signature)(lower)


def _arithmetic(instruction: str, *operators: Any) -> None:
    def emit(e: _Emitter) -> Any:
        return getattr(e.builder, instruction)(e.lanes(0), e.lanes(1))

    for function in operators:
        _define(
            function,
            lambda first, second: _first_lanes(first, second),
            emit,
            (LanesType, LanesType),
            (LanesType, types.Number),
            (types.Number, LanesType),
        )


def _zeros(function: Any, n_bytes: int) -> None:
    _define(
        function,
        lambda array: LanesType(array.dtype, 8 * n_bytes // array.dtype.bitwidth),
        lambda e: e.real(0.0),
    )


def _store(e: _Emitter) -> Any:
    e.builder.store(e.args[2], e.pointer(), align=4)
    return e.context.get_dummy_value()


def _where_below(e: _Emitter) -> Any:
    below = e.builder.fcmp_ordered("<", e.lanes(0), e.lanes(1))
    return e.builder.select(below, e.lanes(2), e.lanes(3))


def _zip(function: Any, half: int) -> None:
    def emit(e: _Emitter) -> Any:
        size = e.kind.width
        places = [(half * size + lane) // 2 + lane % 2 * size for lane in range(size)]
        return e.pick(e.args[0], places, e.args[1])

    _define(function, lambda first, second: first, emit)


def _nearest_integer(e: _Emitter) -> Any:
    name = f"llvm.rint.v{e.kind.width}f{e.float.bits}"
    kind = ir.FunctionType(e.vector, [e.vector])
    rint = cgutils.get_or_insert_function(e.builder.module, kind, name)
    return e.builder.call(rint, [e.args[0]])


def _power_of_two(e: _Emitter) -> Any:
    # Adding 2 ** nmant leaves the biased exponent in the lowest bits.
    offset = e.real(2.0**e.float.nmant + e.float.maxexp - 1)
    bits = e.builder.bitcast(e.builder.fadd(e.args[0], offset), e.integers)
    return e.builder.bitcast(e.builder.shl(bits, e.whole(e.float.nmant)), e.vector)


def _binary_exponent(e: _Emitter) -> Any:
    bits = e.builder.bitcast(e.args[0], e.integers)
    biased = e.builder.lshr(bits, e.whole(e.float.nmant))
    return e.builder.sitofp(e.builder.sub(biased, e.whole(e.float.maxexp - 1)), e.vector)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)
_zip(lanes.zip_low, 0)
_zip(lanes.zip_high, 1)
_zeros(lanes.register_zeros, lanes.REGISTER_BYTES)
_zeros(lanes.strip_zeros, lanes.STRIP_BYTES)
_define(lanes.four_zeros, lambda array: LanesType(array.dtype, 4), lambda e: e.real(0.0))
_define(
    lanes.counted_zeros,
    lambda counter: LanesType(types.float64, len(counter)),
    lambda e: e.real(0.0),
)
_define(
    lanes.width,
    lambda value: types.intp,
    lambda e: e.context.get_constant(types.intp, e.kind.width),
)
_define(
    lanes.is_single,
    lambda value: types.boolean,
    lambda e: e.context.get_constant(types.boolean, e.float.bits == 32),
)
_define(
    lanes.load,
    lambda array, index, like: like if array.dtype == like.dtype else None,
    lambda e: e.builder.load(e.pointer(), align=4, typ=e.vector),
)
_define(
    lanes.store,
    lambda array, index, value: types.none if array.dtype == value.dtype else None,
    _store,
)
_define(lanes.fill, lambda like, value: like, lambda e: e.lanes(1))
_define(lanes.total, lambda value: value.dtype, lambda e: e.fold(e.builder.fadd))
_define(lanes.highest, lambda value: value.dtype, lambda e: e.fold(e.larger))
_define(
    lanes.larger,
    lambda first, second: first,
    lambda e: e.larger(e.lanes(0), e.lanes(1)),
)
_define(lanes.where_below, lambda value, bound, below, otherwise: value, _where_below)
_define(lanes.nearest_integer, lambda value: value, _nearest_integer)
_define(lanes.power_of_two, lambda value: value, _power_of_two)
_define(lanes.binary_exponent, lambda value: value, _binary_exponent)
