"""How like a brain an image is, once the atlas has been placed in it."""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.anatomy.fields import N_MAPS
from napari_ihmrf.anatomy.thumbnail import Thumbnail
from napari_ihmrf.arrays import BoolArray, FloatArray, SiteArray

# For each class of the atlas: ventricles, outer CSF, GM, WM, skull, soft tissue or air.
GROUP_OF_CLASS = (0, 1, 2, 3, 2, 2, 3, 3, 3, 0, 4, 5, 6)
N_GROUPS = 7
GROUPS = np.zeros((N_MAPS, N_GROUPS), np.float32)
GROUPS[range(len(GROUP_OF_CLASS)), GROUP_OF_CLASS] = 1
LEAST_IN_VIEW = 0.3

# Below this height in the atlas lie the face and the neck, which vary too much to be matched.
_FACE_MM = 53
_VENTRICLES_REACH_MM = 20
# The groups that tell the tissues apart. WM is what they leave.
_N_TISSUES = 3
_SHRINKAGES = np.arange(1, 1.2, 0.02)


@cache
def spread_points(count: int) -> SiteArray:
    """Spread through the brain, the skull, the scalp and the air just outside it."""
    depth, spacing = atlas.depth()
    height = spacing * np.arange(depth.shape[2])
    nodes = np.argwhere(depth[..., 0] > np.where(height > _FACE_MM, -22, -10))
    rng = np.random.default_rng(0)
    chosen = nodes[np.sort(rng.choice(len(nodes), count, replace=False))]
    return (spacing * (chosen + rng.uniform(-0.5, 0.5, chosen.shape))).astype(np.float32)


def anatomy_score(thumbnail: Thumbnail, to_atlas: FloatArray) -> float:
    """The share of the variance within the brain that its tissues explain, and depth does not.

    Any bright ball fits the atlas's outline. Only a brain has its ventricles and white matter. No
    affine fit can match hydrocephalus, so the brain is also scored without the ventricles' reach.
    An infarct or a resection can make most of the variance, so the more even hemisphere is too.
    """
    brain = _brain()
    seen, _, in_view = thumbnail.at(brain.points, to_atlas)
    values = seen.astype(float)

    def variance(region: BoolArray) -> float:
        return float(values[region[in_view]].var()) if in_view[region].any() else np.inf

    def score(region: BoolArray) -> float:
        if in_view[region].mean() < LEAST_IN_VIEW:
            return 0.0
        return _explained_by_tissues(values[region[in_view]], brain.regressors[region & in_view])

    hemisphere = min(brain.is_left, ~brain.is_left, key=variance)
    return max(map(score, (np.ones_like(in_view), brain.is_beyond_ventricles, hemisphere)))


def shrunk_to_anatomy(thumbnail: Thumbnail, to_atlas: FloatArray) -> FloatArray:
    """A fit to a stripped scan's outline, resized to suit the anatomy within.

    Stripping may have left a margin of dura and skull, which makes the outline too large.
    """
    middle = atlas.intracranial_centre()
    fits = [from_matvec(by * np.eye(3), (1 - by) * middle) @ to_atlas for by in _SHRINKAGES]
    scores = np.array([anatomy_score(thumbnail, each) for each in fits])
    # Too small an atlas would take cortex for skull. So the least shrinkage is chosen that comes
    # within one standard error of the best R².
    best = scores.max()
    error = 2 * (1 - best) * np.sqrt(max(best, 0) / len(_brain().points))
    return np.asarray(fits[np.argmax(scores >= best - error)])


class _Brain(NamedTuple):
    """Points throughout the atlas's brain."""

    points: SiteArray
    regressors: FloatArray
    """A row for each: smooth shading and depth, and last the priors of the fluids and of GM."""
    is_left: BoolArray
    is_beyond_ventricles: BoolArray
    """Whether even very large ventricles leave it in place."""


@cache
def _brain() -> _Brain:
    from scipy.ndimage import distance_transform_edt  # slow to import

    points = spread_points(8000)
    points = points[atlas.depth().at(points)[:, 0] > 6]
    terms = np.column_stack([(points - atlas.intracranial_centre()) / 80, np.ones(len(points))]).T
    shading = [a * b for a, b in itertools.combinations_with_replacement(terms, 2)]
    by_depth = np.vander(atlas.depth().at(points)[:, 0] / 40, 5)[:, :-1]
    tissues = (atlas.class_probabilities("medium", points) @ GROUPS)[:, :_N_TISSUES]
    maps, spacing = atlas.atlas_maps("coarse")
    distances = distance_transform_edt(maps[..., AtlasClass.VENTRICLES] < atlas.FULL / 2, spacing)
    return _Brain(
        points,
        np.column_stack([*shading, by_depth, tissues]),
        terms[0] < 0,
        distances[*np.rint(points.T / spacing).astype(int)] > _VENTRICLES_REACH_MM,
    )


def _explained_by_tissues(values: FloatArray, regressors: FloatArray) -> float:
    """The partial R² of the tissues."""
    # Clipped, so that a tumour does not make most of the variance.
    values = values.clip(*np.quantile(values, [0.002, 0.92]))
    gram, products = regressors.T @ regressors, values @ regressors
    without, with_tissues = (
        values @ values - products[:n] @ np.linalg.lstsq(gram[:n, :n], products[:n])[0]
        for n in (-_N_TISSUES, None)
    )
    return float(1 - with_tissues / without) if without > 1e-6 else 0.0
