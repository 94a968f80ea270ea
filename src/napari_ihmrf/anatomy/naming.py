"""Names segments after the tissues that the atlas has in their place. A doubt means no name."""

import numpy as np

from napari_ihmrf.anatomy import registration
from napari_ihmrf.anatomy.atlas import sure_places
from napari_ihmrf.anatomy.registration import Scan
from napari_ihmrf.anatomy.tissues import CSF, GM, TISSUES, WM
from napari_ihmrf.arrays import FloatArray, LabelArray
from napari_ihmrf.blas import single_threaded_blas

_FEWEST_VOXELS = 20_000
# The labels are read at about this many voxels.
_READ = 40_000
_LEAST_ANATOMY = 0.1
# A segment is GM or WM if it holds this share of the places that surely are, and no unnamed one
# holds this share of them too.
_MOST_OF, _RIVAL = 0.5, 0.15
# CSF is this many times more common in the ventricles than in the other tissues' places.
_ENRICHMENT = 3


@single_threaded_blas()
def tissue_names(labels: LabelArray, affine: FloatArray, n_segments: int) -> dict[int, str]:
    """Those of CSF, GM and WM that have a segment to themselves, by label."""
    n_voxels = np.count_nonzero(labels)
    if (
        labels.ndim < 3
        or min(labels.shape) < 8
        or n_segments < len(TISSUES)
        or n_voxels < _FEWEST_VOXELS
    ):
        return {}
    # Only the shape matters, so the labels are scaled to a brain's volume whatever their units.
    affine = (
        np.diag([(1.4e6 / n_voxels / abs(np.linalg.det(affine))) ** (1 / 3)] * 3 + [1]) @ affine
    )
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    steps = np.maximum(np.rint((1.4e6 / _READ) ** (1 / 3) / spacing), 1).astype(int)
    # The outline is seen only if there is something beyond it.
    labels = np.pad(labels, np.transpose([4 * steps] * 2))
    sparse = labels[:: steps[0], :: steps[1], :: steps[2]]
    scan = Scan(sparse.astype(np.float32), affine @ np.diag([*steps, 1]))
    pose = registration.find_in_stripped(scan)
    if pose is None or registration.anatomy_score(pose, scan) < _LEAST_ANATOMY:
        return {}
    # A segment that takes in muscle or fat is not one tissue.
    if not registration.is_stripped(pose, scan):
        return {}

    shares = np.zeros((len(TISSUES), n_segments + 1))
    for row, points in zip(shares, sure_places(), strict=True):
        indices, seen = Scan(labels, affine).indices(points @ pose.matrix.T)
        counts = np.bincount(labels[*np.rint(indices[:, seen]).astype(int)], minlength=len(row))
        row[1:] = counts[1:] / max(counts[1:].sum(), 1)
    return _assign(*shares)


def _assign(csf: FloatArray, gm: FloatArray, wm: FloatArray) -> dict[int, str]:
    """From the share of each tissue's sure places that each label holds."""
    enrichment = csf / (np.maximum(gm, wm) + 0.005)
    fluid = int(np.argmax(csf * (enrichment > _ENRICHMENT)))
    if not fluid:
        # Whatever fluid there is lies in another segment, which is then not one tissue either.
        return {}
    # If the fluid is split, no one segment's volume is that of CSF.
    is_split = np.delete(csf * (enrichment > _ENRICHMENT / 2), fluid).max() > _RIVAL * csf[fluid]
    names = {} if is_split else {fluid: CSF}
    named = [fluid, int(gm.argmax()), int(wm.argmax())]
    is_apart = len(set(named)) == 3 and min(gm.max(), wm.max()) > _MOST_OF
    if is_apart and np.delete([gm, wm], named, axis=1).max() < _RIVAL:
        names |= {named[1]: GM, named[2]: WM}
    return names
