"""The result of a segmentation."""

import copy
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Self

import numpy as np

from napari_ihmrf.anatomy.naming import tissue_names
from napari_ihmrf.arrays import Array, FloatArray, LabelArray, SiteArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.fitting import Fitter
from napari_ihmrf.io.load import PathLike
from napari_ihmrf.model.fit import Parameters, number_rows
from napari_ihmrf.preprocess.read import Inputs
from napari_ihmrf.progress import Progress, ProgressCallback
from napari_ihmrf.results.files import save_result
from napari_ihmrf.results.quality import Quality, assess
from napari_ihmrf.settings import Extra, Settings
from napari_ihmrf.table import Segment, count_in_words, neutral_name, tabulate, totals_ml
from napari_ihmrf.voxels import Slab


class Segmentation:
    """Labels, and all that the model knows about them. Most of that is made on first use."""

    labels: LabelArray
    """0 outside the mask, and 1 to `n_segments` by rising mean of the first channel."""
    parameters: Parameters
    """The fitted classes, and β."""
    evidence: dict[int, float]
    """For each count tried, the log evidence in nats relative to the best. Only 'tissue' has it."""
    trace: list[float]
    """The free energy a voxel at each sweep."""
    converged: bool
    is_edited: bool = False
    """Whether it came from `painted` or `merged`, after which labels may have gaps."""

    def __init__(
        self, inputs: Inputs, settings: Settings, fitter: Fitter, progress: ProgressCallback | None
    ) -> None:
        """Run the fit. Users call `segment_volume` instead."""
        self.inputs, self.settings, self._fitter = inputs, settings, fitter
        self._fit = fit = fitter.fit(settings.n_segments, progress)
        self._voxels, self._lattice = fitter.voxels, fitter.voxels.image.graph
        rows = self._voxels.spread(fit.field.rows)
        # A count that the user has fixed is kept, even if a segment ends with no voxel.
        self._label_of_row, self._site_labels = number_rows(
            rows, self._voxels.values[0], fit.field.n_rows, keep_empty=bool(settings.n_segments)
        )
        self._numbers = list(range(1, self._label_of_row.max() + 1))
        self.labels = self._lattice.to_image(self._site_labels)
        self.parameters = fitter.parameters(fit, self._label_of_row)
        self.evidence, self.trace, self.converged = dict(fit.evidence), fit.trace, fit.converged
        if progress:
            progress(Progress("Done", 1.0, self.n_segments, lambda: self.labels))

    def __repr__(self) -> str:
        return f"<Segmentation of shape {self.labels.shape}: {count_in_words(self.n_segments)}>"

    @property
    def n_segments(self) -> int:
        """How many segments there are."""
        return len(self._numbers)

    @property
    def affine(self) -> FloatArray:
        """From the indices of `labels` to RAS millimetres."""
        return self.inputs.grid.affine

    @cached_property
    def names(self) -> list[str]:
        """One for each segment: CSF, GM or WM where the anatomy shows it, or "segment 1", ..."""
        tissues = {}
        if not self.inputs.is_whole_head:
            # From the fit's own labels, since the user may have changed the array.
            labels = self._lattice.to_image(self._site_labels)[self._lattice.bounds]
            tissues = tissue_names(labels, self.affine, self.n_segments)
        return [tissues.get(label, neutral_name(label)) for label in self._numbers]

    @cached_property
    def probabilities(self) -> SiteArray:
        """For each segment, the posterior probability that it fills most of each voxel."""
        return self._to_images(self._fit.field.probabilities())

    @cached_property
    def fractions(self) -> SiteArray:
        """For each segment, the expected share of each voxel that it fills."""
        return self._to_images(self._fit.field.fractions())

    @cached_property
    def uncertainty(self) -> SiteArray:
        """The posterior probability that each voxel's label is wrong."""
        beliefs = self._at_sites(self._fit.field.probabilities())
        return self._lattice.to_image((1 - beliefs.max(axis=0)) * beliefs.any(axis=0))

    @cached_property
    def bias_field(self) -> SiteArray:
        """1 outside the mask, and throughout if none was found. Channels lie along a first axis."""
        ones = np.ones(self.labels.shape, np.float32)
        return self._filled([ones] * len(self.inputs.channels), attrgetter("fields"))

    @cached_property
    def corrected(self) -> SiteArray:
        """The image without its bias field, shaped like `bias_field`."""
        return self._filled(self.inputs.channels, attrgetter("corrected"))

    @property
    def table(self) -> list[Segment]:
        """One row for each segment."""
        return [
            row._replace(name=name) for row, name in zip(self._measured, self.names, strict=True)
        ]

    @property
    def totals_ml(self) -> dict[str, float]:
        """The volume of all segments and, if the tissues are named, of the brain: GM and WM."""
        return totals_ml(self.table)

    @property
    def quality(self) -> Quality:
        """Figures that single out a poor scan or a doubtful count."""
        return assess(self._fit, self._voxels.bias, self.table)

    def with_n_segments(
        self, n_segments: int, progress: ProgressCallback | None = None
    ) -> "Segmentation":
        """The result for another count. 'tissue' reuses its bias field and its search."""
        most = self.settings.max_segments
        settings = replace(
            self.settings, n_segments=n_segments, max_segments=most and max(most, n_segments)
        )
        return Segmentation(self.inputs, settings, self._fitter, progress)

    def sample(self, at_most: int) -> tuple[LabelArray, Array]:
        """Evenly spread voxels' labels, and their corrected values in the first channel used."""
        every, image = slice(None, None, len(self._lattice) // at_most + 1), self._voxels.image
        values = self._voxels.values[0, every] * image.scale[0] + image.centre[0]
        return self._lattice.to_sites(self.labels)[every], values

    def painted(self, labels: Array) -> Self:
        """A copy with other labels. A voxel that has changed belongs wholly to its new segment."""
        if (
            labels.shape != self.labels.shape
            or labels.dtype.kind not in "ui"
            or not 0 <= labels.min() <= labels.max() <= 255
        ):
            raise InputError(
                f"The labels must be whole numbers from 0 to 255, of shape {self.labels.shape}."
            )
        labels = labels.astype(np.uint8, order="F")
        used = np.unique(labels.T[(labels != self.labels).T]).tolist()
        return self._edited(labels, sorted({*self._numbers, *used} - {0})) if used else self

    def merged(self, labels: Sequence[int]) -> Self:
        """A copy in which these segments are one, under the first's label."""
        if not labels or not set(labels) <= set(self._numbers):
            raise InputError(f"The labels to merge must be among {self._numbers}, not {labels}.")
        relabel = np.arange(256, dtype=np.uint8)
        relabel[list(labels)] = labels[0]
        edited = self._edited(relabel[self.labels], sorted(set(relabel[self._numbers].tolist())))
        edited._label_of_row, edited._site_labels = (
            relabel[self._label_of_row],
            relabel[self._site_labels],
        )
        if len(set(labels)) > 1:
            # Two tissues together are neither.
            index = edited._numbers.index(labels[0])
            edited.names[index] = " + ".join(
                self.names[self._numbers.index(label)] for label in labels
            )
        edited.parameters = self._fitter.parameters(self._fit, edited._label_of_row)
        return edited

    def save(
        self, folder: PathLike, *, extras: Collection[Extra] = (), overwrite: bool = False
    ) -> list[Path]:
        """Write the labels, the table and the record of the run, and return their paths.

        Args:
            folder: Is made if need be.
            extras: Further outputs, from `napari_ihmrf.settings.EXTRAS`.
            overwrite: Whether to replace earlier outputs. An input is never replaced.
        """
        return save_result(self, Path(folder).expanduser(), extras, overwrite=overwrite)

    def _edited(self, labels: LabelArray, numbers: list[int]) -> Self:
        edited, names = copy.copy(self), dict(zip(self._numbers, self.names, strict=True))
        for cached in "probabilities", "fractions", "uncertainty", "_measured":
            vars(edited).pop(cached, None)
        edited.labels, edited._numbers, edited.is_edited = labels, numbers, True
        edited.names = [names.get(label, neutral_name(label)) for label in numbers]
        return edited

    @cached_property
    def _measured(self) -> list[Segment]:
        lattice, channels = self._lattice, self.inputs.channels
        if self._label_of_row.all() and not self.is_edited and not self._voxels.superpixels:
            voxels = self._fit.field.volumes[np.argsort(self._label_of_row)]
        else:
            voxels = self._at_sites(self._fit.field.fractions()).sum(axis=1, dtype=float)
        box = lattice.crop(self.labels)
        parts: Iterable[tuple[Array, list[Array]]] = (
            (box[slab.part][slab.inside], slab.corrected) for slab in self._voxels.slabs(channels)
        )
        if self.is_edited:
            beyond = np.nonzero((self.labels > 0) & ~self.inputs.mask)
            voxels += np.bincount(self.labels[beyond], minlength=256)[self._numbers]
            parts = itertools.chain(
                parts, [(self.labels[beyond], [each[beyond] for each in channels])]
            )
        return tabulate(parts, self._numbers, voxels * self.inputs.grid.voxel_ml)

    def _filled(self, outside: list[Array], within: Callable[[Slab], list[Array]]) -> SiteArray:
        """An image for each channel, along a first axis if there are several."""
        images = [np.array(each, np.float32, order="F") for each in outside]
        for slab in self._voxels.slabs(self.inputs.channels):
            for image, values in zip(images, within(slab), strict=True):
                self._lattice.crop(image)[slab.part][slab.inside] = values
        return images[0] if len(images) == 1 else np.stack(images)

    def _at_sites(self, of_rows: SiteArray) -> SiteArray:
        """Each segment's belief at each site. What rows with no label hold is shared out."""
        beliefs = np.zeros((self.n_segments, len(self._lattice)), np.float32)
        for row in np.flatnonzero(self._label_of_row):
            beliefs[self._numbers.index(self._label_of_row[row])] += self._voxels.spread(
                of_rows[row]
            )
        beliefs /= beliefs.sum(axis=0)
        if self.is_edited:
            labels = self._lattice.to_sites(self.labels)
            changed = np.flatnonzero(labels != self._site_labels)
            beliefs[:, changed] = labels[changed] == np.array(self._numbers)[:, None]
        return beliefs

    def _to_images(self, of_rows: SiteArray) -> SiteArray:
        images = np.empty((self.n_segments, *self.labels.shape[::-1]), np.float32)
        images = images.transpose(0, *range(self.labels.ndim, 0, -1))
        for image, label, beliefs in zip(
            images, self._numbers, self._at_sites(of_rows), strict=True
        ):
            image[...] = self._lattice.to_image(beliefs)
            if self.is_edited:
                image += (self.labels == label) & ~self.inputs.mask
        return images
