"""Sites on a masked 2D or 3D lattice, and sums over their neighbours."""

import itertools
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    SiteArray,
    bounding_box,
    copy_by_slabs,
)
from napari_ihmrf.model.kernels.compiled import kernel
from napari_ihmrf.model.kernels.executor import SERIAL, Executor
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.sites.links import Links

# How many axes a step to a neighbour may move along.
_REACH = {None: 3, 4: 1, 8: 2, 6: 1, 18: 2, 26: 3}
# Empty cells round the box, so that no stencil needs a bounds check.
_MARGIN = 3


class Quarter(NamedTuple):
    """One colour of a lattice."""

    rows: tuple[slice, slice]
    """Of the box."""
    sites: slice


class Lattice(Graph):
    """The voxels of a mask, as sites.

    A *cell* is a flat index into the mask's padded bounding box, whose rows follow the image's
    first axis, as in a NIfTI file. A *site* is an index into the cells inside the mask. Sites are
    ordered by the colour of their row.
    """

    def __init__(
        self,
        mask: BoolArray,
        spacing: tuple[float, ...],
        connectivity: int | None,
        falloff: float = 0.0,
    ) -> None:
        """Weigh each neighbour by its distance, as `neighbour_weights` describes."""
        self.image_shape = mask.shape
        self.bounds = bounding_box(mask)
        # An axis that the mask does not extend along is no axis of the lattice.
        lengths = mask[self.bounds].shape
        axes = [axis for axis in reversed(range(mask.ndim)) if lengths[axis] > 1]
        flat = 3 - len(axes)
        self.extent = np.array([1] * flat + [lengths[axis] for axis in axes])
        self.spacing = np.array([np.inf] * flat + [spacing[axis] for axis in axes])
        self._margin = np.where(np.isfinite(self.spacing), _MARGIN, 0)
        self._shape = tuple(self.extent + 2 * self._margin)
        self._interior = tuple(map(slice, self._margin, self._margin + self.extent))
        self.strides = np.array([self._shape[1] * self._shape[2], self._shape[2], 1])
        self.strides[:flat] = 0

        self.inside = np.zeros(np.prod(self._shape), np.bool_)
        copy_by_slabs(self.box(self.inside), self.crop(mask))
        edges = np.flatnonzero(self.inside[1:] != self.inside[:-1]) + 1
        plane, row, _ = self.positions(edges[::2])
        colour = 2 * (plane % 2) + row % 2
        order = np.argsort(colour, kind="stable")
        super().__init__(edges[::2][order], np.diff(edges)[::2][order], colour[order])
        ends = np.cumsum(np.bincount(colour, np.diff(edges)[::2], 4)).astype(int)
        self.quarters = [
            Quarter((slice(number // 2, None, 2), slice(number % 2, None, 2)), slice(*span))
            for number, span in enumerate(itertools.pairwise([0, *ends.tolist()]))
        ]

        weights = neighbour_weights(self.spacing, connectivity, falloff)
        self.links = Links(weights[1:, 1:, 1:].astype(np.float32).ravel(), self.strides)
        steps = (np.argwhere(weights) - 1) @ self.strides
        self._stencil = steps[:, None], weights[weights > 0, None].astype(np.float32)
        self.degree = float(weights.sum())
        self._patch = self._patch_offsets()
        self.patch_size = len(self._patch)

    def crop(self, image: Array) -> Array:
        """A view of the image's part in the bounding box, with the lattice's axes."""
        return image[self.bounds].T.reshape(self.extent)

    def box_slices(self, block: tuple[slice, ...]) -> tuple[slice, ...]:
        """Where the voxels `image[block]`, which are within the bounds, lie in the box."""
        parts = [
            slice(part.start - bound.start, part.stop - bound.start)
            for part, bound in zip(block, self.bounds, strict=True)
            if bound.stop - bound.start > 1
        ]
        return (*[slice(None)] * (3 - len(parts)), *reversed(parts))

    def box(self, cells: Array) -> Array:
        """See `Graph`. It is always 3D."""
        return cells.reshape(self._shape)[self._interior]

    def to_sites(self, image: Array) -> Array:
        """The value of an image at each site."""
        box = self.crop(image)
        if abs(box.strides[-1]) > box.itemsize:
            copy_by_slabs(box := np.empty(box.shape, box.dtype), self.crop(image))
        return self.from_box(box)

    def from_box(self, box: Array, executor: Executor = SERIAL) -> Array:
        """See `Graph`."""
        sites, inside = np.empty(len(self), box.dtype), self.box(self.inside)

        def gather(quarter: Quarter) -> None:
            sites[quarter.sites] = box[quarter.rows][inside[quarter.rows]]

        executor.map(gather, self.quarters)
        return sites

    def to_box(self, sites: Array, outside: int = 0) -> Array:
        """The inverse of `from_box`."""
        return self.crop(self.to_image(sites, outside))

    def to_image(self, sites: Array, outside: int = 0) -> Array:
        """Lay one value for each site out on the image's grid."""
        image = np.zeros(self.image_shape, sites.dtype, order="F")
        if outside:
            image.fill(outside)
        box, inside = self.crop(image), self.box(self.inside)
        for rows, members in self.quarters:
            box[rows][inside[rows]] = sites[members]
        return image

    def positions(self, cells: IntArray) -> IntArray:
        """The indices of cells in the bounding box, one row for each axis."""
        return np.array(np.unravel_index(cells, self._shape)) - self._margin[:, None]

    def image_indices(self, cells: IntArray) -> IntArray:
        """The indices of cells in the image, one row for each cell."""
        lengths = [part.stop - part.start for part in reversed(self.bounds)]
        in_box = np.ravel_multi_index(tuple(self.positions(cells)), tuple(self.extent))
        corner = [part.start for part in self.bounds]
        return np.asarray(np.transpose(np.unravel_index(in_box, lengths)[::-1]) + corner)

    def beside(self, cells: IntArray) -> list[IntArray]:
        """The neighbours across the two faces along each axis."""
        moved = (cells + sign * stride for stride in self.strides if stride for sign in (1, -1))
        return [np.where(self.inside[each], each, cells) for each in moved]

    def neighbours_of(self, cells: IntArray) -> tuple[IntArray, SiteArray]:
        """See `Graph`."""
        steps, weights = self._stencil
        is_site = self.inside[cells + steps]
        return cells + steps * is_site, weights * is_site

    def patch_means(self, channels: SiteArray, cells: IntArray) -> tuple[SiteArray, SiteArray]:
        """See `Graph`."""
        return _patch_means(channels, self.inside, cells, self._patch)

    def _patch_offsets(self) -> IntArray:
        """3 × 3 × 3 cells, or 5 × 5 in a plane or in thick slices."""
        thin = (self.spacing <= 2 * np.median(self.spacing)) & (self.strides > 0)
        radii = thin * (1 if thin.all() else 2)
        steps = np.array(list(itertools.product(*(range(-r, r + 1) for r in radii))))
        return np.asarray(steps @ self.strides)


def neighbour_weights(spacing: FloatArray, connectivity: int | None, falloff: float) -> FloatArray:
    """The weight of each step of the 3 × 3 × 3 stencil.

    A step that thick voxels stretch s-fold has weight 1 / s, so cubic voxels give the papers'
    weights of 1. `falloff` divides further by that power of the step's length in mm, relative to
    the shortest step.
    """
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    n_moves = np.count_nonzero(steps, axis=1)
    length = np.linalg.norm(np.where(steps, spacing / spacing.min(), 0), axis=1)
    linked = (n_moves > 0) & (n_moves <= _REACH[connectivity]) & np.isfinite(length)
    weights = np.zeros(len(steps))
    weights[linked] = np.sqrt(n_moves[linked]) / length[linked] ** (1 + falloff)
    return weights.reshape(3, 3, 3)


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
