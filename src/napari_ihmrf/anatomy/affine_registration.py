"""Finds a human brain in an image of any contrast, by affine registration of the atlas.

The measure is the mutual information between the atlas's tissues and the image's intensities. Many
positions, sizes and orientations are scored, and the best are refined by Gauss-Newton steps.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.eulerangles import euler2mat

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import Level
from napari_ihmrf.anatomy.brain_score import (
    GROUP_OF_CLASS,
    GROUPS,
    LEAST_IN_VIEW,
    N_GROUPS,
    anatomy_score,
    shrunk_to_anatomy,
    spread_points,
)
from napari_ihmrf.anatomy.fields import transform
from napari_ihmrf.anatomy.thumbnail import SIZES, Thumbnail, make_thumbnail, relative_size
from napari_ihmrf.arrays import Array, BoolArray, FloatArray, IntArray, LabelArray, SiteArray
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.kernels.compiled import inner, kernel
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.progress import report

_N_BINS = 12
# The share of each group that skull stripping removes, and the histogram of what it leaves.
_STRIPPED = (0.0, 0.5, 0.0, 0.0, 1.0, 1.0, 1.0)
_EMPTY = (0.989, *[0.001] * (_N_BINS - 1))
# Takes a flattened 3 × 3 matrix to its symmetric part with no trace: stretch and shear.
_TO_STRAIN = (np.eye(9) + np.eye(9)[np.arange(9).reshape(3, 3).T.ravel()]) / 2
_TO_STRAIN -= np.outer(np.eye(3), np.eye(3)) / 3

# The size of a typical intracranial space against the atlas's, its head's and its brain's.
_TYPICAL_SIZE, _INSIDE_HEAD, _BRAIN_TO_SKULL = 0.93, 0.75, 1.05
_PITCHES = (0.0, -0.4, 0.4)
_SEARCH_STEP_MM, _MOST_CENTRES = 12, 1500
_SETTLED_MM, _MOST_FINAL_ROUNDS = 0.5, 8
# Steps are lengthened on the blurred atlas, to get far, and shortened on the sharper one, where
# they would overshoot to and fro.
_STEP_LENGTH = {"coarse": 1.5, "medium": 0.8}
# With this score, and no more stretch than heads have, a fit ends the search.
_SURELY_A_BRAIN, _MOST_STRETCH = 0.035, 1.3

_UPRIGHT = [euler2mat(x=pitch) for pitch in _PITCHES]
# The atlas is symmetric, so the 24 rotations of a cube also serve a mirrored scan.
_ANY_WAY_UP = [
    rotation
    for order in itertools.permutations(np.eye(3))
    for signs in itertools.product((1, -1), repeat=3)
    if np.linalg.det(rotation := np.array(order) * signs) > 0
]


class AffineFit(NamedTuple):
    """Where the atlas lies in a scan."""

    to_atlas: FloatArray
    """4 × 4, from the scan's millimetres to the atlas's."""
    information: float
    """The mutual information in nats, times the share of the atlas that is in view."""
    anatomy: float = 0.0
    """See `anatomy_score`."""


def find_brain(
    channels: Sequence[Array],
    content: BoolArray,
    affine: FloatArray,
    executor: Executor,
) -> FloatArray | None:
    """The matrix from a 3D image's indices to the atlas's millimetres, if it shows a human brain.

    `content` is all but the padding. The header's orientation is tried first, and then all others.
    """
    best, most = None, hyper.LEAST_BRAIN_SCORE
    # Further channels seldom show a brain that the first two do not.
    for channel in channels[:2]:
        if (thumbnail := make_thumbnail(channel, content, affine)) is None:
            continue
        for rotations in _UPRIGHT, _ANY_WAY_UP:
            fit = _register(thumbnail, rotations, executor)
            if fit and (score := fit.information * fit.anatomy) > most:
                best, most = fit.to_atlas @ affine, score
                if most > _SURELY_A_BRAIN and np.linalg.cond(fit.to_atlas[:3, :3]) < _MOST_STRETCH:
                    return best
    return best


def _register(
    thumbnail: Thumbnail, rotations: list[FloatArray], executor: Executor
) -> AffineFit | None:
    """The best fit, as a whole head or as a stripped brain."""
    from scipy.ndimage import gaussian_filter  # slow to import

    report("Finding the brain", 0.1)
    foreground = np.argwhere(thumbnail.values > 0.1)
    size = relative_size(len(foreground), thumbnail.affine)
    if not SIZES[0] < size < SIZES[1]:
        return None
    sigma = 2.5 * min(size, 1) / voxel_sizes(thumbnail.affine)
    blurred = thumbnail._replace(values=gaussian_filter(thumbnail.values, sigma, truncate=2.5))
    centroid = foreground.mean(axis=0, keepdims=True)
    breadth = 1 if rotations is _UPRIGHT else 5

    def best_of(guesses: list[tuple[float, FloatArray]], *, is_stripped: bool) -> AffineFit:
        fits = [
            _best_centre(blurred, scale * rotation, centres)
            for rotation in rotations
            for scale, centres in guesses
        ]
        for n_kept, image, n_points, stiffness in (
            (3 * len(guesses) * breadth, blurred, 2000, 3.0),
            (len(guesses) * breadth, thumbnail, 3000, 1.0),
        ):
            refine = partial(
                _refine, image, spread_points(n_points), "coarse", stiffness, is_stripped
            )
            fits = executor.map(refine, sorted(fits, key=lambda fit: -fit.information)[:n_kept])
        return _finish(thumbnail, max(fits, key=lambda fit: fit.information), is_stripped)

    # A head is of the usual size and anywhere in view, or else it fills the foreground.
    heads = [(_TYPICAL_SIZE, _possible_centres(thumbnail)), (_INSIDE_HEAD * size, centroid)]
    head, stripped = executor.run(
        partial(best_of, heads, is_stripped=False),
        partial(best_of, [(_BRAIN_TO_SKULL * size, centroid)], is_stripped=True),
    )
    # A stripped brain also fits as a head with a black scalp, but a head never fits as stripped.
    if stripped.anatomy <= 0.6 * head.anatomy:
        return cast(AffineFit, head)
    # Its score is kept, since the best of many sizes would flatter any image.
    shrunk = shrunk_to_anatomy(thumbnail, stripped.to_atlas)
    return cast(AffineFit, stripped._replace(to_atlas=shrunk))


def _possible_centres(thumbnail: Thumbnail) -> FloatArray:
    """Indices on a grid. The centre of a brain cannot lie at the image's edge."""
    shape, sizes = np.array(thumbnail.values.shape), voxel_sizes(thumbnail.affine)
    spans = np.maximum(shape * sizes - 100, 0)
    step = max(_SEARCH_STEP_MM, (spans.prod() / _MOST_CENTRES) ** (1 / 3))
    axes = [
        length / 2 + np.linspace(-0.5, 0.5, int(span / step) + 2) * span / size
        for length, span, size in zip(shape, spans, sizes, strict=True)
    ]
    return np.array(list(itertools.product(*axes)))


