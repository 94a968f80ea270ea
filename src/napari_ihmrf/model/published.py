"""The two published models: pure Gaussian classes, with every update made over all sites.

"ihmrf" is Chatzis and Tsechpenakis, whose neighbours see hard labels. "dp-potts" is Lu, Arbel and
Forbes, whose neighbours see posteriors, and who estimate β and the classes' prior.
"""

import numpy as np

from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.model import mrf, stick_breaking
from napari_ihmrf.model.count.histogram import make_histogram, spread_sites
from napari_ihmrf.model.count.kmeans import kmeans
from napari_ihmrf.model.gaussians import (
    Noise,
    NormalWishart,
    divergence,
    expected_gaussians,
    make_classes,
    update_classes,
    update_prior,
)
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import Gaussians, Statistics, label_prior
from napari_ihmrf.model.mean_field import Marginals, MeanField
from napari_ihmrf.model.observations import Observations
from napari_ihmrf.model.partial_volume import make_states
from napari_ihmrf.model.posterior import Posterior
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings

# Converged: the free energy has moved by less than this many nats per site.
_TOLERANCE = 1e-5
# Sites at which β and the Potts normaliser are evaluated.
_PROBE_SITES = 16384
# The most, in nats, that an estimated β lets a full neighbourhood count for.
_MAX_MRF_TERM = 40.0
# A whitener so steep that each site goes wholly to its nearest mean.
_SHARP = 1e3


def fit_published(
    observations: Observations, n_classes: int, settings: Settings, executor: Executor
) -> Posterior:
    """Start from k-means, and iterate until the free energy settles."""
    points = make_histogram(
        observations.singles._replace(weights=np.ones_like(observations.singles.weights))
    ).points
    means = kmeans(points.values, points.weights, n_classes, 50)[0]
    noise = Noise(points.noise.resolution, -np.inf)
    inference = Inference(observations.graph, observations.values, means, noise, settings, executor)

    trace: list[float] = []
    converged = False
    while not converged and len(trace) < settings.max_sweeps:
        trace.append(inference.iterate(executor))
        # Labels that all change at once can alternate between two states for ever, so each
        # sweep is compared with the one before the last.
        converged = len(trace) > 3 and np.allclose(trace[-2:], trace[-4:-2], 0, 2 * _TOLERANCE)
        report("Labelling", 1, int(np.sum(inference.counts >= 1)), inference.mean_field.preview)
    return Posterior(
        marginals=inference.marginals(executor),
        classes=inference.classes,
        segment_of_class=np.arange(len(means)),
        class_sizes=inference.counts,
        pure_sizes=inference.counts,
        beta=inference.beta,
        evidence={},
        trace=trace,
        converged=converged,
    )


class Inference:
    """The variational posterior of a published model, and one round of its updates."""

    def __init__(
        self,
        graph: Graph,
        values: SiteArray,
        means: FloatArray,
        noise: Noise,
        settings: Settings,
        executor: Executor,
    ) -> None:
        """Assign each site to the nearest of `means`."""
        rng = np.random.default_rng(settings.seed)
        n_classes, n_channels = means.shape
        self._settings, self._noise, self._hard = settings, noise, settings.model == "ihmrf"
        self._states = make_states(n_classes)
        self._probe = graph.cells_of(spread_sites(len(graph), _PROBE_SITES, rng))
        self.beta = 1.0 if settings.beta == "auto" else settings.beta
        self.concentration = stick_breaking.Concentration(1.0, 0.0, 0.0)
        self.prior = default_prior(n_channels)
        self.mean_field = MeanField(graph, values, n_classes)

        identity = np.array([np.eye(n_channels)] * n_classes)
        self.classes = make_classes(means, identity, np.zeros(n_classes))
        self._gaussians = Gaussians(
            means.copy(), _SHARP * identity, identity, np.zeros(n_classes), -np.inf
        )
        self._label_prior = label_prior(self._states, np.zeros(n_classes), 0.0)
        self._statistics = self._sweep(executor)

    @property
    def counts(self) -> FloatArray:
        """The expected number of sites in each class."""
        return self._statistics.sites

    def iterate(self, executor: Executor) -> float:
        """Update the classes, sticks, β and labels in turn, and return the free energy per site."""
        update_classes(
            self.classes, self.prior, self._states, self._gaussians, self._statistics, self._noise
        )
        if not self._hard:
            update_prior(self.prior, self.classes)
        broken = stick_breaking.break_sticks(self.counts, *self.concentration[:2])
        if self._settings.sticks == "pitman-yor":
            self.concentration = stick_breaking.pitman_yor_concentration(broken)
        else:
            self.concentration = stick_breaking.dirichlet_concentration(broken)
        graph = self.mean_field.graph
        neighbours = self.mean_field.neighbour_sums(self._probe, executor)
        if self._settings.beta == "auto" and not self._hard:
            beliefs, highest = (
                self.mean_field.stored_fractions(self._probe),
                _MAX_MRF_TERM / graph.degree,
            )
            self.beta = mrf.mean_field_beta(
                beliefs, neighbours, broken.mean_weights, self.beta, highest
            )

        # Eq. 6 normalises the Potts term alone; Lu et al. normalise it together with the sticks.
        potts_weights = np.ones(len(self.counts)) if self._hard else broken.mean_weights
        log_normaliser = mrf.conditional_prior(potts_weights, self.beta, neighbours)[1].mean(
            dtype=float
        )
        self._gaussians = expected_gaussians(self.classes, self._states, self._noise, 0.0)
        self._label_prior = label_prior(self._states, broken.log_weights, self.beta)
        self._statistics = self._sweep(executor)
        total = self._statistics.log_normaliser[0] + self.concentration.free_energy
        total -= divergence(self.classes, self.prior)
        return float(total / len(graph) - log_normaliser)

    def marginals(self, executor: Executor) -> Marginals:
        """Read the labels from the last round's classes and neighbours."""
        return self.mean_field.marginals(self._gaussians, self._label_prior, executor)

    def _sweep(self, executor: Executor) -> Statistics:
        return self.mean_field.sweep(
            self._gaussians, self._label_prior, executor, hard=self._hard, with_statistics=True
        )


def default_prior(n_channels: int) -> NormalWishart:
    """A vague prior for standardised values, which expects a class's SD to be a tenth of theirs."""
    return NormalWishart(
        np.zeros((1, n_channels)),
        np.array([0.01]),
        np.array([float(n_channels)]),
        0.01 * np.eye(n_channels)[None],
    )
