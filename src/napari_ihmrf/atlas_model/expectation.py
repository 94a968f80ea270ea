"""The label update on a sample of voxels, and all that the other updates need from it."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass, Level
from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.atlas_model.bias_field import BiasField
from napari_ihmrf.atlas_model.components import ATYPICAL, N_CLASSES, N_NORMAL, Components
from napari_ihmrf.atlas_model.scan import Sample
from napari_ihmrf.atlas_model.spatial_prior import SpatialPrior
from napari_ihmrf.model import label_update
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import NOTHING, Beliefs, Gaussians, LabelPrior, Statistics

# Voxels that pass through all the steps together, on arrays that stay in the cache.
_CHUNK = 8192


class Totals(NamedTuple):
    """Sums over the sample."""

    expected: FloatArray
    """The count of each state that the prior alone expects."""
    padded: FloatArray
    """For each class, its voxels in the padding, and all its voxels."""
    log_likelihood: FloatArray


class Voxels(NamedTuple):
    """A row for each voxel of the sample."""

    forces: SiteArray
    """The gradient of its log-likelihood in the deformation."""
    bias_gradients: SiteArray
    """That in each channel's log bias field."""
    bias_curvatures: SiteArray
    corrected: SiteArray
    outliers: SiteArray
    """The probability that it is brain tissue which no component explains."""
    atypical_priors: SiteArray
    atypical: SiteArray
    """Its posterior in each atypical component."""
    grey_matter: SiteArray
    """The share of the atlas's brain tissue there that is GM."""


class Expectation(NamedTuple):
    """The result of one label update."""

    statistics: Statistics
    totals: Totals
    voxels: Voxels


def update_labels(
    sample: Sample,
    level: Level,
    spatial_prior: SpatialPrior,
    components: Components,
    bias: BiasField,
    executor: Executor,
) -> Expectation:
    """No two voxels of a sample are neighbours, so the MRF has no term here."""
    model = (
        level,
        spatial_prior,
        components,
        bias,
        components.likelihood(),
        components.label_prior(),
    )
    spans = (slice(start, start + _CHUNK) for start in range(0, len(sample.places), _CHUNK))
    parts = executor.map(lambda span: _update_chunk(sample.part(span), *model), spans)
    statistics, totals, voxels = (zip(*each, strict=True) for each in zip(*parts, strict=True))
    return Expectation(
        Statistics(*(np.sum(each, axis=0) for each in statistics)),
        Totals(*(np.sum(each, axis=0) for each in totals)),
        Voxels(*map(np.concatenate, voxels)),
    )


def _update_chunk(
    sample: Sample,
    level: Level,
    spatial_prior: SpatialPrior,
    components: Components,
    bias: BiasField,
    likelihood: Gaussians,
    label_prior: LabelPrior,
) -> Expectation:
    places, is_padding = sample.places, sample.is_padding
    deformed = spatial_prior.registration.deform(places)
    priors = spatial_prior.at(level, places, deformed)
    padded = spatial_prior.padded.astype(np.float32)[:, None]

    # First, what being padding or not says of each voxel's class.
    given_padding = priors * np.where(is_padding, padded, 1 - padded)
    given_padding[ATYPICAL, is_padding] = 0
    given_padding /= given_padding.sum(axis=0)
    surprise = given_padding - priors / priors.sum(axis=0)

    # Then what its values say, if it has any.
    seen = np.flatnonzero(~is_padding)
    corrected = sample.values / bias.at(places)
    values = corrected.take(seen, axis=1)
    local = np.log(priors.take(seen, axis=1) * (1 - padded))
    is_complete = np.isfinite(values).all(axis=0).astype(np.float32)
    fractions, log_evidence, statistics = _infer(
        values, is_complete, local, likelihood, label_prior
    )
    before, log_normaliser, expected = _infer(
        values[:1], is_complete, local, _flat(likelihood), label_prior
    )
    log_density = log_evidence - log_normaliser
    by_class = np.eye(N_CLASSES, dtype=np.float32)[:, components.class_of]
    surprise[:, seen] += by_class @ (fractions - before)
    given_padding[:, seen] = by_class @ fractions

    def at_voxels(rows: SiteArray) -> SiteArray:
        spread = np.zeros((len(places), *rows.shape[:-1]), np.float32)
        spread[seen] = rows.T
        return spread

    unexplained = np.minimum(np.exp(np.float32(likelihood.log_floor) - log_density), 1)
    gradients, curvatures = _bias_derivatives(values, fractions, 1 - unexplained, components)
    brain = priors[atlas.BRAIN].sum(axis=0)
    voxels = Voxels(
        spatial_prior.gradient(level, deformed, surprise / priors),
        at_voxels(gradients),
        at_voxels(curvatures),
        corrected.T,
        at_voxels(unexplained * before[atlas.BRAIN].sum(axis=0) * is_complete),
        priors[ATYPICAL],
        at_voxels(fractions[N_NORMAL:]),
        (priors[AtlasClass.CORTEX] + priors[atlas.NUCLEI].sum(axis=0)) / brain,
    )
    counts = np.array(
        [given_padding @ is_padding.astype(np.float32), given_padding.sum(axis=1)], float
    )
    totals = Totals(expected.sites, counts, np.array([log_density.sum(dtype=float), len(seen)]))
    return Expectation(statistics, totals, voxels)


def _infer(
    values: SiteArray,
    weights: SiteArray,
    local: SiteArray,
    likelihood: Gaussians,
    prior: LabelPrior,
) -> tuple[SiteArray, SiteArray, Statistics]:
    """Each component's fractions, each voxel's log normaliser, and the states' statistics."""
    fractions = np.empty((prior.states.major.max() + 1, len(weights)), np.float32)
    log_normalisers = np.empty_like(weights)
    statistics = label_update.no_statistics(*likelihood.mean.shape)
    beliefs = Beliefs(fractions, NOTHING)
    label_update.update(
        values, weights, NOTHING, local, likelihood, prior, beliefs, statistics, log_normalisers
    )
    return fractions, log_normalisers, statistics


def _flat(likelihood: Gaussians) -> Gaussians:
    """A likelihood of 1, under which the posterior is the prior."""
    zeros = np.zeros((len(likelihood.mean), 1, 1))
    return Gaussians(zeros[:, 0].copy(), zeros, zeros, zeros.ravel(), -np.inf)


def _bias_derivatives(
    values: SiteArray, fractions: SiteArray, inlying: SiteArray, components: Components
) -> tuple[SiteArray, SiteArray]:
    """Only normal intracranial tissue speaks for the bias field."""
    normal, posterior = fractions[atlas.INTRACRANIAL], components.gaussians
    means = posterior.mean[atlas.INTRACRANIAL].T.astype(np.float32)
    variances = np.diagonal(posterior.covariance[atlas.INTRACRANIAL], 0, 1, 2).T.astype(np.float32)
    share = normal.sum(axis=0) + np.float32(1e-6)
    predicted = means @ normal / share
    weights = (
        inlying
        * share**2
        / (variances @ normal + np.float32(1e-9))
        * predicted
        * np.isfinite(values)
    )
    return weights * np.nan_to_num(values - predicted), weights * predicted
