"""The tissue model: find the classes and their count, then the labels.

docs/model.md gives the mathematics and the reasons.
"""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray, IntArray, SiteArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model.count.blocks import sample_blocks
from napari_ihmrf.model.count.histogram import VoxelSample, make_histogram
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.count.moves import search_under_mrf
from napari_ihmrf.model.count.proposals import broadest, split
from napari_ihmrf.model.count.selection import ModelSelection, select_models
from napari_ihmrf.model.gaussians import NormalWishart
from napari_ihmrf.model.inference import TOLERANCE, Classes, ImageSites, Inference, Sweep, Variant
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import (
    NOTHING,
    LabelPrior,
    label_prior,
)
from napari_ihmrf.model.mean_field import MeanField
from napari_ihmrf.model.observations import Observations
from napari_ihmrf.model.partial_volume import Pair, fraction_matrix, make_states, state_log_weights
from napari_ihmrf.model.posterior import Posterior
from napari_ihmrf.model.spatial_prior import local_log_weights
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings

# The first mixing weight of such a pair, if the values alone have not shown it.
_NEW_PAIR = 0.03


class ClassSearch(NamedTuple):
    """The outcome of model selection: classes for each count, any of which can be labelled."""

    selection: ModelSelection
    sample: VoxelSample
    """The voxels, or patch means, that the classes were fitted to."""
    axes: SiteArray
    """The directions among the channels along which they were fitted."""


def search_classes(
    observations: Observations, settings: Settings, executor: Executor
) -> ClassSearch:
    """Propose classes from the histogram, and then judge them and add to them under the MRF."""
    singles, most = observations.singles, settings.truncation
    axes = singles.principal_axes()

    def by_histogram(*samples: VoxelSample) -> list[ClassSearch]:
        histograms = (make_histogram(sample.projected(axes)) for sample in samples)
        selections = [ModelSelection(histogram, settings.seed) for histogram in histograms]
        for _ in select_models(selections, most, executor):
            report("Counting segments", 0.6, selections[0].best_count)
        return [ClassSearch(*each, axes) for each in zip(selections, samples, strict=True)]

    # Neither a noiseless image nor means over areas have noise that could hide a class.
    if singles.is_noiseless or observations.is_pooled:
        return by_histogram(singles)[0]
    if settings.beta == 0 or singles.is_smooth:
        searches = by_histogram(singles, observations.patches)
    else:
        searches = by_histogram(singles)
        selection = searches[0].selection
        points = selection.histogram.points
        blocks = sample_blocks(observations.graph, observations.values, singles, points)
        if candidates := search_under_mrf(selection, blocks.projected(axes), most + 1, executor):
            selection.replace_candidates(candidates)
        # Patches are wider than blocks, and may show what is still unexplained to be a class.
        if selection.best.correlation >= hyper.WHITE_CORRELATION:
            searches += by_histogram(observations.patches)
    return max(searches, key=lambda each: each.selection.best_count)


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
        if n_segments <= search.selection.best_count or posterior.n_occupied == n_segments:
            break
    return posterior


class _Attempt(NamedTuple):
    mixture: Mixture
    segment_of_class: IntArray
    max_mrf_term: float


def _attempts(selection: ModelSelection, n_segments: int) -> Iterator[_Attempt]:
    if n_segments <= len(selection):
        candidate = selection.candidate(n_segments)
        yield _Attempt(
            candidate.mixture if candidate.is_tied else _tie_covariances(candidate.mixture),
            candidate.segment_of,
            hyper.MRF_TERM,
        )
    # Classes past the best count may only reshape the others' noise, and win no voxel. The broadest
    # class is then split instead, and as a last resort is labelled without the MRF.
    mixture = _tie_covariances(selection.best.mixture)
    while len(mixture) < n_segments:
        mixture = split(mixture, broadest(mixture)[0])
    if len(mixture) == n_segments:
        yield _Attempt(mixture, np.arange(n_segments), hyper.MRF_TERM)
        yield _Attempt(mixture, np.arange(n_segments), 0.0)


