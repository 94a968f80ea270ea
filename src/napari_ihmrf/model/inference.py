"""The inference loop: variational Bayes for a hidden MRF with stick-breaking weights.

Each round updates the classes, the weights and β, and then the labels. The tissue model, the two
published models and the moves that choose the count are all `Variant`s of it.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from napari_ihmrf.arrays import FloatArray, IntArray, SiteArray
from napari_ihmrf.errors import ConvergenceWarning, warn
from napari_ihmrf.model import mrf, stick_breaking
from napari_ihmrf.model.gaussians import (
    Noise,
    NormalWishart,
    divergence,
    expected_gaussians,
    update_classes,
)
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import NOTHING, Gaussians, LabelPrior, Statistics
from napari_ihmrf.model.mean_field import NO_LOG_WEIGHTS, Marginals, MeanField, pack_log_weights
from napari_ihmrf.model.partial_volume import States, state_log_weights
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings

TOLERANCE = 1e-3
"""A fit has converged when its objective moves by less than this many nats per site."""

# Labels that change together can cycle, so the objective is compared with this many earlier values.
_LONGEST_CYCLE = 4


class Variant(NamedTuple):
    """Which updates the loop makes."""

    beta_range: tuple[float, float]
    """β is estimated between these, which may be equal."""
    normalises_weights: bool
    """Whether the weights are fitted under the MRF's normaliser. The weights and the neighbours
    both reward a large class, and the papers, which leave it out, count that reward twice."""
    fits_classes: bool = True
    update_class_prior: Callable[[NormalWishart, NormalWishart], None] | None = None
    has_hard_labels: bool = False
    """Whether the neighbours see only the most probable label (Chatzis and Tsechpenakis)."""
    is_pitman_yor: bool = False


class Classes(NamedTuple):
    """The likelihood. The loop updates `posterior` and `prior` in place."""

    posterior: NormalWishart
    prior: NormalWishart
    states: States
    noise: Noise
    mismatch: float = 0.0

    def gaussians(self) -> Gaussians:
        """E log p(y | state)."""
        return expected_gaussians(self.posterior, self.states, self.noise, self.mismatch)


class Sites(Protocol):
    """What the loop labels: a whole image, or blocks sampled from one."""

    size: float
    """The total weight of the sites."""

    def sweep(self, gaussians: Gaussians, prior: LabelPrior, variant: Variant) -> "Sweep":
        """Update the labels once."""


class Sweep(NamedTuple):
    """What an update of the labels leaves for the other updates."""

    statistics: Statistics
    """For the classes. They are over all the sites if the classes are fitted."""
    probe: mrf.Probe
    """An even sample of the sites, on which the MRF's normaliser is evaluated."""
    probe_statistics: Statistics | None
    """Only if the weights are normalised."""


class ImageSites:
    """All the sites of an image, under mean field."""

    def __init__(
        self,
        mean_field: MeanField,
        probe_sites: IntArray,
        probe_values: SiteArray,
        executor: Executor,
        local: SiteArray = NOTHING,
    ) -> None:
        """`local` is a log weight for each segment at each site, if there are prior maps."""
        self.mean_field, self.size = mean_field, float(len(mean_field.graph))
        self._cells, self._values = mean_field.graph.cells_of(probe_sites), probe_values
        self._executor = executor
        self._local = pack_log_weights(local) if len(local) else NO_LOG_WEIGHTS
        self._probe_local = local.take(probe_sites, axis=1) if len(local) else NOTHING

    def sweep(self, gaussians: Gaussians, prior: LabelPrior, variant: Variant) -> Sweep:
        """See `Sites`."""
        statistics = self.mean_field.sweep(
            gaussians,
            prior,
            self._executor,
            self._local,
            hard=variant.has_hard_labels,
            with_statistics=variant.fits_classes,
        )
        probe = self.probe()
        if not variant.normalises_weights:
            return Sweep(statistics, probe, None)
        at_probe = probe.statistics(gaussians, prior)
        return Sweep(statistics if variant.fits_classes else at_probe, probe, at_probe)

    def probe(self) -> mrf.Probe:
        """The sample of the sites, with their neighbours as they now are."""
        return mrf.Probe(
            self._values,
            np.ones(len(self._cells), np.float32),
            self.mean_field.stored_fractions(self._cells),
            self.mean_field.neighbour_sums(self._cells, self._executor),
            self._probe_local,
        )

    def marginals(self, gaussians: Gaussians, prior: LabelPrior) -> Marginals:
        """The labels under these classes, given the last sweep's neighbours."""
        return self.mean_field.marginals(gaussians, prior, self._executor, self._local)


