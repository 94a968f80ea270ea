"""Samples an image at two scales: as single sites, and as the means of small patches.

Sites show thin classes, and patches show classes that noise hides. Each sample discounts the sites
that lie on a border, where a value says little about any one class.
"""

import numpy as np

from napari_ihmrf.arrays import IntArray, SiteArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model.count.histogram import VoxelSample, spread_sites
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.standardise import SPREAD, StandardisedImage

_SITES = 65536
_PATCH_SITES = 16384
# An image with no more values than this, mostly equal to their neighbours, has no noise.
_NOISELESS_LEVELS = 32


def sample_sites(image: StandardisedImage[Graph], rng: np.random.Generator) -> VoxelSample:
    """Single values, discounted where they lie on a steep ramp between their neighbours."""
    sites = spread_sites(len(image.graph), _SITES, rng)
    cells = image.graph.cells_of(sites)
    values = image.cells.take(cells, axis=1)
    typical = _above_background(values)[::8]
    steps = np.array(
        [image.cells.take(each, axis=1) - values for each in image.graph.beside(cells)]
    )
    ahead, behind = steps[::2], steps[1::2]
    # Zero on a ridge and beside a sharp edge: only a blend is partway from one side to the other.
    ramp = np.maximum(-(ahead * behind).sum(axis=1), 0).sum(axis=0)
    gradient = np.square((ahead - behind) / 2).sum(axis=(0, 1))
    noise = np.median(np.abs(steps[..., typical].mean(axis=0)), axis=1)
    weights = _discount(ramp, hyper.BORDER_RAMP * np.median(gradient[typical]))
    # The median neighbour, which a border on one side does not move.
    middle = np.sort(steps, axis=0)[len(ahead) - 1 : len(ahead) + 1].mean(axis=0)
    step = np.clip(noise / 2, SPREAD / 2000, SPREAD / 200).astype(float)
    levels = [np.unique(row[::8]) for row in values]
    is_noiseless = (
        max(map(len, levels)) <= _NOISELESS_LEVELS and np.mean(steps[..., typical] == 0) > 0.5
    )
    # The turning point test: of independent values, two in three lie above or below both sides.
    bends = ahead * behind
    turns = int(np.count_nonzero(bends > 0)) / (int(np.count_nonzero(bends)) or 1)
    independent = hyper.INDEPENDENT_SITES
    if image.are_features:
        independent, weights = hyper.INDEPENDENT_MEANS, np.ones_like(weights)
        if isinstance(image.graph, Lattice):
            # Two textures blend over several pixels, and not along a straight line. No mixture
            # explains that band, so it is discounted twice, or it would become a class.
            weights = _discount(gradient, hyper.BORDER_ROUGHNESS * np.median(gradient)) ** 2
    return VoxelSample(
        sites=sites,
        values=values,
        surroundings=values + middle,
        weights=weights,
        independent_sites=min(independent, len(image.graph)),
        rounding=np.array([0.0 if is_noiseless else _rounding(each) for each in levels]),
        step=np.maximum(step, 2 * image.least_sd),
        hidden_noise=0 * step,
        is_noiseless=bool(is_noiseless),
        turning_points=turns,
        has_mixtures=not image.are_features,
    )


def sample_patches(
    image: StandardisedImage[Graph], singles: VoxelSample, rng: np.random.Generator
) -> VoxelSample:
    """Means over each site's patch, discounted where they differ from the adjacent patches'."""
    graph = image.graph
    sites = spread_sites(len(graph), _PATCH_SITES, rng)
    cells = graph.cells_of(sites)
    means, coverage = graph.patch_means(image.cells, cells)
    roughness = np.zeros(len(sites), np.float32)
    for beside in graph.beside(cells):
        roughness += np.square(graph.patch_means(image.cells, beside)[0] - means).sum(axis=0)
    typical = np.quantile(roughness[_above_background(means)], 0.25)
    # The mean of a patch that is mostly outside the mask is noisier than the rest of its class.
    weights = _discount(roughness, hyper.BORDER_ROUGHNESS * typical) * coverage**4
    # Averaging reveals less where neighbours vary together, and more of what it shows is shading.
    most = hyper.INDEPENDENT_MEANS * np.clip(singles.turning_points / (2 / 3), 0.1, 1)
    independent = min(most, len(graph) * float(weights.mean()) / hyper.SITES_PER_PATCH)
    noise = np.sqrt(np.average(np.square(image.cells[:, cells] - means), axis=1, weights=weights))
    return singles._replace(
        sites=sites,
        values=means,
        surroundings=means,
        weights=weights,
        independent_sites=independent,
        rounding=singles.rounding / graph.patch_size,
        hidden_noise=noise.astype(float),
    )


def _above_background(values: SiteArray) -> IntArray:
    """The columns that are not at the lowest value. A constant background has no noise to read."""
    above = np.flatnonzero((values > values.min(axis=1, keepdims=True) + 1e-5).any(axis=0))
    return above if len(above) else np.arange(values.shape[1])


def _discount(energy: SiteArray, typical: float | np.floating) -> SiteArray:
    return np.asarray(1 / (1 + np.square(energy / (typical + 1e-9))), np.float32)


def _rounding(levels: SiteArray) -> float:
    # A handful of levels are the classes themselves.
    return float(np.median(np.diff(levels))) if len(levels) > 4 else 0.0
