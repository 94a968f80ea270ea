"""SimpleITK images, and the NRRD and MetaImage files that it reads."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_ihmrf.io.contents import Entry, reading
from napari_ihmrf.io.volume import LPS_TO_RAS, Volume
from napari_ihmrf.memory import check_voxels

SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")


def file_entries(path: Path) -> list[Entry]:
    """The volumes in a file."""
    import SimpleITK as sitk  # noqa: N813  (slow to import)

    with reading(path):
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        check_voxels((*reader.GetSize(), reader.GetNumberOfComponents()), 8, str(path))
        return image_entries(reader.Execute(), str(path))


def image_entries(image: Any, path: str | None = None) -> list[Entry]:
    """The volumes in a SimpleITK image: one, its time points, or a 3D vector's components."""
    import SimpleITK as sitk  # noqa: N813

    n_axes, n_components = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    n_spatial = min(n_axes, 3)
    affine = np.eye(4)
    axes = np.reshape(image.GetDirection(), (n_axes, n_axes)) * image.GetSpacing()
    affine[:n_spatial, :n_spatial] = axes[:3, :3]
    affine[:n_spatial, 3] = image.GetOrigin()[:3]
    # SimpleITK's arrays run (t, z, y, x, component); ours run (x, y, z, ...), like its indices.
    data = sitk.GetArrayFromImage(image)
    data = data.transpose(*reversed(range(n_axes)), *range(n_axes, data.ndim))
    shape, is_colour = data.shape[:n_spatial], n_axes == 2 and n_components > 1
    volumes = [data] if is_colour else list(np.moveaxis(data.reshape(*shape, -1, order="F"), -1, 0))
    return [
        Entry(str(number), "", shape, partial(Volume, volume, LPS_TO_RAS @ affine, is_colour, path))
        for number, volume in enumerate(volumes, 1)
    ]
