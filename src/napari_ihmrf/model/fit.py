"""What a model returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray, IntArray, LabelArray, SiteArray
from napari_ihmrf.model.bias import BiasField
from napari_ihmrf.model.compiled import kernel
from napari_ihmrf.model.emissions import NormalWishart
from napari_ihmrf.model.field import Field
from napari_ihmrf.model.image import Image


class Parameters(NamedTuple):
    """The fitted Gaussian classes, in the input's units. A segment has one class or more."""

    labels: IntArray
    """The label of each class's segment."""
    means: FloatArray
    covariances: FloatArray
    weights: FloatArray
    """The share of the mask that each class holds."""
    pure_weights: FloatArray
    """The share of the mask that is pure in each class."""
    channels: list[int]
    """The channels that the columns stand for: constant and redundant ones are left out."""
    beta: float


@dataclass(frozen=True)
class Fit:
    """A fitted model, whose segments are the rows of its field."""

    image: Image
    values: SiteArray
    """The standardised value of each site, with the bias field taken out."""
    bias: BiasField | None
    field: Field
    classes: NormalWishart
    class_sizes: FloatArray
    pure_sizes: FloatArray
    row_of_class: IntArray
    beta: float
    evidence: dict[int, float]
    trace: list[float]
    converged: bool

    def labels(self, *, keep_empty: bool) -> tuple[LabelArray, LabelArray]:
        """The label of each row, by its sites' mean in the first channel, and of each site.

        A row that owns no site comes last, or has the label 0.
        """
        rows = self.field.rows()
        counts, sums = _totals(rows, self.values[0], self.field.n_rows)
        order = np.argsort(
            np.where(counts > 0, sums / np.maximum(counts, 1), np.inf), kind="stable"
        )
        label_of_row = (np.argsort(order) + 1).astype(np.uint8) * (keep_empty | (counts > 0))
        return label_of_row, label_of_row[rows]

    def input_fields(self) -> list[tuple[SiteArray, np.float32]]:
        """For each of the input's channels, its bias field at the sites, and its zero point."""
        image = self.image
        fields = [(np.ones(len(image.lattice), np.float32), np.float32(0))] * image.n_input_channels
        if self.bias:
            zeros = ((self.bias.zero - image.zero) * image.scale).astype(np.float32)
            for channel, field, zero in zip(image.channels, self.bias.at_sites, zeros, strict=True):
                fields[channel] = field, zero
        return fields

    def parameters(self, label_of_row: LabelArray) -> Parameters:
        """The classes of the rows that have a label, in the labels' order."""
        labels, scale = label_of_row[self.row_of_class], self.image.scale
        kept = np.flatnonzero(labels)[np.argsort(labels[labels > 0], kind="stable")]
        return Parameters(
            labels[kept].astype(np.int64),
            self.classes.mean[kept] * scale + self.image.centre,
            self.classes.covariance[kept] * np.outer(scale, scale),
            self.class_sizes[kept] / self.class_sizes.sum(),
            self.pure_sizes[kept] / self.class_sizes.sum(),
            self.image.channels,
            self.beta,
        )


@kernel
def _totals(rows: LabelArray, values: SiteArray, n_rows: int) -> tuple[FloatArray, FloatArray]:
    counts, sums = np.zeros(n_rows), np.zeros(n_rows)
    for i in range(len(rows)):
        counts[rows[i]] += 1
        sums[rows[i]] += values[i]
    return counts, sums
