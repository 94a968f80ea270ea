"""Registers tissue maps to a scan's finished labels, more closely than the model itself needs.

The model's deformation is stiff, so that it cannot follow noise. This one starts again from the
affine registration, which is all that a saved result keeps. It minimises the squared differences
between the labels and the maps, by Gauss-Newton steps.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import Level
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.anatomy.fields import Field, grid_points, nearest_voxels, sum_at_nodes, transform
from napari_ihmrf.anatomy.folds import unfolded
from napari_ihmrf.arrays import BoolArray, FloatArray, LabelArray, SiteArray, at_voxels, chunks
from napari_ihmrf.model.kernels.executor import start_executor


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
_GM, _WM, _NEITHER = (1.2, -0.7), (1.2, 0.7), (0.0, 0.0)
_TISSUE_COORDINATES = np.array([_NEITHER, _NEITHER, _GM, _WM, _WM, _NEITHER], np.float32)
_MAP_COORDINATES = np.array([_GM, _WM], np.float32)

# Labels are sharper than the maps, so that whole Gauss-Newton steps would overshoot.
_DAMPING = 2.0
# Voxels are sampled up to this far outside the skull.
_REACH_MM = 4
# An unlabelled voxel this far inside the skull has been masked away or erased.
_MASKED_AWAY_MM = 15
_CHUNK = 16384


def register_to_labels(
    tissues: LabelArray,
    to_atlas: FloatArray,
    maps: Callable[[Level], Field],
    stages: Sequence[Stage],
    threads: int | None,
) -> Registration:
    """A deformation without folds, from an image of `Tissue`s to maps of GM and of WM."""
    registration = Registration.from_affine(to_atlas)
    with start_executor(threads) as executor:
        for stage in stages:
            places, _ = sample = _sample(tissues, to_atlas, stage.sample_mm)
            registration = registration.on_grid(stage.node_mm)
            for _ in range(stage.n_steps):
                terms = partial(_gauss_newton_terms, maps(stage.level), registration, *sample)
                rows = np.concatenate(executor.map(terms, chunks(len(places), _CHUNK)))
                sums = sum_at_nodes(places, rows, stage.node_mm)
                stepped = registration.updated(sums, stage.sample_mm**3, stage.stiffness)
                registration = stepped._replace(displacement=unfolded(stepped.displacement))
    return registration


def _sample(tissues: LabelArray, to_atlas: FloatArray, mm: float) -> tuple[SiteArray, SiteArray]:
    """The places of some voxels whose tissue is known, and that tissue's coordinates."""
    points, is_deep = _sample_points(mm)
    indices, in_view = nearest_voxels(points, to_atlas, tissues.shape)
    found = at_voxels(tissues, indices)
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


def _gauss_newton_terms(
    maps: Field, registration: Registration, places: SiteArray, observed: SiteArray, span: slice
) -> SiteArray:
    """For each place, the force and the curvature, as `Registration.updated` takes their sums."""
    points = registration.deform(places[span])
    residuals = observed[span] - maps.at(points) @ (_MAP_COORDINATES / atlas.FULL)
    terms = np.zeros((9, len(points)), np.float32)
    for weights, residual in zip(_MAP_COORDINATES.T, residuals.T, strict=True):
        slopes = maps.weighted_gradient(points, np.tile(weights, (len(points), 1)))
        slopes = np.ascontiguousarray(slopes.T / atlas.FULL, np.float32)
        terms[:3] += slopes * residual
        terms[3:] += _DAMPING * slopes[[0, 1, 2, 0, 0, 1]] * slopes[[0, 1, 2, 1, 2, 2]]
    return np.ascontiguousarray(terms.T)
