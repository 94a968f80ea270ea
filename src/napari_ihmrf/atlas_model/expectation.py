"""The label update on a sample of voxels, and all that the other updates need from it."""

from functools import partial
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass, Level
from napari_ihmrf.arrays import Array, FloatArray, SiteArray, chunks
from napari_ihmrf.atlas_model.bias_field import BiasField
from napari_ihmrf.atlas_model.classes import ATYPICAL, N_CLASSES, N_NORMAL
from napari_ihmrf.atlas_model.components import Components
from napari_ihmrf.atlas_model.scan import Sample
from napari_ihmrf.atlas_model.spatial_prior import SpatialPrior
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model import label_update
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import NOTHING, Beliefs, Gaussians, LabelPrior, Statistics

# Voxels that pass through all the steps together, on arrays that stay in the cache.
_CHUNK = 16384


class Voxels(NamedTuple):
    """A row for each of the sample's voxels that has values."""

    corrected: SiteArray
    """Its values without the bias field."""
    log_likelihoods: SiteArray
    bias_gradients: SiteArray
    """Of that, in each channel's log bias field."""
    bias_curvatures: SiteArray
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
    expected: FloatArray
    """The count of each state that the prior alone expects."""
    voxels: Voxels
    forces: SiteArray
    """The gradient of each voxel's log-likelihood in the deformation. The padding comes last."""
    padded_counts: FloatArray
    """The number of each class's voxels that lie in the padding."""
    stray_csf: FloatArray
    """The voxels that the prior's `stray_csf` accounts for: as seen, and as expected."""


def update_labels(
    sample: Sample,
    level: Level,
    spatial_prior: SpatialPrior,
    components: Components,
    bias: BiasField,
    executor: Executor,
) -> Expectation:
    """No two voxels of a sample are neighbours, so the MRF has no term here."""
    likelihood, label_prior = components.likelihood(), components.label_prior()
    by_class = np.eye(N_CLASSES, dtype=np.float32)[:, components.class_of]
    padded = spatial_prior.padded.astype(np.float32)[:, None]

    def update_seen(span: slice) -> tuple[Statistics, FloatArray, Voxels, SiteArray, SiteArray]:
        places = sample.places[span]
        deformed = spatial_prior.registration.deform(places)
        priors = spatial_prior.at(level, places, deformed)
        unpadded, values = priors * (1 - padded), sample.values[:, span] / bias.at(places)
        local, weights = np.log(unpadded), np.isfinite(values).all(axis=0).astype(np.float32)
        after, log_evidence, statistics = _infer(values, weights, local, likelihood, label_prior)
        before, log_z, expected = _infer(values[:1], weights, local, _flat(likelihood), label_prior)
        log_likelihoods = log_evidence - log_z
        # The derivative in each class's prior: of the values, and of not being padding.
        slopes: Array = by_class @ (after - before) / priors
        slopes += (1 - padded) / unpadded.sum(axis=0) - 1 / priors.sum(axis=0)
        # Atypical tissue says nothing of where the normal classes lie.
        slopes *= 1 - after[N_NORMAL:].sum(axis=0)
        unexplained = np.minimum(np.exp(np.float32(likelihood.log_floor) - log_likelihoods), 1)
        gradients, curvatures = _bias_derivatives(values, after, 1 - unexplained, components)
        grey_matter = priors[AtlasClass.CORTEX] + priors[atlas.NUCLEI].sum(axis=0)
        voxels = Voxels(
            values.T,
            log_likelihoods,
            gradients.T,
            curvatures.T,
            unexplained * before[atlas.BRAIN].sum(axis=0) * weights,
            priors[ATYPICAL],
            after[N_NORMAL:].T,
            grey_matter / priors[atlas.BRAIN].sum(axis=0),
        )
        forces = spatial_prior.gradient(level, deformed, slopes)
        csf = np.array([after[AtlasClass.OUTER_CSF], before[AtlasClass.OUTER_CSF]])
        stray_csf = csf @ (spatial_prior.stray_prior(priors) / priors[AtlasClass.OUTER_CSF])
        return statistics, expected.sites, voxels, forces, stray_csf

    def update_padding(span: slice) -> tuple[FloatArray, SiteArray]:
        places = sample.padding[span]
        deformed = spatial_prior.registration.deform(places)
        priors = spatial_prior.at(level, places, deformed)
        odds = padded / (padded.T @ priors)
        forces = spatial_prior.gradient(level, deformed, odds - 1 / priors.sum(axis=0))
        return np.einsum("tn,tn->t", priors, odds).astype(float), forces

    seen, padding = executor.run(
        partial(executor.map, update_seen, chunks(len(sample.places), _CHUNK)),
        partial(executor.map, update_padding, chunks(len(sample.padding), _CHUNK)),
    )
    statistics, expected, voxels, forces, stray_csf = zip(*seen, strict=True)
    return Expectation(
        Statistics(*(np.sum(each, axis=0) for each in zip(*statistics, strict=True))),
        np.sum(expected, axis=0),
        Voxels(*map(np.concatenate, zip(*voxels, strict=True))),
        np.concatenate([*forces, *(each for _, each in padding)]),
        sum((counts for counts, _ in padding), np.zeros(N_CLASSES)),
        np.sum(stray_csf, axis=0, dtype=float),
    )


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
    """Only normal GM and WM speak for the bias field. CSF's many mixtures would mislead it."""
    normal, posterior = fractions[atlas.BRAIN], components.gaussians
    means = posterior.mean[atlas.BRAIN].T.astype(np.float32)
    variances = np.diagonal(posterior.covariance[atlas.BRAIN], 0, 1, 2).T.astype(np.float32)
    share = normal.sum(axis=0) + np.float32(1e-6)
    predicted = means @ normal / share
    weights = (
        inlying * share**hyper.BIAS_PURITY / (variances @ normal + np.float32(1e-9)) * predicted
    )
    residuals = values - posterior.mean.T.astype(np.float32) @ fractions
    is_missing = np.isnan(residuals)
    weights[is_missing] = residuals[is_missing] = 0
    return weights * residuals, weights * predicted
