"""Counts the separate lesions in a label image, and fills them for tools that expect none."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, SiteArray, bounding_box
from napari_ihmrf.io.volume import Volume

SMALLEST_LESION_MM3 = 3.0
"""A smaller piece cannot be told from noise, and is not counted."""

# The SD of the Gaussian window in which the WM round a lesion is averaged.
_SURROUNDINGS_MM = 5.0
# The weight of the mean of all that WM, which takes over deep inside a large lesion.
_DISTANT_WEIGHT = 1e-3


class Lesion(NamedTuple):
    """One 26-connected piece of the segment "lesion".

    Attributes
    ----------
    volume_ml : float
        The number of its voxels times their volume, in mL.
    centre : tuple of int
        The indices, in `labels`, of the voxel of it that lies nearest to its centre of mass.
    """

    volume_ml: float
    centre: tuple[int, ...]


def find_lesions(is_lesion: BoolArray, voxel_ml: float) -> list[Lesion]:
    """The pieces of at least the smallest size, the largest first."""
    if not is_lesion.any():
        return []
    from scipy import ndimage  # slow to import

    box = bounding_box(is_lesion)
    pieces = ndimage.label(is_lesion[box], np.ones((3,) * is_lesion.ndim))[0]
    lesions = []
    for indices in ndimage.value_indices(pieces, ignore_value=0).values():
        voxels = np.transpose(indices) + [side.start for side in box]
        # Headers hold voxel sizes in single precision, which must not decide a tie.
        if round(1000 * len(voxels) * voxel_ml, 3) >= SMALLEST_LESION_MM3:
            nearest = np.square(voxels - voxels.mean(axis=0)).sum(axis=1).argmin()
            lesions.append(Lesion(len(voxels) * voxel_ml, tuple(voxels[nearest].tolist())))
    return sorted(lesions, key=lambda lesion: -lesion.volume_ml)


def fill_lesions(scan: Volume, is_lesion: BoolArray, is_wm: BoolArray, seed: int) -> SiteArray:
    """The first channel, with the local mean and the noise of normal WM in place of lesions."""
    filled = np.array(scan.channels[0], np.float32)
    if not (is_lesion.any() and is_wm.any()):
        return filled
    from scipy import ndimage  # slow to import

    box = bounding_box(is_lesion | is_wm)
    image, holes, wm = filled[box], is_lesion[box], is_wm[box] & np.isfinite(filled[box])
    # The voxels at WM's borders are mixed with other tissue.
    normal = interior if (interior := ndimage.binary_erosion(wm)).any() else wm

    def blurred(values: Array) -> Array:
        sigmas = _SURROUNDINGS_MM / np.array(scan.spacing)
        return np.asarray(ndimage.gaussian_filter(values, sigmas, output=np.float32))

    sums = blurred(np.where(normal, image, 0)) + _DISTANT_WEIGHT * image[normal].mean()
    means = sums / (blurred(normal.astype(np.float32)) + _DISTANT_WEIGHT)
    # Noise is what differs between neighbours. WM's own slow variation would make it too coarse.
    steps = np.diff(np.where(normal, image, 0), axis=0)[normal[1:] & normal[:-1]]
    noise = np.linalg.norm(steps) / np.sqrt(2 * len(steps) or 1)
    image[holes] = np.random.default_rng(seed).normal(means[holes], noise)
    return filled
