"""What every model returns."""

from typing import NamedTuple

from napari_ihmrf.arrays import FloatArray, IntArray
from napari_ihmrf.model.gaussians import NormalWishart
from napari_ihmrf.model.mean_field import Marginals


class Posterior(NamedTuple):
    """The variational posterior over the labels and the classes. Segments are numbered from 0."""

    marginals: Marginals
    classes: NormalWishart
    """In standardised units."""
    segment_of_class: IntArray
    class_sizes: FloatArray
    """Each class's expected volume among all the sites, or among an even sample of them."""
    pure_sizes: FloatArray
    """The expected number of the same sites that hold nothing but that class."""
    beta: float
    evidence: dict[int, float]
    trace: list[float]
    converged: bool

    @property
    def n_occupied(self) -> int:
        """How many segments are the most probable at some site."""
        segments = self.marginals.segments
        return sum(k in segments for k in range(len(self.marginals.volumes)))
