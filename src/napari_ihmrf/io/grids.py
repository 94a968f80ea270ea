"""Brings masks and further channels onto the first channel's grid."""

import itertools
from collections.abc import Iterator
from typing import Literal

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, FloatArray
from napari_ihmrf.errors import InputError, ResampledWarning, warn
from napari_ihmrf.io.itk import on_one_thread
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.progress import checkpoint

# Grids are the same if no voxel is displaced by more than this share of its size.
_TOLERANCE = 0.01
_VOXELS_PER_SLAB = 2**19


def same_grid(one: Volume, other: Volume) -> bool:
    """Whether two volumes have the same voxels in the same order."""
    return (
        one.shape == other.shape
        and _displacement(_index_map(one, other) - np.eye(4), other) < _TOLERANCE
    )


def same_lattice(volume: Volume, grid: Volume) -> bool:
    """Whether a volume's voxels are the grid's, though reordered, cropped or padded."""
    return _whole_voxel_map(_index_map(volume, grid), grid) is not None


def check_overlap(volume: Volume, grid: Volume, role: str) -> None:
    """Refuse a volume that reaches no voxel of the grid."""
    # One voxel that fills the volume's field of view stands for all of its own.
    to_whole = np.diag([*np.reciprocal(_in_3d(volume.shape), dtype=float), 1.0])
    to_whole[:3, 3] = (to_whole.diagonal()[:3] - 1) / 2
    whole = np.ones((1, 1, 1), np.uint8)
    slabs = _slabs(whole, to_whole @ _index_map(volume, grid), _in_3d(grid.shape), order=0)
    if not any(slab.any() for slab in slabs):
        raise InputError(
            f"{role} and the image do not overlap in space. Register one to the other first."
        )


def channels_on_grid(
    volume: Volume, grid: Volume, role: str, *, quiet: bool = False
) -> list[Array]:
    """A volume's channels on a grid, linearly interpolated, and NaN where they do not reach.

    `quiet` is for an affine that registration has confirmed, which needs no `ResampledWarning`.
    """
    return _on_grid(volume.channels, volume, grid, role, order=1, quiet=quiet)


def mask_on_grid(volume: Volume, grid: Volume) -> BoolArray:
    """Where a volume is neither 0 nor NaN, on a grid, by nearest neighbour."""
    inside = np.any([(channel != 0) & (channel == channel) for channel in volume.channels], axis=0)
    return _on_grid([inside.view(np.uint8)], volume, grid, "The mask", order=0)[0].view(np.bool_)


def labels_on_grid(volume: Volume, grid: Volume) -> Array:
    """A volume's labels on a grid, by nearest neighbour, and 0 where they do not reach."""
    return _on_grid(volume.channels, volume, grid, "The labels layer", order=0)[0]


def _on_grid(
    arrays: list[Array],
    volume: Volume,
    grid: Volume,
    role: str,
    order: Literal[0, 1],
    *,
    quiet: bool = False,
) -> list[Array]:
    if not (volume.oriented and grid.oriented):
        if _in_3d(volume.shape) != _in_3d(grid.shape):
            raise InputError(
                f"{role} has shape {volume.shape}, and the image has {grid.shape}. Without an "
                "orientation for each, their voxels are matched by index, so the shapes must agree."
            )
        return [array.reshape(grid.shape) for array in arrays]

    to_source = _index_map(volume, grid)
    views = [view for array in arrays if (view := _reordered(array, to_source, grid)) is not None]
    if views:
        return views

    check_overlap(volume, grid, role)
    if not quiet:
        warn(
            f"{role} lies on another grid, and was resampled onto the image's through their "
            "affines.",
            ResampledWarning,
        )
    return [
        np.concatenate([*_slabs(array, to_source, _in_3d(grid.shape), order)], axis=2).reshape(
            grid.shape
        )
        for array in arrays
    ]


def _whole_voxel_map(to_source: FloatArray, grid: Volume) -> FloatArray | None:
    """An index map rounded, if it only swaps, flips and shifts the axes by whole voxels."""
    rounded = np.rint(to_source)
    steps = rounded[:3, :3]
    is_permutation = np.array_equal(steps @ steps.T, np.eye(3))
    return (
        rounded
        if is_permutation and _displacement(to_source - rounded, grid) < _TOLERANCE
        else None
    )


def _reordered(array: Array, to_source: FloatArray, grid: Volume) -> Array | None:
    """A view of the array on the grid, if swapping and flipping its axes is all that it takes."""
    if (reordering := _whole_voxel_map(to_source, grid)) is None:
        return None
    steps, shape = reordering[:3, :3], _in_3d(grid.shape)
    axes, signs = np.abs(steps).argmax(axis=0), steps.sum(axis=0).astype(int)
    flips = tuple(slice(None, None, sign) for sign in signs)
    view = array.reshape(_in_3d(array.shape)).transpose(axes)[flips]
    origin = (signs < 0) * np.subtract(shape, 1)
    if view.shape == shape and np.array_equal(reordering[axes, 3], origin):
        return view.reshape(grid.shape)
    return None


def _slabs(
    array: Array, to_source: FloatArray, shape: tuple[int, ...], order: Literal[0, 1]
) -> Iterator[Array]:
    """The array resampled, a few slices of the last axis at a time so that it can be cancelled."""
    import SimpleITK as sitk  # noqa: N813  (slow to import)

    values = array.astype(np.float32, copy=False) if order else array
    image = sitk.GetImageFromArray(values.reshape(_in_3d(array.shape)).T)
    resampler = on_one_thread(sitk.ResampleImageFilter())
    resampler.SetTransform(
        sitk.AffineTransform(to_source[:3, :3].ravel().tolist(), to_source[:3, 3].tolist())
    )
    resampler.SetInterpolator(sitk.sitkLinear if order else sitk.sitkNearestNeighbor)
    resampler.SetDefaultPixelValue(np.nan if order else 0)
    n_slices = max(_VOXELS_PER_SLAB // (shape[0] * shape[1]), 1)
    for first in range(0, shape[2], n_slices):
        checkpoint()
        resampler.SetOutputOrigin((0, 0, first))
        resampler.SetSize((*shape[:2], min(n_slices, shape[2] - first)))
        yield sitk.GetArrayFromImage(resampler.Execute(image)).T


def _in_3d(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1)[:3]


def _index_map(volume: Volume, grid: Volume) -> FloatArray:
    """From the grid's indices to the volume's."""
    return np.asarray(np.linalg.solve(volume.affine, grid.affine), float)


def _displacement(error: FloatArray, grid: Volume) -> float:
    corners = np.array(list(itertools.product(*((0, n - 1) for n in _in_3d(grid.shape)), [1])))
    return float(np.abs(corners @ error.T).max())
