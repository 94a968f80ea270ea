"""Fields on regular grids in the atlas's space, and their trilinear interpolation.

A point is a row of float32 millimetres from the atlas's left, posterior, inferior corner.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ihmrf.arrays import Array, SiteArray
from napari_ihmrf.model.kernels.compiled import inner, kernel
from napari_ihmrf.model.kernels.simd import larger

EXTENT_MM = np.array([192.0, 228.0, 192.0])
"""Of the atlas, towards the right, the front and the top."""

N_MAPS = 16
"""The atlas's maps are padded to this many, so that those of one voxel fill one vector."""

# A gradient's terms are rounded to multiples of 1 / this, since a sum of whole numbers may be
# reordered, and so vectorises. The limit on the terms keeps that sum within 32 bits.
_STEPS, _LARGEST_TERM = 256, 2.0**26


class Field(NamedTuple):
    """Vectors at the nodes of a grid. Beyond the grid, a field keeps its value at the edge."""

    values: Array
    """Of shape (x, y, z, components), in C order."""
    spacing: float

    def at(self, points: SiteArray) -> SiteArray:
        """A row of components for each point."""
        return _interpolate(self.values, np.float32(1 / self.spacing), points)

    def weighted_gradient(self, points: SiteArray, weights: SiteArray) -> SiteArray:
        """Σ_k weights[i, k] ∇field_k at each point i, per mm."""
        return _weighted_gradient(self.values, np.float32(1 / self.spacing), points, weights)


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
    _add_to_nearest(sums, np.float32(1 / spacing), points, values)
    return sums


def transform(affine: Array, points: Array) -> SiteArray:
    """Apply a 4 × 4 matrix to rows of points."""
    matrix = affine.astype(np.float32)
    return np.asarray(points.astype(np.float32, copy=False) @ matrix[:3, :3].T + matrix[:3, 3])


@inner
def _cell(position: np.float32, length: int) -> tuple[int, np.float32]:
    """The node before a position on one axis, and the way from it to the next."""
    position = min(max(position, np.float32(0)), np.float32(length - 1.001))
    node = np.int32(position)
    return int(node), np.float32(position - np.float32(node))


@kernel
def _interpolate(values: Array, per_mm: np.float32, points: SiteArray) -> SiteArray:
    nx, ny, nz, n = values.shape
    flat, out = values.reshape(-1), np.empty((len(points), n), np.float32)
    # An unsigned index is not checked for counting from the end, which would stop vectorising.
    dx, dy, dz, one = np.uintp(ny * nz * n), np.uintp(nz * n), np.uintp(n), np.float32(1)
    for i in range(len(points)):
        x, u = _cell(points[i, 0] * per_mm, nx)
        y, v = _cell(points[i, 1] * per_mm, ny)
        z, w = _cell(points[i, 2] * per_mm, nz)
        w0, w1, w2, w3 = (one - v) * (one - w), (one - v) * w, v * (one - w), v * w
        first = ((x * ny + y) * nz + z) * n
        for k in range(n):
            a = np.uintp(first + k)
            b = a + dx
            near = w0 * flat[a] + w1 * flat[a + dz] + w2 * flat[a + dy] + w3 * flat[a + dy + dz]
            far = w0 * flat[b] + w1 * flat[b + dz] + w2 * flat[b + dy] + w3 * flat[b + dy + dz]
            out[i, k] = near + u * (far - near)
    return out


@inner
def _rounded(term: np.float32) -> np.int32:
    largest = np.float32(_LARGEST_TERM)
    return np.int32(-larger(-larger(term, -largest), -largest))


@kernel
def _weighted_gradient(
    values: NDArray[np.uint8], per_mm: np.float32, points: SiteArray, weights: SiteArray
) -> SiteArray:
    nx, ny, nz, n = values.shape
    flat, out = values.reshape(-1), np.empty((len(points), 3), np.float32)
    dx, dy, dz = np.uintp(ny * nz * n), np.uintp(nz * n), np.uintp(n)
    for i in range(len(points)):
        x, u = _cell(points[i, 0] * per_mm, nx)
        y, v = _cell(points[i, 1] * per_mm, ny)
        z, w = _cell(points[i, 2] * per_mm, nz)
        first = ((x * ny + y) * nz + z) * n
        along_x, along_y, along_z = np.int32(0), np.int32(0), np.int32(0)
        for k in range(n):
            # The cell's four edges along x: the value at the start of each, and the step along it.
            a = np.uintp(first + k)
            b = a + dx
            c0, c1 = np.float32(flat[a]), np.float32(flat[a + dz])
            c2, c3 = np.float32(flat[a + dy]), np.float32(flat[a + dy + dz])
            s0, s1 = flat[b] - c0, flat[b + dz] - c1
            s2, s3 = flat[b + dy] - c2, flat[b + dy + dz] - c3
            c0, c1, c2, c3 = c0 + u * s0, c1 + u * s1, c2 + u * s2, c3 + u * s3
            weight, twist = weights[i, k] * np.float32(_STEPS), c3 - c1 - c2 + c0
            slope = s0 + v * (s2 - s0) + w * (s1 - s0 + v * (s3 - s1 - s2 + s0))
            along_x = np.int32(along_x + _rounded(weight * slope))
            along_y = np.int32(along_y + _rounded(weight * (c2 - c0 + w * twist)))
            along_z = np.int32(along_z + _rounded(weight * (c1 - c0 + v * twist)))
        scale = per_mm / np.float32(_STEPS)
        out[i, 0], out[i, 1], out[i, 2] = scale * along_x, scale * along_y, scale * along_z
    return out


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
