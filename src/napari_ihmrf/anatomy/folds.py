"""Keeps a deformation one-to-one, inverts it, and measures how it changes volumes."""

import numpy as np

from napari_ihmrf.anatomy.fields import Field, grid_points, grid_shape
from napari_ihmrf.arrays import SiteArray
from napari_ihmrf.model.kernels.compiled import inner, kernel

LEAST_JACOBIAN = 0.15
"""No corner of a cell may shrink to less than this share of its volume."""

_INVERSE_TOLERANCE_MM, _MOST_INVERSE_STEPS = 0.02, 200


def unfolded(displacement: Field) -> Field:
    """The displacement, smoothed just where it compresses a cell beyond `LEAST_JACOBIAN`."""
    values = _in_node_steps(displacement)
    _relax_folds(values)
    return displacement._replace(values=values * np.float32(displacement.spacing))


def inverse(displacement: Field, spacing: float) -> Field:
    """The field v, with nodes this far apart, for which y + v(y) undoes x + u(x)."""
    targets = grid_points(spacing)
    values = -displacement.at(targets)
    unsettled = np.arange(len(targets))
    for _ in range(_MOST_INVERSE_STEPS):
        guesses = values[unsettled]
        errors = guesses + displacement.at(targets[unsettled] + guesses)
        # A whole step would overshoot where the deformation stretches.
        values[unsettled] = guesses - np.float32(0.5) * errors
        unsettled = unsettled[np.einsum("ij,ij->i", errors, errors) > _INVERSE_TOLERANCE_MM**2]
        if not len(unsettled):
            break
    return Field(values.reshape(*grid_shape(spacing), 3), spacing)


def jacobians(displacement: Field) -> SiteArray:
    """The determinant of x + u(x) in each cell, as the mean over its corners."""
    return _mean_jacobians(_in_node_steps(displacement))


def _in_node_steps(displacement: Field) -> SiteArray:
    return np.asarray(displacement.values / displacement.spacing, np.float32)


@kernel
def _mean_jacobians(values: SiteArray) -> SiteArray:
    nx, ny, nz, _ = values.shape
    means = np.zeros((nx - 1, ny - 1, nz - 1), np.float32)
    for x in range(nx - 1):
        for y in range(ny - 1):
            for z in range(nz - 1):
                for corner in range(8):
                    means[x, y, z] += _jacobian(values, x, y, z, corner) / 8
    return means


@kernel
def _relax_folds(values: SiteArray) -> None:
    """Move the corners of each folded cell towards their mean, until none is left.

    The displacements are in units of the grid's spacing. The loop ends because each move lowers
    their variance, and a constant displacement has a Jacobian of 1.
    """
    nx, ny, nz, _ = values.shape
    is_suspect = np.ones((nx - 1, ny - 1, nz - 1), np.bool_)
    has_moved = True
    while has_moved:
        has_moved = False
        for x in range(nx - 1):
            for y in range(ny - 1):
                for z in range(nz - 1):
                    if is_suspect[x, y, z] and _is_folded(values, x, y, z):
                        _pull_together(values, x, y, z)
                        is_suspect[
                            max(x - 1, 0) : x + 2, max(y - 1, 0) : y + 2, max(z - 1, 0) : z + 2
                        ] = True
                        has_moved = True
                    else:
                        is_suspect[x, y, z] = False


@inner
def _pull_together(values: SiteArray, x: int, y: int, z: int) -> None:
    for axis in range(3):
        mean = 0.0
        for corner in range(8):
            mean += values[x + corner // 4, y + corner // 2 % 2, z + corner % 2, axis] / 8
        for corner in range(8):
            node = x + corner // 4, y + corner // 2 % 2, z + corner % 2, axis
            values[node] += 0.1 * (mean - values[node])


@inner
def _is_folded(u: SiteArray, x: int, y: int, z: int) -> bool:
    least = np.inf
    for corner in range(8):
        least = min(least, _jacobian(u, x, y, z, corner))
    return least < LEAST_JACOBIAN


@inner
def _jacobian(u: SiteArray, x: int, y: int, z: int, corner: int) -> float:
    """The determinant of x + u(x), at one of the eight corners of a cell."""
    i, j, k = x + corner // 4, y + corner // 2 % 2, z + corner % 2
    a0, a1, a2 = _difference(u, (x + 1, j, k), (x, j, k))
    b0, b1, b2 = _difference(u, (i, y + 1, k), (i, y, k))
    c0, c1, c2 = _difference(u, (i, j, z + 1), (i, j, z))
    a0, b1, c2 = a0 + 1, b1 + 1, c2 + 1
    return a0 * (b1 * c2 - b2 * c1) + a1 * (b2 * c0 - b0 * c2) + a2 * (b0 * c1 - b1 * c0)


@inner
def _difference(
    u: SiteArray, end: tuple[int, int, int], start: tuple[int, int, int]
) -> tuple[float, float, float]:
    (i, j, k), (x, y, z) = end, start
    return (
        u[i, j, k, 0] - u[x, y, z, 0],
        u[i, j, k, 1] - u[x, y, z, 1],
        u[i, j, k, 2] - u[x, y, z, 2],
    )