def _label(
    observations: Observations,
    search: ClassSearch,
    attempt: _Attempt,
    settings: Settings,
    executor: Executor,
) -> Posterior:
    """Hold the classes fixed, and fit the labels, β and the mixing weights."""
    graph, mixture = observations.graph, _of_voxels(attempt.mixture, search, observations)
    segment_of_class = _rank_segments(mixture, attempt.segment_of_class)
    n_segments, limits = int(segment_of_class.max()) + 1, _reach(mixture.classes)
    mean_field = MeanField(graph, observations.values, n_segments, limits)
    probe_sites = observations.patches.sites
    values = observations.values.take(probe_sites, axis=1).clip(*limits.T[..., None])

    highest = attempt.max_mrf_term / graph.degree
    beta_range = (0.0, highest) if settings.beta == "auto" else (settings.beta,) * 2

    def model(pairs: list[Pair], weights: FloatArray, beta: float) -> tuple[Classes, LabelPrior]:
        states = make_states(len(mixture), pairs)
        by_segment = states._replace(
            major=segment_of_class[states.major], minor=segment_of_class[states.minor]
        )
        prior = label_prior(by_segment, state_log_weights(states, np.log(weights)), beta)
        # No outlier can move these classes, so each may go to the class that suits it best.
        noise = mixture.points.noise._replace(log_floor=-np.inf)
        return Classes(mixture.classes, mixture.prior, states, noise, mixture.mismatch), prior

    weights = mixture.counts / mixture.counts.sum() + 1e-3
    classes, prior = model(mixture.pairs, weights, 0.0)
    mean_field.sweep(classes.gaussians(), prior, executor)
    local = NOTHING
    if len(observations.priors):
        beliefs = mean_field.stored_fractions(graph.cells_of(probe_sites))
        local = local_log_weights(observations.priors, probe_sites, beliefs)
    sites = ImageSites(mean_field, probe_sites, values, executor, local)
    if not (observations.singles.is_smooth or observations.is_pooled):
        # In heavy noise a small class would be taken for a mixture of the two beside it, unless it
        # first gathers its sites with no mixtures to compete.
        classes, prior = model([], np.ones(len(mixture)), beta_range[1])
        mean_field.sweep(classes.gaussians(), prior, executor)
    probe = sites.probe()
    touching = _touching(probe.neighbours, segment_of_class)
    new_pairs = [
        p for p in touching if observations.singles.has_mixtures and p not in mixture.pairs
    ]
    weights = np.append(weights, [_NEW_PAIR] * len(new_pairs))
    classes, prior = model(mixture.pairs + new_pairs, weights, beta_range[1])
    gaussians = classes.gaussians()
    statistics = probe.statistics(gaussians, prior)
    variant = Variant(beta_range, normalises_weights=True, fits_classes=False)
    first = Sweep(statistics, probe, statistics)
    inference = Inference(sites, classes, gaussians, prior, variant, first)
    converged = inference.run(mean_field, settings.max_sweeps, TOLERANCE)

    # The mixture's own sizes will not do, since its sample discounts the voxels on borders.
    sizes = inference.last.statistics.sites
    return Posterior(
        marginals=sites.marginals(gaussians, inference.prior),
        classes=mixture.classes,
        segment_of_class=segment_of_class,
        class_sizes=sizes @ fraction_matrix(classes.states),
        pure_sizes=sizes[: len(mixture)],
        beta=inference.prior.beta,
        evidence=search.selection.evidence(),
        trace=inference.trace,
        converged=converged,
    )


def _of_voxels(mixture: Mixture, search: ClassSearch, observations: Observations) -> Mixture:
    """The classes in all channels, and with the noise that any averaging took out put back."""
    _, sample, axes = search
    if sample is observations.singles and len(axes) == len(sample.values):
        return mixture
    mass = mixture.pure_responsibilities(axes @ sample.values) * sample.weights
    values = observations.values.take(sample.sites, axis=1)
    return mixture.described_by(make_histogram(observations.singles).points, values, mass)


def _tie_covariances(mixture: Mixture) -> Mixture:
    """Refit to the histogram under the firm prior that the classes are equally noisy."""
    tied = replace(copy.deepcopy(mixture), prior=mixture.tied_prior())
    return tied.fit(2000 if len(tied.points.values) == 1 else 100, 0.002)


def _rank_segments(mixture: Mixture, segment_of: IntArray) -> IntArray:
    """Number the segments by their mean in the first channel."""
    sums = np.bincount(segment_of, mixture.sizes * mixture.classes.mean[:, 0])
    return np.argsort(np.argsort(sums / np.bincount(segment_of, mixture.sizes)))[segment_of]


def _reach(classes: NormalWishart) -> SiteArray:
    """Limits for each channel. Values beyond the extreme classes would go to the broadest."""
    reach = hyper.REACH * np.sqrt(np.diagonal(classes.covariance, axis1=1, axis2=2))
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
    return sorted(
        pair for pair in pairs[: 3 * len(segment_of_class)] if share[pair] > hyper.CONTACT
    )
