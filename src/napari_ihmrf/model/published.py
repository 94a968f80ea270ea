"""The two published models: pure Gaussian classes, with every update made over all sites.

"ihmrf" is Chatzis and Tsechpenakis, whose neighbours see hard labels. "dp-potts" is Lu, Arbel and
Forbes, whose neighbours see posteriors, and who estimate β and the classes' prior.
"""

import numpy as np

from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.model import emissions, potts, sticks
from napari_ihmrf.model.count.kmeans import kmeans
from napari_ihmrf.model.count.views import condense, spread_sites
from napari_ihmrf.model.emissions import Noise, NormalWishart
from napari_ihmrf.model.field import Field
from napari_ihmrf.model.fit import Fit
from napari_ihmrf.model.kernels.run import Run
from napari_ihmrf.model.posterior import Gaussians, LabelPrior, Statistics
from napari_ihmrf.model.scene import Scene
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.states import make_states
from napari_ihmrf.settings import Settings

# Converged: the free energy has moved by less than this many nats a site.
_TOLERANCE = 1e-5
# Sites at which β and the Potts normaliser are evaluated.
_PROBE_SITES = 16384
# The most, in nats, that an estimated β lets a full neighbourhood count for.
_MAX_PULL = 40.0
# A whitener so steep that each site goes wholly to its nearest mean.
_SHARP = 1e3


def fit_published(scene: Scene, n_classes: int, settings: Settings, run: Run) -> Fit:
    """Start from k-means, and iterate until the free energy settles."""
    points = condense(scene.singles._replace(weights=np.ones_like(scene.singles.weights))).points
    means = kmeans(points.values, points.weights, n_classes, 50)[0]
    noise = Noise(points.noise.resolution, -np.inf)
    inference = Inference(scene.image.graph, scene.values, means, noise, settings, run)

    trace: list[float] = []
    converged = False
    while not converged and len(trace) < settings.max_sweeps:
        trace.append(inference.iterate(run))
        # Labels that all change at once can alternate between two states for ever, so each
        # sweep is compared with the one before the last.
        converged = len(trace) > 3 and np.allclose(trace[-2:], trace[-4:-2], 0, 2 * _TOLERANCE)
        run.report("Labelling", 1, int(np.sum(inference.counts >= 1)), inference.field.preview)
    inference.settle(run)
    rows = np.arange(len(means))
    return Fit(
        scene,
        inference.field,
        inference.classes,
        inference.counts,
        inference.counts,
        rows,
        inference.beta,
        {},
        trace,
        converged,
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
        run: Run,
    ) -> None:
        """Assign each site to the nearest of `means`."""
        rng = np.random.default_rng(settings.seed)
        n_classes, n_channels = means.shape
        self._settings, self._noise, self._hard = settings, noise, settings.model == "ihmrf"
        self._states = make_states(n_classes)
        self._probe = graph.cells_of(spread_sites(len(graph), _PROBE_SITES, rng))
        self.beta = 1.0 if settings.beta == "auto" else settings.beta
        self.concentration = sticks.Concentration(1.0, 0.0, 0.0)
        self.prior = default_prior(n_channels)
        self.field = Field(graph, values, n_classes)

        identity = np.array([np.eye(n_channels)] * n_classes)
        self.classes = emissions.make_classes(means, identity, np.zeros(n_classes))
        self._gaussians = Gaussians(
            means.copy(), _SHARP * identity, identity, np.zeros(n_classes), -np.inf
        )
        self._statistics = self._sweep(LabelPrior(self._states, np.zeros(n_classes), 0.0), run)

    @property
    def counts(self) -> FloatArray:
        """The expected number of sites in each class."""
        return self._statistics.sites

    def iterate(self, run: Run) -> float:
        """Update the classes, sticks, β and labels in turn, and return the free energy a site."""
        emissions.update_classes(
            self.classes, self.prior, self._states, self._gaussians, self._statistics, self._noise
        )
        if not self._hard:
            emissions.update_prior(self.prior, self.classes)
        broken = sticks.break_sticks(self.counts, *self.concentration[:2])
        if self._settings.sticks == "pitman-yor":
            self.concentration = sticks.pitman_yor_concentration(broken)
        else:
            self.concentration = sticks.dirichlet_concentration(broken)
        graph = self.field.graph
        neighbours = self.field.around(self._probe, run)
        if self._settings.beta == "auto" and not self._hard:
            beliefs, highest = self.field.shown(self._probe), _MAX_PULL / graph.degree
            self.beta = potts.mean_field_beta(
                beliefs, neighbours, broken.mean_weights, self.beta, highest
            )

        # Eq. 6 normalises the Potts term alone; Lu et al. normalise it together with the sticks.
        potts_weights = np.ones(len(self.counts)) if self._hard else broken.mean_weights
        log_normaliser = potts.conditional_prior(potts_weights, self.beta, neighbours)[1].mean(
            dtype=float
        )
        self._gaussians = emissions.expected_gaussians(self.classes, self._states, self._noise, 0.0)
        self._statistics = self._sweep(LabelPrior(self._states, broken.log_weights, self.beta), run)
        total = self._statistics.log_normaliser[0] + self.concentration.free_energy
        total -= emissions.divergence(self.classes, self.prior)
        return float(total / len(graph) - log_normaliser)

    def settle(self, run: Run) -> None:
        """Read the labels from the last round's classes and neighbours."""
        self.field.settle(self._gaussians, self._label_prior, run)

    def _sweep(self, prior: LabelPrior, run: Run) -> Statistics:
        self._label_prior = prior
        return self.field.sweep(self._gaussians, prior, run, hard=self._hard, tally=True)


def default_prior(n_channels: int) -> NormalWishart:
    """A vague prior for standardised values, which expects a class's SD to be a tenth of theirs."""
    return NormalWishart(
        np.zeros((1, n_channels)),
        np.array([0.01]),
        np.array([float(n_channels)]),
        0.01 * np.eye(n_channels)[None],
    )
