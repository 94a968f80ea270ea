"""PNG, JPEG and TIFF pictures, through Pillow. Axes run ([page,] row, column), as in napari."""

from pathlib import Path

import numpy as np

from napari_ihmrf.io.contents import Entry, reading
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.memory import check_voxels

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")


def file_entries(path: Path) -> list[Entry]:
    """The picture as a volume with pixels of 1 mm: a resolution in dots an inch is for printing."""
    from PIL import Image, ImageOps, ImageSequence

    with reading(path), Image.open(path) as picture:
        # The further frames of a JPEG or PNG are previews or animation, and not slices.
        is_stack = picture.format == "TIFF" and getattr(picture, "n_frames", 1) > 1
        check_voxels((*picture.size, getattr(picture, "n_frames", 1)), 16, str(path))
        is_colour = Image.getmodebase(picture.mode) != "L"
        pages = []
        for frame in ImageSequence.Iterator(picture) if is_stack else [picture]:
            page = ImageOps.exif_transpose(frame)
            if page.has_transparency_data and (is_colour or page.mode == "LA"):
                # What is transparent is no part of the picture.
                rgba = np.asarray(page.convert("RGBA"), np.float32)
                rgb = np.where(rgba[..., 3:] > 0, rgba[..., :3], np.nan)
                pages.append(rgb if is_colour else rgb[..., 0])
            else:
                pages.append(np.array(page.convert("RGB") if is_colour else page))
        data = np.stack(pages) if is_stack else pages[0]
    volume = Volume(data, np.eye(4), is_colour, str(path), oriented=False)
    return [Entry("1", "", volume.shape, lambda: volume)]
