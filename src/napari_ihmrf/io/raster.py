"""What TIFF, PNG and JPEG have in common: transparency, and a tag that says which way is up."""

import numpy as np

from napari_ihmrf.arrays import Array

ORIENTATION_TAG = 274


def is_transposed(orientation: int) -> bool:
    """Whether a value of the orientation tag stores columns as rows."""
    return orientation in (5, 6, 7, 8)


def upright(pixels: Array, orientation: int) -> Array:
    """A view of (..., row, column, channel), turned as the orientation tag says."""
    if orientation in (2, 3, 7, 8):
        pixels = np.flip(pixels, -2)
    if orientation in (3, 4, 6, 7):
        pixels = np.flip(pixels, -3)
    return pixels.swapaxes(-3, -2) if is_transposed(orientation) else pixels


def without_alpha(pixels: Array) -> Array:
    """All channels but the last, with NaN where that one says that a pixel is transparent."""
    return np.where(pixels[..., -1:] > 0, pixels[..., :-1], np.float32("nan"))
