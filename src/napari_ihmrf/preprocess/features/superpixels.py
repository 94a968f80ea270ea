"""SLIC superpixels as sites, and their adjacency as the neighbourhood."""

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array, csr_array
from skimage.segmentation import slic

from napari_ihmrf.arrays import Array, FloatArray, IntArray, SiteArray
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.sites.sparse import SparseGraph

# The difference in colour that counts as much as a superpixel's width. It is at least this many
# times the local variation, since noise or texture would otherwise fragment them.
_COMPACTNESS, _VARIATION_MULTIPLE = 10, 1.5
_BLUR = 0.6
# More iterations barely move the borders.
_ITERATIONS = 5
_SMALLEST_SHARE = 0.25


class Superpixels(SparseGraph):
    """Two are neighbours, of weight 1, if any of their voxels share a face."""

    def __init__(self, lattice: Lattice, colours: SiteArray, count: int) -> None:
        """`colours` are channels over the lattice's box, on a scale like CIELAB's."""
        found = lattice.from_box(_slic(lattice, colours, count))
        nodes = (np.cumsum(np.bincount(found) > 0) - 1)[found]
        image = lattice.to_image(nodes, outside=-1)
        borders = _borders(lattice.crop(image))
        super().__init__((borders > 0).astype(np.float32), image)
        self.borders = borders[self.nodes][:, self.nodes]
        """The faces that each two sites share."""
        self.sites = np.argsort(self.nodes)[nodes]
        """The site of each of the lattice's voxels."""
        self.sizes = np.bincount(self.sites).astype(float)

    def means(self, at_voxels: Array) -> FloatArray:
        """Of each row, over each superpixel."""
        sums = [np.bincount(self.sites, row) for row in at_voxels]
        return np.asarray(np.reshape(sums, (-1, len(self))) / self.sizes)


def _slic(lattice: Lattice, colours: SiteArray, count: int) -> IntArray:
    if count >= len(lattice):
        return np.arange(lattice.extent.prod()).reshape(lattice.extent)
    spacing = np.where(lattice.extent > 1, lattice.spacing / lattice.spacing.min(), 1)
    colours = ndimage.gaussian_filter(
        colours, [0, *(_BLUR / spacing * (lattice.extent > 1))], truncate=2
    )
    compactness = max(_COMPACTNESS, _VARIATION_MULTIPLE * _local_variation(lattice, colours))
    parts: IntArray = slic(
        colours,
        _count_in_box(lattice, count),
        # It rescales the colours to a range of 1.
        compactness=compactness / (float(np.ptp(colours)) or 1),
        max_num_iter=_ITERATIONS,
        spacing=spacing,
        convert2lab=False,
        min_size_factor=_SMALLEST_SHARE,
        channel_axis=0,
    )
    return parts


def _local_variation(lattice: Lattice, colours: SiteArray) -> float:
    """The usual difference in colour between voxels three apart, along the roughest axis."""
    here = lattice.positions(lattice.some_cells(4096))
    moved = (np.maximum(here - 3 * step[:, None], 0) for step in np.eye(3, dtype=int))
    return max(
        float(np.median(np.linalg.norm(colours[:, *there] - colours[:, *here], axis=0)))
        for there in moved
    )


def _count_in_box(lattice: Lattice, count: int) -> int:
    """How many must fill the box for `count` to meet the mask. SLIC's own masking is quadratic."""
    volume, n_axes = lattice.extent.prod(), np.count_nonzero(lattice.extent > 1)
    if volume == len(lattice):
        return count
    places = lattice.positions(lattice.some_cells(200 * count))
    width = (len(lattice) / count) ** (1 / n_axes)
    for _ in range(4):
        tiles = np.ravel_multi_index(tuple((places / max(width, 1)).astype(int)), lattice.extent)
        width *= (len(np.unique(tiles)) / count) ** (1 / n_axes)
    return max(round(volume / width**n_axes), count)


def _borders(parts: IntArray) -> csr_array:
    pairs = []
    for lines in (np.moveaxis(parts, axis, 0) for axis in range(parts.ndim)):
        here, there = lines[:-1], lines[1:]
        apart = (here != there) & (here >= 0) & (there >= 0)
        pairs.append([here[apart], there[apart]])
    first, second = np.hstack(pairs)
    faces = coo_array((np.ones(len(first)), (first, second)), (parts.max() + 1,) * 2)
    return csr_array(faces + faces.T)
