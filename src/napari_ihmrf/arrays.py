"""Names for the kinds of array that the package passes around, and helpers for any."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.int64]
LabelArray = NDArray[np.uint8]

FloatArray = NDArray[np.float64]
"""Parameters and statistics."""

SiteArray = NDArray[np.float32]
"""Anything with an entry for each voxel, where memory traffic sets the speed."""

_SLAB = 2**17


def bounding_box(mask: Array) -> tuple[slice, ...]:
    """Round all that is not 0, or round everything if there is none."""
    box = [slice(0, length) for length in mask.shape]
    # The slowest axis first, since it is the cheapest to reduce to.
    for axis in np.argsort(np.abs(mask.strides))[::-1]:
        others = tuple(other for other in range(mask.ndim) if other != axis)
        occupied = np.flatnonzero(mask[tuple(box)].any(axis=others))
        if len(occupied):
            box[axis] = slice(int(occupied[0]), int(occupied[-1]) + 1)
    return tuple(box)


def slabs(shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """Parts of an array that fit the cache, so that reversing their axes is quick."""
    axis = len(shape) // 2
    step = max(_SLAB * shape[axis] // max(math.prod(shape), 1), 1)
    return [(*[slice(None)] * axis, slice(i, i + step)) for i in range(0, shape[axis], step)]


def chunks(length: int, size: int) -> list[slice]:
    """Consecutive spans of at most this size. They are even in number, and about equal."""
    count = min(2 * math.ceil(length / (2 * size)), length)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def at_voxels(image: Array, indices: IntArray) -> Array:
    """image[*indices.T]. From contiguous memory, a flat index is several times quicker."""
    if not image.flags.forc:
        return np.asarray(image[*indices.T])
    steps = np.array(image.strides) // image.itemsize
    flat = sum(axis * step for axis, step in zip(indices.T, steps, strict=True))
    return np.asarray(image.ravel("K").take(flat))


def copy_by_slabs(target: Array, source: Array) -> None:
    """target[...] = source. Between opposite layouts, it is several times quicker."""
    for slab in slabs(source.shape):
        target[slab] = source[slab].copy("K")


def largest_piece(mask: BoolArray) -> BoolArray:
    """The largest part of a mask whose voxels are joined by their faces."""
    from scipy import ndimage  # slow to import

    pieces = ndimage.label(mask)[0]
    return np.asarray(pieces == np.bincount(pieces[pieces > 0]).argmax())
