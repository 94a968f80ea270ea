"""Judges a fit on its own: what may make its volumes unusable, and what to do about it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas, tissues
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.anatomy.fields import nearest_voxels
from napari_ihmrf.arrays import IntArray
from napari_ihmrf.atlas_model.classes import GM, TISSUE_OF_CLASS, WM
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.atlas_model.scan import head_points

# The limits lie outside what sound fits give: docs/brain.md has the figures.
_RULED_OUT, _MOST_UNEXPECTED = 0.02, 0.025
_MOST_OUT_OF_VIEW = 0.03
_LEAST_CONTRAST = 1.0
_BRAIN_ML = (700, 1900)
_GM_SHARE = (0.42, 0.72)


class Checks(NamedTuple):
    """The figures by which a fit is judged."""

    unexpected: float
    """The share of the voxels whose tissue the deformed atlas all but rules out."""
    out_of_view: float
    """The share of the atlas's brain that lies outside the image, or in its padding."""
    contrast: float
    """The distance between the means of GM and WM, in SD of the noise."""


def check(head: HeadFit, indices: IntArray, tissue: IntArray) -> Checks:
    """From evenly spread voxels' indices, and their places in `TISSUES` if they are among them."""
    scan, (spatial_prior, components, _) = head.scan, head.model
    registration = spatial_prior.registration
    priors = atlas.class_probabilities("medium", registration.deform(registration.place(indices)))
    by_tissue = (
        priors[:, : len(AtlasClass)]
        @ np.eye(len(tissues.TISSUES))[TISSUE_OF_CLASS[: len(AtlasClass)]]
    )
    is_normal = np.flatnonzero(tissue < len(tissues.TISSUES))
    is_unexpected = by_tissue[is_normal, tissue[is_normal]] < _RULED_OUT

    places = head_points(5.0)
    brain = atlas.class_probabilities("medium", registration.deform(places))[:, atlas.BRAIN]
    voxels, in_view = nearest_voxels(
        places[brain.sum(axis=1) > 0.9], registration.affine, scan.content.shape
    )
    difference = np.subtract(*components.gaussians.mean[[GM, WM]])
    return Checks(
        np.count_nonzero(is_unexpected) / len(tissue),
        1 - np.count_nonzero(scan.content[*voxels.T]) / len(in_view),
        float(np.sqrt(difference @ np.linalg.solve(components.noise_covariance, difference))),
    )


def find_problems(checks: Checks, volumes_ml: Mapping[str, float] | None) -> list[str]:
    """Sentences for the user. The volumes are by name, if they are those of the whole brain."""
    problems = []
    if checks.unexpected > _MOST_UNEXPECTED:
        problems.append(
            "The atlas fits this brain poorly, so tissues may be mislabelled. Look at the labels "
            "on the scan. If its anatomy is far from normal, correct them or use priors=None."
        )
    if checks.out_of_view > _MOST_OUT_OF_VIEW:
        problems.append(
            f"At least {checks.out_of_view:.0%} of the brain is outside the field of view, or has "
            "been masked away, so its volumes are too small. Use a scan of the whole brain."
        )
    if checks.contrast < _LEAST_CONTRAST:
        problems.append(
            "GM and WM can hardly be told apart in this scan, so their volumes come mostly from "
            "the atlas. Add a T1-weighted scan."
        )
    brain = volumes_ml and tissues.brain_volume(volumes_ml)
    if volumes_ml and brain and checks.out_of_view <= _MOST_OUT_OF_VIEW:
        if not _BRAIN_ML[0] <= brain <= _BRAIN_ML[1]:
            problems.append(
                f"The brain measures {brain:.0f} mL, which is implausible for an adult. Check the "
                "voxel size. The atlas is of adults, so look at a young child's labels with care."
            )
        if not _GM_SHARE[0] <= (share := volumes_ml[tissues.GM] / brain) <= _GM_SHARE[1]:
            problems.append(
                f"GM makes up {share:.0%} of the brain, which is implausible. Look at the labels "
                "on the scan, and add a T1-weighted scan if there is one."
            )
    return problems
