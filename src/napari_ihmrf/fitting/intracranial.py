"""The intracranial volume: all that the deformed atlas puts inside the skull."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.arrays import BoolArray
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.atlas_model.masks import intracranial_mask
from napari_ihmrf.atlas_model.scan import head_points, nearest_voxels

# Up to this share may lie out of view, as the base of the skull often does in an axial stack.
# The atlas then makes up for it.
_MOST_OUT_OF_VIEW = 0.04


class Intracranial(NamedTuple):
    """A volume, or why there is none."""

    volume_ml: float | None
    problems: list[str]


def measure_intracranial(head: HeadFit, voxel_ml: float, mask: BoolArray | None) -> Intracranial:
    """`mask` is the head's `intracranial_mask`, if that is at hand."""
    if head.scan.is_stripped:
        return Intracranial(None, [])
    mask = intracranial_mask(head) if mask is None else mask
    registration = head.model.spatial_prior.registration
    places = head_points(4.0)
    places = places[atlas.intracranial_probability().at(registration.deform(places))[:, 0] > 0.5]
    indices = nearest_voxels(places, registration.affine, mask.shape)[0]
    in_view = np.count_nonzero(head.scan.content[*indices.T] | mask[*indices.T]) / len(places)
    if 1 - in_view > _MOST_OUT_OF_VIEW:
        problem = (
            f"The skull is cut off: about {1 - in_view:.0%} of the space inside it is out of view, "
            "so there is no intracranial volume. Use a scan of the whole head if you need one."
        )
        return Intracranial(None, [problem])
    return Intracranial(float(np.count_nonzero(mask) * voxel_ml / in_view), [])
