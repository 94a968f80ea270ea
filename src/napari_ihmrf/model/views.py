"""A sample of sites, seen at two scales: as voxels, and as the means of small patches.

Voxels show thin classes, and patches show classes that noise hides. Each view discounts the sites
that lie on a border, where a value says little about any one class.
"""

import itertools
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, FloatArray, IntArray, SiteArray
from napari_ihmrf.model.bias import BiasField
from napari_ihmrf.model.compiled import kernel
from napari_ihmrf.model.emissions import Noise
from napari_ihmrf.model.image import SPREAD, Image
from napari_ihmrf.model.lattice import Lattice
from napari_ihmrf.model.mixture import Points

_VOXEL_SITES = 65536
_PATCH_SITES = 16384
# Coarsening: however large the image, a view counts as no more independent sites than this.
_INDEPENDENT_VOXELS = 3000
_INDEPENDENT_PATCHES = 600
# Overlapping patches: about this many sites make one independent mean.
_SITES_PER_PATCH = 6
_OUTLIER_SHARE = 1e-3
# Several channels cannot be binned, so they are resampled to this many points an independent site.
_POINTS_PER_SITE = 2.75
_FEWEST_POINTS = 2048
# Mixtures are fitted as if to this many times the independent sites: with fewer, variational Bayes
# prunes rare mixtures, and with more, the prior no longer steadies a class of a few sites.
_FIT_MULTIPLE = 10
# A site's weight halves at this many times the typical roughness.
_ROUGH = 2.0
# An image with no more values than this, mostly equal to their neighbours, has no noise.
_NOISELESS_LEVELS = 32


class Sample(NamedTuple):
    """Sites as one view sees them. Arrays have one column for each site."""

    sites: IntArray
    values: SiteArray
    surroundings: SiteArray
    """What the view expects of each value from its neighbours alone."""
    weights: SiteArray
    independent_sites: float
    """What the sample counts as, in the evidence."""
    rounding: FloatArray
    """The step between the values that each channel can take, or 0."""
    step: FloatArray
    """A difference that is too small to matter, for each channel."""
    hidden_noise: FloatArray
    """The SD in each channel of the noise that averaging has taken out of the values."""
    is_noiseless: bool
    """Such an image has no field, and nothing for patches to reveal: they only blur its classes."""

    def corrected(self, bias: BiasField) -> "Sample":
        """The sample with a bias field taken out."""
        field = bias.at_sites.take(self.sites, axis=1)
        values, surroundings = (
            bias.correct(each, field) for each in (self.values, self.surroundings)
        )
        return self._replace(values=values, surroundings=surroundings)


class View(NamedTuple):
    """A sample condensed for fitting."""

    points: Points
    surroundings: SiteArray
    independent_sites: float
    hidden_noise: FloatArray


def sample_voxels(image: Image, rng: np.random.Generator) -> Sample:
    """Voxel values, discounted where they lie on a steep ramp between their neighbours."""
    lattice = image.lattice
    sites = spread_sites(len(lattice), _VOXEL_SITES, rng)
    cells = lattice.cells[sites]
    values = image.cells.take(cells, axis=1)
    steps = np.array(
        [
            (image.cells.take(cells + offset, axis=1) - values) * lattice.inside[cells + offset]
            for offset in _face_offsets(lattice)
        ]
    )
    ahead, behind = steps[::2], steps[1::2]
    # Zero on a ridge and beside a sharp edge: only a blend is partway from one side to the other.
    ramp = np.maximum(-(ahead * behind).sum(axis=1), 0).sum(axis=0)
    gradient = np.square((ahead - behind) / 2).sum(axis=(0, 1))
    typical = _above_background(values)[::8]
    noise = np.median(np.abs(steps[..., typical].mean(axis=0)), axis=1)
    weights = _discount(ramp, _ROUGH * np.median(gradient[typical]))
    # The median neighbour, which a border on one side does not move.
    middle = np.sort(steps, axis=0)[len(ahead) - 1 : len(ahead) + 1].mean(axis=0)
    step = np.clip(noise / 2, SPREAD / 2000, SPREAD / 200).astype(float)
    levels = [np.unique(row[::8]) for row in values]
    is_noiseless = (
        max(map(len, levels)) <= _NOISELESS_LEVELS and np.mean(steps[..., typical] == 0) > 0.5
    )
    rounding = np.array([0.0 if is_noiseless else _rounding(each) for each in levels])
    independent = min(_INDEPENDENT_VOXELS, len(lattice))
    return Sample(
        sites,
        values,
        values + middle,
        weights,
        independent,
        rounding,
        step,
        0 * step,
        bool(is_noiseless),
    )


