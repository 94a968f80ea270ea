"""Sites on any graph, given by a sparse matrix of the weights between them."""

import numpy as np
from scipy.sparse import csr_array

from napari_ihmrf.arrays import Array, IntArray, SiteArray
from napari_ihmrf.model.kernels.compiled import kernel
from napari_ihmrf.model.kernels.executor import SERIAL, Executor
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.sites.links import LONGEST_RUN, Links

# As many as a voxel has.
_MOST_NEIGHBOURS = 26


class SparseGraph(Graph):
    """The nodes of a graph, ordered by colour. Each cell is a site."""

    def __init__(self, adjacency: csr_array, node_of: IntArray) -> None:
        """`adjacency` is symmetric. `node_of` has a node, or -1, for each of the user's places."""
        colour = _colour_greedily(
            *(a.astype(np.int64) for a in (adjacency.indptr, adjacency.indices))
        )
        self.nodes = np.argsort(colour, kind="stable")
        """The node that each site is."""
        self.adjacency = adjacency[self.nodes][:, self.nodes].astype(np.float32)
        """Between sites."""
        rows = (each.astype(np.int64) for each in (self.adjacency.indptr, self.adjacency.indices))
        self.links = Links(self.adjacency.data, np.empty(0, np.int64), *rows)
        self._site_of = np.append(np.argsort(self.nodes), -1)[node_of]
        self.inside = np.ones(len(colour), np.bool_)
        self.degree = float(self.adjacency.sum(dtype=float)) / len(colour) or 1.0
        self.patch_size = 1 + self.adjacency.nnz / len(colour)
        ordered = colour[self.nodes]
        starts = np.union1d(
            np.arange(0, len(colour), LONGEST_RUN), np.searchsorted(ordered, range(ordered[-1] + 1))
        )
        super().__init__(starts, np.diff(starts, append=len(colour)), ordered[starts])

    def beside(self, cells: IntArray) -> list[IntArray]:
        """Four, evenly spread through each cell's list. A graph has no opposite sides."""
        first, neighbours = self.links.first, self.links.neighbours
        counts, padded = first[cells + 1] - first[cells], np.append(neighbours, 0)
        return [
            np.where(counts, padded[first[cells] + counts * n // 4], cells) for n in (0, 2, 1, 3)
        ]

    def neighbours_of(self, cells: IntArray) -> tuple[IntArray, SiteArray]:
        """See `Graph`. An even sample stands for the neighbours of a hub."""
        first = self.links.first[cells]
        counts = self.links.first[cells + 1] - first
        rows = np.arange(min(counts.max(), _MOST_NEIGHBOURS))[:, None]
        stride = np.maximum(counts / _MOST_NEIGHBOURS, 1)
        edges = first + (np.minimum(rows, counts - 1) * stride).astype(int)
        weights = (self.links.weights[edges] * stride * (rows < counts)).astype(np.float32)
        return np.where(rows < counts, self.links.neighbours[edges], cells), weights

    def patch_means(self, channels: SiteArray, cells: IntArray) -> tuple[SiteArray, SiteArray]:
        """A patch is a cell and its neighbours, whatever their weights."""
        # For all cells at once: a hub may be among `cells` thousands of times.
        links = (self.adjacency > 0).astype(np.float32)
        sizes = np.diff(links.indptr)[cells].astype(np.float32) + 1
        means = (channels[:, cells] + (links @ channels.T)[cells].T) / sizes
        return means, np.minimum(sizes / np.median(sizes), 1)

    def box(self, cells: Array) -> Array:
        """See `Graph`."""
        return cells

    def from_box(self, box: Array, executor: Executor = SERIAL) -> Array:
        """See `Graph`."""
        return box

    def positions(self, cells: IntArray) -> IntArray:
        """See `Graph`."""
        return cells[None]

    def to_image(self, sites: Array, outside: int = 0) -> Array:
        """See `Graph`."""
        return np.asarray(np.append(sites, sites.dtype.type(outside))[self._site_of])


@kernel
def _colour_greedily(first: IntArray, neighbours: IntArray) -> IntArray:
    """Give each node the lowest colour that none of its earlier neighbours has."""
    colour = np.zeros(len(first) - 1, np.int64)
    last_ruled_out_for = np.full(len(first), -1)
    for node in range(len(colour)):
        for other in neighbours[first[node] : first[node + 1]]:
            if other < node:
                last_ruled_out_for[colour[other]] = node
        while last_ruled_out_for[colour[node]] == node:
            colour[node] += 1
    return colour
