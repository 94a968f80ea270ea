"""The result of a segmentation."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from napari_ihmrf.arrays import FloatArray, LabelArray, SiteArray
from napari_ihmrf.inputs import Inputs
from napari_ihmrf.io.load import PathLike
from napari_ihmrf.model.engine import Engine
from napari_ihmrf.model.fit import Parameters
from napari_ihmrf.progress import Progress, ProgressCallback
from napari_ihmrf.settings import Extra, Settings
from napari_ihmrf.table import Segment, count_in_words, label_statistics, tabulate


class Segmentation:
    """Labels, and all that the model knows about them. The larger arrays are made on first use."""

    labels: LabelArray
    """0 outside the mask, and 1 to `n_segments` by rising mean of the first channel."""
    names: list[str]
    """One for each segment."""
    parameters: Parameters
    """The fitted classes, and β."""
    evidence: dict[int, float]
    """For each count tried, the log evidence in nats relative to the best. Only 'tissue' has it."""
    trace: list[float]
    """The free energy a voxel at each sweep."""
    converged: bool

    def __init__(
        self, inputs: Inputs, settings: Settings, engine: Engine, progress: ProgressCallback | None
    ) -> None:
        """Run the fit. Users call `segment_volume` instead."""
        self.inputs, self.settings, self._engine = inputs, settings, engine
        self._fit = fit = engine.fit(settings.n_segments, progress)
        self._lattice = fit.image.lattice
        rows = fit.field.rows()
        counts, means, _ = label_statistics(rows, fit.values[0], fit.field.n_rows)
        order = np.argsort(means, kind="stable")
        # A count that the user has fixed is kept, even if a segment ends with no voxel.
        self._rows = order if settings.n_segments else order[counts[order] > 0]
        label_of_row = np.zeros(fit.field.n_rows, np.uint8)
        label_of_row[self._rows] = np.arange(1, len(self._rows) + 1)

        self.labels = self._lattice.to_image(label_of_row.take(rows))
        self.names = [f"segment {label}" for label in range(1, len(self._rows) + 1)]
        self.parameters = fit.parameters(label_of_row.astype(np.int64))
        self.evidence, self.trace, self.converged = dict(fit.evidence), fit.trace, fit.converged
        if progress:
            progress(Progress("Done", 1.0, self.n_segments, lambda: self.labels))

    def __repr__(self) -> str:
        return f"<Segmentation of shape {self.labels.shape}: {count_in_words(self.n_segments)}>"

    @property
    def n_segments(self) -> int:
        """How many segments there are."""
        return len(self.names)

    @property
    def affine(self) -> FloatArray:
        """From the indices of `labels` to RAS millimetres."""
        return self.inputs.grid.affine

    @cached_property
    def probabilities(self) -> SiteArray:
        """For each segment, the posterior probability that it fills most of each voxel."""
        return self._to_images([self._fit.field.probabilities(row) for row in self._rows])

    @cached_property
    def fractions(self) -> SiteArray:
        """For each segment, the expected share of each voxel that it fills."""
        return self._to_images([self._fit.field.fractions(row) for row in self._rows])

    @cached_property
    def uncertainty(self) -> SiteArray:
        """The posterior probability that each voxel's label is wrong."""
        highest = np.max([self._fit.field.probabilities(row) for row in self._rows], axis=0)
        return self._lattice.to_image(np.maximum(1 - highest, 0))

    @cached_property
    def bias_field(self) -> SiteArray:
        """1 outside the mask, and throughout if none was found. Several channels lie along a first axis."""
        fields = np.ones((len(self.inputs.channels), *self.labels.shape), np.float32)
        if bias := self._fit.bias:
            fields[self._fit.image.channels] += [
                self._lattice.to_image(f - 1) for f in bias.at_sites
            ]
        return fields[0] if len(fields) == 1 else fields

    @cached_property
    def corrected(self) -> SiteArray:
        """The image without its bias field, shaped like `bias_field`."""
        image, zero = self._fit.image, np.zeros(len(self.inputs.channels), np.float32)
        if self._fit.bias:
            zero[image.channels] = (self._fit.bias.zero - image.zero) * image.scale
        fields = self.bias_field.reshape(-1, *self.labels.shape)
        channels = [
            (y - z) / b + z for y, z, b in zip(self.inputs.channels, zero, fields, strict=True)
        ]
        return np.array(channels, np.float32).reshape(self.bias_field.shape)

    @property
    def table(self) -> list[Segment]:
        """One row for each segment."""
        return [
            row._replace(name=name) for row, name in zip(self._measured, self.names, strict=True)
        ]

    def with_n_segments(
        self, n_segments: int, progress: ProgressCallback | None = None
    ) -> "Segmentation":
        """The result for another count. 'tissue' reuses its bias field and its search."""
        return Segmentation(
            self.inputs, replace(self.settings, n_segments=n_segments), self._engine, progress
        )

    def save(
        self, folder: PathLike, *, extras: Collection[Extra] = (), overwrite: bool = False
    ) -> list[Path]:
        """Write the labels, the table and the record of the run, and return their paths.

        Args:
            folder: Is made if need be.
            extras: Further outputs, from `napari_ihmrf.settings.EXTRAS`.
            overwrite: Whether to replace earlier outputs. An input is never replaced.
        """
        from napari_ihmrf.derivatives import save  # which imports this module

        return save(self, Path(folder).expanduser(), extras, overwrite=overwrite)

    @cached_property
    def _measured(self) -> list[Segment]:
        fit, image = self._fit, self._fit.image
        volumes = self._normalise(np.array([fit.field.fractions(row) for row in self._rows])).sum(
            axis=1, dtype=float
        )
        values = fit.values * image.scale[:, None] + image.centre[:, None]
        labels = self._lattice.to_sites(self.labels)
        return tabulate(labels, values, volumes * self.inputs.grid.voxel_ml, self.names)

    def _normalise(self, beliefs: SiteArray) -> SiteArray:
        """Share out the little that belongs to rows with no label."""
        return beliefs if len(beliefs) == self._fit.field.n_rows else beliefs / beliefs.sum(axis=0)

    def _to_images(self, beliefs: list[SiteArray]) -> SiteArray:
        # Rounding can leave a sum of probabilities just above 1.
        return np.stack(
            [self._lattice.to_image(row) for row in self._normalise(np.minimum(beliefs, 1))]
        )
