"""Tells the user's strokes from what earlier refits made of them."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, LabelArray

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation


class Refit(NamedTuple):
    """One press of Refit. Its arrays are on the scan's grid."""

    known: Array
    """The strokes so far, as `refit` takes them."""
    after: LabelArray
    carried: tuple[Array, ...]
    """The indices of the voxels that it changed."""
    replaced: Array
    """Their labels before it did."""

    def is_undone_in(self, labels: Array) -> bool:
        """Undo puts all its voxels back at once, though some may have been painted since."""
        now = labels[self.carried]
        return bool(np.sum(now == self.replaced) > np.sum(now == self.after[self.carried]))


def refit_strokes(
    result: "Segmentation", earlier: Refit | None, labels: Array, mask: Array | None
) -> Refit:
    """Carry on what has been painted since the earlier refit, and hold all the strokes."""
    # They import numba, so not on the GUI thread.
    from napari_ihmrf.fitting.corrections import OUTSIDE, carry_corrections
    from napari_ihmrf.results.reopened import require_scan

    require_scan(result)
    subject, fitted = result.subject, result.labels
    before = earlier.after if earlier else fitted
    painted = np.where(labels > 0, labels, np.int16(OUTSIDE))
    is_stroke = labels != before
    if earlier:
        is_stroke |= painted == earlier.known
    known = painted * is_stroke
    if mask is not None:
        # What the user has erased stays erased.
        mask = mask & ((labels > 0) | (fitted == 0))
    after = carry_corrections(subject.channels, subject.grid.spacing, before, known, mask)
    carried = np.nonzero((after != labels).T)[::-1]
    return Refit(known, after, carried, labels[carried])
