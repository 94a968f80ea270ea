"""The partial-volume mixture of a histogram's values, fitted by variational Bayes with β = 0."""

import copy
import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model import label_update
from napari_ihmrf.model.gaussians import (
    Noise,
    NormalWishart,
    divergence,
    expected_gaussians,
    make_classes,
    update_classes,
    update_mismatch,
    update_prior_covariance,
)
from napari_ihmrf.model.kernels.compiled import kernel
from napari_ihmrf.model.label_update import NOTHING, Beliefs, LabelPrior
from napari_ihmrf.model.partial_volume import (
    LEVELS,
    Pair,
    States,
    fraction_matrix,
    make_states,
    state_log_weights,
)
from napari_ihmrf.model.stick_breaking import break_sticks, dirichlet_concentration


class WeightedValues(NamedTuple):
    """Weighted values, one column each. The weights sum to the sites that they count as."""

    values: SiteArray
    weights: SiteArray
    noise: Noise
    has_mixtures: bool = True


@dataclass
class Mixture:
    """Pure classes, and uniform mixtures between pairs of them."""

    points: WeightedValues
    classes: NormalWishart
    prior: NormalWishart
    pairs: list[Pair]
    states: States
    counts: FloatArray
    """The expected number of sites of each component."""
    log_densities: SiteArray
    """Of each point."""
    mismatch: float
    """Between the channels: see `expected_gaussians`."""
    free_energy: float = -math.inf

    @classmethod
    def start(
        cls,
        points: WeightedValues,
        mean: FloatArray,
        covariance: FloatArray,
        sizes: FloatArray,
        mismatch: float = 0.05,
    ) -> Self:
        """An unfitted mixture whose classes have the given relative sizes."""
        # Stick-breaking expects the large classes first.
        order = np.argsort(-sizes, kind="stable")
        mean, covariance, sizes = mean[order], covariance[order], sizes[order]
        pairs = adjacent_pairs(mean) if points.has_mixtures else []
        counts = np.append(sizes, [0.4 * sizes[smaller] for _, smaller in pairs])
        counts *= points.weights.sum() / counts.sum()
        classes = make_classes(mean, covariance, counts[: len(mean)])
        prior = _vague_prior(mean.shape[1])
        states = make_states(len(mean), pairs)
        return cls(points, classes, prior, pairs, states, counts, np.empty(0, np.float32), mismatch)

    def restarted(self, mean: FloatArray, covariance: FloatArray, sizes: FloatArray) -> Self:
        """An unfitted mixture of other classes, on the same points."""
        return self.start(self.points, mean, covariance, sizes, self.mismatch)

    def __len__(self) -> int:
        return len(self.classes.mean)

    @property
    def sizes(self) -> FloatArray:
        """The expected number of sites in each class, with its part of the mixtures."""
        per_state = (self.counts / np.bincount(self.states.component))[self.states.component]
        return per_state @ fraction_matrix(self.states) + 1e-3

    def fit(self, max_iterations: int, tolerance: float) -> Self:
        """Iterate until the free energy rises by less than `tolerance` nats."""
        self.log_densities = np.empty_like(self.points.weights)
        arguments = self.points, self.classes, self.prior, self.states, self.counts, self.mismatch
        self.free_energy, self.mismatch = _iterate(
            *arguments, self.log_densities, max_iterations, tolerance
        )
        return self

    @property
    def log_likelihood(self) -> float:
        """The mean log density of a site, with no regard to its neighbours."""
        return float(np.average(self.log_densities, weights=self.points.weights))

    def coarsened_free_energy(self, n_sites: float) -> float:
        """The free energy if the points counted as only this many sites (Miller and Dunson, 2019).

        Each class then pays for itself, through the divergences of its stick and its Normal-Wishart
        posterior from their priors.
        """
        power = n_sites / float(self.points.weights.sum())
        mean, mean_weight, _, covariance = self.classes
        coarsened = replace(
            self,
            points=self.points._replace(weights=self.points.weights * np.float32(power)),
            classes=make_classes(mean, covariance, mean_weight * power),
            prior=copy.deepcopy(self.prior),
            counts=self.counts * power,
        )
        # The means and covariances are already fitted, so one update gives their new uncertainty.
        return coarsened.fit(2, 0.0).free_energy

    def tied_prior(self) -> NormalWishart:
        """A copy of the classes' prior that holds firmly that they are equally noisy.

        The likelihood barely tells a broad class from a narrow one with more mixtures beside it, so
        the mean of a class with few pure sites would otherwise wander.
        """
        prior = copy.deepcopy(self.prior)
        prior.dof[0] += hyper.NOISE_TIE * self.counts.sum()
        return prior

    def described_by(self, points: WeightedValues, values: SiteArray, mass: SiteArray) -> Self:
        """The same classes as a mixture of other `points`, such as those of more channels.

        `values` are like the points, and `mass` has the weight of each (columns) in each class.
        """
        mass = mass + np.float32(1e-9)
        sizes = mass.sum(axis=1, dtype=float)
        mean = mass @ values.T / sizes[:, None]
        centred = (values - each[:, None].astype(np.float32) for each in mean)
        scatter = np.array([(each * row) @ each.T for each, row in zip(centred, mass, strict=True)])
        # A class may have fewer sites than channels, so it borrows as many from the others.
        pooled = len(values) * scatter.sum(axis=0, dtype=float) / sizes.sum()
        covariance = (scatter + pooled) / (sizes + len(values))[:, None, None]
        covariance += np.diag(points.noise.resolution)
        classes = make_classes(mean, covariance, self.classes.mean_weight)
        prior = _vague_prior(len(values))
        update_prior_covariance(prior, classes, points.noise.resolution)
        return replace(self, points=points, classes=classes, prior=prior)

    def pure_responsibilities(self, values: SiteArray) -> SiteArray:
        """For each class and value, the probability of being pure in that class."""
        return self._evaluate(values, with_densities=False)[0]

    def log_density(self, values: SiteArray) -> SiteArray:
        """At each column of `values`, up to a constant."""
        return self._evaluate(values, with_densities=True)[1]

    def _evaluate(self, values: SiteArray, *, with_densities: bool) -> tuple[SiteArray, SiteArray]:
        gaussians = expected_gaussians(self.classes, self.states, self.points.noise, self.mismatch)
        # All mixed states are counted in one further segment, which is then dropped.
        row = np.minimum(self.states.component, len(self))
        log_weights = state_log_weights(self.states, np.log(self.counts + 1e-9))
        prior = label_update.label_prior(
            States(row, row, np.zeros(len(row)), row), log_weights, 0.0
        )
        beliefs = label_update.no_beliefs(len(self) + 1, values.shape[1])
        weights, log_densities = np.ones((2, values.shape[1] * with_densities), np.float32)
        statistics = label_update.no_statistics(*gaussians.mean.shape)
        values = np.ascontiguousarray(values, np.float32)
        label_update.update(
            values, weights, NOTHING, NOTHING, gaussians, prior, beliefs, statistics, log_densities
        )
        return beliefs.probabilities[:-1], log_densities


