"""Affine alignment of the atlas to a scan of any contrast.

A pose is as good as the share of the scan's variance that the atlas's parts explain, each with a
brightness of its own. No contrast is assumed, and a thousand poses can be tried in milliseconds.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from nibabel.affines import apply_affine
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from napari_ihmrf.anatomy.atlas import landmarks, load_atlas
from napari_ihmrf.arrays import Array, FloatArray, SiteArray

# The blur in mm, the number of landmarks, and how far outside the brain they reach.
_HEAD_LEVEL = 5.0, 2000, 24.0
_OUTLINE_LEVEL = 5.0, 1000, 8.0
_BRAIN_LEVEL = 2.5, 5000, 4.0
# The atlas is larger than most brains.
_TYPICAL_SIZE = 0.9
_SEARCH_STEP_MM = 12
_FINALISTS = 9
# How firmly a pose is kept from stretching and shearing.
_STIFFNESS = 0.3
# A stripped scan has at most this share of its content further outside the brain than this.
_STRAY_SHARE, _STRAY_MM = 0.1, 7

# Each column is a pattern of the atlas's parts, whose brightness is free. Where all parts are free,
# the atlas fits its brain to the outline of a T2 head, so the search tries known contrasts.
_AIR = np.eye(8)[7]
_CONTRASTS = [
    np.column_stack([brightness, _AIR])
    for brightness in (
        [0.2, 0.2, 0.6, 0.9, 0.2, 0.3, 0.8, 0],  # T1
        [1.0, 0.8, 0.55, 0.4, 0.3, 0.2, 0.6, 0],  # T2
        [0.1, 0.2, 0.7, 0.55, 0.15, 0.2, 0.6, 0],  # FLAIR
    )
]
_ANY_CONTRAST = np.eye(8)[:, :4]

UPRIGHT = [np.eye(3)]
ANY_WAY_UP = [
    turn
    for order in itertools.permutations(np.eye(3))
    for signs in itertools.product((1, -1), repeat=3)
    if np.linalg.det(turn := np.array(order) * signs) > 0
]
"""The atlas is symmetric, so these 24 turns also serve a mirrored scan."""


class Pose(NamedTuple):
    """Where the atlas lies, and how well it fits there."""

    score: float
    """From 0 to 1."""
    matrix: FloatArray
    """3 × 4, from the atlas's millimetres to the scan's."""
    patterns: FloatArray


@dataclass(frozen=True)
class Scan:
    """An image, usually a small and blurred copy, to be read at points in millimetres."""

    data: Array
    affine: FloatArray

    @classmethod
    def shrunk(cls, data: Array, affine: FloatArray, voxel_mm: float) -> Self:
        """Average blocks of voxels that are about this large."""
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        factors = np.clip(np.rint(voxel_mm / spacing), 1, data.shape).astype(int)
        for axis, factor in enumerate(factors):
            lines = np.moveaxis(data, axis, 0)
            stop = len(lines) // factor * factor
            total = np.sum(
                [lines[start:stop:factor] for start in range(factor)], axis=0, dtype=np.float32
            )
            data = np.moveaxis(np.asarray(total / np.float32(factor)), 0, axis)
        to_source = np.diag([*factors, 1.0])
        to_source[:3, 3] = (factors - 1) / 2
        return cls(np.ascontiguousarray(data), affine @ to_source)

    def blurred(self, mm: float) -> Self:
        """By a Gaussian of this SD."""
        sigma = mm / np.linalg.norm(self.affine[:3, :3], axis=0)
        return type(self)(
            ndimage.gaussian_filter(self.data, sigma, mode="nearest", truncate=2.5), self.affine
        )

    def indices(self, points: Array) -> tuple[Array, Array]:
        """The indices of rows of points, as columns, and which of them lie in the image."""
        inverse = np.linalg.inv(self.affine)
        indices = points @ inverse[:3, :3].T + inverse[:3, 3]
        seen = np.all((indices > -0.5) & (indices < np.subtract(self.data.shape, 0.5)), axis=-1)
        return indices.T, seen

    def at(self, indices: Array) -> Array:
        """Linearly interpolated values."""
        return np.asarray(ndimage.map_coordinates(self.data, indices, order=1, mode="nearest"))


def find_in_head(scan: Scan, turns: list[FloatArray]) -> Pose:
    """Search the whole image, at each turn and in each known contrast."""
    coarse, (points, parts) = scan.blurred(_HEAD_LEVEL[0]), landmarks(*_HEAD_LEVEL)
    points, parts = points[:600, :3], parts[:600]
    bases = [
        np.linalg.qr(np.column_stack([np.ones(len(parts)), parts @ each]))[0] for each in _CONTRASTS
    ]
    centres, starts = _possible_centres(scan), []
    # With the head known to be upright, there is time to try it nodding too.
    for turn, nod in itertools.product(turns, (0, -0.35, 0.35) if len(turns) == 1 else (0,)):
        linear = _TYPICAL_SIZE * turn @ euler2mat(x=nod)
        offsets = np.linalg.solve(scan.affine[:3, :3], linear @ points.T)
        indices = np.rint(centres.T[:, :, None] + offsets[:, None]).astype(np.intp)
        values = coarse.data.take(
            np.ravel_multi_index(tuple(indices), scan.data.shape, mode="clip")
        )
        values -= values.mean(axis=1, keepdims=True)
        for patterns, basis in zip(_CONTRASTS, bases, strict=True):
            scores = np.square(values @ basis).sum(axis=1) / (np.square(values).sum(axis=1) + 1e-30)
            for best in np.argsort(-scores)[:2]:
                centre = apply_affine(scan.affine, centres[best])
                starts.append(Pose(scores[best], np.column_stack([linear, centre]), patterns))
    rough = [
        refine(pose, coarse, _HEAD_LEVEL, 10)
        for pose in _best(starts, _FINALISTS * (1 if len(turns) == 1 else 4))
    ]
    return _finish(_best(rough, 1 if len(turns) == 1 else 6), scan, n_steps=8)


def find_in_stripped(scan: Scan) -> Pose | None:
    """Start from the centre and size of all that is not 0, whichever way up it is."""
    inside = apply_affine(scan.affine, np.argwhere(scan.data != 0))
    if len(inside) < 1000 or np.linalg.cond(np.cov(inside.T)) > 25:
        return None
    coarse, (points, parts) = scan.blurred(_OUTLINE_LEVEL[0]), landmarks(*_OUTLINE_LEVEL)
    brain = points[parts[:, :4].sum(axis=1) > 0.5, :3]
    size = (np.linalg.det(np.cov(inside.T)) / np.linalg.det(np.cov(brain.T))) ** (1 / 6)
    centre = inside.mean(axis=0)
    starts = [Pose(0, np.column_stack([size * turn, centre]), _ANY_CONTRAST) for turn in ANY_WAY_UP]
    starts = [refine(pose, coarse, _OUTLINE_LEVEL, 0) for pose in starts]
    rough = [refine(pose, coarse, _OUTLINE_LEVEL, 4) for pose in _best(starts, 4)]
    return _finish(_best(rough, 1), scan, n_steps=3)


def _possible_centres(scan: Scan) -> FloatArray:
    """Indices on a grid. A brain's centre cannot lie at the image's edge."""
    axes = []
    for length, mm in zip(
        scan.data.shape, np.linalg.norm(scan.affine[:3, :3], axis=0), strict=True
    ):
        margin = min(45 / mm, length / 2)
        axes.append(
            np.linspace(
                margin, length - margin, int((length - 2 * margin) * mm / _SEARCH_STEP_MM) + 2
            )
        )
    return np.array(list(itertools.product(*axes)))


def _best(poses: list[Pose], count: int) -> list[Pose]:
    return sorted(poses, key=lambda pose: -pose.score)[:count]


def _finish(poses: list[Pose], scan: Scan, n_steps: int) -> Pose:
    fine = scan.blurred(_BRAIN_LEVEL[0] / 2)
    poses = [pose._replace(patterns=_ANY_CONTRAST) for pose in poses]
    return _best([refine(pose, fine, _BRAIN_LEVEL, n_steps) for pose in poses], 1)[0]


def refine(pose: Pose, scan: Scan, level: tuple[float, int, float], n_steps: int) -> Pose:
    """Gauss-Newton steps, with the patterns' brightness and a linear shading projected out."""
    matrix = pose.matrix
    points, parts = landmarks(*level)
    to_gradient = np.linalg.inv(scan.affine[:3, :3])
    for step in range(n_steps + 1):
        indices, seen = scan.indices(points @ matrix.T)
        if seen.mean() < 0.5:
            return pose._replace(score=0.0)
        indices, where = indices[:, seen], points[seen]
        values = scan.at(indices).astype(float)
        # Shading may explain the scan, but earns the pose nothing.
        shading = np.linalg.qr(where)[0]
        basis = np.linalg.qr(np.column_stack([shading, parts[seen] @ pose.patterns]))[0]
        flat, residual = (values - each @ (each.T @ values) for each in (shading, basis))
        variance = flat @ flat + 1e-9 * (values @ values) + 1e-30
        unexplained = min(residual @ residual / variance, 1) if flat.any() else 1
        if step == n_steps:
            break
        gradient = (
            np.transpose([scan.at(indices + 0.5 * axis[:, None]) - values for axis in np.eye(3)])
            * 2
            @ to_gradient
        )
        jacobian = (gradient[:, :, None] * where[:, None]).reshape(len(values), 12)
        # The score ignores the scan's contrast, so a step gains nothing by lowering that.
        jacobian -= np.outer(flat, flat @ jacobian / variance)
        jacobian -= basis @ (basis.T @ jacobian)
        left, sizes, right = np.linalg.svd(matrix[:, :3])
        strain = np.column_stack([matrix[:, :3] - sizes.mean() * left @ right, np.zeros(3)]).ravel()
        stiffness = _STIFFNESS * np.tile([1, 1, 1, 0], 3) / sizes.mean() ** 2
        curvature = jacobian.T @ jacobian / variance + np.diag(stiffness + 1e-9)
        change = np.linalg.solve(curvature, jacobian.T @ residual / variance + stiffness * strain)
        matrix = matrix - 1.5 * change.reshape(3, 4)
    return Pose(float(1 - unexplained), matrix, pose.patterns)


