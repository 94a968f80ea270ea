"""Mean-field inference in the MRF: sweeps of the label update over all the sites of a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ihmrf.arrays import FloatArray, IntArray, LabelArray, SiteArray
from napari_ihmrf.memory import check_memory
from napari_ihmrf.model import label_update
from napari_ihmrf.model.kernels.compiled import helper, inner, kernel
from napari_ihmrf.model.kernels.executor import SERIAL, Executor
from napari_ihmrf.model.kernels.simd import aligned_zeros, larger
from napari_ihmrf.model.label_update import NOTHING, Beliefs, Gaussians, LabelPrior, Statistics
from napari_ihmrf.model.sites.graph import Block, Graph
from napari_ihmrf.model.sites.links import (
    FULL,
    LONGEST_RUN,
    Cells,
    Links,
    Runs,
    neighbour_sums,
    single_cells,
    store_fractions,
    write_neighbour_sums,
)

# Sites that pass through all the steps together, on arrays that stay in the cache.
_CHUNK = 4 * LONGEST_RUN
_STEPS_PER_NAT = 12

LogWeights = NDArray[np.uint8]
"""A log weight for each class (rows) at each site (columns), from `pack_log_weights`."""

NO_LOG_WEIGHTS: LogWeights = np.empty((0, 0), np.uint8)


def pack_log_weights(log_weights: SiteArray) -> LogWeights:
    """Keep each one's distance below its site's highest. Floats would take most of the memory."""
    steps = (log_weights.max(axis=0) - log_weights) * np.float32(_STEPS_PER_NAT) + np.float32(0.5)
    return np.asarray(np.minimum(steps, 255, out=steps), np.uint8)


class _Sites(NamedTuple):
    """What a visit reads. Arrays have a column for each site."""

    links: Links
    values: SiteArray
    limits: SiteArray
    """The lowest and the highest value in each channel, beyond which it is clipped."""
    local: LogWeights


class _Outputs(NamedTuple):
    """What a visit is to make. Its beliefs are written only to the arrays that are not empty."""

    stores: bool = False
    """Whether the new fractions are stored, for the neighbours' updates."""
    sums_statistics: bool = False
    segments: LabelArray = np.empty(0, np.uint8)
    fractions: SiteArray = NOTHING
    probabilities: SiteArray = NOTHING


def mean_field_bytes(graph: Graph, n_segments: int) -> int:
    """The memory that a `MeanField` takes."""
    return 2 * n_segments * len(graph.inside) + len(graph)