def _vague_prior(n_channels: int) -> NormalWishart:
    """Its covariance is fitted."""
    return NormalWishart(
        np.zeros((1, n_channels)),
        np.array([hyper.PRIOR_MEAN_WEIGHT]),
        np.array([(hyper.PRIOR_DOF + 1) * n_channels]),
        np.eye(n_channels)[None].copy(),
    )


def adjacent_pairs(mean: FloatArray) -> list[Pair]:
    """The pairs of classes with no third class between them."""
    distance = np.linalg.norm(mean[:, None] - mean, axis=2)
    detour = distance + np.diag(np.full(len(mean), np.inf))
    shortest = (detour[:, None] + detour).min(axis=2)
    pairs = itertools.combinations(range(len(mean)), 2)
    return [pair for pair in pairs if shortest[pair] >= (1 + hyper.DETOUR) * distance[pair]]


@kernel
def _iterate(
    points: WeightedValues,
    classes: NormalWishart,
    prior: NormalWishart,
    states: States,
    counts: FloatArray,
    mismatch: float,
    log_densities: SiteArray,
    max_iterations: int,
    tolerance: float,
) -> tuple[float, float]:
    # Compiled whole, because a search runs thousands of iterations of a few microseconds each.
    n_states, n_channels = len(states.component), classes.mean.shape[1]
    nothing = np.empty((0, 0), np.float32)
    label_prior = LabelPrior(states, np.empty(n_states), 0.0, np.zeros((2, n_states), np.int64))
    alpha, free_energy = 1.0, -np.inf
    for iteration in range(max_iterations):
        update_prior_covariance(prior, classes, points.noise.resolution)
        sticks = break_sticks(counts, alpha, 0.0)
        concentration = dirichlet_concentration(sticks)
        alpha = concentration.alpha
        for m in range(n_states):
            log_levels = math.log(LEVELS) if states.share[m] else 0.0
            label_prior.log_weights[m] = sticks.log_weights[states.component[m]] - log_levels
        gaussians = expected_gaussians(classes, states, points.noise, mismatch)
        statistics = label_update.no_statistics(n_states, n_channels)
        label_update.update(
            points.values,
            points.weights,
            nothing,
            nothing,
            gaussians,
            label_prior,
            Beliefs(nothing, nothing),
            statistics,
            log_densities,
        )
        previous = free_energy
        free_energy = statistics.log_normaliser[0] + concentration.free_energy
        free_energy -= divergence(classes, prior)
        if abs(free_energy - previous) < tolerance or iteration == max_iterations - 1:
            break
        mismatch = update_mismatch(mismatch, classes, states, gaussians, statistics)
        update_classes(classes, prior, states, gaussians, statistics, points.noise)
        for component in range(len(counts)):
            counts[component] = 0.0
        for m in range(n_states):
            counts[states.component[m]] += statistics.sites[m]
    return free_energy, mismatch
