"""The variational loop: labels, components, bias field and deformation, each updated in turn."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.atlas_model import atypical
from napari_ihmrf.atlas_model.bias_field import BiasField
from napari_ihmrf.atlas_model.classes import WM
from napari_ihmrf.atlas_model.components import Components
from napari_ihmrf.atlas_model.expectation import Expectation, Voxels, update_labels
from napari_ihmrf.atlas_model.scan import Sample, Scan, draw_sample, ventricle_sample
from napari_ihmrf.atlas_model.spatial_prior import SpatialPrior
from napari_ihmrf.atlas_model.start import first_components
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings


class HeadModel(NamedTuple):
    """All that is fitted to a scan, apart from the labels of its voxels."""

    spatial_prior: SpatialPrior
    components: Components
    bias: BiasField


class HeadFit(NamedTuple):
    """A fitted model."""

    scan: Scan
    model: HeadModel
    trace: list[float]
    """The log-likelihood per voxel of the sample, at each iteration."""
    evidence: FloatArray
    """For each atypical component, in nats beyond its penalty."""


def fit_head(scan: Scan, to_atlas: FloatArray, settings: Settings, executor: Executor) -> HeadFit:
    """Start from an affine registration, and iterate on ever denser samples of the voxels."""
    rng = np.random.default_rng(settings.seed)
    sample = draw_sample(scan, to_atlas, hyper.STAGES[-1].sample_mm, rng, executor)
    model, trace = start_model(scan, sample, to_atlas, settings), []
    for stage in hyper.STAGES:
        model = model._replace(spatial_prior=model.spatial_prior.on_grid(stage.node_mm))
        for iteration in range(stage.n_iterations):
            report("Fitting the atlas", 0.7)
            # A new sample each time, so that the noise of one is not fitted, but averaged away.
            sample = draw_sample(scan, to_atlas, stage.sample_mm, rng, executor)
            labels = update_labels(sample, stage.atlas_level, *model, executor)
            registration = model.spatial_prior.registration
            registration = registration.updated(sum_forces(model, sample, labels), sample.voxel_mm3)
            model = update_model(model, registration, scan, sample, labels, settings)
            model = after_moves(model, sample, labels.voxels, stage, iteration)
            trace.append(float(labels.voxels.log_likelihoods.mean(dtype=float)))
    model, evidence = with_masses_apart(model, sample, labels.voxels)
    return HeadFit(scan, model, trace, evidence)


def start_model(scan: Scan, sample: Sample, to_atlas: FloatArray, settings: Settings) -> HeadModel:
    """What the affine registration alone suggests."""
    ventricles = ventricle_sample(scan, to_atlas)
    places = np.vstack([sample.places, ventricles.places])
    values = np.hstack([sample.values, ventricles.values])
    priors = atlas.class_probabilities("medium", places)
    bias = BiasField.flat(len(scan.channels))
    if settings.bias_field is not False:
        in_wm = priors[:, WM] > 0.6
        bias = BiasField.from_white_matter(places[in_wm], values[:, in_wm])
    components = first_components(values / bias.at(places), priors, scan.rounding)
    return HeadModel(SpatialPrior.start(to_atlas, is_stripped=scan.is_stripped), components, bias)


def sum_forces(model: HeadModel, sample: Sample, labels: Expectation) -> SiteArray:
    """What the update of the deformation needs from one label update."""
    places = np.vstack([sample.places, sample.padding])
    return model.spatial_prior.registration.force_sums(places, labels.forces)


def update_model(
    model: HeadModel,
    registration: Registration,
    scan: Scan,
    sample: Sample,
    labels: Expectation,
    settings: Settings,
) -> HeadModel:
    """Every other part of the model, from the label update that gave this registration."""
    (spatial_prior, components, bias), voxels = model, labels.voxels
    components = components.updated(labels.statistics, labels.expected)
    if settings.bias_field is not False:
        bias = bias.updated(sample.places, voxels.bias_gradients, voxels.bias_curvatures)
    padded = spatial_prior.padded
    # If a stripped scan's were learnt, the skull could take a place inside its mask.
    if not scan.is_stripped:
        seen = np.bincount(components.class_of, components.counts, len(padded))
        padded = np.clip(labels.padded_counts / (labels.padded_counts + seen + 1), 1e-4, 0.999)
    # By iterative scaling, as for the classes' weights.
    seen_stray, expected_stray = labels.stray_csf + 1
    stray_csf = min(spatial_prior.stray_csf * seen_stray / expected_stray, 1.0)
    spatial_prior = SpatialPrior(
        registration, padded, stray_csf, atypical.coherence(sample, voxels)
    )
    return HeadModel(spatial_prior, components, bias)


def after_moves(
    model: HeadModel, sample: Sample, voxels: Voxels, stage: hyper.Stage, iteration: int
) -> HeadModel:
    """With the deaths and births of atypical components, if this iteration has any."""
    # A new component has two iterations to find its voxels before it is judged.
    if iteration % 2 or stage is hyper.STAGES[-1]:
        return model
    is_first = stage is hyper.STAGES[0] and iteration == 0
    components = atypical.after_moves(model.components, sample, voxels, is_first=is_first)
    return model._replace(components=components)


def with_masses_apart(
    model: HeadModel, sample: Sample, voxels: Voxels
) -> tuple[HeadModel, FloatArray]:
    """With masses told from WM lesions; and the evidence for each atypical component."""
    components, masses, evidence = atypical.with_masses_apart(model.components, sample, voxels)
    return HeadModel(model.spatial_prior._replace(masses=masses), components, model.bias), evidence
