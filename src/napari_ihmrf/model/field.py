"""The hidden field: what every site shows to its neighbours, and the sweeps that update it."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray, IntArray, LabelArray, SiteArray
from napari_ihmrf.memory import check_memory
from napari_ihmrf.model import posterior
from napari_ihmrf.model.kernels.compiled import helper, inner, kernel
from napari_ihmrf.model.kernels.run import SERIAL, Run
from napari_ihmrf.model.kernels.simd import aligned_zeros, larger
from napari_ihmrf.model.posterior import NOTHING, Beliefs, Gaussians, LabelPrior, Statistics
from napari_ihmrf.model.sites.graph import Block, Graph
from napari_ihmrf.model.sites.links import (
    FULL,
    LONGEST_RUN,
    Cells,
    Links,
    Runs,
    neighbour_sums,
    show,
    single_cells,
    write_neighbour_sums,
)

# Sites that pass through all the steps together, on arrays that stay in the cache.
_CHUNK = 4 * LONGEST_RUN


class _Sites(NamedTuple):
    """What a visit reads. Arrays have a column for each site."""

    links: Links
    values: SiteArray
    limits: SiteArray
    """The lowest and the highest value in each channel, beyond which it is clipped."""
    local: SiteArray


class _Outputs(NamedTuple):
    """What a visit is to make. Its beliefs are written only to the arrays that are not empty."""

    shows: bool = False
    """Whether the neighbours then see the new fractions."""
    tallies: bool = False
    rows: LabelArray = np.empty(0, np.uint8)
    fractions: SiteArray = NOTHING
    probabilities: SiteArray = NOTHING


def field_bytes(graph: Graph, n_rows: int) -> int:
    """The memory that a `Field` takes."""
    return 2 * n_rows * len(graph.inside) + len(graph)


class Field:
    """Beliefs about a graph's sites, with one row for each segment.

    Only what the neighbours see is stored. `settle` reads the result from that, and the full
    posterior is computed again for whoever asks, which most never do.
    """

    rows: LabelArray
    """The most probable row at each site. This and the next two are set by `settle`."""
    volumes: FloatArray
    """The sum of each row's fractions."""
    uncertainty: float
    """The expected share of sites at which `rows` is wrong."""

    def __init__(
        self, graph: Graph, values: SiteArray, n_rows: int, limits: SiteArray | None = None
    ) -> None:
        """`values` has a row for each channel, and `limits` a lowest and a highest for each."""
        check_memory(
            field_bytes(graph, n_rows),
            f"Labelling {n_rows} segments",
            "Ask for fewer, or give a smaller mask.",
        )
        self.graph, self.n_rows = graph, n_rows
        self.cells: Cells = np.zeros((n_rows, len(graph.inside)), np.uint16)
        limits = (
            np.array([[-np.inf, np.inf]] * len(values), np.float32) if limits is None else limits
        )
        self._sites = _Sites(graph.links, values, limits, NOTHING)
        self._blocks = [block for colour in graph.colours for block in colour]

    def weigh_by_place(self, local: SiteArray) -> None:
        """Add a log weight for each row at each site to every later sweep."""
        self._sites = self._sites._replace(local=np.ascontiguousarray(local))

    def shown(self, cells: IntArray) -> SiteArray:
        """The fractions that some cells show."""
        return self.cells.take(cells, axis=1) * np.float32(1 / FULL)

    def around(self, cells: IntArray, run: Run) -> SiteArray:
        """The weighted sum of the fractions that some cells see."""
        parts = map(single_cells, np.array_split(cells, 1 + len(cells) // _CHUNK))
        return np.hstack(
            run.map(lambda runs: neighbour_sums(self.cells, runs, self.graph.links), parts)
        )

    def sweep(
        self,
        gaussians: Gaussians,
        prior: LabelPrior,
        run: Run,
        *,
        hard: bool = False,
        tally: bool = False,
    ) -> Statistics:
        """Update every site once. The statistics stay 0 without `tally`.

        Soft beliefs reach the neighbours colour by colour. With `hard`, the neighbours see only the
        most probable labels, which change together at the end of the sweep (eq. 47).
        """
        outputs = _Outputs(not hard, tally, np.empty(len(self.graph) * hard, np.uint8))
        # Where no site hears a change, no colour need wait for another.
        batches = self.graph.colours if prior.beta and not hard else [self._blocks]
        parts = [
            each
            for blocks in batches
            for each, _ in self._visit(blocks, gaussians, prior, outputs, run)
        ]
        if hard:
            run.map(lambda block: _show_rows(self.cells, block, outputs.rows), self._blocks)
        if not tally:
            return parts[0]
        # Summed in the blocks' order, which no number of threads can change.
        return Statistics(*(np.sum(sums, axis=0) for sums in zip(*parts, strict=True)))

    def settle(self, gaussians: Gaussians, prior: LabelPrior, run: Run) -> None:
        """Make the last update, which no neighbour sees."""
        self._model, self.rows = (gaussians, prior), np.empty(len(self.graph), np.uint8)
        parts = self._visit(self._blocks, gaussians, prior, _Outputs(rows=self.rows), run)
        totals = np.sum([totals for _, totals in parts], axis=0)
        self.volumes, self.uncertainty = (
            totals[:-1],
            max(1 - float(totals[-1]) / len(self.graph), 0.0),
        )

    def fractions(self) -> SiteArray:
        """The expected fraction of each row at each site, as `settle` found it."""
        return self._recompute("fractions")

    def probabilities(self) -> SiteArray:
        """Likewise, the probability that each row holds the majority."""
        return self._recompute("probabilities")

    def preview(self) -> LabelArray:
        """The rows that the sites show most of, from 1, as the user gave the sites."""
        graph = self.graph
        shown = np.stack([graph.from_box(graph.box(row)) for row in self.cells], axis=1)
        return graph.to_image(shown.argmax(axis=1).astype(np.uint8) + np.uint8(1))

    def _recompute(self, kind: str) -> SiteArray:
        check_memory(
            8 * self.n_rows * len(self.graph), f"Keeping the {kind}", "Give a smaller mask."
        )
        beliefs = np.empty((self.n_rows, len(self.graph)), np.float32)
        outputs = (
            _Outputs(fractions=beliefs) if kind == "fractions" else _Outputs(probabilities=beliefs)
        )
        self._visit(self._blocks, *self._model, outputs, SERIAL)
        return beliefs

    def _visit(
        self,
        blocks: list[Block],
        gaussians: Gaussians,
        prior: LabelPrior,
        outputs: _Outputs,
        run: Run,
    ) -> list[tuple[Statistics, FloatArray]]:
        def visit(block: Block) -> tuple[Statistics, FloatArray]:
            totals = np.zeros(self.n_rows + 1)
            return _visit(self.cells, block, self._sites, gaussians, prior, outputs, totals), totals

        return run.map(visit, blocks)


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

    With `outputs.rows`, `totals` gains each row's fractions, and last the best row's probabilities.
    """
    n_rows, n_channels = len(cells), len(sites.values)
    statistics = posterior.no_statistics(len(gaussians.mean), n_channels)
    room = aligned_zeros(5, max(n_rows, n_channels) * _CHUNK)
    scratch = aligned_zeros(3, _CHUNK)
    ones = scratch[2]
    for i in range(_CHUNK):
        ones[i] = 1
    wants_rows = len(outputs.rows) > 0
    wants_fractions = outputs.shows or wants_rows or len(outputs.fractions) > 0
    wants_probabilities = wants_rows or len(outputs.probabilities) > 0

    site, end = block.first_site, 0
    while end < len(block.runs.starts):
        first, size = end, 0
        while end < len(block.runs.starts) and size + block.runs.lengths[end] <= _CHUNK:
            size, end = size + block.runs.lengths[end], end + 1
        runs = Runs(block.runs.starts[first:end], block.runs.lengths[first:end])
        values, local = _rows(room[0], n_channels, size), _rows(room[1], len(sites.local), size)
        neighbours = _rows(room[2], n_rows * (prior.beta > 0), size)
        beliefs = Beliefs(
            _rows(room[3], n_rows * wants_fractions, size),
            _rows(room[4], n_rows * wants_probabilities, size),
        )
        _copy(sites.values, site, values, 0, size)
        _clip(values, sites.limits)
        _copy(sites.local, site, local, 0, size)
        if len(neighbours):
            write_neighbour_sums(cells, runs, sites.links, neighbours, scratch)
        weights = ones[: size * outputs.tallies]
        posterior.update(
            values, weights, neighbours, local, gaussians, prior, beliefs, statistics, scratch[0]
        )
        if outputs.shows:
            show(cells, runs, beliefs.fractions)
        if wants_rows:
            _summarise(beliefs, outputs.rows[site : site + size], totals, scratch[0])
        _copy(beliefs.fractions, 0, outputs.fractions, site, size)
        _copy(beliefs.probabilities, 0, outputs.probabilities, site, size)
        site += size
    return statistics


@helper
def _rows(room: SiteArray, n_rows: int, length: int) -> SiteArray:
    return room[: n_rows * length].reshape(n_rows, length)


@inner
def _copy(source: SiteArray, start: int, target: SiteArray, place: int, size: int) -> None:
    for k in range(len(target)):
        read, written = source[k, start:], target[k, place:]
        for i in range(size):
            written[i] = read[i]


@inner
def _clip(values: SiteArray, limits: SiteArray) -> None:
    for c in range(len(values)):
        row, low, high = values[c], limits[c, 0], limits[c, 1]
        for i in range(len(row)):
            row[i] = -larger(-larger(row[i], low), -high)


@inner
def _summarise(beliefs: Beliefs, rows: LabelArray, totals: FloatArray, best: SiteArray) -> None:
    for i in range(len(rows)):
        best[i] = -1
    for k in range(len(beliefs.probabilities)):
        probabilities = beliefs.probabilities[k]
        for i in range(len(rows)):
            rows[i] = k if probabilities[i] > best[i] else rows[i]
            best[i] = larger(probabilities[i], best[i])
        totals[k] += _sum(beliefs.fractions[k])
    totals[-1] += _sum(best[: len(rows)])


@inner
def _sum(fractions: SiteArray) -> float:
    """In fixed point: a sum of whole numbers may be reordered, and so vectorises."""
    total = np.int64(0)
    for i in range(len(fractions)):
        total += np.int32(fractions[i] * np.float32(2**30))
    return total / 2**30


@kernel
def _show_rows(cells: Cells, block: Block, rows: LabelArray) -> None:
    for k in range(len(cells)):
        site = block.first_site
        for run in range(len(block.runs.starts)):
            target, source = cells[k, block.runs.starts[run] :], rows[site:]
            for x in range(block.runs.lengths[run]):
                target[x] = FULL * (source[x] == k)
            site += block.runs.lengths[run]
