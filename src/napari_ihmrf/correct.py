"""Refits a result round labels that the user knows."""

from typing import Any

import numpy as np

from napari_ihmrf.arrays import Array
from napari_ihmrf.errors import InputError
from napari_ihmrf.fitting.corrections import OUTSIDE, carry_corrections
from napari_ihmrf.io.grids import labels_on_grid, mask_on_grid
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.results.reopened import require_scan
from napari_ihmrf.results.segmentation import Segmentation


def refit(result: Segmentation, known_labels: Any = None, *, mask: Any = None) -> Segmentation:
    """Fix some labels as known, and extend the correction to similar voxels near them.

    Parameters
    ----------
    result : Segmentation
        From `segment_volume` or `load_segmentation`, with any edits.
    known_labels : path, ndarray of int, image or None, default None
        A voxel's label where it is known, -1 where it is known to lie outside the mask, and
        otherwise 0. A new number makes a new segment.
    mask : path, ndarray, image or None, default None
        A corrected mask. The voxels that it adds are labelled, and those that it lacks get 0.

    Returns
    -------
    Segmentation
        An edited copy, as from `Segmentation.painted`.

    Examples
    --------
    >>> from napari_ihmrf import segment_volume
    >>> from napari_ihmrf.phantoms import make_phantom
    >>> result = segment_volume(make_phantom((32, 32, 32)).image)
    >>> labels = result.labels.copy()
    >>> labels[14:18, 14:18, 14:18] = 1  # An error of 64 voxels.
    >>> known = np.zeros(labels.shape, int)
    >>> known[15:17, 15:17, 14:18] = result.labels[15:17, 15:17, 14:18]
    >>> np.array_equal(refit(result.painted(labels), known).labels, result.labels)
    True
    """
    require_scan(result)
    grid = result.subject.grid
    inside = None if mask is None else mask_on_grid(as_volume(mask), grid)
    known = read_known_labels(known_labels, grid)
    return result.painted(
        carry_corrections(result.subject.channels, grid.spacing, result.labels, known, inside)
    )


def read_known_labels(source: Any, grid: Volume) -> Array:
    """On the grid. See `refit`."""
    if source is None:
        return np.zeros(grid.shape, np.int16, order="F")
    volume = as_volume(source)
    data = volume.data
    is_whole = data.dtype.kind in "ui" or np.array_equal(data, np.round(data))
    if volume.has_channels or not (is_whole and OUTSIDE <= data.min() <= data.max() <= 255):
        raise InputError(
            "known_labels must be whole numbers: a label up to 255 where it is known, -1 outside "
            "the mask, and otherwise 0."
        )
    return np.asarray(labels_on_grid(volume, grid), np.int16, order="F")
