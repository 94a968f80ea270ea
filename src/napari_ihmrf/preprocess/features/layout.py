"""Coordinates in which a region's parts lie together, even where its shading changes."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from napari_ihmrf.arrays import FloatArray

N_COORDINATES = 10
# A link weakens e-fold with each of this much difference in appearance.
_DIFFERENCE = 2 / 3
# Parts that do not touch are linked this strongly, out to this share of the image's side.
_FAR_LINK, _FAR_REACH = 0.1, 0.2
# Added to every link between touching parts, so that no isolated speck takes an eigenvector.
_WEAKEST_LINK = 1e-4
# Eigenvectors are scaled down beyond this eigenvalue, since they then follow no object's border.
_EIGENVALUE_SCALE = 0.0015


def eigenmap(
    appearance: FloatArray, centres: FloatArray, borders: csr_array, sizes: FloatArray
) -> FloatArray:
    """The Laplacian eigenmap of a few hundred parts, linked by likeness and nearness.

    Args:
        appearance: One column for each part.
        centres: Likewise, in units of the image's side.
        borders: The length of the border between each two parts.
        sizes: Of the parts.
    """
    likeness = np.exp(-cdist(appearance.T, appearance.T) / _DIFFERENCE)
    touching = borders.toarray() / (borders.data.mean() if borders.nnz else 1)
    nearness = np.exp(-cdist(centres.T, centres.T, "sqeuclidean") / _FAR_REACH**2)
    links = (likeness + _WEAKEST_LINK) * touching + _FAR_LINK * likeness * nearness
    root = np.sqrt(sizes / sizes.mean())
    laplacian = (np.diag(links.sum(axis=1)) - links) / np.outer(root, root)
    values, vectors = eigh(laplacian, subset_by_index=(0, min(N_COORDINATES, len(sizes) - 1)))
    fading = np.sqrt(len(sizes) / (1 + np.abs(values) / _EIGENVALUE_SCALE))
    return np.asarray((vectors * fading / root[:, None]).T[1:])
