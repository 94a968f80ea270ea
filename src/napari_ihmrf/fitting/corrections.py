"""Carries a few known labels to the voxels round them that were mislabelled in the same way.

Where strokes have changed the label m to l, their values become a further Gaussian class of the
segment l. Each voxel of m nearby then has the log odds

    log p(y | strokes) - log p(y | m) + A (1 - d / R)

of joining l, where d is its distance from the strokes and the reach R grows with their volume. The
MRF decides under these odds, with the known labels held. All this needs only the scan and its
labels, so it works alike after any model, and on a result that was read from its files.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from napari_ihmrf.arrays import Array, BoolArray, FloatArray, LabelArray, SiteArray, bounding_box
from napari_ihmrf.model.hyperparameters import NEIGHBOUR_NATS
from napari_ihmrf.model.kernels.executor import SERIAL
from napari_ihmrf.model.label_update import Gaussians, label_prior
from napari_ihmrf.model.mean_field import MeanField, pack_log_weights
from napari_ihmrf.model.partial_volume import make_states
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.progress import checkpoint

OUTSIDE = -1
"""Among known labels, a voxel that is to leave the mask. 0 is a voxel whose label is not known."""

# A, the log odds beside a stroke.
_PRIOR_NATS = 2.0
# The most that a voxel's likelihood can add to the log odds. So nothing changes beyond 5 R.
_MOST_LIKELIHOOD_NATS = 8.0
# R is the radius of a ball with the strokes' volume, within these limits in voxels. It is short,
# since only distance stops a correction where wrong and right voxels have like intensities.
_REACH_VOXELS = 2.0, 6.0
# A voxel this many SD from the strokes' values is no part of the same error.
_UNLIKE_SD = 3.5
# Strokes in touching cubes of this many voxels a side correct one error.
_GROUP_VOXELS = 8
_SAMPLE_VOXELS = 200_000
_SWEEPS = 6
_NEVER = np.float32(-1e3)
_MAD_TO_SD = 1.4826


class _Gaussian(NamedTuple):
    """With independent channels, since a stroke has too few voxels for a covariance."""

    centre: FloatArray
    sd: FloatArray

    @classmethod
    def of(cls, values: Array, least_sd: FloatArray) -> Self:
        """By the median and the MAD, so that a slip of the brush does no harm."""
        rows = [row[np.isfinite(row)] for row in values]
        centre = np.array([np.median(row) if len(row) else np.nan for row in rows])
        spread = [np.median(abs(r - c)) if len(r) else 0 for r, c in zip(rows, centre, strict=True)]
        return cls(centre, np.maximum(_MAD_TO_SD * np.array(spread), least_sd))

    def squared_scores(self, values: Array) -> Array:
        """It is NaN where a channel does not reach."""
        return np.square((values - self.centre[:, None]) / self.sd[:, None])

    def log_density(self, values: Array) -> Array:
        """Up to a constant, in the channels that reach each voxel."""
        terms = self.squared_scores(values) / 2 + np.log(self.sd[:, None])
        return np.asarray(-np.nansum(terms, axis=0))


def carry_corrections(
    channels: Sequence[Array],
    spacing: tuple[float, ...],
    labels: LabelArray,
    known: Array,
    mask: BoolArray | None = None,
) -> LabelArray:
    """New labels that agree with those that are `known`, and otherwise fill just the `mask`."""
    scan = _Scan.of(channels, spacing, labels)
    new = labels.copy(order="F")
    if mask is not None:
        new *= mask
        _label_added(scan, new, mask & (labels == 0) & np.isfinite(channels[0]))
    before, box = new.copy(order="F"), bounding_box(known)
    np.copyto(new[box], np.maximum(known[box], 0), casting="unsafe", where=known[box] != 0)
    strokes = np.transpose(np.nonzero(new[box] != before[box])) + [part.start for part in box]
    for group in _groups(strokes):
        checkpoint()
        _carry(scan, before, new, known, mask, group)
    return new


class _Scan(NamedTuple):
    """The values, and a Gaussian for each label that there is, 0 included."""

    channels: Sequence[Array]
    spacing: tuple[float, ...]
    classes: dict[int, _Gaussian]
    least_sd: FloatArray
    """The narrowest segment's, which stands for the noise."""

    @classmethod
    def of(cls, channels: Sequence[Array], spacing: tuple[float, ...], labels: LabelArray) -> Self:
        step = int(np.ceil((labels.size / _SAMPLE_VOXELS) ** (1 / labels.ndim)))
        sample = (slice(None, None, step),) * labels.ndim
        values, sampled = np.array([c[sample].ravel() for c in channels], float), labels[sample]
        # An image without noise must not give a Gaussian of no width.
        floor = np.array([1e-2 * (row[np.isfinite(row)].std() or 1) for row in values])
        classes = {
            int(label): _Gaussian.of(values[:, sampled.ravel() == label], floor)
            for label in np.unique(sampled)
        }
        widths = [each.sd for label, each in classes.items() if label] or [floor]
        return cls(channels, spacing, classes, np.min(widths, axis=0))

    def values(self, box: tuple[slice, ...], where: BoolArray) -> Array:
        return np.array([channel[box][where] for channel in self.channels], np.float32)


