"""Turns whatever the user passes into a `Volume`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage

from napari_ihmrf.errors import InputError
from napari_ihmrf.io import itk, nifti
from napari_ihmrf.io.contents import Entry, choose, mark_only, matching
from napari_ihmrf.io.folders import expand_user
from napari_ihmrf.io.formats import SUFFIXES, reader_for
from napari_ihmrf.io.grids import same_grid
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.memory import MOST_CHANNELS

PathLike = str | os.PathLike[str]


def load_volume(path: PathLike, *, series: str | int | None = None) -> Volume:
    """Read a NIfTI, Analyze, MGH, NRRD or MetaImage file, a picture, or a DICOM file or folder.

    Parameters
    ----------
    path : str or path-like
        A folder is searched, with all below it, for DICOM files.
    series : str, int or None, default None
        Which volume to read, where there are several: one of the keys that `ihmrf info` lists, or
        a DICOM series' number, description or UID. By default there must be only one.

    Returns
    -------
    Volume
        The voxels, and their geometry in mm.

    Raises
    ------
    InputError
        If the path cannot be read, or if it holds several volumes, which it lists.

    Examples
    --------
    >>> from napari_ihmrf import load_volume
    >>> from napari_ihmrf.samples import sample_path
    >>> load_volume(sample_path("brain")).spacing
    (1.0, 1.0, 1.0)
    """
    return as_volume(Path(path), series=series)


def list_volumes(path: PathLike) -> list[Entry]:
    """The volumes at a path."""
    path = expand_user(path)
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_file() and (read_entries := reader_for(path)):
        return mark_only(read_entries(path))
    from napari_ihmrf.io import dicom  # pydicom is slow to import

    if entries := dicom.entries(path):
        return mark_only(entries)
    if path.is_dir():
        raise InputError(
            f"{path} holds no DICOM images. For any other format, name the file itself."
        )
    if path.suffix.lower() == ".img":
        raise InputError(f"{path} is not a DICOM image, and has no .hdr file. Put that beside it.")
    raise InputError(
        f"{path} is not a DICOM image, and does not end in one of {' '.join(SUFFIXES)}."
    )


def as_volume(
    source: Any,
    *,
    series: str | int | None = None,
    spacing: float | Sequence[float] | None = None,
    channel_axis: int | None = None,
) -> Volume:
    """A path, an array, a nibabel or SimpleITK image, or a `Volume`, as a `Volume`."""
    if not isinstance(channel_axis, int | np.integer | None):
        raise InputError(f"channel_axis must be a whole number or None, not {channel_axis!r}.")
    entries = _entries(source)
    if entries is None:
        volume = source if isinstance(source, Volume) else _from_array(source, channel_axis)
    else:
        name = str(source) if isinstance(source, str | os.PathLike) else "The image"
        if channel_axis is None:
            # A single image needs no series, so one given for the other channels does it no harm.
            is_single = len(entries) == 1 and not entries[0].aliases
            volume = choose(entries, None if is_single else series, name).load(
                needs_spacing=spacing is None
            )
        else:
            chosen = matching(entries, series) or [choose(entries, series, name)]
            volume = _as_channels(chosen, channel_axis, name, needs_spacing=spacing is None)
    return volume if spacing is None else _with_spacing(volume, spacing)


def _is_itk(source: Any) -> bool:
    # Whoever has made such an image has imported the module.
    return "SimpleITK" in sys.modules and isinstance(source, sys.modules["SimpleITK"].Image)


def _entries(source: Any) -> list[Entry] | None:
    if isinstance(source, str | os.PathLike):
        return list_volumes(source)
    if isinstance(source, SpatialImage):
        return mark_only(nifti.image_entries(source))
    return mark_only(itk.image_entries(source)) if _is_itk(source) else None


def _from_array(source: Any, channel_axis: int | None) -> Volume:
    if not hasattr(source, "__array__"):
        raise InputError(
            f"A {type(source).__name__} is not an image. Pass a path, a NumPy array, a nibabel or "
            "SimpleITK image, or a list with one of these for each channel."
        )
    data = (
        np.ma.filled(source.astype(float), np.nan)
        if np.ma.is_masked(source)
        else np.asarray(source)
    )
    if channel_axis is not None:
        if channel_axis not in range(-data.ndim, data.ndim):
            raise InputError(f"channel_axis {channel_axis} is not an axis of shape {data.shape}.")
        data = np.moveaxis(data, channel_axis, -1)
    return Volume(data, np.eye(4), channel_axis is not None, oriented=False)


def _as_channels(
    entries: list[Entry], channel_axis: int, name: str, *, needs_spacing: bool
) -> Volume:
    if len(entries) > MOST_CHANNELS:
        raise InputError(
            f"{name} holds {len(entries)} volumes, and the limit is {MOST_CHANNELS} channels. "
            "Pick one with series."
        )
    first, *others = (entry.load(needs_spacing=needs_spacing) for entry in entries)
    if channel_axis not in (-1, len(first.shape)):
        raise InputError(f"The channels of {name} lie along its last axis. Use channel_axis=-1.")
    if not all(same_grid(first, other) for other in others):
        raise InputError(
            f"The volumes in {name} lie on different grids. Load each with series, and pass them "
            "as a list."
        )
    channels = [channel for volume in (first, *others) for channel in volume.channels]
    return replace(first, data=np.stack(channels, axis=-1), has_channels=True, series=None)


def _with_spacing(volume: Volume, spacing: float | Sequence[float]) -> Volume:
    n_axes = len(volume.shape)
    sizes = np.ravel(spacing)
    if (
        sizes.dtype.kind not in "uif"
        or len(sizes) not in (1, n_axes)
        or not np.all((sizes > 0) & (sizes < np.inf))
    ):
        raise InputError(
            f"spacing must be one positive size in mm, or {n_axes} of them, not {spacing!r}."
        )
    affine = volume.affine.copy()
    affine[:3, :n_axes] *= sizes / np.linalg.norm(affine[:3, :n_axes], axis=0)
    return replace(volume, affine=affine, header=None, physical_spacing=None, dicom_frames=())