def sample_patches(image: Image, voxels: Sample, rng: np.random.Generator) -> Sample:
    """Means over about 27 voxels, discounted where they differ from the adjacent patches'."""
    lattice = image.lattice
    sites = spread_sites(len(lattice), _PATCH_SITES, rng)
    cells, patch = lattice.cells[sites], _patch_offsets(lattice)
    means, coverage = _patch_means(image.cells, lattice.inside, cells, patch)
    roughness = np.zeros(len(sites), np.float32)
    for offset in _face_offsets(lattice):
        beside = np.where(lattice.inside[cells + offset], cells + offset, cells)
        difference = _patch_means(image.cells, lattice.inside, beside, patch)[0] - means
        roughness += np.square(difference).sum(axis=0)
    typical = np.quantile(roughness[_above_background(means)], 0.25)
    # The mean of a patch that is mostly outside the mask is noisier than the rest of its class.
    weights = _discount(roughness, _ROUGH * typical) * coverage**4
    independent = min(_INDEPENDENT_PATCHES, len(lattice) * float(weights.mean()) / _SITES_PER_PATCH)
    noise = np.sqrt(np.average(np.square(image.cells[:, cells] - means), axis=1, weights=weights))
    rounding = voxels.rounding / len(patch)
    return Sample(
        sites,
        means,
        means,
        weights,
        independent,
        rounding,
        voxels.step,
        noise.astype(float),
        voxels.is_noiseless,
    )


def condense(sample: Sample) -> View:
    """Bin one channel, or resample several, into a few weighted points."""
    values, weights = sample.values, sample.weights
    points: Array
    surroundings: Array
    if len(values) == 1:
        bins = np.rint((values[0] - values.min()) / sample.step[0]).astype(np.intp)
        mass = np.bincount(bins, weights)
        occupied = mass > 0
        mass = mass[occupied]
        points, surroundings = (
            np.bincount(bins, weights * row[0])[None, occupied] / mass
            for row in (values, sample.surroundings)
        )
    else:
        kept, mass = resample(
            weights, max(_FEWEST_POINTS, int(_POINTS_PER_SITE * sample.independent_sites))
        )
        points, surroundings = values[:, kept], sample.surroundings[:, kept]

    low, high = np.quantile(values[:, ::4], [0.001, 0.999], axis=1)
    log_floor = np.log(_OUTLIER_SHARE) - np.log(np.maximum(high - low, SPREAD)).sum()
    noise = Noise(np.maximum(sample.step, sample.rounding) ** 2 / 4, float(log_floor))
    mass = mass * _FIT_MULTIPLE * sample.independent_sites / mass.sum()
    return View(
        Points(np.ascontiguousarray(points, np.float32), mass.astype(np.float32), noise),
        surroundings.astype(np.float32),
        sample.independent_sites,
        sample.hidden_noise,
    )


def spread_sites(n_sites: int, at_most: int, rng: np.random.Generator) -> IntArray:
    """All sites, or one at random from each of `at_most` equal stretches of them."""
    if n_sites <= at_most:
        return np.arange(n_sites)
    return ((np.arange(at_most) + rng.random(at_most)) * (n_sites / at_most)).astype(np.int64)


def resample(weights: Array, n_draws: int) -> tuple[IntArray, Array]:
    """Systematic resampling: the indices drawn, and how often each was."""
    if len(weights) <= n_draws:
        return np.arange(len(weights)), weights
    cumulative = np.cumsum(weights, dtype=float)
    drawn = np.searchsorted(cumulative, (np.arange(n_draws) + 0.5) * cumulative[-1] / n_draws)
    return np.unique(drawn, return_counts=True)


def _above_background(values: SiteArray) -> IntArray:
    """The columns that are not at the lowest value. A constant background has no noise to read."""
    above = np.flatnonzero((values > values.min(axis=1, keepdims=True) + 1e-5).any(axis=0))
    return above if len(above) else np.arange(values.shape[1])


def _discount(energy: SiteArray, typical: float | np.floating) -> SiteArray:
    return np.asarray(1 / (1 + np.square(energy / (typical + 1e-9))), np.float32)


def _rounding(levels: SiteArray) -> float:
    # A handful of levels are the classes themselves.
    return float(np.median(np.diff(levels))) if len(levels) > 4 else 0.0


def _face_offsets(lattice: Lattice) -> list[int]:
    return [sign * stride for stride in lattice.strides if stride for sign in (1, -1)]


def _patch_offsets(lattice: Lattice) -> IntArray:
    """3 × 3 × 3 cells, or 5 × 5 in a plane or in thick slices."""
    thin = (lattice.spacing <= 2 * np.median(lattice.spacing)) & (lattice.strides > 0)
    radii = thin * (1 if thin.all() else 2)
    steps = np.array(list(itertools.product(*(range(-r, r + 1) for r in radii))))
    return np.asarray(steps @ lattice.strides)


@kernel
def _patch_means(
    image: SiteArray, inside: BoolArray, cells: IntArray, offsets: IntArray
) -> tuple[SiteArray, SiteArray]:
    """The mean inside the mask round each cell, and the share of the patch that is inside."""
    means = np.empty((len(image), len(cells)), np.float32)
    coverage = np.empty(len(cells), np.float32)
    for i in range(len(cells)):
        count = 0
        for offset in offsets:
            count += inside[np.uintp(cells[i] + offset)]
        coverage[i] = count / len(offsets)
        for c in range(len(image)):
            total = np.float32(0)
            for offset in offsets:
                total += image[c, np.uintp(cells[i] + offset)]
            means[c, i] = total / count
    return means, coverage
