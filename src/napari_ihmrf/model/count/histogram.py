"""A sample of voxels, and the weighted histogram of it that the mixtures are fitted to."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray, IntArray, SiteArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model.bias_field import BiasField
from napari_ihmrf.model.count.mixture import WeightedValues
from napari_ihmrf.model.gaussians import Noise
from napari_ihmrf.model.standardise import SPREAD

# Several channels cannot be binned, so they are resampled to this many points an independent site.
_POINTS_PER_SITE = 2
_FEWEST_POINTS = 2048


class VoxelSample(NamedTuple):
    """Some sites' own values, or their patch means. Arrays have one column for each site."""

    sites: IntArray
    values: SiteArray
    surroundings: SiteArray
    """Each value as its neighbours alone predict it."""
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
    """Such an image has no bias field, and patch means would only blur its classes."""
    turning_points: float
    """The share of the sites that lie above or below both neighbours along an axis."""
    has_mixtures: bool = True
    """Whether a site on a border holds a blend of two classes' values."""

    @property
    def is_smooth(self) -> bool:
        """Whether neighbours vary together too much for their noise to be independent."""
        return self.turning_points <= hyper.FEWEST_TURNS

    def corrected(self, bias: BiasField, at_sites: SiteArray) -> "VoxelSample":
        """The sample with a bias field, given at all sites, taken out."""
        field = at_sites.take(self.sites, axis=1)
        values, surroundings = (
            bias.correct(each, field) for each in (self.values, self.surroundings)
        )
        return self._replace(values=values, surroundings=surroundings)

    def principal_axes(self) -> SiteArray:
        """A row for each of the few directions in which neighbouring values vary together most.

        The cost of a search grows with the square of the channels, and a few classes span only a
        few of them. Features, which have no mixtures to fit, are all kept.
        """
        if len(self.values) <= hyper.MOST_AXES or not self.has_mixtures:
            return np.eye(len(self.values), dtype=np.float32)
        centred = self.values - self.values.mean(axis=1, keepdims=True)
        products = centred @ self.surroundings.T
        return np.linalg.eigh(products + products.T)[1].T[-hyper.MOST_AXES :].astype(np.float32)

    def projected(self, axes: SiteArray) -> "VoxelSample":
        """The sample with the rows of `axes` for channels."""
        rounding, step, hidden_noise = (
            np.sqrt(np.square(axes) @ np.square(each))
            for each in (self.rounding, self.step, self.hidden_noise)
        )
        return self._replace(
            values=axes @ self.values,
            surroundings=axes @ self.surroundings,
            rounding=rounding,
            step=step,
            hidden_noise=hidden_noise,
        )


class Histogram(NamedTuple):
    """A sample reduced to a few weighted values."""

    points: WeightedValues
    surroundings: SiteArray
    independent_sites: float
    hidden_noise: FloatArray


def make_histogram(sample: VoxelSample) -> Histogram:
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
    log_floor = np.log(hyper.OUTLIER_SHARE) - np.log(np.maximum(high - low, SPREAD)).sum()
    noise = Noise(np.maximum(sample.step, sample.rounding) ** 2 / 4, float(log_floor))
    mass = mass * hyper.FIT_MULTIPLE * sample.independent_sites / mass.sum()
    return Histogram(
        WeightedValues(
            np.ascontiguousarray(points, np.float32),
            mass.astype(np.float32),
            noise,
            sample.has_mixtures,
        ),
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
