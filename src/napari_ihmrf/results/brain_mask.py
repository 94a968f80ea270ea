"""The brain's outline, from its labels."""

import numpy as np

from napari_ihmrf.arrays import BoolArray, LabelArray, bounding_box

# Gaps that a ball of this radius cannot enter, such as sulci and fissures, belong to the brain.
_BALL_MM = 6.0


def enclose_brain(labels: LabelArray, tissue: list[int], spacing: tuple[float, ...]) -> BoolArray:
    """The voxels with these labels, and the labelled voxels between and within them."""
    from scipy import ndimage  # slow to import

    box = bounding_box(labels)
    margins = np.ceil(_BALL_MM / np.array(spacing)).astype(int) + 1
    is_tissue = np.pad(np.isin(labels[box], tissue), np.transpose([margins] * 2))
    pieces = ndimage.label(ndimage.distance_transform_edt(~is_tissue, spacing) > _BALL_MM)[0]
    # A morphological closing from the outside, so that ventricles, cavities and tumours stay in.
    closed = ndimage.distance_transform_edt(pieces != pieces.flat[0], spacing) > _BALL_MM
    mask = np.zeros_like(labels, np.bool_)
    mask[box] = closed[tuple(slice(each, -each) for each in margins)] & (labels[box] > 0)
    return mask
