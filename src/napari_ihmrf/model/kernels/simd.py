"""Float32 arithmetic in forms that vectorise, and that round alike however they are compiled."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from napari_ihmrf.arrays import SiteArray
from napari_ihmrf.model.kernels.compiled import helper, inner

LANES = 16
"""The floats in a cache line, and in the widest vector."""


@helper
def aligned_zeros(n_rows: int, length: int) -> SiteArray:
    """Rows that start on cache lines. A vector that straddles two takes twice as long."""
    room = np.zeros(n_rows * length + LANES, np.float32)
    start = (LANES - np.int64(room.ctypes.data) // 4 % LANES) % LANES
    return room[start : start + n_rows * length].reshape(n_rows, length)


def multiply_add(builder: Any, *terms: Any) -> Any:
    """LLVM's instruction for a b + c, of floats or of vectors of `LANES`."""
    kind = terms[0].type
    name = f"v{LANES}f32" if isinstance(kind, ir.VectorType) else "f32"
    signature = ir.FunctionType(kind, [kind] * 3)
    function = builder.module.declare_intrinsic(f"llvm.fmuladd.{name}", fnty=signature)
    return builder.call(function, terms)


@intrinsic  # type: ignore[untyped-decorator]
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c as one instruction. Without `fastmath`, numba makes it two."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return multiply_add(builder, *arguments)

    return numba.float32(numba.float32, numba.float32, numba.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_products(_: Any, lanes: Any, a: Any, b: Any) -> Any:
    """lanes += (a * b).reshape(-1, LANES).sum(axis=0), for contiguous rows of 2 `LANES` a time.

    The compiler vectorises a sum only if it may reorder it, and then no order is certain.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)
        rows = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        target, *factors = (builder.bitcast(row.data, vector.as_pointer()) for row in rows)
        # Two sums, so that each addition need not wait for the last.
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(2)]
        index = rows[1].nitems.type
        with cgutils.for_range(builder, builder.udiv(rows[1].nitems, index(2 * LANES))) as loop:
            for half, total in enumerate(totals):
                step = builder.add(builder.mul(loop.index, index(2)), index(half))
                terms = [builder.load(builder.gep(each, [step]), align=4) for each in factors]
                builder.store(multiply_add(builder, *terms, builder.load(total)), total)
        both = builder.fadd(*map(builder.load, totals))
        builder.store(builder.fadd(builder.load(target, align=4), both), target, align=4)

    return numba.void(lanes, a, b), generate


@inner
def larger(a: np.float32, b: np.float32) -> np.float32:
    """One instruction, where `max` spends several on NaN."""
    return a if a > b else b


@inner
def fast_exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to a relative 3e-6, in a form that vectorises, unlike `math.exp`."""
    # Lower results would make denormal products, which are slow.
    x = larger(x, np.float32(-50))
    # Adding this rounds to a whole number, and leaves that in the lowest bits.
    rounder = np.float32(1.5 * 2**23 + 127)
    shifted = fma(x, 1 / math.log(2), rounder)
    rest = fma(shifted - rounder, -math.log(2), x)
    series = np.float32(0.00826155)
    for coefficient in 0.04189893, 0.16668116, 0.4999914, 0.99999953, 1.0:
        series = fma(series, rest, coefficient)
    return np.float32(series * np.int32(np.float32(shifted).view(np.int32) << 23).view(np.float32))


@inner
def fast_log(x: np.float32) -> np.float32:
    """log(x) for a normal positive x, to about 1e-7, likewise."""
    bits = np.float32(x).view(np.int32)
    power = np.int32((bits - 0x3F3504F3) >> 23)
    # From √½ to √2.
    rest = np.int32(bits - (power << 23)).view(np.float32)
    ratio = (rest - np.float32(1)) / (rest + np.float32(1))
    series = np.float32(2 / 9)
    for coefficient in 2 / 7, 2 / 5, 2 / 3, 2.0:
        series = fma(series, ratio * ratio, coefficient)
    return np.float32(fma(power, math.log(2), series * ratio))
