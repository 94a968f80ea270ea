"""Resamples an image through any transform."""

from collections.abc import Callable

import numpy as np

from napari_ihmrf.anatomy.fields import Field
from napari_ihmrf.arrays import Array, SiteArray


def resample(
    image: Array, sources: Callable[[SiteArray], SiteArray], shape: tuple[int, ...]
) -> Array:
    """An image of this shape. `sources` turns rows of its indices into those of `image`.

    Floats are interpolated linearly, to float32. Any other type may hold labels, so it takes the
    nearest voxel. Beyond the image lies 0.
    """
    is_float = image.dtype.kind == "f"
    padded = np.zeros(np.add(image.shape, 4), np.float32 if is_float else image.dtype)
    padded[2:-2, 2:-2, 2:-2] = image
    last = np.subtract(padded.shape, 1).astype(np.float32)
    resampled = np.empty(shape, padded.dtype, order="F")
    # One slice at a time, so that the points stay in the cache.
    indices = np.zeros((shape[0] * shape[1], 3), np.float32)
    indices[:, :2] = np.indices(shape[:2]).T.reshape(-1, 2)
    for z in range(shape[2]):
        indices[:, 2] = z
        points = sources(indices) + np.float32(2)
        if is_float:
            values = Field(padded[..., None], 1.0).at(points)
        else:
            values = padded[*np.rint(points.clip(0, last)).astype(np.intp).T]
        resampled[..., z] = values.reshape(shape[:2], order="F")
    return resampled
