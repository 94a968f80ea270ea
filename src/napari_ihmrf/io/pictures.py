"""PNG, JPEG and TIFF pictures. Axes run ([slice,] row, column), as in napari."""

from pathlib import Path

import numpy as np

from napari_ihmrf.io import raster
from napari_ihmrf.io.contents import Entry, reading
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.memory import check_voxels

_TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (".png", ".jpg", ".jpeg", *_TIFF_SUFFIXES)


def file_entries(path: Path) -> list[Entry]:
    """The volumes in a TIFF file, or the one picture in any other."""
    if path.suffix.lower() in _TIFF_SUFFIXES:
        from napari_ihmrf.io import tiff  # tifffile is slow to import

        return tiff.file_entries(path)
    volume = _read_picture(path)
    return [Entry("1", "", volume.shape, lambda: volume)]


def _read_picture(path: Path) -> Volume:
    """Its pixels count as 1 mm: a resolution in dots per inch is meant for printing."""
    from imagecodecs import png_decode
    from PIL import Image

    with reading(path), Image.open(path) as picture:
        check_voxels(picture.size, 16, str(path))
        is_colour = Image.getmodebase(picture.mode) != "L"
        has_alpha = picture.has_transparency_data and (is_colour or picture.mode == "LA")
        if picture.format == "PNG" and picture.mode in ("RGB", "RGBA", "LA"):
            # Pillow would keep only the upper 8 bits of 16.
            pixels = png_decode(path.read_bytes())
        elif is_colour:
            pixels = np.array(picture.convert("RGBA" if has_alpha else "RGB"))
        else:
            pixels = np.atleast_3d(np.array(picture))
        pixels = raster.upright(pixels, picture.getexif().get(raster.ORIENTATION_TAG, 1))
    pixels = raster.without_alpha(pixels) if has_alpha else pixels
    has_channels = pixels.shape[-1] > 1
    data = pixels if has_channels else pixels[..., 0]
    return Volume(data, np.eye(4), has_channels, str(path), oriented=False)
