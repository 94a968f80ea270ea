"""The models on any graph, such as a surface mesh or a network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from napari_ihmrf.arrays import Array, LabelArray, SiteArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.fitting.segments import class_parameters, label_by_brightness
from napari_ihmrf.memory import MOST_CHANNELS
from napari_ihmrf.model.inference import find_classes, fit_labels
from napari_ihmrf.model.kernels.executor import start_executor
from napari_ihmrf.model.observations import observe
from napari_ihmrf.model.sites.sparse import SparseGraph
from napari_ihmrf.model.standardise import StandardisedImage
from napari_ihmrf.progress import ProgressCallback, reporting_to
from napari_ihmrf.results.fit import Parameters
from napari_ihmrf.settings import Settings

_FOR_IMAGES = {"connectivity", "bias_field", "features", "superpixels"}


@dataclass(frozen=True, eq=False, repr=False)
class GraphSegmentation:
    """The result of `segment_graph`. `Segmentation` describes the fields that the two share."""

    labels: LabelArray
    """For each node, from 1 by rising mean of the first feature; 0 if a feature is not finite."""
    probabilities: SiteArray
    """One row for each segment, and one column for each node."""
    parameters: Parameters
    evidence: dict[int, float]
    trace: list[float]
    converged: bool

    @property
    def n_segments(self) -> int:
        """How many segments there are."""
        return len(self.probabilities)


def segment_graph(
    features: Any, adjacency: Any, *, progress: ProgressCallback | None = None, **settings: Any
) -> GraphSegmentation:
    """Segment the nodes of a graph, and choose the number of segments.

    Args:
        features: One value for each node, or one row for each node.
        adjacency: A square SciPy sparse matrix of the weights between nodes, which multiply β.
            An edge that is given both ways has the larger weight. The diagonal is ignored.
        progress: As for `segment_volume`.
        **settings: Those of `segment_volume`'s model that need no image.

    Raises:
        InputError: For anything that the user can put right.
    """
    if unfit := _FOR_IMAGES & set(settings):
        raise InputError(f"{min(unfit)} is for images. Leave it out.")
    chosen = Settings(**settings)
    values = _checked_features(features)
    finite = np.asarray(np.isfinite(values).all(axis=1))
    if np.count_nonzero(finite) < 2:
        raise InputError(
            "Fewer than two nodes have finite features, so there is nothing to segment."
        )
    weights = _checked_weights(adjacency, len(values))[finite][:, finite]
    graph = SparseGraph(weights, np.where(finite, np.cumsum(finite) - 1, -1))
    with reporting_to(progress), start_executor(chosen.threads) as executor:
        image = StandardisedImage(graph, list(values[finite][graph.nodes].T))
        observations = observe(image, chosen, executor)
        search = find_classes(observations, chosen, executor)
        posterior = fit_labels(observations, search, chosen.n_segments, chosen, executor)

    labels, marginals = label_by_brightness(
        posterior.marginals, observations.values[0], keep_empty=bool(chosen.n_segments)
    )
    return GraphSegmentation(
        graph.to_image(labels),
        np.array([graph.to_image(row) for row in marginals.probabilities()]),
        class_parameters(posterior, observations, marginals.label_of_segment, marginals.volumes()),
        posterior.evidence,
        posterior.trace,
        posterior.converged,
    )


def _checked_features(features: Any) -> Array:
    values = np.asarray(features)
    values = values[:, None] if values.ndim == 1 else values
    if (
        values.dtype.kind not in "buif"
        or values.ndim != 2
        or not 0 < values.shape[1] <= MOST_CHANNELS
    ):
        raise InputError(
            f"features must be real numbers, with a row for each node and up to {MOST_CHANNELS} "
            f"columns. These are {values.dtype}, of shape {values.shape}."
        )
    return values.astype(np.result_type(values, np.float32), copy=False)


def _checked_weights(adjacency: Any, n_nodes: int) -> sparse.csr_array:
    if np.shape(adjacency) != (n_nodes, n_nodes):
        raise InputError(
            f"There are {n_nodes} nodes, so adjacency must be {n_nodes} × {n_nodes}, and not of "
            f"shape {np.shape(adjacency)}."
        )
    weights = sparse.csr_array(adjacency, dtype=np.float32)
    if not np.all((weights.data >= 0) & (weights.data < np.inf)):
        raise InputError("The weights in adjacency must be finite, and not negative.")
    upper = sparse.triu(weights.maximum(weights.T), 1)
    return sparse.csr_array(upper + upper.T)
