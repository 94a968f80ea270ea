"""Blocks sampled from an image: each is a site, its centre, with that site's neighbours.

A neighbour's label is inferred from its own value alone. In mean field a site's evidence returns to
it through its neighbours, which would let any class confirm itself. Here it cannot, so the
likelihood of the centres given their neighbours is a true prediction, and can judge the count.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.model.count.histogram import VoxelSample, resample
from napari_ihmrf.model.count.mixture import WeightedValues
from napari_ihmrf.model.inference import Sweep, Variant
from napari_ihmrf.model.label_update import (
    NOTHING,
    Beliefs,
    Gaussians,
    LabelPrior,
    infer,
    label_prior,
)
from napari_ihmrf.model.mrf import Probe
from napari_ihmrf.model.partial_volume import States, state_log_weights
from napari_ihmrf.model.sites.graph import Graph

_BLOCKS = 8192
# To save time, the neighbours do without mixtures that hold less than this share of the sites.
_RARE_STATE = 0.002


@dataclass(frozen=True, eq=False)
class Blocks:
    """The last axis of each array runs over the blocks."""

    centres: SiteArray
    """A row for each channel."""
    weights: SiteArray
    neighbours: SiteArray
    """For each channel, a row for each neighbour."""
    links: SiteArray
    """The weight of each neighbour, which is 0 if it is missing."""
    degree: float

    def projected(self, axes: SiteArray) -> Self:
        """With the rows of `axes` for channels."""
        neighbours = np.tensordot(axes, self.neighbours, 1)
        return replace(self, centres=axes @ self.centres, neighbours=neighbours)


def sample_blocks(
    graph: Graph, values: SiteArray, sample: VoxelSample, points: WeightedValues
) -> Blocks:
    """Round some sites of a sample. Their weights add up to those of its histogram's `points`."""
    kept, weights = resample(sample.weights, _BLOCKS)
    sites = sample.sites[kept]
    cells, links = graph.neighbours_of(graph.cells_of(sites))
    return Blocks(
        values.take(sites, axis=1),
        (weights * points.weights.sum() / weights.sum()).astype(np.float32),
        values.take(graph.sites_of(cells), axis=1),
        links,
        graph.degree,
    )


class BlockSites:
    """The centres of some blocks, as `Sites` for the inference loop."""

    def __init__(self, blocks: Blocks, states: States, counts: FloatArray) -> None:
        """`counts` is the number of sites expected in each component."""
        self._blocks, self.size = blocks, float(blocks.weights.sum())
        self._state_sizes = np.exp(state_log_weights(states, np.log(counts + 1e-3)))
        self._around = np.zeros((states.major.max() + 1, *blocks.links.shape), np.float32)
        """The fraction of each class at each neighbour, times the neighbour's weight."""

    def sweep(self, gaussians: Gaussians, prior: LabelPrior, variant: Variant) -> Sweep:
        """Label the neighbours without the MRF, and then the centres with it."""
        blocks, sizes = self._blocks, self._state_sizes
        kept = (prior.states.share == 0) | (sizes > _RARE_STATE * self.size)
        mean, whitener, precision, log_scale = (part[kept] for part in gaussians[:4])
        infer(
            blocks.neighbours.reshape(len(blocks.centres), -1),
            np.empty(0, np.float32),
            NOTHING,
            Gaussians(mean, whitener, precision, log_scale, gaussians.log_floor),
            label_prior(
                States._make(part[kept] for part in prior.states), np.log(sizes[kept]), 0.0
            ),
            Beliefs(self._around.reshape(len(self._around), -1), NOTHING),
        )
        self._around *= blocks.links
        sums = self._around.sum(axis=1)
        beliefs = Beliefs(np.empty_like(sums), NOTHING)
        statistics = infer(blocks.centres, blocks.weights, sums, gaussians, prior, beliefs)
        self._state_sizes = statistics.sites + 1e-3
        probe = Probe(blocks.centres, blocks.weights, beliefs.fractions, sums)
        return Sweep(statistics, probe, statistics)

    def residual_correlation(self, mean: FloatArray, probe: Probe) -> tuple[float, int]:
        """That of neighbours of one class, on the worst axis, and the class that adds most to it.

        The model takes it to be 0. It is more if a class is really two, or if values vary smoothly.
        """
        blocks, means = self._blocks, mean.astype(np.float32)[..., None]
        own = blocks.centres - means
        around = np.einsum("kjn,cjn->kcn", self._around, blocks.neighbours)
        around -= means * probe.neighbours[:, None]
        weighted = own * (probe.fractions * blocks.weights)[:, None]
        cross = weighted @ around.mT
        scatter = np.sum((weighted * probe.neighbours[:, None]) @ own.mT, axis=0, dtype=float)
        scatter += (1e-6 * np.trace(scatter) + 1e-9) * np.eye(len(scatter))
        whitener = np.linalg.inv(np.linalg.cholesky(scatter))
        cross = whitener @ (cross + cross.mT) @ whitener.T / 2
        correlation = np.linalg.eigvalsh(cross.sum(axis=0))[-1]
        return float(np.clip(correlation, 0, 1)), int(np.linalg.eigvalsh(cross)[:, -1].argmax())
