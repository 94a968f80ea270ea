"""Turns a fit's arrays, which hold only the fitted voxels, into images and statistics."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, LabelArray, SiteArray
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.results.bias_correction import Slab, corrected_slabs
from napari_ihmrf.results.fit import Fit
from napari_ihmrf.table import Segment, tabulate


class Edits(NamedTuple):
    """How an edited result differs from its fit."""

    labels: LabelArray
    names: dict[int, str]
    """Of every segment, by rising label."""
    merges: LabelArray
    """For each label of the fit, the label that it has now."""


class LabelledVoxels:
    """A fit with any edits applied. An edited voxel belongs wholly to its new segment."""

    def __init__(self, subject: Subject, fit: Fit, edits: Edits | None) -> None:
        self._subject, self._fit, self._is_edited = subject, fit, edits is not None
        self.labels = edits.labels if edits else fit.lattice.to_image(fit.labels)
        """On the image's grid."""
        self.merges = edits.merges if edits else np.arange(256, dtype=np.uint8)
        """As in `Edits`."""
        self.numbers = list(edits.names if edits else range(1, len(fit.volumes) + 1))
        """Each segment's label."""

    def measure(self) -> list[Segment]:
        """Each segment's volume and bias-corrected intensities, under a neutral name."""
        volumes = self._fit.volumes
        parts: Iterable[tuple[Array, list[Array]]] = (
            (slab.take(self.labels), slab.corrected) for slab in self._slabs()
        )
        if self._is_edited:
            outside = np.nonzero((self.labels > 0) & ~self._fitted_mask())
            labels = self.labels[outside]
            volumes = self._with_edits(self._fit.fractions()).sum(axis=1, dtype=float)
            volumes += np.bincount(labels, minlength=256)[self.numbers]
            values = [channel[outside] for channel in self._subject.channels]
            parts = itertools.chain(parts, [(labels, values)])
        return tabulate(parts, self.numbers, volumes * self._subject.grid.voxel_ml)

    def to_images(self, fitted: SiteArray) -> SiteArray:
        """The fit's probabilities or fractions, as an image for each of the present segments."""
        images = np.empty((len(self.numbers), *self.labels.shape[::-1]), np.float32)
        images = images.transpose(0, *range(self.labels.ndim, 0, -1))
        painted_outside = self.labels * ~self._fitted_mask() if self._is_edited else None
        for image, label, row in zip(images, self.numbers, self._with_edits(fitted), strict=True):
            image[...] = self._fit.lattice.to_image(row)
            if painted_outside is not None:
                image += painted_outside == label
        return images

    def uncertainty(self) -> SiteArray:
        """An image of the probability that each label is wrong."""
        probabilities = self._with_edits(self._fit.probabilities())
        wrong = (1 - probabilities.max(axis=0)) * probabilities.any(axis=0)
        return self._fit.lattice.to_image(wrong)

    def filled(self, outside: list[Array], inside: Callable[[Slab], Iterable[Array]]) -> SiteArray:
        """Copies of the images `outside`, with the values `inside` at the fitted voxels.

        Several images are stacked along a first axis.
        """
        images = [np.array(each, np.float32, order="F") for each in outside]
        for slab in self._slabs():
            for image, values in zip(images, inside(slab), strict=True):
                slab.put(image, values)
        return images[0] if len(images) == 1 else np.stack(images)

    def sampled(self, rows: Callable[[Slab], Iterable[Array]], at_most: int) -> Array:
        """Some rows of values, at evenly spread voxels of the fitted mask."""
        step, start, parts = int(np.count_nonzero(self._fit.labels)) // at_most + 1, 0, []
        for slab in self._slabs():
            parts.append([row[start::step].copy() for row in rows(slab)])
            start = (start - len(slab.corrected[0])) % step
        return np.hstack(parts)

    def _fitted_mask(self) -> BoolArray:
        """The voxels that the fit labelled, whatever has been painted since."""
        fit = self._fit
        return fit.lattice.to_image(fit.labels > 0) if self._is_edited else self.labels > 0

    def _slabs(self) -> Iterator[Slab]:
        return corrected_slabs(self._fit, self._fitted_mask(), self._subject.channels)

    def _with_edits(self, fitted: SiteArray) -> SiteArray:
        """The fit's probabilities or fractions, for the present segments, and 0 off its mask."""
        fit, edited = self._fit, fitted
        if self._is_edited:
            edited = np.zeros((len(self.numbers), len(fit.lattice)), np.float32)
            for label, row in enumerate(fitted, 1):
                edited[self.numbers.index(self.merges[label])] += row
            labels = fit.lattice.to_sites(self.labels)
            changed = np.flatnonzero(labels != self.merges[fit.labels])
            edited[:, changed] = labels[changed] == np.array(self.numbers)[:, None]
        edited[:, fit.labels == 0] = 0
        return edited
