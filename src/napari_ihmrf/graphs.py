"""The models on any graph, such as a surface mesh or a network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from napari_ihmrf.arrays import Array, LabelArray, SiteArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.fitting.segments import class_parameters, label_by_brightness
from napari_ihmrf.memory import MOST_CHANNELS
from napari_ihmrf.model.fit import find_classes, fit_labels
from napari_ihmrf.model.kernels.executor import start_executor
from napari_ihmrf.model.observations import observe
from napari_ihmrf.model.sites.sparse import SparseGraph
from napari_ihmrf.model.standardise import StandardisedImage
from napari_ihmrf.progress import ProgressCallback, reporting_to
from napari_ihmrf.results.fit import Parameters
from napari_ihmrf.settings import Settings

_FOR_IMAGES = {"coregister", "connectivity", "bias_field", "features", "superpixels"}


@dataclass(frozen=True, eq=False, repr=False)
class GraphSegmentation:
    """The result of `segment_graph`.

    Attributes
    ----------
    labels : ndarray of uint8, shape (n_nodes,)
        From 1 by rising mean of the first feature, and 0 where a feature is not finite.
    probabilities : ndarray of float32, shape (n_segments, n_nodes)
        The posterior probability of each segment at each node.
    parameters : Parameters
        The fitted Gaussian classes, and the strength of the MRF.
    evidence : dict of int to float
        For each number of segments tried, the log evidence in nats, relative to the best. It is
        empty for the published models.
    trace : list of float
        The free energy (ELBO) at each sweep, in nats per node.
    converged : bool
        Whether the free energy settled within `max_sweeps`.
    """

    labels: LabelArray
    probabilities: SiteArray
    parameters: Parameters
    evidence: dict[int, float]
    trace: list[float]
    converged: bool

    @property
    def n_segments(self) -> int:
        """int: How many segments there are."""
        return len(self.probabilities)


def segment_graph(
    features: Any, adjacency: Any, *, progress: ProgressCallback | None = None, **settings: Any
) -> GraphSegmentation:
    """Segment the nodes of a graph, and choose the number of segments.

    Parameters
    ----------
    features : ndarray, shape (n_nodes,) or (n_nodes, n_features)
        Each node's values, in any units. There may be up to 32 features.
    adjacency : SciPy sparse array or matrix, shape (n_nodes, n_nodes)
        The weights between nodes, from 0 up, which multiply `beta`. An edge that is given both ways
        has the larger weight. The diagonal is ignored.
    progress : callable or None, default None
        Called with a `Progress` as the fit goes on. Returning `False` cancels it.
    **settings
        `model`, `n_segments`, `max_segments`, `beta`, `sticks`, `max_sweeps`, `threads` and `seed`,
        as `segment_volume` describes them.

    Returns
    -------
    GraphSegmentation
        Each node's label and posterior probabilities.

    Raises
    ------
    InputError
        For anything that the user can put right.
    Cancelled
        If `progress` returned `False`.

    Examples
    --------
    >>> values = np.repeat([0, 10], 200) + np.random.default_rng(0).normal(size=400)
    >>> chain = sparse.eye_array(400, k=1)
    >>> segment_graph(values, chain).labels[[0, 199, 200, 399]].tolist()
    [1, 1, 2, 2]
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

    labels, marginals = label_by_brightness(posterior.marginals, observations.values[0])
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
