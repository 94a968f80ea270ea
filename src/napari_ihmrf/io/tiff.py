"""TIFF files through tifffile, with the axes and voxel sizes that ImageJ and OME record."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from napari_ihmrf.arrays import Array
from napari_ihmrf.io import raster
from napari_ihmrf.io.contents import Entry, reading
from napari_ihmrf.io.units import in_mm
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.memory import check_count, check_voxels

# tifffile's letters for an axis of unknown meaning, which is taken for the slices.
_UNKNOWN_AXES = "IQ"


@dataclass(frozen=True)
class _Image:
    """A stack of pages, with one letter for each axis.

    Z, Y and X are space, C is the channels and S is a pixel's samples, such as red, green and blue.
    Any other axis, such as time, runs over separate volumes.
    """

    series: tuple[int, ...]
    """The indices of tifffile's series that hold it."""
    axes: str
    shape: tuple[int, ...]

    def length(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def volume_axes(self) -> list[int]:
        return [index for index, axis in enumerate(self.axes) if axis not in "ZYXCS"]


def file_entries(path: Path) -> list[Entry]:
    """One volume for each image in a file, and for each of its time points."""
    entries: list[Entry] = []
    with reading(path), tifffile.TiffFile(path) as file:
        _check_whole(file)
        for image in _images(file):
            n_volumes = math.prod(image.shape[axis] for axis in image.volume_axes)
            check_count(len(entries) + n_volumes, "volumes", str(path))
            series = file.series[image.series[0]]
            orientation = series.keyframe.tags.valueof(raster.ORIENTATION_TAG, 1)
            axes = "Z" * (image.length("Z") > 1)
            axes += "XY" if raster.is_transposed(orientation) else "YX"
            spacing, problem = _spacing(file, image, axes, str(path))
            entries += [
                Entry(
                    str(len(entries) + index + 1),
                    "",
                    tuple(map(image.length, axes)),
                    partial(_read, path, image, index, orientation, spacing),
                    spacing_problem=problem,
                )
                for index in range(n_volumes)
            ]
    return entries


def _check_whole(file: Any) -> None:
    """tifffile only logs such damage, and then returns fewer pages or fills them with zeros."""
    file.filehandle.seek(file.pages.next_page_offset)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise EOFError("its chain of pages breaks off")
    if (file.is_imagej or file.is_shaped) and file.series[0].kind in ("generic", "uniform"):
        raise EOFError("its pages do not match its description")
    if any(page is None for each in file.series if each.kind == "ome" for page in each.pages):
        raise EOFError("some of its planes, or the files that hold them, are missing")


def _images(file: Any) -> list[_Image]:
    """tifffile's series, less any previews."""
    images = [_Image((index,), each.axes, each.shape) for index, each in enumerate(file.series)]
    images = [i for i in images if not file.series[i.series[0]].keyframe.is_reduced] or images
    first = images[0]
    # A program that appends one page at a time makes a series of each.
    are_alike = all((each.axes, each.shape) == (first.axes, first.shape) for each in images)
    if are_alike and not file.is_ome and set(first.axes) <= set("YXS"):
        series = tuple(each.series[0] for each in images)
        return [_Image(series, "Z" + first.axes, (len(series), *first.shape))]
    return [replace(image, axes=_with_slices(image.axes)) for image in images]


def _with_slices(axes: str) -> str:
    last = max(map(axes.rfind, _UNKNOWN_AXES))
    return axes if "Z" in axes or last < 0 else f"{axes[:last]}Z{axes[last + 1 :]}"


def _spacing(file: Any, image: _Image, axes: str, name: str) -> tuple[list[float], str]:
    """The voxel size in mm along some axes, and any reason to doubt it."""
    series = file.series[image.series[0]]
    sizes: dict[str, tuple[float, str]] = {}
    # A plain TIFF's resolution is meant for printing, and so is not used.
    if series.kind == "ome":
        described = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
        pixels = described[image.series[0]].attrib
        for axis in "XYZ":
            if size := pixels.get(f"PhysicalSize{axis}"):
                sizes[axis] = float(size), pixels.get(f"PhysicalSize{axis}Unit", "µm")
    elif file.is_imagej and (unit := file.imagej_metadata.get("unit")):
        metadata, (per_x, per_y) = file.imagej_metadata, series.keyframe.resolution
        sizes["X"] = 1 / per_x, unit
        sizes["Y"] = 1 / per_y, metadata.get("yunit", unit)
        sizes["Z"] = abs(metadata.get("spacing", 1)), metadata.get("zunit", unit)
    given = [sizes.get(axis, (1.0, "")) for axis in axes]
    lengths, problem = in_mm([str(unit) for _, unit in given], name)
    if sizes and (missing := [axis for axis in axes if axis not in sizes]):
        problem = f"{name} does not give its voxel size along {missing[0]}. Add it to the file."
    return [size * mm for (size, _), mm in zip(given, lengths, strict=True)], problem


def _read(path: Path, image: _Image, index: int, orientation: int, spacing: list[float]) -> Volume:
    with reading(path), tifffile.TiffFile(path) as file:
        page = file.series[image.series[0]].keyframe
        check_voxels(image.shape, 2 * file.series[image.series[0]].dtype.itemsize, str(path))
        stored = np.stack([file.series[each].asarray() for each in image.series])
        samples = _one_volume(stored.reshape(image.shape), image, index)
        # ImageJ's palettes are only for display.
        if page.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej:
            samples = _palette(page)[samples[..., 0].astype(int)]
        elif page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
            samples = raster.without_alpha(samples)
    data = raster.upright(samples.reshape(*samples.shape[:3], -1), orientation)
    data = data if len(data) > 1 else data[0]
    has_channels = data.shape[-1] > 1
    affine = np.diag([*spacing, 1.0, 1.0][:4])
    return Volume(
        data if has_channels else data[..., 0], affine, has_channels, str(path), oriented=False
    )


def _one_volume(stored: Array, image: _Image, index: int) -> Array:
    """As (slice, row, column, channel, sample)."""
    order = [image.axes.index(axis) for axis in "ZYXCS" if axis in image.axes]
    position = np.unravel_index(index, [image.shape[axis] for axis in image.volume_axes])
    volume: Array = stored.transpose(*image.volume_axes, *order)[position]
    volume = volume.reshape([image.length(axis) for axis in "ZYXCS"])
    # A view would keep every time point in memory.
    return volume.copy() if position else volume


def _palette(page: Any) -> Array:
    """One row of 8-bit red, green and blue for each value. Some writers store 8 bits, not 16."""
    colours = np.asarray(page.colormap).T
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
