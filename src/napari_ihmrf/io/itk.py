"""SimpleITK images, and the NRRD and MetaImage files that it reads."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_ihmrf.io.contents import Entry, reading
from napari_ihmrf.io.units import in_mm
from napari_ihmrf.io.volume import LPS_TO_RAS, Volume
from napari_ihmrf.memory import check_count, check_voxels

_NRRD_SUFFIXES = (".nrrd", ".nhdr")
SUFFIXES = (*_NRRD_SUFFIXES, ".mha", ".mhd")

# MetaImage's three names for the directions of the axes.
_META_DIRECTIONS = re.compile(r"^\s*(TransformMatrix|Rotation|Orientation)\s*=", re.MULTILINE)
_META_HEADER_LENGTH = 2**16


def on_one_thread(process: Any) -> Any:
    """Limit a SimpleITK filter, so that its sums do not depend on the machine's cores.

    SimpleITK's global limit would change other callers' filters too.
    """
    process.SetNumberOfThreads(1)
    process.SetNumberOfWorkUnits(1)
    return process


def file_entries(path: Path) -> list[Entry]:
    """The volumes in a file."""
    import SimpleITK as sitk  # noqa: N813  (slow to import)

    with reading(path):
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        sizes = (*reader.GetSize(), reader.GetNumberOfComponents())
        check_count(math.prod(sizes[min(reader.GetDimension(), 3) :]), "volumes", str(path))
        check_voxels(sizes, 8, str(path))
        units, oriented = _units_and_orientation(path, reader)
        mm, problem = in_mm(units, str(path))
        entries = image_entries(reader.Execute(), str(path), mm_per_unit=mm, oriented=oriented)
    return [replace(entry, spacing_problem=problem) for entry in entries]


def _units_and_orientation(path: Path, reader: Any) -> tuple[list[str], bool]:
    """The unit along each axis of space, and whether the header gives the axes' directions.

    ITK ignores units, and does not say when it has made the directions up.
    """
    import nrrd

    with path.open(encoding="utf-8", errors="replace") as file:
        if path.suffix.lower() not in _NRRD_SUFFIXES:
            return [], bool(_META_DIRECTIONS.search(file.read(_META_HEADER_LENGTH)))
        # Given bytes, pynrrd drops all that is not ASCII, and so reads µm as m.
        header = nrrd.read_header(file)
    keys = [f"NRRD_units[{axis}]" for axis in range(min(reader.GetDimension(), 3))]
    of_axes = [reader.GetMetaData(key) if reader.HasMetaDataKey(key) else "" for key in keys]
    return header.get("space units", of_axes)[:3], "space directions" in header


def image_entries(
    image: Any, path: str | None = None, *, mm_per_unit: Sequence[float] = (), oriented: bool = True
) -> list[Entry]:
    """The volumes in a SimpleITK image: one, its time points, or a 3D vector's components."""
    import SimpleITK as sitk  # noqa: N813

    n_axes, n_components = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    n_spatial = min(n_axes, 3)
    affine = np.eye(4)
    axes = np.reshape(image.GetDirection(), (n_axes, n_axes)) * image.GetSpacing()
    affine[:n_spatial, :n_spatial] = axes[:3, :3]
    affine[:n_spatial, 3] = image.GetOrigin()[:3]
    affine[: len(mm_per_unit)] *= np.reshape(mm_per_unit, (-1, 1))
    # SimpleITK's arrays run (t, z, y, x, component); ours run (x, y, z, ...), like its indices.
    data = sitk.GetArrayFromImage(image)
    data = data.transpose(*reversed(range(n_axes)), *range(n_axes, data.ndim))
    shape, is_colour = data.shape[:n_spatial], n_axes == 2 and n_components > 1
    volumes = [data] if is_colour else list(np.moveaxis(data.reshape(*shape, -1, order="F"), -1, 0))
    make = partial(
        Volume, affine=LPS_TO_RAS @ affine, has_channels=is_colour, path=path, oriented=oriented
    )
    return [Entry(str(n), "", shape, partial(make, volume)) for n, volume in enumerate(volumes, 1)]
