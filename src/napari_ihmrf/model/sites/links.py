"""The fractions stored at each cell, and their weighted sums over the cell's neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_ihmrf.arrays import IntArray, SiteArray
from napari_ihmrf.model.kernels.compiled import inner, kernel
from napari_ihmrf.model.kernels.simd import aligned_zeros, fma

Cells = NDArray[np.uint16]
"""For each segment and cell, a fraction out of `FULL`. Floats would not stay in the cache."""

FULL = 2**16 - 1
LONGEST_RUN = 1024


class Runs(NamedTuple):
    """Stretches of consecutive cells, none longer than `LONGEST_RUN`."""

    starts: IntArray
    lengths: IntArray


class Links(NamedTuple):
    """The weights between cells: a lattice's stencil if it has `strides`, or else a CSR matrix."""

    weights: SiteArray
    """A stencil's are indexed by 4 |dz| + 2 |dy| + |dx|."""
    strides: IntArray = np.empty(0, np.int64)
    first: IntArray = np.empty(0, np.int64)
    neighbours: IntArray = np.empty(0, np.int64)


def single_cells(cells: IntArray) -> Runs:
    """Scattered cells as runs."""
    return Runs(cells, np.ones_like(cells))


@kernel
def neighbour_sums(cells: Cells, runs: Runs, links: Links) -> SiteArray:
    """Σ_j w_ij fraction[k, j] for each segment k and each cell i of the runs."""
    n_sites = 0
    for length in runs.lengths:
        n_sites += length
    sums = aligned_zeros(len(cells), n_sites)
    write_neighbour_sums(cells, runs, links, sums, aligned_zeros(2, LONGEST_RUN + 16))
    return sums


@inner
def write_neighbour_sums(
    cells: Cells, runs: Runs, links: Links, sums: SiteArray, scratch: SiteArray
) -> None:
    """`neighbour_sums` into an array that is given. `scratch` has two rows, longer than any run."""
    for k in range(len(cells)):
        site = 0
        for run in range(len(runs.starts)):
            out = sums[k, site : site + runs.lengths[run]]
            if len(links.strides):
                _sum_stencil(cells[k], runs.starts[run], links, out, scratch[0], scratch[1])
            else:
                _sum_matrix(cells[k], runs.starts[run], links, out)
            site += len(out)


@inner
def _sum_stencil(
    row: Cells, start: int, links: Links, out: SiteArray, level: SiteArray, aside: SiteArray
) -> None:
    """Sum each column of nine once, and then each three columns: 9 loads per site, and not 27."""
    dz, dy, w = links.strides[0], links.strides[1], links.weights
    w1, w2, w3, w4, w5, w6, w7 = w[1], w[2], w[3], w[4], w[5], w[6], w[7]
    for x in range(len(out) + 2):
        i = start - 1 + x
        along_y, along_z = np.float32(_pair(row, i, dy)), np.float32(_pair(row, i, dz))
        corners = np.float32(np.int32(_pair(row, i - dz, dy) + _pair(row, i + dz, dy)))
        level[x] = fma(w2, along_y, fma(w4, along_z, w6 * corners))
        aside[x] = fma(w3, along_y, fma(w5, along_z, fma(w1, row[np.uintp(i)], w7 * corners)))
    for x in range(len(out)):
        out[x] = (level[x + 1] + aside[x] + aside[x + 2]) * np.float32(1 / FULL)


@inner
def _pair(row: Cells, centre: int, step: int) -> np.int32:
    # An unsigned index is not checked for counting from the end, which would stop vectorising.
    return np.int32(row[np.uintp(centre - step)] + row[np.uintp(centre + step)])


@inner
def _sum_matrix(row: Cells, start: int, links: Links, out: SiteArray) -> None:
    for x in range(len(out)):
        total = np.float32(0)
        for edge in range(links.first[start + x], links.first[start + x + 1]):
            total = fma(links.weights[edge], row[links.neighbours[edge]], total)
        out[x] = total * np.float32(1 / FULL)


@inner
def store_fractions(cells: Cells, runs: Runs, fractions: SiteArray) -> None:
    """Write fractions, with a column for each site of the runs, into the cells."""
    for k in range(len(cells)):
        site = 0
        for run in range(len(runs.starts)):
            target, source = cells[k, runs.starts[run] :], fractions[k, site:]
            for x in range(runs.lengths[run]):
                target[x] = np.int32(fma(source[x], FULL, 0.5))
            site += runs.lengths[run]
