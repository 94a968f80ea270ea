"""How kernels are compiled, and the numerical functions that numba lacks."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from napari_ihmrf.arrays import FloatArray

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk and release the GIL.

    Threads come from a pool of our own: under `parallel=True`, concurrent callers or a fork can
    abort the process. There is no `fastmath`: with it, freshly compiled code and cached code round
    differently, and the first run's labels differ from the second's.
    """
    options = {"nogil": True, "cache": True, "error_model": "numpy"}
    return cast(Function, numba.njit(**options)(function))


def inline(function: Function) -> Function:
    """A helper that is compiled into each kernel that calls it, so that their loops vectorise."""
    return cast(Function, numba.njit(forceinline=True, cache=True, error_model="numpy")(function))


@inline
def larger(a: np.float32, b: np.float32) -> np.float32:
    """One instruction, where `max` spends several on NaN."""
    return a if a > b else b


@inline
def fast_exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to a relative 3e-6, in a form that vectorises, unlike `math.exp`."""
    # Lower results would make denormal products, which are slow.
    x = larger(x, np.float32(-50))
    power = np.floor(x * np.float32(1 / math.log(2)) + np.float32(0.5))
    rest = x - power * np.float32(math.log(2))
    series = np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + np.float32(coefficient)
    two_to_the_power = np.int32((np.int32(power) + 127) << 23).view(np.float32)
    return np.float32(series * two_to_the_power)


@kernel
def digamma(x: float) -> float:
    """ψ(x) for x > 0. A kernel that called SciPy's could not be cached."""
    shift = 0.0
    while x < 10:
        shift -= 1 / x
        x += 1
    r = 1 / (x * x)
    return shift + math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))


@kernel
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


@kernel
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
