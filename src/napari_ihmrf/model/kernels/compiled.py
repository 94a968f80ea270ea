"""How kernels are compiled, and the numerical functions that numba lacks."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.model.kernels.cache import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"no_cfunc_wrapper": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk and release the GIL.

    Threads come from a pool of our own: under `parallel=True`, concurrent callers or a fork can
    abort the process. There is no `fastmath`: with it, freshly compiled code and cached code round
    differently, and the first run's labels differ from the second's.
    """
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    cache_on_disk(compiled, options_file=__file__)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """A function that only kernels call. It is quicker to compile than one."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inner(function: Function) -> Function:
    """A `helper` that is compiled into each function that calls it.

    Its loops then vectorise, and numba can drop the atomic reference counts of its arrays.
    """
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


@inner
def digamma(x: float) -> float:
    """ψ(x) for x > 0. A kernel that called SciPy's could not be cached."""
    shift = 0.0
    while x < 10:
        shift -= 1 / x
        x += 1
    r = 1 / (x * x)
    return shift + math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))


@inner
def invert(matrix: FloatArray, whitener: FloatArray, inverse: FloatArray) -> float:
    """Invert a small positive-definite matrix without allocating, and return log |matrix|.

    `whitener` receives the lower triangle U for which UᵀU is the inverse.
    """
    size = len(matrix)
    log_determinant = 0.0
    for a in range(size):
        # Gram-Schmidt under the inner product that `matrix` defines.
        for b in range(size):
            whitener[a, b] = a == b
        variance = matrix[a, a]
        for b in range(a):
            overlap = 0.0
            for c in range(b + 1):
                overlap += whitener[b, c] * matrix[c, a]
            for c in range(b + 1):
                whitener[a, c] -= overlap * whitener[b, c]
            variance -= overlap * overlap
        log_determinant += math.log(variance)
        for b in range(a + 1):
            whitener[a, b] /= math.sqrt(variance)
    for a in range(size):
        for b in range(size):
            inverse[a, b] = 0.0
            for c in range(size):
                inverse[a, b] += whitener[c, a] * whitener[c, b]
    return log_determinant


@inner
def add_sandwich(total: FloatArray, scale: float, bread: FloatArray, filling: FloatArray) -> None:
    """total += scale · bread @ filling @ bread."""
    size = len(total)
    for a in range(size):
        for c in range(size):
            product = 0.0
            for d in range(size):
                product += bread[a, d] * filling[d, c]
            for b in range(size):
                total[a, b] += scale * product * bread[c, b]
