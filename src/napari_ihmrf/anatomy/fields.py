"""Fields on regular grids in the atlas's space, and their trilinear interpolation.

A point is a row of float32 millimetres from the atlas's left, posterior, inferior corner.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ihmrf.arrays import Array, BoolArray, FloatArray, IntArray, SiteArray
from napari_ihmrf.model.kernels.compiled import inner, kernel
from napari_ihmrf.model.kernels.simd import LANES, larger
from napari_ihmrf.model.kernels.vectors import dot, lerp, load, store, subtract, zero_vector

EXTENT_MM = np.array([192.0, 228.0, 192.0])
"""Of the atlas, towards the right, the front and the top."""

N_MAPS = LANES
"""The atlas's maps are padded to this many, so that those of one voxel fill one vector."""


class Field(NamedTuple):
    """Vectors at the nodes of a grid. Beyond the grid, a field keeps its value at the edge."""

    values: Array
    """uint8 or float32, of shape (x, y, z, components), in C order."""
    spacing: float

    def at(self, points: SiteArray) -> SiteArray:
        """A row of components for each point."""
        return _interpolate(self.values, np.float32(1 / self.spacing), _as_rows(points))

    def weighted_gradient(self, points: SiteArray, weights: SiteArray) -> SiteArray:
        """Σ_k weights[i, k] ∇field_k at each point i, per mm."""
        per_mm = np.float32(1 / self.spacing)
        return _weighted_gradient(self.values, per_mm, _as_rows(points), _as_rows(weights))


def grid_shape(spacing: float) -> tuple[int, ...]:
    """Of the smallest grid that covers the atlas."""
    return tuple(np.ceil(EXTENT_MM / spacing).astype(int) + 1)


def grid_points(spacing: float) -> SiteArray:
    """That grid's nodes, in C order."""
    indices = np.indices(grid_shape(spacing), np.float32).reshape(3, -1)
    return np.ascontiguousarray(indices.T) * np.float32(spacing)


def sum_at_nodes(points: SiteArray, values: SiteArray, spacing: float) -> SiteArray:
    """Add each point's row of values to its nearest node of that grid."""
    sums = np.zeros((*grid_shape(spacing), values.shape[1]), np.float32)
    _add_to_nearest(sums, np.float32(1 / spacing), _as_rows(points), _as_rows(values))
    return sums


def transform(affine: Array, points: Array) -> SiteArray:
    """Apply a 4 × 4 matrix to rows of points."""
    return _transform(np.ascontiguousarray(affine, np.float32), _as_rows(points))


def nearest_voxels(
    points: SiteArray, to_atlas: FloatArray, shape: tuple[int, ...]
) -> tuple[IntArray, BoolArray]:
    """Rows of indices for those of the points that are in view, and which points those are."""
    return _round_within(transform(np.linalg.inv(to_atlas), points), np.array(shape))


def _as_rows(points: Array) -> SiteArray:
    """The one type of array that the kernels are compiled for."""
    return np.ascontiguousarray(points, np.float32)


@kernel
def _transform(matrix: SiteArray, points: SiteArray) -> SiteArray:
    out = np.empty_like(points)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for a in range(3):
            out[i, a] = matrix[a, 0] * x + matrix[a, 1] * y + matrix[a, 2] * z + matrix[a, 3]
    return out


@kernel
def _round_within(positions: SiteArray, shape: IntArray) -> tuple[IntArray, BoolArray]:
    indices, in_view = np.empty((len(positions), 3), np.int64), np.empty(len(positions), np.bool_)
    count = 0
    for i in range(len(positions)):
        in_view[i] = True
        for axis in range(3):
            indices[count, axis] = index = np.int64(np.rint(positions[i, axis]))
            in_view[i] &= 0 <= index < shape[axis]
        count += in_view[i]
    return indices[:count], in_view


@inner
def _cell(position: np.float32, length: int) -> tuple[int, np.float32]:
    """The node before a position on one axis, and the way from it to the next. NaN counts as 0."""
    position = -larger(-larger(position, np.float32(0)), np.float32(1.001 - length))
    node = np.int32(position)
    return int(node), np.float32(position - np.float32(node))


