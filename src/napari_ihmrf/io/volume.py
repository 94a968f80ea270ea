"""An image and where it lies. Every reader returns this."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray
from napari_ihmrf.errors import InputError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""DICOM and ITK measure towards the left and the back; NIfTI, and this package, the other way."""


@dataclass(frozen=True, eq=False)
class Volume:
    """A 2D or 3D image.

    Attributes
    ----------
    data : ndarray, shape (i, j[, k][, n_channels])
        The voxels' values.
    affine : ndarray, shape (4, 4)
        From indices to RAS millimetres. In 2D the third column is the slice's thickness.
    has_channels : bool, default False
        Whether `data` has a further, last axis of channels, as a colour picture does.
    path : str, optional
        The file or folder that it was read from.
    series : str, optional
        Which of the volumes at `path` it is, if there are several.
    header : nibabel.Nifti1Header, optional
        The source's NIfTI header, whose geometry the outputs repeat.
    dicom_frames : tuple, default ()
        For each slice of a DICOM series, where it came from.
    oriented : bool, default True
        Whether the affine's directions are anatomical. An array's or a picture's are not, nor are
        those of a header that gives none.
    physical_spacing : tuple of 3 floats, optional
        The voxel size in mm, where `affine` leads to a scaled space such as a template's.
    """

    data: Array = field(repr=False)
    affine: FloatArray
    has_channels: bool = False
    path: str | None = None
    series: str | None = None
    header: Any = field(default=None, repr=False)
    dicom_frames: tuple[Any, ...] = field(default=(), repr=False)
    oriented: bool = True
    physical_spacing: tuple[float, float, float] | None = None

    def __post_init__(self) -> None:
        data = _real_numbers(np.asarray(self.data), self.name)
        # Singleton axes past the third, as in (x, y, z, 1), mean nothing.
        extra = range(3, data.ndim - self.has_channels)
        data = data.squeeze(tuple(axis for axis in extra if data.shape[axis] == 1))
        object.__setattr__(self, "data", data)
        if len(self.shape) not in (2, 3) or not data.size:
            raise InputError(
                f"{self.name} has shape {data.shape}, and must be 2D or 3D. If it holds several "
                "volumes, pick one, or give channel_axis to treat them as channels."
            )
        object.__setattr__(self, "affine", _usable_affine(self.affine, self.shape, self.name))

    @property
    def name(self) -> str:
        """str: What messages call it."""
        return self.path or "The image"

    @property
    def shape(self) -> tuple[int, ...]:
        """tuple of int: The shape of the grid, without any channels."""
        return self.data.shape[: self.data.ndim - self.has_channels]

    @property
    def channels(self) -> list[Array]:
        """list of ndarray: One array for each channel."""
        return list(np.moveaxis(self.data, -1, 0)) if self.has_channels else [self.data]

    @property
    def is_colour_picture(self) -> bool:
        """bool: Whether it is 2D, has channels, and has no anatomical orientation."""
        return self.has_channels and not self.oriented and len(self.shape) == 2

    @property
    def spacing(self) -> tuple[float, ...]:
        """tuple of float: The voxel size along each axis, in mm."""
        if self.physical_spacing:
            return self.physical_spacing[: len(self.shape)]
        return tuple(np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0).tolist())

    @property
    def voxel_ml(self) -> float:
        """float: A voxel's volume in mL. In a tilted stack it is under the product of its sides."""
        if self.physical_spacing:
            return math.prod(self.physical_spacing) / 1000
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / 1000


def _real_numbers(data: Array, name: str) -> Array:
    if data.dtype.kind == "b":
        return data.view(np.uint8)
    if data.dtype.kind not in "uif":
        remedy = " Take its magnitude first." * (data.dtype.kind == "c")
        raise InputError(f"{name} holds {data.dtype} values, and must hold real numbers.{remedy}")
    if data.dtype.char == "e":
        # Neither numba nor scipy.ndimage takes half precision.
        return data.astype(np.float32)
    return data.astype(data.dtype.newbyteorder("="), copy=False)


def _usable_affine(affine: FloatArray, shape: tuple[int, ...], name: str) -> FloatArray:
    affine = np.array(affine, float)
    if affine.shape == (4, 4) and np.isfinite(affine).all():
        axes = affine[:3, :3].T
        normal = np.cross(axes[0], axes[1])
        if shape[2:] in ((), (1,)) and not axes[2].any() and normal.any():
            axes[2] = normal / np.linalg.norm(normal)
        if abs(normal @ axes[2]) > 1e-6 * np.linalg.norm(axes, axis=1).prod():
            return affine
    raise InputError(
        f"{name} has no usable geometry: its affine must be 4 × 4 and finite, with no voxel size "
        "of 0. Repair the header, or pass the values as an array with spacing."
    )
