"""The two published models: pure Gaussian classes, with every update made over all sites.

"ihmrf" is Chatzis and Tsechpenakis, whose neighbours see hard labels. "dp-potts" is Lu, Arbel and
Forbes, whose neighbours see posteriors, and who estimate β and the classes' prior.
"""

import numpy as np

from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model import mrf
from napari_ihmrf.model.count.blocks import sample_blocks
from napari_ihmrf.model.count.histogram import make_histogram, spread_sites
from napari_ihmrf.model.count.kmeans import kmeans
from napari_ihmrf.model.count.moves import spatial_classes
from napari_ihmrf.model.gaussians import Noise, NormalWishart, make_classes, update_prior
from napari_ihmrf.model.inference import TOLERANCE, Classes, ImageSites, Inference, Variant
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import Gaussians, label_prior
from napari_ihmrf.model.mean_field import MeanField
from napari_ihmrf.model.observations import Observations
from napari_ihmrf.model.partial_volume import make_states
from napari_ihmrf.model.posterior import Posterior
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.settings import Settings

# The papers' weights starve a spare class slowly, so their fits must run to this tolerance.
_PRUNING_TOLERANCE = 1e-5
# Sites at which β and the Potts normaliser are evaluated.
_PROBE_SITES = 16384
# A whitener so steep that each site goes wholly to its nearest mean.
_SHARP = 1e3


def fit_published(
    observations: Observations, n_segments: int | None, settings: Settings, executor: Executor
) -> Posterior:
    """Start from k-means, and iterate until the free energy settles."""
    graph, values = observations.graph, observations.values
    singles = observations.singles
    singles = singles._replace(weights=np.ones_like(singles.weights), has_mixtures=False)
    points, variant = make_histogram(singles).points, _variant(graph, settings)
    if variant.normalises_weights and not n_segments:
        # Normalised weights starve no class, so the model starts with only those that it needs.
        axes, centre = singles.principal_axes(), singles.values.mean(axis=1)
        histogram = make_histogram(singles.projected(axes))
        blocks = sample_blocks(graph, values, singles, points).projected(axes)
        means = spatial_classes(histogram, blocks, settings.truncation, executor)
        means = centre + (means - axes @ centre) @ axes
    else:
        means = kmeans(points.values, points.weights, n_segments or settings.truncation, 50)[0]
    noise = Noise(points.noise.resolution, -np.inf)
    sites, inference = start_published(graph, values, means, noise, settings, executor)
    tolerance = TOLERANCE if variant.normalises_weights else _PRUNING_TOLERANCE
    converged = inference.run(sites.mean_field, settings.max_sweeps, tolerance)
    return Posterior(
        marginals=sites.marginals(inference.gaussians, inference.prior),
        classes=inference.classes.posterior,
        segment_of_class=np.arange(len(means)),
        class_sizes=inference.counts,
        pure_sizes=inference.counts,
        beta=inference.prior.beta,
        evidence={},
        trace=inference.trace,
        converged=converged,
    )


def start_published(
    graph: Graph,
    values: SiteArray,
    means: FloatArray,
    noise: Noise,
    settings: Settings,
    executor: Executor,
) -> tuple[ImageSites, Inference]:
    """Assign each site to the nearest of `means`."""
    n_classes, n_channels = means.shape
    probe = spread_sites(len(graph), _PROBE_SITES, np.random.default_rng(settings.seed))
    mean_field = MeanField(graph, values, n_classes)
    sites = ImageSites(mean_field, probe, values.take(probe, axis=1), executor)
    identity, zeros = np.array([np.eye(n_channels)] * n_classes), np.zeros(n_classes)
    states, variant = make_states(n_classes), _variant(graph, settings)
    classes = Classes(make_classes(means, identity, zeros), vague_prior(n_channels), states, noise)
    nearest = Gaussians(means.copy(), _SHARP * identity, identity, zeros, -np.inf)
    prior = label_prior(states, zeros, min(1.0, variant.beta_range[1]))
    first = sites.sweep(nearest, prior._replace(beta=0.0), variant)
    return sites, Inference(sites, classes, nearest, prior, variant, first)


def _variant(graph: Graph, settings: Settings) -> Variant:
    """The paper's, except that in a volume an automatic β is fitted together with the weights."""
    is_ihmrf = settings.model == "ihmrf"
    is_volume = isinstance(graph, Lattice) and graph.extent.min() > 1
    if settings.beta != "auto":
        beta_range = settings.beta, settings.beta
    elif is_volume:
        beta_range = 0.0, hyper.PUBLISHED_MRF_TERM / graph.degree
    else:
        beta_range = (1.0, 1.0) if is_ihmrf else (0.0, mrf.LARGEST_TERM / graph.degree)
    return Variant(
        beta_range,
        normalises_weights=bool(is_volume and settings.beta == "auto"),
        update_class_prior=None if is_ihmrf else update_prior,
        has_hard_labels=is_ihmrf,
        is_pitman_yor=settings.sticks == "pitman-yor",
    )


def vague_prior(n_channels: int) -> NormalWishart:
    """For standardised values. The means spread as they do, and a class's SD is a tenth of that."""
    return NormalWishart(
        np.zeros((1, n_channels)),
        np.array([0.01]),
        np.array([float(n_channels)]),
        0.01 * np.eye(n_channels)[None],
    )