class Inference:
    """The variational posterior of a model, and the rounds of its updates."""

    def __init__(
        self,
        sites: Sites,
        classes: Classes,
        gaussians: Gaussians,
        prior: LabelPrior,
        variant: Variant,
        first: Sweep,
    ) -> None:
        """`first` is the labelling to start from, which `gaussians` and `prior` gave."""
        self.sites, self.classes, self.variant = sites, classes, variant
        self.gaussians, self.prior, self.last = gaussians, prior, first
        self.concentration = stick_breaking.Concentration(1.0, 0.0, 0.0)
        self.trace: list[float] = []
        """The free energy per site after each `iterate`."""
        # The prior whose normaliser counts, which in the papers is not the one that labels.
        self._normalised = prior
        self._log_partition: float | None = None

    @property
    def counts(self) -> FloatArray:
        """The expected number of sites in each component."""
        return np.bincount(self.prior.states.component, self.last.statistics.sites).astype(float)

    def update(self) -> None:
        """One round: the classes, the weights and β, and the labels."""
        if self.variant.fits_classes:
            self._update_classes()
        self._update_label_prior()
        self.last = self.sites.sweep(self.gaussians, self.prior, self.variant)

    def iterate(self) -> float:
        """One round, and the mean-field free energy per site after it, which is recorded.

        The Potts log partition function is intractable. It depends on the weights and β, and not on
        the labels, so each change in it is approximated with the neighbours held still.
        """
        probe, before = self.last.probe, self._normalised
        self.update()
        log_partition = probe.log_partition(self._normalised)
        if self._log_partition is not None:
            log_partition += self._log_partition - probe.log_partition(before)
        self._log_partition = log_partition

        statistics, probe, at_probe = self.last
        # Each pair of neighbours is counted from both ends.
        if at_probe is None:
            energy = statistics.log_normaliser[0] - self.prior.beta * statistics.agreement.sum() / 2
            energy /= self.sites.size
        else:
            energy = at_probe.log_normaliser[0] / probe.size
            energy -= self.prior.beta * probe.agreement / 2
        cost = divergence(self.classes.posterior, self.classes.prior)
        cost -= self.concentration.free_energy
        self.trace.append(float(energy - log_partition - cost / self.sites.size))
        return self.trace[-1]

    def run(self, mean_field: MeanField, max_sweeps: int, tolerance: float) -> bool:
        """Iterate until the free energy moves by less than `tolerance`, and say whether it did."""
        for _ in range(max_sweeps):
            n_segments = np.count_nonzero(self.last.probe.fractions.any(axis=1))
            report("Labelling", 1, int(n_segments), mean_field.preview)
            earlier = np.array(self.trace[-_LONGEST_CYCLE:])
            if np.any(np.abs(self.iterate() - earlier) < tolerance):
                return True
        return False

    def _update_classes(self) -> None:
        posterior, prior, states, noise, _ = self.classes
        update_classes(posterior, prior, states, self.gaussians, self.last.statistics, noise)
        if self.variant.update_class_prior:
            self.variant.update_class_prior(prior, posterior)
        self.gaussians = self.classes.gaussians()

    def _update_label_prior(self) -> None:
        (_, probe, at_probe), (lowest, highest) = self.last, self.variant.beta_range
        counts, beta = self.counts, max(self.prior.beta, lowest)
        if at_probe is not None:
            shares, beta = mrf.fit_prior(probe, at_probe, self.prior, (lowest, highest))
            counts = shares * self.sites.size
        sticks = stick_breaking.break_sticks(counts, *self.concentration[:2])
        if self.variant.is_pitman_yor:
            self.concentration = stick_breaking.pitman_yor_concentration(sticks)
        else:
            self.concentration = stick_breaking.dirichlet_concentration(sticks)
        if at_probe is None and lowest < highest:
            beta = mrf.mean_field_beta(probe, sticks.mean_weights, beta, highest)

        log_weights = state_log_weights(self.prior.states, sticks.log_weights)
        self.prior = self._normalised = self.prior._replace(log_weights=log_weights, beta=beta)
        if at_probe is None:
            # Eq. 6 normalises the Potts term alone; Lu et al. normalise it with the mean sticks.
            weights = np.ones_like(counts) if self.variant.has_hard_labels else sticks.mean_weights
            self._normalised = self.prior._replace(log_weights=np.log(weights + 1e-30))


def warn_if_unsettled(converged: bool, settings: Settings) -> None:
    """Tell the user if the sweeps met their limit."""
    if not converged:
        message = f"The fit had not converged after {settings.max_sweeps} sweeps. Raise max_sweeps."
        warn(message, ConvergenceWarning)