def _bins(values: SiteArray) -> LabelArray:
    return np.minimum(values * _N_BINS, _N_BINS - 1).astype(np.uint8)


def _best_centre(thumbnail: Thumbnail, linear: FloatArray, centres: FloatArray) -> AffineFit:
    """Try the atlas, turned and scaled by `linear`, at each of some indices."""
    points, middle = spread_points(700), atlas.intracranial_centre()
    groups = (atlas.class_probabilities("coarse", points) @ GROUPS).argmax(axis=1)
    offsets = (points - middle) @ np.linalg.solve(thumbnail.affine[:3, :3], linear).T
    scores = _mutual_information(
        _bins(thumbnail.values), np.rint(centres).astype(int), np.rint(offsets).astype(int), groups
    )
    centre = apply_affine(thumbnail.affine, np.rint(centres[scores.argmax()]))
    return AffineFit(np.linalg.inv(from_matvec(linear, centre - linear @ middle)), scores.max())


@kernel
def _mutual_information(
    bins: LabelArray, centres: IntArray, offsets: IntArray, groups: IntArray
) -> FloatArray:
    """Between the points' groups and their bins, round each centre. Points out of view add none."""
    nx, ny, nz = bins.shape
    scores, joint = np.zeros(len(centres)), np.empty((_N_BINS + 1, N_GROUPS + 1))
    for c in range(len(centres)):
        # The last row and column hold the margins.
        joint.fill(0.0)
        for i in range(len(offsets)):
            x, y = centres[c, 0] + offsets[i, 0], centres[c, 1] + offsets[i, 1]
            z = centres[c, 2] + offsets[i, 2]
            if 0 <= x < nx and 0 <= y < ny and 0 <= z < nz:
                joint[bins[x, y, z], groups[i]] += 1
        for row in range(_N_BINS):
            for group in range(N_GROUPS):
                joint[row, -1] += joint[row, group]
                joint[-1, group] += joint[row, group]
                joint[-1, -1] += joint[row, group]
        for row in range(_N_BINS):
            for group in range(N_GROUPS):
                count = joint[row, group]
                if count > 0:
                    expected = joint[row, -1] * joint[-1, group] / joint[-1, -1]
                    scores[c] += count * np.log(count / expected) / len(offsets)
    return scores


def _finish(thumbnail: Thumbnail, fit: AffineFit, is_stripped: bool) -> AffineFit:
    """Refine on a sharper atlas until the fit settles, unless it shows no sign of a brain."""
    points = spread_points(8000)
    for _ in range(_MOST_FINAL_ROUNDS):
        before, fit = fit, _refine(thumbnail, points, "medium", 1.0, is_stripped, fit)
        fit = fit._replace(anatomy=anatomy_score(thumbnail, fit.to_atlas))
        steps = transform(fit.to_atlas @ np.linalg.inv(before.to_atlas), points) - points
        is_hopeless = fit.information * fit.anatomy < hyper.LEAST_BRAIN_SCORE / 2
        if is_hopeless or np.linalg.norm(steps, axis=1).mean() < _SETTLED_MM:
            break
    return fit


