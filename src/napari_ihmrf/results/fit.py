"""What any model hands over when it has finished. A `Segmentation` is built from this alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, Self

import numpy as np

from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.arrays import FloatArray, IntArray, LabelArray, SiteArray
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.progress import ProgressCallback


class Parameters(NamedTuple):
    """The fitted Gaussian classes, in the order of their labels. A segment has one class or more.

    Attributes
    ----------
    labels : ndarray of int64, shape (n_classes,)
        The label of each class's segment.
    means : ndarray of float64, shape (n_classes, n_columns)
        In the input's units, after bias correction.
    covariances : ndarray of float64, shape (n_classes, n_columns, n_columns)
        In the squares of those units.
    weights : ndarray of float64, shape (n_classes,)
        The share of the mask's volume that each class fills, with its part of the partial-volume
        voxels. They sum to 1, and those of one segment to its `share` in the unedited table.
    pure_weights : ndarray of float64, shape (n_classes,)
        The share of the mask's voxels that hold nothing but that class, estimated on a sample.
    channels : list of int
        The input channel that each column stands for: constant and redundant ones are left out.
        With `features` it is empty, and the columns are the features.
    beta : float
        The strength of the MRF, in nats per neighbour of weight 1.
    """

    labels: IntArray
    means: FloatArray
    covariances: FloatArray
    weights: FloatArray
    pure_weights: FloatArray
    channels: list[int]
    beta: float

    def relabelled(self, new_labels: LabelArray) -> Self:
        """Give the classes other labels, as a merge of segments does.

        Parameters
        ----------
        new_labels : ndarray of uint8
            At index k, the label that replaces the label k.

        Returns
        -------
        Parameters
            Without the classes whose new label is 0.
        """
        labels = new_labels[self.labels].astype(np.int64)
        kept = np.argsort(labels, kind="stable")[np.count_nonzero(labels == 0) :]
        return self._replace(
            labels=labels[kept],
            means=self.means[kept],
            covariances=self.covariances[kept],
            weights=self.weights[kept],
            pure_weights=self.pure_weights[kept],
        )


class Bias(Protocol):
    """A bias field b for each input channel: observed - zero = b · (corrected - zero)."""

    @property
    def zero(self) -> SiteArray:
        """For each channel, the value that its field leaves unchanged, in the input's units."""

    def at(self, block: tuple[slice, ...]) -> SiteArray:
        """The fields, along a first axis, at the voxels `image[block]` of the lattice's bounds."""


class Anatomy(NamedTuple):
    """Where the atlas lies in the scan."""

    registration: Registration
    intracranial_ml: float | None = None
    """If the skull is in view."""


class Method(NamedTuple):
    """What the atlas was used for, which depends on the scan as well as on the settings.

    Attributes
    ----------
    atlas : {"labels", "names", "mask", None}
        "labels" if the atlas model labelled the voxels. Otherwise a model of intensities did, and
        the atlas gave its segments their "names", or only their "mask", or was not used.
    brain_extracted : bool
        Whether the scan was of a whole head, of which only the inside of the skull was labelled.
    n_visits : int
        How many of the person's visits the atlas was fitted to together, with this one.
    """

    atlas: Literal["labels", "names", "mask"] | None = None
    brain_extracted: bool = False
    n_visits: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """A finished fit. It is pickled with its result, so its callables cannot be lambdas."""

    lattice: Lattice
    """The voxels that were fitted, in the order that the arrays below have them."""
    labels: LabelArray
    """Each voxel's segment, from 1. A voxel that is to stay outside the result has 0."""
    volumes: FloatArray
    """For each segment, the sum of its fractions over the labelled voxels."""
    uncertainty: float
    """The expected share of the labels that are wrong."""
    probabilities: Callable[[], SiteArray]
    """Computes a new array of shape (segments, voxels), whose labelled columns each sum to 1."""
    fractions: Callable[[], SiteArray]
    """Likewise, for the partial-volume fractions."""
    bias: Bias | None
    parameters: Parameters
    evidence: dict[int, float]
    trace: list[float]
    converged: bool
    refit: Callable[[int, ProgressCallback | None], "Fit"]
    """Fits a given number of segments to the same data, and reuses what work it can."""
    names: Mapping[int, str] = field(default_factory=dict)
    """By label, for the segments that are known to be a tissue."""
    problems: list[str] = field(default_factory=list)
    """Why the result may not be usable, and what to do about it."""
    method: Method = field(default_factory=Method)
    anatomy: Anatomy | None = None
    """If the atlas model made the labels, or named them."""
