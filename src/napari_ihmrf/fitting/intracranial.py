"""The intracranial volume: the space inside the skull of the atlas, fitted to that of the scan."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.anatomy.fields import nearest_voxels
from napari_ihmrf.arrays import BoolArray, SiteArray
from napari_ihmrf.atlas_model.expectation import update_labels
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.atlas_model.masks import intracranial_mask
from napari_ihmrf.atlas_model.scan import draw_sample, head_points
from napari_ihmrf.model.kernels.executor import Executor

# Up to this share may lie out of view, as the base of the skull often does in an axial stack.
# The atlas then makes up for it.
_MOST_OUT_OF_VIEW = 0.04
_SAMPLE_MM, _NODE_MM, _N_ITERATIONS = 4.0, 12.0, 6
# The costs of stretching and of bending. Stretching is cheap, or the skull would keep the size of
# the affine fit, which follows the brain. Bending is dear, or it would follow marrow and fat, which
# differ between contrasts.
_STIFFNESS = (0.15, 600.0)
# The atlas's intracranial probability at the inner table of the skull. The labels end at one half,
# and so leave out the dura. Chosen so that simulated heads have their true volume.
_AT_INNER_TABLE = 0.35
_COUNTING_MM = 2.5


class Intracranial(NamedTuple):
    """A volume, or why there is none."""

    volume_ml: float | None
    problems: list[str]


def measure_intracranial(
    head: HeadFit, voxel_ml: float, mask: BoolArray | None, executor: Executor
) -> Intracranial:
    """Unless the skull is stripped or cut off.

    `mask` is the head's `intracranial_mask`, if the caller has already computed it.
    """
    if head.scan.is_stripped:
        return Intracranial(None, [])
    missing = _out_of_view(head, intracranial_mask(head, executor) if mask is None else mask)
    if missing > _MOST_OUT_OF_VIEW:
        problem = (
            f"The skull is cut off: about {missing:.0%} of the space inside it is out of view, so "
            "there is no intracranial volume. Use a scan of the whole head if you need one."
        )
        return Intracranial(None, [problem])
    labelled, skull = head.model.spatial_prior.registration, _fit_skull(head, executor)
    # Whatever is labelled is intracranial, even where the two fits disagree.
    inside = np.maximum(_share_inside(skull, _AT_INNER_TABLE), _share_inside(labelled, 0.5))
    n_voxels = inside.sum(dtype=float) * _COUNTING_MM**3 / abs(np.linalg.det(skull.affine))
    return Intracranial(float(n_voxels * voxel_ml), [])


def _out_of_view(head: HeadFit, mask: BoolArray) -> float:
    """The share of the intracranial space that lies beyond the image, or in its padding."""
    registration, places = head.model.spatial_prior.registration, head_points(4.0)
    places = places[atlas.intracranial_probability().at(registration.deform(places))[:, 0] > 0.5]
    indices = nearest_voxels(places, registration.affine, mask.shape)[0]
    return 1 - int(np.sum(head.scan.content[*indices.T] | mask[*indices.T])) / len(places)


def _fit_skull(head: HeadFit, executor: Executor) -> Registration:
    """Go on fitting the deformation, to the skull and the scalp alone.

    In the model's own fit the brain's edge pulls the skull with it, by about half of any atrophy.
    """
    spatial_prior, components, bias = head.model
    registration = spatial_prior.registration
    sample = draw_sample(
        head.scan, registration.affine, _SAMPLE_MM, np.random.default_rng(0), executor
    )
    outside = np.flatnonzero(atlas.depth().at(registration.deform(sample.places))[:, 0] < 0)
    sample = sample._replace(places=sample.places[outside], values=sample.values.take(outside, 1))
    places = np.vstack([sample.places, sample.padding])
    registration = registration.on_grid(_NODE_MM)
    for _ in range(_N_ITERATIONS):
        spatial_prior = spatial_prior._replace(registration=registration)
        forces = update_labels(sample, "fine", spatial_prior, components, bias, executor).forces
        registration = registration.updated(
            registration.force_sums(places, forces), sample.voxel_mm3, _STIFFNESS
        )
    return registration


def _share_inside(registration: Registration, level: float) -> SiteArray:
    """Of each cube of a grid, the part in which the intracranial probability exceeds a level."""
    points = registration.deform(head_points(_COUNTING_MM))
    # A steep ramp counts the cubes on the surface in part.
    return np.clip(4 * (atlas.intracranial_probability().at(points) - level) + 0.5, 0, 1)