def _refine(
    thumbnail: Thumbnail,
    points: SiteArray,
    level: Level,
    stiffness: float,
    is_stripped: bool,
    fit: AffineFit,
) -> AffineFit:
    """Alternate between each group's histogram of intensities and the twelve parameters."""
    to_atlas = fit.to_atlas
    values, places, in_view = thumbnail.at(points, to_atlas)
    if in_view.mean() < LEAST_IN_VIEW:
        return AffineFit(to_atlas, 0.0)
    bins = _bins(values)
    overall = np.bincount(bins, minlength=_N_BINS)[:, None] / len(bins) + 1e-6
    histograms = np.tile(overall, N_GROUPS).astype(np.float32)
    maps = atlas.atlas_maps(level)
    for _ in range(8):
        points = transform(to_atlas, places)
        density, weights = _fit_histograms(maps.at(points), bins, overall, histograms, is_stripped)
        forces = maps.weighted_gradient(points, weights)
        to_atlas = (
            _gauss_newton_step(to_atlas, points, forces, stiffness, _STEP_LENGTH[level]) @ to_atlas
        )
    information = np.log(density / overall[bins, 0]).mean() * in_view.mean()
    return AffineFit(to_atlas, float(information))


@kernel
def _fit_histograms(
    maps: SiteArray, bins: LabelArray, overall: FloatArray, histograms: SiteArray, is_stripped: bool
) -> tuple[SiteArray, SiteArray]:
    """Update each group's histogram (columns) in place, by two steps of EM.

    `maps` are the atlas's at each point. It returns the probability of each point's bin, and the
    derivatives of its log in those maps.
    """
    priors = np.full((len(bins), N_GROUPS), np.float32(1e-3))
    for i in range(len(bins)):
        for k in range(len(GROUP_OF_CLASS)):
            priors[i, GROUP_OF_CLASS[k]] += maps[i, k] * np.float32(1 / atlas.FULL)
    for _ in range(2):
        counts, totals = np.zeros((_N_BINS, N_GROUPS)), np.zeros(N_GROUPS)
        for i in range(len(bins)):
            scale = 1 / _density(priors, histograms, i, bins[i])
            for group in range(N_GROUPS):
                share = priors[i, group] * histograms[bins[i], group] * scale
                counts[bins[i], group] += share
                totals[group] += share
        for row in range(_N_BINS):
            for group in range(N_GROUPS):
                found = (counts[row, group] + 3 * overall[row, 0]) / (totals[group] + 3)
                # Otherwise the skull could settle on the outer cortex.
                removed = _STRIPPED[group] * is_stripped
                histograms[row, group] = found + removed * (_EMPTY[row] - found)
    density, slopes = np.empty(len(bins), np.float32), np.zeros_like(maps)
    for i in range(len(bins)):
        density[i] = _density(priors, histograms, i, bins[i])
        scale = np.float32(1 / atlas.FULL) / density[i]
        for k in range(len(GROUP_OF_CLASS)):
            slopes[i, k] = histograms[bins[i], GROUP_OF_CLASS[k]] * scale
    return density, slopes


@inner
def _density(priors: SiteArray, histograms: SiteArray, i: int, row: int) -> np.float32:
    total = np.float32(0)
    for group in range(N_GROUPS):
        total += priors[i, group] * histograms[row, group]
    return total


@kernel
def _jacobian(points: SiteArray, middle: FloatArray, forces: SiteArray) -> SiteArray:
    """For each point, the derivatives in the nine linear parameters and then the three shifts."""
    rows = np.empty((len(points), 12), np.float32)
    for i in range(len(points)):
        for a in range(3):
            rows[i, 9 + a] = forces[i, a]
            for b in range(3):
                rows[i, 3 * a + b] = forces[i, a] * (points[i, b] - middle[b])
    return rows


def _gauss_newton_step(
    to_atlas: FloatArray, points: SiteArray, forces: SiteArray, stiffness: float, length: float
) -> FloatArray:
    """A further transform of the atlas's space. `forces` are the gradients of log p(intensity).

    Rotation and overall size are free. `stiffness` holds back stretch and shear.
    """
    middle = atlas.intracranial_centre()
    jacobian = _jacobian(points, middle, forces)
    curvature = (jacobian.T @ jacobian).astype(float) / len(points) + 1e-6 * np.eye(12)
    gradient = (np.ones(len(points), np.float32) @ jacobian).astype(float) / len(points)
    squares, axes = np.linalg.eigh(to_atlas[:3, :3] @ to_atlas[:3, :3].T)
    strain = axes * (np.log(squares) - np.log(squares).mean()) / 2 @ axes.T
    curvature[:9, :9] += stiffness * _TO_STRAIN
    gradient[:9] -= stiffness * strain.ravel()
    step = length * np.linalg.solve(curvature, gradient)
    linear = step[:9].reshape(3, 3)
    return np.asarray(from_matvec(np.eye(3) + linear, step[9:] - linear @ middle))
