"""Brings masks and further channels onto the first channel's grid."""

import itertools
from typing import Literal

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, FloatArray
from napari_ihmrf.errors import InputError, ResampledWarning, warn
from napari_ihmrf.io.volume import Volume

# Grids are the same if no voxel is displaced by more than this share of its size.
_TOLERANCE = 0.01


def same_grid(one: Volume, other: Volume) -> bool:
    """Whether two volumes have the same voxels in the same order."""
    return (
        one.shape == other.shape
        and _displacement(_index_map(one, other) - np.eye(4), other) < _TOLERANCE
    )


def channels_on_grid(volume: Volume, grid: Volume, role: str) -> list[Array]:
    """A volume's channels on a grid, linearly interpolated, and NaN where they do not reach."""
    return _on_grid(volume.channels, volume, grid, role, order=1)


def mask_on_grid(volume: Volume, grid: Volume) -> BoolArray:
    """Where a volume is neither 0 nor NaN, on a grid, by nearest neighbour."""
    inside = np.any([(channel != 0) & (channel == channel) for channel in volume.channels], axis=0)
    return _on_grid([inside], volume, grid, "The mask", order=0)[0]


def labels_on_grid(volume: Volume, grid: Volume) -> Array:
    """A volume's labels on a grid, by nearest neighbour, and 0 where they do not reach."""
    return _on_grid(volume.channels, volume, grid, "The labels layer", order=0)[0]


def _on_grid(
    arrays: list[Array], volume: Volume, grid: Volume, role: str, order: Literal[0, 1]
) -> list[Array]:
    if not (volume.oriented and grid.oriented):
        if _in_3d(volume.shape) != _in_3d(grid.shape):
            raise InputError(
                f"{role} has shape {volume.shape}, and the image has {grid.shape}. Without an "
                "orientation for each, their voxels are matched by index, so the shapes must agree."
            )
        return [array.reshape(grid.shape) for array in arrays]

    arrays = [array.reshape(_in_3d(volume.shape)) for array in arrays]
    to_source, shape = _index_map(volume, grid), _in_3d(grid.shape)
    reordering = np.rint(to_source)
    steps = reordering[:3, :3]
    if (
        np.array_equal(steps @ steps.T, np.eye(3))
        and _displacement(to_source - reordering, grid) < _TOLERANCE
    ):
        axes, signs = np.abs(steps).argmax(axis=0), steps.sum(axis=0).astype(int)
        views = [
            a.transpose(axes)[tuple(slice(None, None, sign) for sign in signs)] for a in arrays
        ]
        if views[0].shape == shape and np.array_equal(
            reordering[axes, 3], (signs < 0) * np.subtract(shape, 1)
        ):
            return [view.reshape(grid.shape) for view in views]

    from scipy.ndimage import affine_transform  # slow to import

    whole = np.ones(arrays[0].shape, np.uint8)
    covered = (
        affine_transform(whole, to_source, output_shape=shape, order=0, mode="grid-constant") > 0
    )
    if not covered.any():
        raise InputError(
            f"{role} and the image do not overlap in space. Register one to the other first."
        )
    message = (
        f"{role} lies on another grid, and was resampled onto the image's through their affines."
    )
    warn(message, ResampledWarning)
    resampled = (
        affine_transform(
            a.astype(np.float32) if order else a,
            to_source,
            output_shape=shape,
            order=order,
            mode="nearest",
        )
        for a in arrays
    )
    return [
        (np.where(covered, a, np.nan) if order else a * covered).reshape(grid.shape)
        for a in resampled
    ]


def _in_3d(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1)[:3]


def _index_map(volume: Volume, grid: Volume) -> FloatArray:
    """From the grid's indices to the volume's."""
    return np.asarray(np.linalg.solve(volume.affine, grid.affine), float)


def _displacement(error: FloatArray, grid: Volume) -> float:
    corners = np.array(list(itertools.product(*((0, n - 1) for n in _in_3d(grid.shape)), [1])))
    return float(np.abs(corners @ error.T).max())
