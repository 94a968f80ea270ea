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
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.memory import check_voxels

SUFFIXES = (".nii", ".nii.gz", ".hdr", ".img", ".hdr.gz", ".img.gz", ".mgz", ".mgh")

# By the low three bits of xyzt_units. Any other code is taken as mm.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
# DEFLATE cannot shrink anything further than this.
_BEST_COMPRESSION = 1032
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
    if path:
        _check_length(image, name)
    return [
        Entry(str(index + 1), "", shape[:3], partial(_read, image, index, path))
        for index in range(math.prod(shape[3:]))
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
    contents: bytes = kind(data, None, header).to_bytes()
    return igzip.compress(contents, mtime=0) if compress else contents


def stack_channels(channels: Iterable[Array]) -> Array:
    """Along a fourth axis, even in 2D: NIfTI keeps its first three for space."""
    return np.stack([np.atleast_3d(channel) for channel in channels], axis=-1)


def _check_length(image: Any, name: str) -> None:
    file = Path(image.file_map["image"].filename)
    compressed = file.suffix.lower() in (".gz", ".mgz")
    needed = math.prod(map(int, image.shape)) * image.get_data_dtype().itemsize
    if needed > file.stat().st_size * (_BEST_COMPRESSION if compressed else 1):
        raise InputError(
            f"{name} is truncated: its header promises {needed:,} bytes of voxels, and the file "
            f"has {file.stat().st_size:,} in all. Copy or export it again."
        )


def _read(image: Any, index: int, path: str | None) -> Volume:
    with reading(path or "The image"):
        data = _voxels(image, index)
        is_nifti = isinstance(image.header, nib.Nifti1Header)
        affine = image.header.get_best_affine() if image.affine is None else image.affine
        # An image in memory may have been moved since its header was written.
        header = (
            image.header
            if is_nifti and np.allclose(image.header.get_best_affine(), affine)
            else None
        )
        scale = _MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1.0) if is_nifti else 1.0
        is_colour = data.dtype.names is not None
        if is_colour:
            data = structured_to_unstructured(data)[..., :3]
        return Volume(data, np.diag([scale] * 3 + [1]) @ affine, is_colour, path, header=header)


def _voxels(image: Any, index: int) -> Array:
    source, shape = image.dataobj, image.shape
    if type(source) is not ArrayProxy or not isinstance(source.file_like, str):
        return np.asarray(source[(..., *np.unravel_index(index, shape[3:], order="F"))])
    start = source.offset + index * math.prod(map(int, shape[:3])) * source.dtype.itemsize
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
