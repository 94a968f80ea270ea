"""Sites and their neighbours: what the models need of a lattice, and of any other graph."""

import itertools
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, IntArray, SiteArray
from napari_ihmrf.model.kernels.executor import SERIAL, Executor
from napari_ihmrf.model.sites.links import LONGEST_RUN, Links, Runs

_BLOCK_SITES = 32768
# Handing fewer sites than this to another thread costs more than updating them.
_FEWEST_SHARED = 4096


class Block(NamedTuple):
    """Consecutive sites that one thread updates together."""

    first_site: int
    runs: Runs


class Graph(ABC):
    """Sites in colours. Blocks of one colour never touch, so they can be updated at once.

    What neighbours see is kept in an array of *cells*, which may have gaps between the sites.
    Channels come and go as a *box*: a view of the cells without their margin.
    """

    inside: BoolArray
    """Which cells are sites."""
    links: Links
    degree: float
    """The total weight of a typical site's neighbours."""
    patch_size: float
    """The sites in a typical patch."""

    def __init__(self, starts: IntArray, lengths: IntArray, colours: IntArray) -> None:
        """The sites are these stretches of cells, which come in the order of their colours."""
        pieces = -(-lengths // LONGEST_RUN)
        offsets = LONGEST_RUN * (
            np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        )
        self._starts = np.repeat(starts, pieces) + offsets
        self._lengths = np.minimum(np.repeat(lengths, pieces) - offsets, LONGEST_RUN)
        self._first_sites = np.append(0, np.cumsum(self._lengths))
        # The pieces of a lattice's row touch, so they must stay in one block.
        self._cuttable = np.append(np.flatnonzero(offsets == 0), len(offsets))
        ends = np.unique(np.cumsum(np.bincount(colours, pieces)).astype(int))
        self.colours = [self._blocks(*span) for span in itertools.pairwise([0, *ends[ends > 0]])]

    def __len__(self) -> int:
        return int(self._first_sites[-1])

    def cells_of(self, sites: IntArray) -> IntArray:
        """The cell of each of some sites."""
        runs = np.searchsorted(self._first_sites, sites, "right") - 1
        return np.asarray(self._starts[runs] + sites - self._first_sites[runs])

    def sites_of(self, cells: IntArray) -> IntArray:
        """The inverse of `cells_of`."""
        order = np.argsort(self._starts)
        runs = order[np.searchsorted(self._starts[order], cells, "right") - 1]
        return np.asarray(self._first_sites[runs] + cells - self._starts[runs])

    def some_cells(self, at_most: int) -> IntArray:
        """Those of evenly spaced sites."""
        return self.cells_of(np.arange(0, len(self), len(self) // at_most + 1))

    @abstractmethod
    def box(self, cells: Array) -> Array:
        """A view of an array over the cells."""

    @abstractmethod
    def from_box(self, box: Array, executor: Executor = SERIAL) -> Array:
        """The value at each site."""

    @abstractmethod
    def positions(self, cells: IntArray) -> IntArray:
        """The indices of cells in the box, one row for each axis."""

    @abstractmethod
    def to_image(self, sites: Array, outside: int = 0) -> Array:
        """Lay one value for each site out as the user gave the sites."""

    @abstractmethod
    def beside(self, cells: IntArray) -> list[IntArray]:
        """Some neighbours of each cell, in opposite pairs. A cell stands in for any it lacks."""

    @abstractmethod
    def neighbours_of(self, cells: IntArray) -> tuple[IntArray, SiteArray]:
        """Rows of each cell's neighbours in the MRF, and of their weights.

        A cell stands in, with a weight of 0, for any that it lacks.
        """

    @abstractmethod
    def patch_means(self, channels: SiteArray, cells: IntArray) -> tuple[SiteArray, SiteArray]:
        """The mean over a small patch round each cell, and the share of the patch that is there."""

    def _blocks(self, first_run: int, end_run: int) -> list[Block]:
        """An even number of about equal size, to keep two threads equally busy."""
        first, end = self._first_sites[[first_run, end_run]]
        count = 2 * -(-(end - first) // (2 * _BLOCK_SITES)) if end - first > _FEWEST_SHARED else 1
        runs = np.searchsorted(self._first_sites, np.linspace(first, end, count + 1))
        cuts = np.unique(self._cuttable[np.searchsorted(self._cuttable, runs)])
        return [
            Block(int(self._first_sites[a]), Runs(self._starts[a:b], self._lengths[a:b]))
            for a, b in itertools.pairwise(cuts)
        ]
