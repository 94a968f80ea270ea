"""Fields on regular grids in the atlas's space, and their trilinear interpolation.

A point is a row of float32 millimetres from the atlas's left, posterior, inferior corner.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ihmrf.arrays import Array, FloatArray, SiteArray
from napari_ihmrf.model.kernels.compiled import inner, kernel

EXTENT_MM = np.array([192.0, 228.0, 192.0])
"""Of the atlas, towards the right, the front and the top."""

N_MAPS = 16
"""The atlas's maps are padded to this many, so that those of one voxel fill one vector."""

# The weights of a gradient are rounded to multiples of 1 / this, since a sum of whole numbers may
# be reordered, and so vectorises.
_WEIGHT_STEPS = 128


class Field(NamedTuple):
    """Vectors at the nodes of a grid. Beyond the grid, a field keeps its value at the edge."""

    values: Array
    """Of shape (x, y, z, components), in C order."""
    spacing: float

    def at(self, points: SiteArray) -> SiteArray:
        """A row of components for each point."""
        return _interpolate(self.values, np.float32(1 / self.spacing), points)

    def weighted_gradient(self, points: SiteArray, weights: SiteArray) -> SiteArray:
        """Σ_k weights[i, k] ∇field_k at each point i, per mm, for `N_MAPS` uint8 components."""
        rounded = np.clip(weights * np.float32(_WEIGHT_STEPS), -32767, 32767).astype(np.int16)
        gradient = _weighted_gradient(self.values, np.float32(1 / self.spacing), points, rounded)
        return gradient * np.float32(1 / (_WEIGHT_STEPS * self.spacing))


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


def transform(affine: FloatArray, points: Array) -> SiteArray:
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
def _dot(flat: NDArray[np.uint8], start: int, weights: NDArray[np.int16], i: int) -> np.float32:
    total = np.int32(0)
    for k in range(N_MAPS):
        total = np.int32(total + np.int32(flat[np.uintp(start + k)]) * np.int32(weights[i, k]))
    return np.float32(total)


@kernel
def _weighted_gradient(
    values: NDArray[np.uint8], per_mm: np.float32, points: SiteArray, weights: NDArray[np.int16]
) -> SiteArray:
    nx, ny, nz, _ = values.shape
    flat, out = values.reshape(-1), np.empty((len(points), 3), np.float32)
    dx, dy, dz = ny * nz * N_MAPS, nz * N_MAPS, N_MAPS
    for i in range(len(points)):
        x, u = _cell(points[i, 0] * per_mm, nx)
        y, v = _cell(points[i, 1] * per_mm, ny)
        z, w = _cell(points[i, 2] * per_mm, nz)
        a = x * dx + y * dy + z * dz
        # The four edges of the cell along x: the step along each, and its value at the point.
        c0, c1 = _dot(flat, a, weights, i), _dot(flat, a + dz, weights, i)
        c2, c3 = _dot(flat, a + dy, weights, i), _dot(flat, a + dy + dz, weights, i)
        a += dx
        s0, s1 = _dot(flat, a, weights, i) - c0, _dot(flat, a + dz, weights, i) - c1
        s2, s3 = _dot(flat, a + dy, weights, i) - c2, _dot(flat, a + dy + dz, weights, i) - c3
        c0, c1, c2, c3 = c0 + u * s0, c1 + u * s1, c2 + u * s2, c3 + u * s3
        out[i, 0] = s0 + v * (s2 - s0) + w * (s1 - s0 + v * (s3 - s1 - s2 + s0))
        out[i, 1] = c2 - c0 + w * (c3 - c1 - c2 + c0)
        out[i, 2] = c1 - c0 + v * (c3 - c1 - c2 + c0)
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
        x, y, z = x + (u > 0.5), y + (v > 0.5), z + (w > 0.5)
        for k in range(n):
            sums[x, y, z, k] += values[i, k]
