"""Brings each channel to a median of 0 and an SD near 1, whatever the scanner's units."""

from collections.abc import Sequence
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, FloatArray, SiteArray, slabs
from napari_ihmrf.model.kernels.executor import SERIAL, Executor
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.sites.lattice import Lattice

AnyGraph = TypeVar("AnyGraph", bound=Graph, covariant=True)

# Quantiles are read from about this many evenly spaced sites.
_PROBE_SITES = 32768
# The middle 98% of each channel spans this much, so that its SD is near 1.
SPREAD = 4.0
# This many units of a feature are taken to span as much.
_FEATURE_SPAN = 20.0
# No class of superpixels is narrower than this share of a voxel's noise.
_POOLED_NOISE = 0.25
# Values are clipped this far from the median: squares of wilder ones would swamp float32 sums.
_LIMIT = 25 * SPREAD
# A channel that the earlier ones predict to this share of its variance adds nothing.
_REDUNDANT = 1e-8
# How far inside a clipped plateau its density is read, and the longest tail that it may become.
_NEAR_PLATEAU = SPREAD / 25
_LONGEST_TAIL = SPREAD / 4


class StandardisedImage(Generic[AnyGraph]):
    """Standardised channels over a graph's cells, less those that are constant or redundant."""

    def __init__(
        self,
        graph: AnyGraph,
        channels: Sequence[Array],
        executor: Executor = SERIAL,
        *,
        are_features: bool = False,
        background: Sequence[float] | None = None,
        least_sd: FloatArray | None = None,
    ) -> None:
        """Channels are shaped like `graph.box`.

        Features, unlike intensities, are all in one unit: the least difference that matters.
        `background` is each channel's value outside the mask. `least_sd` is given for means over
        areas, and is the least SD of a class in each channel. Both are in the input's units.
        """
        self.graph, self.are_features = graph, are_features
        probe_cells = graph.some_cells(_PROBE_SITES)
        probe = tuple(graph.positions(probe_cells))
        inside = graph.box(graph.inside)
        self.cells: SiteArray = np.zeros((len(channels), len(graph.inside)), np.float32)
        self.centre, self.scale = np.zeros((2, len(channels)))
        for c, channel in enumerate(channels):
            low, self.centre[c], high = np.quantile(channel[probe].astype(float), [0.01, 0.5, 0.99])
            span = _FEATURE_SPAN if are_features else high - low
            self.scale[c] = (span or np.ptp(channel[inside].astype(float)) or 1) / SPREAD
            fill = partial(self._standardise, c, channel)
            executor.map(fill, slabs(channel.shape))

        self.channels = informative_channels(self.cells)
        """Which of the input's channels these are."""
        if len(self.channels) < len(channels):
            self.cells = self.cells[self.channels]
            self.centre, self.scale = self.centre[self.channels], self.scale[self.channels]
        outside = np.nan if background is None else np.array(background, float)[self.channels]
        self.background = (outside - self.centre) / self.scale
        """The standardised value outside the mask, or NaN if there is none."""
        self.least_sd = (are_features if least_sd is None else least_sd[self.channels]) / self.scale
        """The least standardised SD that a class may have."""
        self.is_pooled = are_features or least_sd is not None
        """Whether the values are means over areas, so that patches would reveal nothing more."""
        for channel in () if are_features else self.cells:
            _unclip(channel, channel[probe_cells], graph.inside)

    def _standardise(self, c: int, channel: Array, slab: tuple[slice, ...]) -> None:
        # Float64 may hold more range or precision than float32 can, until it is centred.
        precision = np.result_type(channel.dtype, np.float32).type
        with np.errstate(over="ignore", invalid="ignore"):
            standard = channel[slab] - precision(self.centre[c])
            standard /= precision(self.scale[c])
        np.clip(standard, -_LIMIT, _LIMIT, out=standard)
        inside = self.graph.box(self.graph.inside)[slab]
        np.copyto(self.graph.box(self.cells[c])[slab], standard, where=inside)

    def __len__(self) -> int:
        return len(self.channels)

    def at_sites(self, executor: Executor = SERIAL) -> SiteArray:
        """A row for each channel, and a column for each site."""
        rows = [self.graph.from_box(self.graph.box(row), executor) for row in self.cells]
        return rows[0][None] if len(rows) == 1 else np.array(rows)

    @property
    def zero(self) -> FloatArray:
        """Where an intensity of 0 lies in each standardised channel."""
        return np.asarray(-self.centre / self.scale)


def voxel_image(
    lattice: Lattice, channels: Sequence[Array], executor: Executor = SERIAL
) -> StandardisedImage[Lattice]:
    """From channels on the whole grid, whose first corner is taken for the background."""
    has_outside = (
        any(axis.start for axis in lattice.bounds) or not lattice.box(lattice.inside).flat[0]
    )
    corner = [channel.flat[0] for channel in channels] if has_outside else None
    cropped = [lattice.crop(channel) for channel in channels]
    return StandardisedImage(lattice, cropped, executor, background=corner)


def pooled_image(graph: Graph, means: FloatArray, noise: FloatArray) -> StandardisedImage[Graph]:
    """From means over areas, whose voxels had this SD in each channel.

    The means are so exact that any slight shading would otherwise pass for a class.
    """
    return StandardisedImage(graph, list(means), least_sd=_POOLED_NOISE * noise)


def informative_channels(cells: SiteArray) -> list[int]:
    """The channels that vary independently of those before them; the first, if none varies."""
    if len(cells) == 1:
        return [0]
    products = np.einsum("an,bn->ab", cells, cells, dtype=np.float64)
    unexplained, kept = products.copy(), []
    for c in range(len(cells)):
        if unexplained[c, c] > _REDUNDANT * products[c, c]:
            kept.append(c)
            unexplained -= np.outer(unexplained[c], unexplained[c]) / unexplained[c, c]
    return kept or [0]


def _unclip(channel: SiteArray, probe: SiteArray, inside: BoolArray) -> None:
    """Spread a plateau at either end of a channel back into a tail, or it would pass for a class.

    The tail continues the density just inside the plateau. A plateau that is far too large for
    that is a class indeed, and stays.
    """
    for outward, end in (1, probe.max()), (-1, probe.min()):
        n_plateau = np.count_nonzero(probe == end)
        distances = np.abs(probe[probe != end] - end)
        (n_near, n_next), _ = np.histogram(distances, 2, (0, 2 * _NEAR_PLATEAU))
        tail = _NEAR_PLATEAU * n_plateau / max(n_near, 1)
        # Only a class that is cut off before its peak, and so is still rising, has a long tail.
        longest = _LONGEST_TAIL if n_near > n_next else _LONGEST_TAIL / 3
        if n_plateau > max(8, len(probe) / 2000) and n_near and tail < longest:
            plateau = np.flatnonzero((channel == end) & inside)
            # A half-normal of this SD starts at the density 1 / tail.
            channel[plateau] += outward * np.abs(
                np.random.default_rng(0).normal(0, 0.8 * tail, len(plateau))
            )
