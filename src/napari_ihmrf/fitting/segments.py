"""Turns a model's posterior into labelled segments, on an image or on any graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from napari_ihmrf.arrays import FloatArray, IntArray, LabelArray, SiteArray
from napari_ihmrf.model.kernels.compiled import kernel
from napari_ihmrf.model.mean_field import Marginals
from napari_ihmrf.model.observations import Observations
from napari_ihmrf.model.posterior import Posterior
from napari_ihmrf.results.fit import Fit, Parameters


@dataclass(frozen=True, eq=False)
class LabelledMarginals:
    """A model's marginals, with the segments in the order of their labels, at each voxel."""

    marginals: Marginals
    label_of_segment: LabelArray
    """From 1, or 0 for a segment that is left out. The others then share its probability."""
    site_of_voxel: IntArray | None = None
    """If the model's sites are superpixels."""

    def probabilities(self) -> SiteArray:
        """One row for each label."""
        return self._by_label(self.marginals.probabilities())

    def fractions(self) -> SiteArray:
        """One row for each label."""
        return self._by_label(self.marginals.fractions())

    def volumes(self) -> FloatArray:
        """The sum of each label's fractions."""
        if self.label_of_segment.all() and self.site_of_voxel is None:
            return self.marginals.volumes[np.argsort(self.label_of_segment)]
        return np.asarray(self.fractions().sum(axis=1, dtype=float))

    def _by_label(self, by_segment: SiteArray) -> SiteArray:
        n_left_out = np.count_nonzero(self.label_of_segment == 0)
        rows = by_segment[np.argsort(self.label_of_segment)[n_left_out:]]
        rows /= rows.sum(axis=0)
        return rows if self.site_of_voxel is None else rows.take(self.site_of_voxel, axis=1)


def label_by_brightness(
    marginals: Marginals,
    brightness: SiteArray,
    site_of_voxel: IntArray | None = None,
    *,
    n_named: int = 0,
) -> tuple[LabelArray, LabelledMarginals]:
    """Number the segments by the mean brightness of their voxels, and give each voxel's label.

    The first `n_named` segments keep their order, and come before the others. A segment that has no
    voxel is left out.
    """
    segments = marginals.segments if site_of_voxel is None else marginals.segments[site_of_voxel]
    counts, sums = _totals(segments, brightness, len(marginals.volumes))
    means = np.where(np.arange(len(counts)) < n_named, -np.inf, sums / np.maximum(counts, 1))
    order = np.argsort(np.where(counts > 0, means, np.inf), kind="stable")
    label_of_segment = (np.argsort(order) + 1).astype(np.uint8) * (counts > 0)
    labels = _look_up(label_of_segment, segments)
    return labels, LabelledMarginals(marginals, label_of_segment, site_of_voxel)


def named_first(fit: Fit, names: Mapping[int, str]) -> Fit:
    """Name some labels, and renumber them to come first, in the order of `names`."""
    others = [label for label in range(1, len(fit.volumes) + 1) if label not in names]
    order = np.array([*names, *others]) - 1
    new_labels = np.append(0, np.argsort(order) + 1).astype(np.uint8)
    return replace(
        fit,
        labels=_look_up(new_labels, fit.labels),
        volumes=fit.volumes[order],
        probabilities=partial(_reordered, fit.probabilities, order),
        fractions=partial(_reordered, fit.fractions, order),
        parameters=fit.parameters.relabelled(new_labels),
        names=dict(enumerate(names.values(), 1)),
    )


def _reordered(rows: Callable[[], SiteArray], order: IntArray) -> SiteArray:
    return rows()[order]


def class_parameters(
    posterior: Posterior,
    observations: Observations,
    label_of_segment: LabelArray,
    volumes: FloatArray,
) -> Parameters:
    """The classes of the labelled segments, which have these volumes, in the input's units."""
    segments, scale = posterior.segment_of_class, observations.scale
    # Each segment's share of the mask is known exactly, and is divided as its classes' sizes are.
    shares = np.append(0, volumes / volumes.sum())[label_of_segment[segments]]
    sizes = posterior.class_sizes + 1e-9
    share_per_site = shares / np.bincount(segments, sizes)[segments]
    return Parameters(
        segments,
        posterior.classes.mean * scale + observations.centre,
        posterior.classes.covariance * np.outer(scale, scale),
        sizes * share_per_site,
        posterior.pure_sizes * share_per_site,
        observations.channels,
        posterior.beta,
    ).relabelled(label_of_segment)


@kernel
def _look_up(table: LabelArray, indices: LabelArray) -> LabelArray:
    """table[indices], for which NumPy would first widen the indices eightfold."""
    found = np.empty(len(indices), np.uint8)
    for i in range(len(indices)):
        found[i] = table[indices[i]]
    return found


@kernel
def _totals(
    segments: LabelArray, values: SiteArray, n_segments: int
) -> tuple[FloatArray, FloatArray]:
    counts, sums = np.zeros(n_segments), np.zeros(n_segments)
    for i in range(len(segments)):
        counts[segments[i]] += 1
        sums[segments[i]] += values[i]
    return counts, sums