class MeanField:
    """The state of the sweeps: each site's expected fraction of each segment.

    That is all that a site's neighbours need. The posterior over its partial-volume states is never
    stored, and is computed again from the fractions when it is wanted.
    """

    def __init__(
        self, graph: Graph, values: SiteArray, n_segments: int, limits: SiteArray | None = None
    ) -> None:
        """`values` has a row for each channel, and `limits` a lowest and a highest for each."""
        check_memory(
            mean_field_bytes(graph, n_segments),
            f"Labelling {n_segments} segments",
            "Ask for fewer, or give a smaller mask.",
        )
        self.graph, self.n_segments = graph, n_segments
        self.cells: Cells = np.zeros((n_segments, len(graph.inside)), np.uint16)
        unlimited = np.array([[-np.inf, np.inf]] * len(values), np.float32)
        self._values, self._limits = values, unlimited if limits is None else limits
        self._blocks = [block for colour in graph.colours for block in colour]

    def stored_fractions(self, cells: IntArray) -> SiteArray:
        """Each segment's fraction (rows) at some cells (columns)."""
        return self.cells.take(cells, axis=1) * np.float32(1 / FULL)

    def neighbour_sums(self, cells: IntArray, executor: Executor) -> SiteArray:
        """Likewise, the weighted sum of the fractions of each cell's neighbours."""
        parts = map(single_cells, np.array_split(cells, 1 + len(cells) // _CHUNK))
        return np.hstack(
            executor.map(lambda runs: neighbour_sums(self.cells, runs, self.graph.links), parts)
        )

    def sweep(
        self,
        gaussians: Gaussians,
        prior: LabelPrior,
        executor: Executor,
        local: LogWeights = NO_LOG_WEIGHTS,
        *,
        hard: bool = False,
        with_statistics: bool = False,
    ) -> Statistics:
        """Update every site once. The statistics stay 0 unless they are asked for.

        `local` is the spatial prior, whose rows `prior.local_rows` refers to. The new fractions
        reach the neighbours colour by colour. With `hard`, the neighbours see only the most
        probable labels, which change together at the end of the sweep (eq. 47).
        """
        outputs = _Outputs(not hard, with_statistics, np.empty(len(self.graph) * hard, np.uint8))
        # If no update depends on another of the same sweep, the colours need not take turns.
        batches = self.graph.colours if prior.beta and not hard else [self._blocks]
        visit = partial(_visit_blocks, self.cells, self._sites(local), gaussians, prior, outputs)
        parts = [each for blocks in batches for each, _ in visit(blocks, executor)]
        if hard:
            executor.map(
                lambda block: _store_labels(self.cells, block, outputs.segments), self._blocks
            )
        if not with_statistics:
            return parts[0]
        # Summed in the blocks' order, which no number of threads can change.
        return Statistics(*(np.sum(sums, axis=0) for sums in zip(*parts, strict=True)))

    def marginals(
        self,
        gaussians: Gaussians,
        prior: LabelPrior,
        executor: Executor,
        local: LogWeights = NO_LOG_WEIGHTS,
    ) -> "Marginals":
        """The result of one last update, which is not stored. No sweep may follow it."""
        n_sites = len(self.graph)
        segments = np.empty(n_sites, np.uint8)
        visit = partial(_visit_blocks, self.cells, self._sites(local), gaussians, prior)
        parts = visit(_Outputs(segments=segments), self._blocks, executor)
        totals = np.sum([totals for _, totals in parts], axis=0)
        uncertainty = max(1 - float(totals[-1]) / n_sites, 0.0)
        repeat = partial(visit, blocks=self._blocks, executor=SERIAL)
        return Marginals(segments, totals[:-1], uncertainty, repeat)

    def preview(self) -> LabelArray:
        """The segment, from 1, with the largest stored fraction, laid out as the input was."""
        # A running maximum: `argmax` across so few rows would take longer than a sweep.
        best, labels = self.cells[0].copy(), np.ones(self.cells.shape[1], np.uint8)
        for label, fractions in enumerate(self.cells[1:], 2):
            np.maximum(labels, (fractions > best) * np.uint8(label), out=labels)
            np.maximum(best, fractions, out=best)
        return self.graph.to_image(self.graph.from_box(self.graph.box(labels)))

    def _sites(self, local: LogWeights) -> _Sites:
        return _Sites(self.graph.links, self._values, self._limits, np.ascontiguousarray(local))


@dataclass(frozen=True, eq=False)
class Marginals:
    """The posterior over each site's segment. The large arrays are computed on request."""

    segments: LabelArray
    """The most probable segment at each site, from 0."""
    volumes: FloatArray
    """The sum of each segment's fractions."""
    uncertainty: float
    """The expected share of the sites at which `segments` is wrong."""
    _repeat_update: Callable[[_Outputs], object]

    def fractions(self) -> SiteArray:
        """The expected fraction of each segment (rows) at each site (columns)."""
        fractions = self._allocate("fractions")
        self._repeat_update(_Outputs(fractions=fractions))
        return fractions

    def probabilities(self) -> SiteArray:
        """Likewise, the probability that the segment fills most of the site."""
        probabilities = self._allocate("probabilities")
        self._repeat_update(_Outputs(probabilities=probabilities))
        return probabilities

    def _allocate(self, name: str) -> SiteArray:
        shape = len(self.volumes), len(self.segments)
        check_memory(8 * shape[0] * shape[1], f"Keeping the {name}", "Give a smaller mask.")
        return np.empty(shape, np.float32)


def _visit_blocks(
    cells: Cells,
    sites: _Sites,
    gaussians: Gaussians,
    prior: LabelPrior,
    outputs: _Outputs,
    blocks: list[Block],
    executor: Executor,
) -> list[tuple[Statistics, FloatArray]]:
    def visit(block: Block) -> tuple[Statistics, FloatArray]:
        totals = np.zeros(len(cells) + 1)
        return _visit(cells, block, sites, gaussians, prior, outputs, totals), totals

    return executor.map(visit, blocks)


@kernel
def _visit(
    cells: Cells,
    block: Block,
    sites: _Sites,
    gaussians: Gaussians,
    prior: LabelPrior,
    outputs: _Outputs,
    totals: FloatArray,
) -> Statistics:
    """Update a block.

    With `outputs.segments`, each segment's fractions are added to its entry of `totals`, and the
    probabilities of the best segments to the last entry.
    """
    n_segments, n_channels = len(cells), len(sites.values)
    statistics = label_update.no_statistics(len(gaussians.mean), n_channels)
    buffer = aligned_zeros(5, max(n_segments, n_channels, len(sites.local)) * _CHUNK)
    scratch = aligned_zeros(3, _CHUNK)
    ones = scratch[2]
    for i in range(_CHUNK):
        ones[i] = 1
    wants_segments = len(outputs.segments) > 0
    wants_fractions = outputs.stores or wants_segments or len(outputs.fractions) > 0
    wants_probabilities = wants_segments or len(outputs.probabilities) > 0

    site, end = block.first_site, 0
    while end < len(block.runs.starts):
        first, size = end, 0
        while end < len(block.runs.starts) and size + block.runs.lengths[end] <= _CHUNK:
            size, end = size + block.runs.lengths[end], end + 1
        runs = Runs(block.runs.starts[first:end], block.runs.lengths[first:end])
        values, local = (
            _as_matrix(buffer[0], n_channels, size),
            _as_matrix(buffer[1], len(sites.local), size),
        )
        neighbours = _as_matrix(buffer[2], n_segments * (prior.beta > 0), size)
        beliefs = Beliefs(
            _as_matrix(buffer[3], n_segments * wants_fractions, size),
            _as_matrix(buffer[4], n_segments * wants_probabilities, size),
        )
        _copy(sites.values, site, values, 0, size)
        _clip(values, sites.limits)
        _unpack(sites.local, site, local)
        if len(neighbours):
            write_neighbour_sums(cells, runs, sites.links, neighbours, scratch)
        weights = ones[: size * outputs.sums_statistics]
        label_update.update(
            values, weights, neighbours, local, gaussians, prior, beliefs, statistics, scratch[0]
        )
        if outputs.stores:
            store_fractions(cells, runs, beliefs.fractions)
        if wants_segments:
            _summarise(beliefs, outputs.segments[site : site + size], totals, scratch[0])
        _copy(beliefs.fractions, 0, outputs.fractions, site, size)
        _copy(beliefs.probabilities, 0, outputs.probabilities, site, size)
        site += size
    return statistics


@helper
def _as_matrix(buffer: SiteArray, n_segments: int, length: int) -> SiteArray:
    return buffer[: n_segments * length].reshape(n_segments, length)


@inner
def _copy(source: SiteArray, start: int, target: SiteArray, place: int, size: int) -> None:
    for k in range(len(target)):
        read, written = source[k, start:], target[k, place:]
        for i in range(size):
            written[i] = read[i]


@inner
def _unpack(packed: LogWeights, start: int, log_weights: SiteArray) -> None:
    for k in range(len(log_weights)):
        steps, row = packed[k, start:], log_weights[k]
        for i in range(len(row)):
            row[i] = np.float32(steps[i]) * np.float32(-1 / _STEPS_PER_NAT)


@inner
def _clip(values: SiteArray, limits: SiteArray) -> None:
    for c in range(len(values)):
        row, low, high = values[c], limits[c, 0], limits[c, 1]
        for i in range(len(row)):
            # In this order NaN stays NaN.
            row[i] = -larger(-high, -larger(low, row[i]))


@inner
def _summarise(beliefs: Beliefs, segments: LabelArray, totals: FloatArray, best: SiteArray) -> None:
    for i in range(len(segments)):
        best[i] = -1
    for k in range(len(beliefs.probabilities)):
        probabilities = beliefs.probabilities[k]
        for i in range(len(segments)):
            segments[i] = k if probabilities[i] > best[i] else segments[i]
            best[i] = larger(probabilities[i], best[i])
        totals[k] += _sum(beliefs.fractions[k])
    totals[-1] += _sum(best[: len(segments)])


@inner
def _sum(fractions: SiteArray) -> float:
    """In fixed point: a sum of whole numbers may be reordered, and so vectorises."""
    total = np.int64(0)
    for i in range(len(fractions)):
        total += np.int32(fractions[i] * np.float32(2**30))
    return total / 2**30


@kernel
def _store_labels(cells: Cells, block: Block, segments: LabelArray) -> None:
    for k in range(len(cells)):
        site = block.first_site
        for run in range(len(block.runs.starts)):
            target, source = cells[k, block.runs.starts[run] :], segments[site:]
            for x in range(block.runs.lengths[run]):
                target[x] = FULL * (source[x] == k)
            site += block.runs.lengths[run]