@inner
def _locate(
    values: Array, per_mm: np.float32, points: SiteArray, i: int
) -> tuple[int, np.float32, np.float32, np.float32]:
    """The flat index of the first corner of point i's cell, and the way across it on each axis."""
    nx, ny, nz, n = values.shape
    x, u = _cell(points[i, 0] * per_mm, nx)
    y, v = _cell(points[i, 1] * per_mm, ny)
    z, w = _cell(points[i, 2] * per_mm, nz)
    return ((x * ny + y) * nz + z) * n, u, v, w


@inner
def _face(values: Array, first: int, like: Any) -> tuple[Any, Any, Any, Any]:
    """The four corners of a cell that share an x, with z changing fastest."""
    dy, dz = values.shape[2] * values.shape[3], values.shape[3]
    a, b = load(values, first, like), load(values, first + dz, like)
    return a, b, load(values, first + dy, like), load(values, first + dy + dz, like)


@inner
def _value_and_slopes(
    values: Array, first: int, u: np.float32, v: np.float32, w: np.float32, like: Any
) -> tuple[Any, Any, Any, Any]:
    """Of the trilinear interpolant, per node. The compiler drops whichever are not used."""
    a0, a1, a2, a3 = _face(values, first, like)
    b0, b1, b2, b3 = _face(
        values, first + values.shape[1] * values.shape[2] * values.shape[3], like
    )
    near, far = lerp(lerp(a0, a1, w), lerp(a2, a3, w), v), lerp(lerp(b0, b1, w), lerp(b2, b3, w), v)
    c0, c1, c2, c3 = lerp(a0, b0, u), lerp(a1, b1, u), lerp(a2, b2, u), lerp(a3, b3, u)
    along_y = lerp(subtract(c2, c0), subtract(c3, c1), w)
    along_z = lerp(subtract(c1, c0), subtract(c3, c2), v)
    return lerp(near, far, u), subtract(far, near), along_y, along_z


@kernel
def _interpolate(values: Array, per_mm: np.float32, points: SiteArray) -> SiteArray:
    n = values.shape[3]
    out = np.empty((len(points), n), np.float32)
    for i in range(len(points)):
        first, u, v, w = _locate(values, per_mm, points, i)
        if n == LANES:
            store(out, i * n, _value_and_slopes(values, first, u, v, w, zero_vector())[0])
            continue
        for k in range(n):
            store(out, i * n + k, _value_and_slopes(values, first + k, u, v, w, np.float32(0))[0])
    return out


@kernel
def _weighted_gradient(
    values: NDArray[np.uint8], per_mm: np.float32, points: SiteArray, weights: SiteArray
) -> SiteArray:
    n, out = values.shape[3], np.zeros((len(points), 3), np.float32)
    for i in range(len(points)):
        first, u, v, w = _locate(values, per_mm, points, i)
        if n == LANES:
            vectors = _value_and_slopes(values, first, u, v, w, zero_vector())
            _add_slopes(out, i, vectors, load(weights, i * n, zero_vector()), per_mm)
            continue
        for k in range(n):
            floats = _value_and_slopes(values, first + k, u, v, w, np.float32(0))
            _add_slopes(out, i, floats, weights[i, k], per_mm)
    return out


@inner
def _add_slopes(out: SiteArray, i: int, found: Any, weights: Any, per_mm: np.float32) -> None:
    _, along_x, along_y, along_z = found
    out[i, 0] += per_mm * dot(weights, along_x)
    out[i, 1] += per_mm * dot(weights, along_y)
    out[i, 2] += per_mm * dot(weights, along_z)


@kernel
def _add_to_nearest(
    sums: SiteArray, per_mm: np.float32, points: SiteArray, values: SiteArray
) -> None:
    nx, ny, nz, n = sums.shape
    for i in range(len(points)):
        x, u = _cell(points[i, 0] * per_mm, nx)
        y, v = _cell(points[i, 1] * per_mm, ny)
        z, w = _cell(points[i, 2] * per_mm, nz)
        x, y, z = x + int(u > 0.5), y + int(v > 0.5), z + int(w > 0.5)
        for k in range(n):
            sums[x, y, z, k] += values[i, k]
