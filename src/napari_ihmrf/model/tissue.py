"""The tissue model: find the classes and their count, then the labels.

docs/model.md gives the mathematics and the reasons.
"""

import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import IntArray, SiteArray
from napari_ihmrf.model import mrf
from napari_ihmrf.model.count.histogram import make_histogram
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.count.proposals import broadest, split
from napari_ihmrf.model.count.selection import ModelSelection, select_models
from napari_ihmrf.model.gaussians import Noise, NormalWishart, expected_gaussians
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import (
    NOTHING,
    Gaussians,
    LabelPrior,
    infer,
    label_prior,
    no_beliefs,
)
from napari_ihmrf.model.mean_field import NO_LOG_WEIGHTS, MeanField, pack_log_weights
from napari_ihmrf.model.observations import Observations
from napari_ihmrf.model.partial_volume import Pair, fraction_matrix, make_states, state_log_weights
from napari_ihmrf.model.posterior import Posterior
from napari_ihmrf.model.spatial_prior import local_log_weights
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings

FALLOFF = 2.0
"""Near neighbours predict a mixture better than diagonal ones: see `neighbour_weights`."""

# The classes' shared prior weighs as this share of the sites, once their count is settled.
_TIE = 0.02
# The largest MRF term, in nats, of a neighbourhood that agrees throughout. In mean field a site's
# own evidence returns to it through its neighbours, which inflates β and erases thin structures.
_MAX_MRF_TERM = 6.0
# Values are labelled as if no further than this many SD outside the extreme classes.
_REACH = 2.5
# Two segments touch if they share this much of the smaller one's neighbourhoods.
_CONTACT = 0.003
# The first mixing weight of such a pair, if the values alone have not shown it.
_NEW_PAIR = 0.03
# Converged: the free energy has moved by less than this many nats per site.
_TOLERANCE = 1e-3


class ClassSearch(NamedTuple):
    """The outcome of model selection: classes for each count, any of which can be labelled."""

    selection: ModelSelection
    by_patches: bool
    """Whether the classes were fitted to patch means, and so lack most of a voxel's noise."""
    noise: Noise
    """That of single voxels."""


def search_classes(
    observations: Observations, settings: Settings, executor: Executor
) -> ClassSearch:
    """Select a mixture for the voxels' values and one for the patch means, and keep the larger."""
    singles, patches = observations.singles, observations.patches
    is_noisy = not (singles.is_noiseless or observations.is_pooled)
    samples = [singles, patches] if is_noisy else [singles]
    selections = [ModelSelection(make_histogram(sample), settings.seed) for sample in samples]
    for _ in select_models(selections, settings.truncation, executor):
        report("Counting segments", 0.6, max(each.best_count for each in selections))
    # Voxels miss classes that noise hides, and patches miss thin ones, so either may be right.
    best = max(selections, key=lambda each: (each.best_count, _margin(each)))
    return ClassSearch(best, best is not selections[0], selections[0].histogram.points.noise)


def fit_tissue(
    observations: Observations,
    search: ClassSearch,
    n_segments: int,
    settings: Settings,
    executor: Executor,
) -> Posterior:
    """Label with this many segments, trying other mixtures until each segment has a voxel."""
    for attempt in _attempts(search.selection, n_segments):
        posterior = _label(observations, search, attempt, settings, executor)
        if (
            n_segments <= search.selection.best_count
            or np.bincount(posterior.marginals.segments, minlength=n_segments).all()
        ):
            break
    return posterior


class _Attempt(NamedTuple):
    mixture: Mixture
    segment_of_class: IntArray
    max_mrf_term: float


def _attempts(selection: ModelSelection, n_segments: int) -> Iterator[_Attempt]:
    if n_segments <= len(selection):
        candidate = selection.candidate(n_segments)
        yield _Attempt(_tie_covariances(candidate.mixture), candidate.segment_of, _MAX_MRF_TERM)
    # Classes past the best count may only reshape the others' noise, and win no voxel. The broadest
    # class is then split instead, and as a last resort is labelled without the MRF.
    mixture = _tie_covariances(selection.best.mixture)
    while len(mixture) < n_segments:
        mixture = split(mixture, broadest(mixture)[0])
    if len(mixture) == n_segments:
        yield _Attempt(mixture, np.arange(n_segments), _MAX_MRF_TERM)
        yield _Attempt(mixture, np.arange(n_segments), 0.0)


