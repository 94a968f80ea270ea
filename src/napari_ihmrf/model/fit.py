"""What a model returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray, IntArray, SiteArray
from napari_ihmrf.model.bias import BiasField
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
    row_of_class: IntArray
    beta: float
    evidence: dict[int, float]
    trace: list[float]
    converged: bool

    def parameters(self, label_of_row: IntArray) -> Parameters:
        """The classes of the rows that have a label, in the labels' order."""
        labels, scale = label_of_row[self.row_of_class], self.image.scale
        kept = np.flatnonzero(labels)[np.argsort(labels[labels > 0], kind="stable")]
        return Parameters(
            labels[kept],
            self.classes.mean[kept] * scale + self.image.centre,
            self.classes.covariance[kept] * np.outer(scale, scale),
            self.class_sizes[kept] / self.class_sizes.sum(),
            self.image.channels,
            self.beta,
        )
