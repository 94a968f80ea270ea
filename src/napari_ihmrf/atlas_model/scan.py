"""A scan as the atlas model sees it: its channels in common units, and samples of its voxels."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.anatomy.fields import grid_points, nearest_voxels, transform
from napari_ihmrf.arrays import (
    Array,
    BoolArray,
    FloatArray,
    SiteArray,
    at_voxels,
    chunks,
    largest_piece,
)
from napari_ihmrf.model.kernels.executor import SERIAL, Executor
from napari_ihmrf.model.standardise import informative_channels

# Samples reach this far outside the intracranial space, which takes in the skull and the scalp.
_REACH_MM = 12
# Round a stripped brain there is only its outline to be seen, and any margin that was left.
_STRIPPED_REACH_MM = 8
# In a stripped scan, most of the scalp's place is this near to the background's value.
_EMPTY, _MOSTLY = 0.03, 0.6
# Values are clipped here: squares of wilder ones would swamp float32 sums.
_LIMIT = 25.0
_CHUNK = 32768
# A channel is saturated if this share of the brain has its top value. The SD of the lost tail.
_SATURATED, _TAIL = 0.005, 0.04


class Scan(NamedTuple):
    """The channels that the model uses. A value is (the input's - `zero`) / `scale`."""

    channels: list[Array]
    used: list[int]
    """Which of the input's channels they are."""
    content: BoolArray
    """All but the padding."""
    is_stripped: bool
    zero: FloatArray
    """The intensity that a bias field leaves unchanged."""
    scale: FloatArray
    padding: FloatArray
    """The value in each channel's first corner."""
    rounding: FloatArray
    """The step between the values that each channel can take."""
    ceiling: FloatArray
    """The value at which each channel is saturated, or NaN."""

    def standardise(self, raw: Sequence[Array]) -> SiteArray:
        """From some voxels of each channel. NaN marks where a further channel is missing."""
        values = np.empty((len(raw), len(raw[0])), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for c, row in enumerate(raw):
                precision = np.result_type(row.dtype, np.float32).type
                values[c] = (row - precision(self.zero[c])) / precision(self.scale[c])
                # Saturated voxels are spread back into a tail, or a Gaussian would close on them.
                if len(saturated := np.flatnonzero(row == self.ceiling[c])):
                    values[c, saturated] += abs(
                        np.random.default_rng(0).normal(0, _TAIL, len(saturated))
                    )
                if c:
                    values[c, (row == self.padding[c]) | np.isinf(row)] = np.nan
        return np.clip(values, -_LIMIT, _LIMIT, out=values)


class Sample(NamedTuple):
    """Voxels that are spread evenly through the head."""

    places: SiteArray
    """A row for each, in the atlas's millimetres before the deformation."""
    values: SiteArray
    """A column for each."""
    padding: SiteArray
    """The places of further voxels, which lie in the padding and so have no values."""
    voxel_mm3: float
    """The volume of the atlas that each stands for."""


def describe_scan(channels: Sequence[Array], content: BoolArray, to_atlas: FloatArray) -> Scan:
    """Choose the channels and their units, and tell whether the skull has been stripped."""
    indices = nearest_voxels(head_points(5.0), to_atlas, content.shape)[0]
    priors = atlas.class_probabilities("medium", transform(to_atlas, indices))
    raw = np.array([channel[*indices.T] for channel in channels], float)
    has_content = content[*indices.T]
    brain = raw[:, has_content & (priors[:, atlas.BRAIN].sum(axis=1) > 0.8)]
    # A channel that misses nearly all of the brain is no use.
    used = [c for c, row in enumerate(brain) if np.isfinite(row).mean() > 0.05]
    centred = np.nan_to_num(
        brain[used] - np.nanmedian(brain[used], axis=1, keepdims=True), posinf=0, neginf=0
    )
    used = [used[c] for c in informative_channels(centred)]
    darkest, median, brightest = np.nanquantile(brain[used], [0.001, 0.5, 0.999], axis=1)
    padding = np.array([channels[c].flat[0] for c in used], float)
    zero = _zero_point(darkest, brightest, padding)
    scale = np.where(median > zero, median - zero, brightest - zero + 1e-30)
    is_empty = ~has_content | (np.abs(raw[used[0]] - padding[0]) < _EMPTY * scale[0])
    scalp = priors[:, AtlasClass.SOFT_TISSUE]
    is_stripped = bool(is_empty @ scalp > _MOSTLY * scalp.sum())
    if is_stripped and has_content @ scalp > scalp.sum() / 2:
        content = content & _solid_part(channels[used[0]], padding[0], scale[0])
    steps = (np.diff(np.unique(row[np.isfinite(row)])) for row in brain[used])
    rounding = np.array([np.median(each) if len(each) else 0 for each in steps]) / scale
    top = np.nanmax(brain[used], axis=1)
    ceiling = np.where((brain[used] == top[:, None]).mean(axis=1) > _SATURATED, top, np.nan)
    chosen = [channels[c] for c in used]
    return Scan(chosen, used, content, is_stripped, zero, scale, padding, rounding, ceiling)


def draw_sample(
    scan: Scan,
    to_atlas: FloatArray,
    mm: float,
    rng: np.random.Generator,
    executor: Executor = SERIAL,
) -> Sample:
    """One voxel from each cube of the atlas, so that the scan's own axes play no part."""
    centres = head_points(mm, _STRIPPED_REACH_MM if scan.is_stripped else _REACH_MM)
    shifts = rng.random(centres.shape, np.float32)

    def draw(span: slice) -> tuple[SiteArray, SiteArray, SiteArray]:
        return _read(
            scan, to_atlas, centres[span] + np.float32(mm) * (shifts[span] - np.float32(0.5))
        )

    places, values, padding = zip(*executor.map(draw, chunks(len(centres), _CHUNK)), strict=True)
    return Sample(np.vstack(places), np.hstack(values), np.vstack(padding), mm**3)


def ventricle_sample(scan: Scan, to_atlas: FloatArray) -> Sample:
    """A dense one of the ventricles' place, of which an even sample has too few voxels."""
    points = _ventricle_points()
    return Sample(*_read(scan, to_atlas, points), atlas.atlas_maps("fine").spacing ** 3)


def _read(
    scan: Scan, to_atlas: FloatArray, points: SiteArray
) -> tuple[SiteArray, SiteArray, SiteArray]:
    """The places and values of the nearest voxels, and the places of those in the padding."""
    indices = nearest_voxels(points, to_atlas, scan.content.shape)[0]
    values = scan.standardise([at_voxels(channel, indices) for channel in scan.channels])
    is_seen = at_voxels(scan.content, indices) & ~np.isnan(values[0])
    places = transform(to_atlas, indices)
    return places.compress(is_seen, 0), values.compress(is_seen, 1), places.compress(~is_seen, 0)


@cache
def _ventricle_points() -> SiteArray:
    maps, spacing = atlas.atlas_maps("fine")
    nodes = np.argwhere(maps[..., AtlasClass.VENTRICLES] > atlas.FULL / 3)
    return (spacing * nodes).astype(np.float32)


@cache
def head_points(mm: float, reach_mm: float = _REACH_MM) -> SiteArray:
    """The nodes of a grid that lie in the atlas's brain, skull or scalp."""
    points = grid_points(mm)
    return points[atlas.depth().at(points)[:, 0] > -reach_mm]


def _zero_point(darkest: FloatArray, brightest: FloatArray, padding: FloatArray) -> FloatArray:
    """0, unless the values have been shifted, as by z-scoring.

    It is then the padding's value if that has moved with them, and otherwise where it is on a
    typical scan.
    """
    spread = brightest - darkest
    zero = darkest - 0.15 * spread
    for candidate in padding, 0:
        zero = np.where(
            (darkest - spread < candidate) & (candidate < darkest + 0.15 * spread), candidate, zero
        )
    return zero


def _solid_part(channel: Array, background: float, scale: float) -> BoolArray:
    """The brain of a stripped scan whose background is not quite flat, as after interpolation."""
    from scipy import ndimage  # slow to import

    brain = largest_piece(channel > background + 5 * _EMPTY * scale)
    return np.asarray(ndimage.binary_fill_holes(brain))