def _label(
    observations: Observations,
    search: ClassSearch,
    attempt: _Attempt,
    settings: Settings,
    executor: Executor,
) -> Posterior:
    """Hold the classes fixed, and fit the labels, β and the mixing weights."""
    graph, mixture = observations.graph, attempt.mixture
    classes = _voxel_classes(observations, mixture) if search.by_patches else mixture.classes
    segment_of_class = _rank_segments(mixture, attempt.segment_of_class)
    n_segments, limits = int(segment_of_class.max()) + 1, _reach(classes)
    mean_field = MeanField(graph, observations.values, n_segments, limits)
    # β and the weights are estimated on an even sample of the sites.
    sites = observations.patches.sites
    cells = graph.cells_of(sites)
    values = observations.values.take(sites, axis=1).clip(*limits.T[..., None])

    def model(new_pairs: list[Pair], beta: float) -> tuple[Gaussians, LabelPrior]:
        states = make_states(len(mixture), mixture.pairs + new_pairs)
        weights = mixture.counts / mixture.counts.sum() + 1e-3
        weights = np.append(weights, [_NEW_PAIR] * len(new_pairs))
        by_segment = states._replace(
            major=segment_of_class[states.major], minor=segment_of_class[states.minor]
        )
        prior = label_prior(by_segment, state_log_weights(states, np.log(weights)), beta)
        return expected_gaussians(classes, states, search.noise, mixture.mismatch), prior

    mean_field.sweep(*model([], 0.0), executor)
    local, sampled_local = NO_LOG_WEIGHTS, NOTHING
    if len(observations.priors):
        logs = local_log_weights(observations.priors, sites, mean_field.stored_fractions(cells))
        local, sampled_local = pack_log_weights(logs), logs.take(sites, axis=1)
    touching = _touching(mean_field.neighbour_sums(cells, executor), segment_of_class)
    new_pairs = [p for p in touching if mixture.points.has_mixtures and p not in mixture.pairs]
    highest = attempt.max_mrf_term / graph.degree
    beta_range = (0.0, highest) if settings.beta == "auto" else (settings.beta,) * 2
    gaussians, prior = model(new_pairs, beta_range[1])

    trace: list[float] = []
    converged = False
    while not converged and len(trace) < settings.max_sweeps:
        report("Labelling", 1, n_segments, mean_field.preview)
        neighbours = mean_field.neighbour_sums(cells, executor)
        prior, free_energy = mrf.fit_prior(
            values, neighbours, sampled_local, gaussians, prior, beta_range
        )
        # On a few sites the updates can cycle, so the last few values are all compared.
        converged = any(abs(free_energy - earlier) < _TOLERANCE for earlier in trace[-4:])
        trace.append(free_energy)
        if not converged and len(trace) < settings.max_sweeps:
            mean_field.sweep(gaussians, prior, executor, local)

    # The mixture's own sizes will not do, since its sample discounts the voxels on borders.
    ones = np.ones(len(sites), np.float32)
    sizes = infer(values, ones, neighbours, gaussians, prior, no_beliefs(0, 0), sampled_local).sites
    return Posterior(
        marginals=mean_field.marginals(gaussians, prior, executor, local),
        classes=classes,
        segment_of_class=segment_of_class,
        class_sizes=sizes @ fraction_matrix(make_states(len(mixture), mixture.pairs + new_pairs)),
        pure_sizes=sizes[: len(mixture)],
        beta=prior.beta,
        evidence=search.selection.evidence(),
        trace=trace,
        converged=converged,
    )


def _voxel_classes(observations: Observations, mixture: Mixture) -> NormalWishart:
    """The classes of a mixture of patch means, with the noise that averaging took out put back."""
    patches = observations.patches
    residual = observations.values.take(patches.sites, axis=1) - patches.values
    mass = mixture.pure_responsibilities(patches.values) * patches.weights + 1e-9
    within = np.array([(residual * row) @ residual.T / row.sum() for row in mass])
    return mixture.classes._replace(covariance=mixture.classes.covariance + within)


def _margin(selection: ModelSelection) -> float:
    """The evidence that the last segment of the best candidate added."""
    return -selection.evidence().get(selection.best_count - 1, 0.0)


def _tie_covariances(mixture: Mixture) -> Mixture:
    """Refit with a firm prior that the classes are equally noisy.

    The likelihood barely tells a broad class from a narrow one with more mixtures beside it, so
    the mean of a class with few pure sites would otherwise wander.
    """
    tied = copy.deepcopy(mixture)
    tied.prior.dof[0] += _TIE * tied.counts.sum()
    return tied.fit(2000 if len(tied.points.values) == 1 else 100, 0.002)


def _rank_segments(mixture: Mixture, segment_of: IntArray) -> IntArray:
    """Number the segments by their mean in the first channel."""
    sums = np.bincount(segment_of, mixture.sizes * mixture.classes.mean[:, 0])
    return np.argsort(np.argsort(sums / np.bincount(segment_of, mixture.sizes)))[segment_of]


def _reach(classes: NormalWishart) -> SiteArray:
    """Limits for each channel. Values beyond the extreme classes would go to the broadest."""
    reach = _REACH * np.sqrt(np.diagonal(classes.covariance, axis1=1, axis2=2))
    low, high = (classes.mean - reach).min(axis=0), (classes.mean + reach).max(axis=0)
    return np.column_stack([low, high]).astype(np.float32)


def _touching(neighbours: SiteArray, segment_of_class: IntArray) -> list[Pair]:
    """The pairs of classes whose segments most often share a neighbourhood, up to three each."""
    contact = neighbours @ neighbours.T
    share = contact / (contact.sum(axis=0) + 1e-9)
    np.fill_diagonal(share, 0)
    share = np.maximum(share, share.T)[np.ix_(segment_of_class, segment_of_class)]
    pairs = sorted(
        itertools.combinations(range(len(segment_of_class)), 2), key=lambda pair: -share[pair]
    )
    return sorted(pair for pair in pairs[: 3 * len(segment_of_class)] if share[pair] > _CONTACT)
