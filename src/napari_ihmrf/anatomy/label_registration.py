"""Registers tissue maps to a scan's finished labels, more closely than the model itself needs.

The model's deformation is stiff, so that it cannot follow noise. This one starts again from the
affine registration, and so depends on nothing else that a saved result lacks. It minimises the
squared differences between the labels and the maps, by Gauss-Newton steps.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass, Level
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.anatomy.fields import N_MAPS, Field, grid_points, sum_at_nodes, transform
from napari_ihmrf.anatomy.folds import unfolded
from napari_ihmrf.arrays import BoolArray, FloatArray, LabelArray, SiteArray
from napari_ihmrf.progress import checkpoint


class Tissue(IntEnum):
    """What a voxel is, whatever number its label has."""

    UNLABELLED = 0
    CSF = 1
    GM = 2
    WM = 3
    LESION = 4
    OTHER = 5


class Stage(NamedTuple):
    """Some steps at one resolution."""

    sample_mm: float
    """One voxel is drawn from each cube of this side."""
    level: Level
    node_mm: float
    n_steps: int
    stiffness: tuple[float, float]
    """The costs of stretching and of bending."""


COARSE_STAGES = (
    Stage(5.0, "coarse", 12.0, 4, (0.05, 5.0)),
    Stage(4.0, "medium", 8.0, 4, (0.03, 1.5)),
)
"""These find the large displacements, such as those of wide ventricles."""

# GM, WM and all else are the corners of an equilateral triangle, so two coordinates describe them.
_GM, _WM, _NEITHER = (0.4, -0.7), (0.4, 0.7), (-0.8, 0.0)
_TISSUE_COORDINATES = np.array([_NEITHER, _NEITHER, _GM, _WM, _WM, _NEITHER], np.float32)
_CLASS_COORDINATES = np.full((N_MAPS, 2), _NEITHER, np.float32)
_CLASS_COORDINATES[atlas.BRAIN] = _WM
_CLASS_COORDINATES[AtlasClass.CORTEX] = _CLASS_COORDINATES[atlas.NUCLEI] = _GM

# Labels are sharper than the maps, so that whole Gauss-Newton steps would overshoot.
_DAMPING = 2.0
_REACH_MM = 4
# An unlabelled voxel this far inside the skull has been masked away or erased.
_MASKED_AWAY_MM = 15


def register_to_labels(
    tissues: LabelArray,
    to_atlas: FloatArray,
    maps: Callable[[Level], Field],
    stages: Sequence[Stage],
) -> Registration:
    """A deformation without folds, from an image of `Tissue`s to maps of `AtlasClass`es."""
    registration = Registration.from_affine(to_atlas)
    for stage in stages:
        places, observed = _sample(tissues, to_atlas, stage.sample_mm)
        registration = registration.on_grid(stage.node_mm)
        for _ in range(stage.n_steps):
            checkpoint()
            terms = _gauss_newton_terms(maps(stage.level), registration.deform(places), observed)
            sums = sum_at_nodes(places, terms, stage.node_mm)
            registration = registration.updated(sums, stage.sample_mm**3, stage.stiffness)
            registration = registration._replace(displacement=unfolded(registration.displacement))
    return registration


def _sample(tissues: LabelArray, to_atlas: FloatArray, mm: float) -> tuple[SiteArray, SiteArray]:
    """The places of some voxels whose tissue is known, and that tissue's coordinates."""
    points, is_deep = _sample_points(mm)
    indices = np.rint(apply_affine(np.linalg.inv(to_atlas), points)).astype(np.intp)
    in_view = np.all((indices >= 0) & (indices < tissues.shape), axis=1)
    indices = indices[in_view]
    found = tissues[*indices.T]
    is_known = (found != Tissue.OTHER) & ((found != Tissue.UNLABELLED) | ~is_deep[in_view])
    return transform(to_atlas, indices[is_known]), _TISSUE_COORDINATES[found[is_known]]


@cache
def _sample_points(mm: float) -> tuple[SiteArray, BoolArray]:
    """They are jittered, so that the scan's own grid cannot beat against theirs."""
    points = grid_points(mm)
    depths = atlas.depth().at(points)[:, 0]
    points, depths = points[depths > -_REACH_MM], depths[depths > -_REACH_MM]
    jitter = np.random.default_rng(0).uniform(-mm / 2, mm / 2, points.shape).astype(np.float32)
    return points + jitter, depths > _MASKED_AWAY_MM


def _gauss_newton_terms(maps: Field, points: SiteArray, observed: SiteArray) -> SiteArray:
    """For each point, the force and the curvature, as `Registration.updated` takes their sums."""
    residuals = observed - maps.at(points) @ (_CLASS_COORDINATES / atlas.FULL)
    terms = np.zeros((9, len(points)), np.float32)
    for weights, residual in zip(_CLASS_COORDINATES.T, residuals.T, strict=True):
        slopes = maps.weighted_gradient(points, np.tile(weights, (len(points), 1)))
        slopes = np.ascontiguousarray(slopes.T / atlas.FULL, np.float32)
        terms[:3] += slopes * residual
        terms[3:] += _DAMPING * slopes[[0, 1, 2, 0, 0, 1]] * slopes[[0, 1, 2, 1, 2, 2]]
    return np.ascontiguousarray(terms.T)
