"""A small, evenly lit copy of a scan, in which the atlas is first looked for."""

import itertools
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.fields import nearest_voxels, transform
from napari_ihmrf.arrays import Array, BoolArray, FloatArray, SiteArray, at_voxels

SIZES = (0.33, 2.5)
"""Of a head against the atlas: wide enough for an infant, or an array with no voxel size given."""

_VOXEL_MM = 3.0
# The SD of the neighbourhood whose level is divided out.
_SHADING_MM = 30


class Thumbnail(NamedTuple):
    """A small copy of a channel, from 0 in the padding to 1."""

    values: SiteArray
    affine: FloatArray

    def at(self, points: SiteArray, to_atlas: FloatArray) -> tuple[SiteArray, SiteArray, BoolArray]:
        """The nearest voxels' values and centres in mm, for the points that are in view."""
        indices, in_view = nearest_voxels(points, to_atlas @ self.affine, self.values.shape)
        return at_voxels(self.values, indices), transform(self.affine, indices), in_view


def make_thumbnail(channel: Array, content: BoolArray, affine: FloatArray) -> Thumbnail | None:
    """`None` if the image is constant, or of no size that a head could have."""
    probe = tuple(slice(None, None, length // 40 + 1) for length in channel.shape)
    known = content[probe] & np.isfinite(channel[probe])
    size = relative_size(known.mean() * channel.size, affine)
    if size < SIZES[0]:
        return None
    values = channel[probe][known].astype(float)
    low = np.quantile(values, 0.002)
    high = np.quantile(values[values >= np.median(values)], 0.96)
    if low == high:
        return None
    # Each voxel of the thumbnail is the mean of up to two of the image's along each axis.
    factors = np.maximum(np.rint(_VOXEL_MM * min(size, 1) / voxel_sizes(affine)), 1).astype(int)
    factors = np.minimum(factors, channel.shape)
    offsets = [sorted({f // 4, 3 * f // 4} if f > 1 else {0}) for f in factors]
    stops = channel.shape // factors * factors
    total = np.zeros(stops // factors, np.float32, order="F")
    for start in itertools.product(*offsets):
        part = tuple(map(slice, start, stops, factors))
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = ((channel[part] - low) / (high - low)).astype(np.float32)
        total += np.fmin(np.fmax(scaled, 0), 3) * content[part]
    to_source = from_matvec(np.diag(factors.astype(float)), [np.mean(each) for each in offsets])
    total /= np.prod(list(map(len, offsets)))
    return _without_shading(Thumbnail(np.ascontiguousarray(total), affine @ to_source))


def _without_shading(thumbnail: Thumbnail) -> Thumbnail:
    """Divide by the level of the tissue nearby, since a coil's field can exceed any contrast."""
    values = thumbnail.values
    # Each voxel counts by its own brightness, so that air does not lower the level.
    moments = np.array([values, values**2])
    for length, mm in zip(values.shape, voxel_sizes(thumbnail.affine), strict=True):
        distances = np.subtract.outer(range(length), range(length)) * mm / _SHADING_MM
        moments = np.tensordot(moments, np.exp(-(distances**2) / 2, dtype=np.float32), (1, 0))
    level = np.maximum(moments[1] / (moments[0] + np.float32(1e-6)), np.float32(0.1))
    return thumbnail._replace(values=np.minimum(values / (np.float32(1.5) * level), 1))


def relative_size(n_voxels: float, affine: FloatArray) -> float:
    """The scale at which the atlas's intracranial space has the volume of this many voxels."""
    return float((n_voxels * abs(np.linalg.det(affine)) / atlas.intracranial_mm3()) ** (1 / 3))
