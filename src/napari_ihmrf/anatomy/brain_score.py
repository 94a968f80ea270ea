"""How like a brain an image is, once the atlas has been placed in it."""

import itertools
from functools import cache

import numpy as np
from nibabel.affines import from_matvec

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.fields import N_MAPS
from napari_ihmrf.anatomy.thumbnail import Thumbnail
from napari_ihmrf.arrays import FloatArray, SiteArray

# For each class of the atlas: ventricles, outer CSF, GM, WM, skull, soft tissue or air.
GROUP_OF_CLASS = (0, 1, 2, 3, 2, 2, 3, 3, 3, 0, 4, 5, 6)
N_GROUPS = 7
GROUPS = np.zeros((N_MAPS, N_GROUPS), np.float32)
GROUPS[range(len(GROUP_OF_CLASS)), GROUP_OF_CLASS] = 1
LEAST_IN_VIEW = 0.3

# Below this height in the atlas lie the face and the neck, which vary too much to be matched.
_FACE_MM = 53
_VENTRICLES_REACH_MM = 20
_SHRINKAGES, _NEARLY_BEST = np.arange(1, 1.2, 0.02), 0.97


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
    everywhere, beyond_ventricles = _brain_points()
    is_left = everywhere[:, 0] < atlas.intracranial_centre()[0]

    def spread(points: SiteArray) -> float:
        values = thumbnail.at(points, to_atlas)[0]
        return float(values.var()) if len(values) else np.inf

    hemisphere = min(everywhere[is_left], everywhere[~is_left], key=spread)
    regions = everywhere, beyond_ventricles, hemisphere
    return max(_explained_by_tissues(thumbnail, to_atlas, points) for points in regions)


def shrunk_to_anatomy(thumbnail: Thumbnail, to_atlas: FloatArray) -> tuple[FloatArray, float]:
    """A fit to a stripped scan's outline, resized to suit the anatomy within; and its score.

    Stripping may have left a margin of dura and skull, which makes the outline too large.
    """
    middle = atlas.intracranial_centre()
    fits = [from_matvec(by * np.eye(3), (1 - by) * middle) @ to_atlas for by in _SHRINKAGES]
    scores = np.array([anatomy_score(thumbnail, each) for each in fits])
    # The peak is flat, so the least shrinkage that comes near it is taken.
    return fits[np.argmax(scores >= _NEARLY_BEST * scores.max())], scores.max()


@cache
def _brain_points() -> tuple[SiteArray, SiteArray]:
    """Throughout the brain; and those of them that even very large ventricles leave in place."""
    from scipy.ndimage import distance_transform_edt  # slow to import

    points = spread_points(8000)
    points = points[atlas.depth().at(points)[:, 0] > 6]
    maps, spacing = atlas.atlas_maps("coarse")
    is_outside = maps[..., atlas.AtlasClass.VENTRICLES] < atlas.FULL / 2
    distances = distance_transform_edt(is_outside, spacing)[
        *np.rint(points.T / spacing).astype(int)
    ]
    return points, points[distances > _VENTRICLES_REACH_MM]


def _explained_by_tissues(thumbnail: Thumbnail, to_atlas: FloatArray, points: SiteArray) -> float:
    values, _, in_view = thumbnail.at(points, to_atlas)
    if in_view.mean() < LEAST_IN_VIEW or not np.ptp(values):
        return 0.0
    points = points[in_view]
    terms = np.column_stack([(points - atlas.intracranial_centre()) / 80, np.ones(len(points))]).T
    shading = [a * b for a, b in itertools.combinations_with_replacement(terms, 2)]
    smooth = np.column_stack([*shading, np.vander(atlas.depth().at(points)[:, 0] / 40, 5)])
    tissues = (atlas.class_probabilities("medium", points) @ GROUPS)[:, :3]
    # Clipped, so that a tumour does not make most of the variance.
    values = values.clip(*np.quantile(values, [0.002, 0.92]))
    without, with_tissues = (
        np.square(values - design @ np.linalg.lstsq(design, values)[0]).sum()
        for design in (smooth, np.column_stack([smooth, tissues]))
    )
    return float(1 - with_tissues / without) if without > 1e-6 else 0.0
