"""NIfTI, Analyze and MGH images, through nibabel."""

import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from numpy.lib.recfunctions import structured_to_unstructured

from napari_ihmrf.arrays import Array
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import Entry, reading
from napari_ihmrf.io.nifti_geometry import Geometry, read_geometry
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.memory import BEST_DEFLATE_RATIO, check_count, check_voxels

SUFFIXES = (".nii", ".nii.gz", ".hdr", ".img", ".hdr.gz", ".img.gz", ".mgz", ".mgh")

_GEOMETRY = (
    "pixdim", "xyzt_units", "dim_info", "qform_code", "quatern_b", "quatern_c", "quatern_d",
    "qoffset_x", "qoffset_y", "qoffset_z", "sform_code", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


def file_entries(path: Path) -> list[Entry]:
    """The volumes in a file."""
    with reading(path):
        return image_entries(nib.load(path, mmap=False), str(path))


def image_entries(image: Any, path: str | None = None) -> list[Entry]:
    """The volumes in a nibabel image: one, or those along its axes past the third."""
    shape = tuple(map(int, image.shape))
    name = path or "The image"
    if min(shape, default=0) < 1:
        raise InputError(f"{name} has shape {shape}, and holds no voxels.")
    check_voxels(shape[:3], 2 * image.get_data_dtype().itemsize, name)
    n_volumes = math.prod(shape[3:])
    check_count(n_volumes, "volumes", name)
    if path:
        _check_length(image, name)
    geometry = read_geometry(image, name)
    return [
        Entry(
            str(index + 1),
            "",
            shape[:3],
            partial(_read, image, geometry, index, path),
            spacing_problem=geometry.spacing_problem,
        )
        for index in range(n_volumes)
    ]


def encode(data: Array, grid: Volume, *, labels: bool = False, compress: bool = True) -> bytes:
    """A NIfTI file of values on a volume's grid. Nothing but geometry is taken from its header."""
    large = max(data.shape) >= 2**15
    kind: Any = (
        nib.Nifti2Image if large or isinstance(grid.header, nib.Nifti2Header) else nib.Nifti1Image
    )
    header = kind.header_class()
    header.set_data_dtype(data.dtype)
    header.set_data_shape(data.shape)
    if grid.header is None:
        header.set_qform(grid.affine, "scanner")
        header.set_sform(grid.affine, "scanner")
        header.set_xyzt_units("mm")
    else:
        for key in _GEOMETRY:
            header[key] = grid.header[key]
        header["pixdim"] = np.append(header["pixdim"][:4], np.ones(4))
    if labels:
        header.set_intent("label")
    return encode_image(kind(data, None, header), compress=compress)


def encode_image(image: nib.Nifti1Image, *, compress: bool = True) -> bytes:
    """The same bytes for the same image, whenever it is written."""
    contents: bytes = image.to_bytes()
    return igzip.compress(contents, mtime=0) if compress else contents


def stack_channels(channels: Iterable[Array]) -> Array:
    """Along a fourth axis, even in 2D: NIfTI keeps its first three for space."""
    return np.stack([np.atleast_3d(channel) for channel in channels], axis=-1)


def _check_length(image: Any, name: str) -> None:
    file = Path(image.file_map["image"].filename)
    compressed = file.suffix.lower() in (".gz", ".mgz")
    needed = math.prod(map(int, image.shape)) * image.get_data_dtype().itemsize
    if needed > file.stat().st_size * (BEST_DEFLATE_RATIO if compressed else 1):
        raise InputError(
            f"{name} is truncated: its header promises {needed:,} bytes of voxels, and the file "
            f"has {file.stat().st_size:,} in all. Copy or export it again."
        )


def _read(image: Any, geometry: Geometry, index: int, path: str | None) -> Volume:
    with reading(path or "The image"):
        data = _voxels(image, index)
    is_colour = data.dtype.names is not None
    return Volume(
        structured_to_unstructured(data)[..., :3] if is_colour else data,
        geometry.affine,
        is_colour,
        path,
        header=geometry.header,
        oriented=geometry.oriented,
        physical_spacing=geometry.physical_spacing,
    )


def _voxels(image: Any, index: int) -> Array:
    source, shape = image.dataobj, image.shape
    if type(source) is not ArrayProxy or not isinstance(source.file_like, str):
        return np.asarray(source[(..., *np.unravel_index(index, shape[3:], order="F"))])
    # nibabel takes a vox_offset of 0 literally. In a .nii file it means after the header.
    is_single_file = isinstance(image, nib.Nifti1Image)
    offset = source.offset or (image.header.single_vox_offset if is_single_file else 0)
    start = offset + index * math.prod(map(int, shape[:3])) * source.dtype.itemsize
    layout = (shape[:3], source.dtype, start, source.slope, source.inter)
    if not source.file_like.lower().endswith((".gz", ".mgz")):
        return np.asarray(ArrayProxy(source.file_like, layout, mmap=False))
    # isal inflates several times faster than the zlib that nibabel uses.
    with igzip.open(source.file_like) as stream:
        data = np.asarray(ArrayProxy(stream, layout, mmap=False))
        # The checksum is verified only at the end.
        while stream.read(2**20):
            pass
    return data
