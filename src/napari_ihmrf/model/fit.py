"""What a model returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray, IntArray, LabelArray, SiteArray
from napari_ihmrf.model.emissions import NormalWishart
from napari_ihmrf.model.field import Field
from napari_ihmrf.model.kernels.compiled import kernel
from napari_ihmrf.model.scene import Scene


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
    """The channels that the columns stand for: constant and redundant ones are left out.

    With `features` it is empty, and the columns are the features.
    """
    beta: float


@dataclass(frozen=True)
class Fit:
    """A fitted model, whose segments are the rows of its field."""

    scene: Scene
    field: Field
    classes: NormalWishart
    class_sizes: FloatArray
    pure_sizes: FloatArray
    row_of_class: IntArray
    beta: float
    evidence: dict[int, float]
    trace: list[float]
    converged: bool

    def parameters(self, label_of_row: LabelArray) -> Parameters:
        """The classes of the rows that have a label, in the labels' order."""
        labels, scale = label_of_row[self.row_of_class], self.scene.image.scale
        kept = np.flatnonzero(labels)[np.argsort(labels[labels > 0], kind="stable")]
        return Parameters(
            labels[kept].astype(np.int64),
            self.classes.mean[kept] * scale + self.scene.image.centre,
            self.classes.covariance[kept] * np.outer(scale, scale),
            self.class_sizes[kept] / self.class_sizes.sum(),
            self.pure_sizes[kept] / self.class_sizes.sum(),
            self.scene.image.channels,
            self.beta,
        )


def number_rows(
    rows: LabelArray, values: SiteArray, n_rows: int, *, keep_empty: bool
) -> tuple[LabelArray, LabelArray]:
    """The label of each row, by the mean value of its sites, and of each site.

    A row that owns no site comes last, or has the label 0.
    """
    counts, sums = _totals(rows, values, n_rows)
    order = np.argsort(np.where(counts > 0, sums / np.maximum(counts, 1), np.inf), kind="stable")
    label_of_row = (np.argsort(order) + 1).astype(np.uint8) * (keep_empty | (counts > 0))
    return label_of_row, _look_up(label_of_row, rows)


@kernel
def _look_up(table: LabelArray, rows: LabelArray) -> LabelArray:
    """NumPy would first widen the indices eightfold."""
    found = np.empty(len(rows), np.uint8)
    for i in range(len(rows)):
        found[i] = table[rows[i]]
    return found


@kernel
def _totals(rows: LabelArray, values: SiteArray, n_rows: int) -> tuple[FloatArray, FloatArray]:
    counts, sums = np.zeros(n_rows), np.zeros(n_rows)
    for i in range(len(rows)):
        counts[rows[i]] += 1
        sums[rows[i]] += values[i]
    return counts, sums