def anatomy_score(pose: Pose, scan: Scan) -> float:
    """The share of the variance in the brain that the tissues explain, and depth does not.

    Any bright ball fits the atlas's outline. Only a brain has its ventricles and its white matter.
    """
    points, parts = landmarks(*_BRAIN_LEVEL)
    atlas = load_atlas()
    depth = atlas.depth[
        *np.rint(apply_affine(np.linalg.inv(atlas.affine), points[:, :3])).astype(int).T
    ]
    indices, seen = scan.indices(points @ pose.matrix.T)
    kept = seen & (depth > 6)
    if kept.sum() < len(kept) / 4:
        return 0.0
    values, where = scan.blurred(_BRAIN_LEVEL[0] / 2).at(indices[:, kept]), points[kept]
    smooth = np.column_stack([polynomials(where), np.vander(depth[kept] / 40, 5)])
    designs = smooth, np.column_stack([smooth, parts[kept, :4]])
    without, with_tissues = (
        np.square(values - each @ np.linalg.lstsq(each, values)[0]).sum() for each in designs
    )
    return (
        float(1 - (with_tissues + 1e-30) / (without + 1e-30))
        if without > 1e-9 * np.square(values).sum()
        else 0.0
    )


def depths(pose: Pose, scan: Scan) -> SiteArray:
    """Of each of the scan's voxels below the brain's surface, as the pose places the atlas."""
    atlas = load_atlas()
    to_atlas = np.linalg.solve(np.vstack([pose.matrix, [0, 0, 0, 1]]) @ atlas.affine, scan.affine)
    depth = ndimage.affine_transform(
        atlas.depth, to_atlas, output_shape=scan.data.shape, order=0, cval=-99
    )
    return np.asarray(depth)


def is_stripped(pose: Pose, scan: Scan) -> bool:
    """Whether nearly all that is not 0 lies in the brain, or close to it."""
    return bool(np.mean(depths(pose, scan)[scan.data > 0] < -_STRAY_MM) < _STRAY_SHARE)


def polynomials(points: Array) -> Array:
    """The terms up to degree 2 of rows of (x, y, z, 1), for a smooth shading."""
    scaled = points / [80, 80, 80, 1]
    return np.transpose(
        [
            scaled[:, a] * scaled[:, b]
            for a, b in itertools.combinations_with_replacement(range(4), 2)
        ]
    )
