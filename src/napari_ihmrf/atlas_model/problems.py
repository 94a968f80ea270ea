"""Judges a fit on its own: what may make its volumes unusable, and what to do about it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas, tissues
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.atlas_model.components import GM, WM
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.atlas_model.scan import head_points, nearest_voxels

# The limits lie outside what sound fits give: docs/brain.md has the figures.
_LEAST_AGREEMENT = 0.25
_MOST_OUT_OF_VIEW = 0.03
_LEAST_CONTRAST = 1.0
_BRAIN_ML = (700, 1900)
_GM_SHARE = (0.42, 0.72)
_MOST_ASYMMETRY = 0.1


class Checks(NamedTuple):
    """The figures by which a fit is judged."""

    agreement: float
    """The share of the variance of the brain's intensities that the deformed atlas explains."""
    out_of_view: float
    """The share of the atlas's brain that lies outside the image, or in its padding."""
    contrast: float
    """The distance between the means of GM and WM, in SD of the noise."""


def check(head: HeadFit) -> Checks:
    """Measure a fit at points spread through the atlas."""
    scan, (spatial_prior, components, bias) = head.scan, head.model
    places = head_points(5.0)
    priors = atlas.class_probabilities("medium", spatial_prior.registration.deform(places))
    indices, is_seen = nearest_voxels(places, spatial_prior.registration.affine, scan.content.shape)
    values = scan.standardise([channel[*indices.T] for channel in scan.channels[:1]])[0]
    has_content = scan.content[*indices.T]
    is_seen[is_seen] = has_content
    brain = priors[:, atlas.BRAIN].sum(axis=1) > 0.9

    inside = priors[is_seen, atlas.INTRACRANIAL].sum(axis=1) > 0.9
    values = (values[has_content] / bias.at(places[is_seen])[0])[inside]
    values = values.clip(*np.quantile(values, [0.02, 0.98]))
    design = priors[is_seen][inside, : AtlasClass.SKULL]
    residual = values - design @ np.linalg.lstsq(design, values)[0]
    difference = np.subtract(*components.gaussians.mean[[GM, WM]])
    return Checks(
        float(1 - residual.var() / (values.var() + 1e-12)),
        float(1 - is_seen[brain].mean()),
        float(np.sqrt(difference @ np.linalg.solve(components.noise_covariance, difference))),
    )


def find_problems(checks: Checks, volumes_ml: Mapping[str, float] | None) -> list[str]:
    """Sentences for the user. The volumes are by name, if they are those of the whole brain."""
    problems = []
    if checks.agreement < _LEAST_AGREEMENT:
        problems.append(
            "The atlas fits this brain poorly, so tissues may be mislabelled. Look at the labels "
            "on the scan. If the anatomy is far from an adult's, use priors=None or maps of your own."
        )
    if checks.out_of_view > _MOST_OUT_OF_VIEW:
        problems.append(
            f"About {checks.out_of_view:.0%} of the brain is outside the field of view, or has "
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
