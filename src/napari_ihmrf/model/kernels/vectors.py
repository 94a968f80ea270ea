"""A type for kernels that holds `LANES` floats in a register.

The compiler vectorises only long loops, and the atlas's maps at one point make a short one. Each
function also takes single floats, so that a formula is written once for both.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, models, register_model

from napari_ihmrf.model.kernels.simd import LANES, multiply_add

_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(numba.types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _address(context: Any, builder: Any, kind: Any, arguments: Any, stored: Any) -> Any:
    """Of `array[index]`, which are the first two arguments."""
    data = context.make_array(kind)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), stored.as_pointer())


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


@intrinsic  # type: ignore[untyped-decorator]
def zero_vector(_: Any) -> Any:
    """For `load` to imitate."""
    return _VECTOR(), lambda *_: _FLOATS(None)


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """A float or a vector, as `like` is, from a flat index into contiguous uint8 or float32."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        item, result = context.get_data_type(array.dtype), arguments[2].type
        stored = ir.VectorType(item, LANES) if like == _VECTOR else item
        value = builder.load(_address(context, builder, array, arguments, stored), align=1)
        return value if stored == result else builder.uitofp(value, result)

    return like(array, numba.intp, like), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write to a flat index of contiguous float32."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments, arguments[2].type)
        builder.store(arguments[2], address, align=4)

    return numba.void(array, numba.intp, value), generate


@intrinsic  # type: ignore[untyped-decorator]
def subtract(_: Any, a: Any, b: Any) -> Any:
    """a - b."""
    return a(a, b), lambda _, builder, __, arguments: builder.fsub(*arguments)


@intrinsic  # type: ignore[untyped-decorator]
def lerp(_: Any, a: Any, b: Any, share: Any) -> Any:
    """a + share (b - a), for a single `share`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        start, end, factor = arguments
        if a == _VECTOR:
            first = builder.insert_element(_FLOATS(None), factor, ir.IntType(32)(0))
            factor = _shuffled(builder, first, [0] * LANES)
        return multiply_add(builder, factor, builder.fsub(end, start), start)

    return a(a, b, numba.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def dot(_: Any, a: Any, b: Any) -> Any:
    """The sum of the products. Halves are added in turn, so every processor rounds alike."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        terms = builder.fmul(*arguments)
        if a != _VECTOR:
            return terms
        while half := terms.type.count // 2:
            parts = (_shuffled(builder, terms, [*range(i, i + half)]) for i in (0, half))
            terms = builder.fadd(*parts)
        return builder.extract_element(terms, ir.IntType(32)(0))

    return numba.float32(a, b), generate