def _groups(strokes: Array) -> Iterator[Array]:
    """Split the rows of voxel indices by the error that they correct."""
    if not len(strokes):
        return
    cubes = tuple((strokes // _GROUP_VOXELS).T)
    occupied = np.zeros([axis.max() + 1 for axis in cubes], np.bool_)
    occupied[cubes] = True
    group_of_cube, count = _pieces(occupied)
    for number in range(1, count + 1):
        yield strokes[group_of_cube[cubes] == number]


def _carry(
    scan: _Scan,
    before: LabelArray,
    new: LabelArray,
    known: Array,
    mask: BoolArray | None,
    strokes: Array,
) -> None:
    """Change `new` round one group of strokes."""
    reach = _reach_mm(len(strokes), scan.spacing)
    farthest = reach * (1 + _MOST_LIKELIHOOD_NATS / _PRIOR_NATS)
    margin = np.ceil(farthest / np.array(scan.spacing)).astype(int)
    corner = np.maximum(strokes.min(axis=0) - margin, 0)
    box = tuple(map(slice, corner, strokes.max(axis=0) + margin + 1))
    old, labels = before[box], new[box]
    is_stroke = np.zeros(old.shape, np.bool_)
    is_stroke[tuple((strokes - corner).T)] = True
    distance = ndimage.distance_transform_edt(~is_stroke, scan.spacing)
    is_free = (distance < farthest) & (known[box] == 0) & (labels == old)
    is_free &= np.isfinite(scan.channels[0][box]) & (True if mask is None else mask[box])

    numbers = np.unique(labels)
    log_weights = np.where(np.equal.outer(numbers, labels), np.float32(0), _NEVER)
    for wrong in np.unique(old[is_stroke]).tolist():
        free, corrected = is_free & (old == wrong), is_stroke & (old == wrong)
        values, densities = scan.values(box, free), {}
        for right in np.unique(labels[corrected]).tolist():
            painted = _Gaussian.of(scan.values(box, corrected & (labels == right)), scan.least_sd)
            is_unlike = (painted.squared_scores(values) > _UNLIKE_SD**2).any(axis=0)
            densities[right] = np.where(is_unlike, -np.inf, painted.log_density(values))
        best = np.max(list(densities.values()), axis=0)
        # A segment that is too small to be in the sample has no class, and its values say nothing.
        own = scan.classes[wrong].log_density(values) if wrong in scan.classes else best
        stay = np.maximum(np.maximum(own, best - _MOST_LIKELIHOOD_NATS), _NEVER)
        prior = _PRIOR_NATS * (1 - distance[free] / reach)
        for right, density in densities.items():
            odds = np.maximum(density - stay + prior, _NEVER)
            log_weights[np.searchsorted(numbers, right)][free] = odds

    chosen = numbers[_most_probable(log_weights, scan.spacing)]
    # Voxels that merely look alike, across a gap, are not the same error.
    pieces, _ = _pieces((chosen != labels) | is_stroke)
    np.copyto(labels, chosen, where=np.isin(pieces, np.unique(pieces[is_stroke])))


def _label_added(scan: _Scan, new: LabelArray, added: BoolArray) -> None:
    """Label the voxels that a mask has gained, by the segments' classes and the MRF."""
    numbers = np.array([label for label in scan.classes if label], np.uint8)
    if not (added.any() and len(numbers)):
        return
    box = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in bounding_box(added))
    labels, free = new[box], added[box]
    log_weights = np.where(np.equal.outer(numbers, labels), np.float32(0), _NEVER)
    values = scan.values(box, free)
    log_weights[:, free] = [scan.classes[label].log_density(values) for label in numbers.tolist()]
    chosen = _most_probable(log_weights, scan.spacing, free | np.isin(labels, numbers))
    labels[free] = numbers[chosen[free]]


def _reach_mm(n_voxels: int, spacing: tuple[float, ...]) -> float:
    radius = (n_voxels / (np.pi if len(spacing) == 2 else 4 / 3 * np.pi)) ** (1 / len(spacing))
    side = np.prod(spacing) ** (1 / len(spacing))
    return float(np.clip(radius, *_REACH_VOXELS) * side)


def _pieces(mask: BoolArray) -> tuple[Array, int]:
    pieces, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return pieces, count


def _most_probable(
    log_weights: SiteArray, spacing: tuple[float, ...], inside: BoolArray | None = None
) -> LabelArray:
    """The best row at each voxel under the MRF. The weights already hold the likelihood."""
    n_rows, shape = len(log_weights), log_weights.shape[1:]
    lattice = Lattice(np.ones(shape, np.bool_) if inside is None else inside, spacing, None)
    local = pack_log_weights(np.array([lattice.to_sites(row) for row in log_weights]))
    unit = np.ones((n_rows, 1, 1))
    flat = Gaussians(np.zeros((n_rows, 1)), unit, unit, np.zeros(n_rows), -1.0)
    beta = NEIGHBOUR_NATS / (lattice.degree or 1)
    prior = label_prior(make_states(n_rows), np.zeros(n_rows), beta)
    mean_field = MeanField(lattice, np.zeros((1, len(lattice)), np.float32), n_rows)
    for sweep in range(_SWEEPS):
        mean_field.sweep(flat, prior if sweep else prior._replace(beta=0.0), SERIAL, local)
    return lattice.to_image(mean_field.marginals(flat, prior, SERIAL, local).segments)
