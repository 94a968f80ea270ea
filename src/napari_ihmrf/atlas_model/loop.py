"""The variational loop: labels, components, bias field and deformation, each updated in turn."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.atlas_model import atypical
from napari_ihmrf.atlas_model.bias_field import BiasField
from napari_ihmrf.atlas_model.components import MASS, N_NORMAL, Components
from napari_ihmrf.atlas_model.expectation import Expectation, Voxels, update_labels
from napari_ihmrf.atlas_model.scan import Sample, Scan, draw_sample
from napari_ihmrf.atlas_model.spatial_prior import SpatialPrior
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
    sample = draw_sample(scan, to_atlas, hyper.STAGES[-1].sample_mm, rng)
    model, trace = start_model(scan, sample, to_atlas, settings), []
    for stage in hyper.STAGES:
        registration = model.spatial_prior.registration.on_grid(stage.node_mm)
        model = model._replace(
            spatial_prior=model.spatial_prior._replace(registration=registration)
        )
        for iteration in range(stage.n_iterations):
            report("Fitting the atlas", 0.7)
            # A new sample each time, so that the noise of one is not fitted, but averaged away.
            sample = draw_sample(scan, to_atlas, stage.sample_mm, rng)
            labels = update_labels(sample, stage.atlas_level, *model, executor)
            trace.append(float(labels.voxels.log_likelihoods.mean(dtype=float)))
            registration = registration.updated(sum_forces(model, sample, labels), sample.voxel_mm3)
            model = update_model(model, registration, scan, sample, labels, settings)
            model = after_moves(model, sample, labels.voxels, stage, iteration)

    model, evidence = with_masses_apart(model, sample, labels.voxels)
    return HeadFit(scan, model, trace, evidence)


def sum_forces(model: HeadModel, sample: Sample, labels: Expectation) -> SiteArray:
    """What the update of the deformation needs from one label update."""
    places = np.vstack([sample.places, sample.padding])
    return model.spatial_prior.registration.force_sums(places, labels.forces)


def after_moves(
    model: HeadModel, sample: Sample, voxels: Voxels, stage: hyper.Stage, iteration: int
) -> HeadModel:
    """With the deaths and births of atypical components, if this iteration has any."""
    # A new component has two iterations to find its voxels before it is judged.
    if iteration % 2 or stage is hyper.STAGES[-1]:
        return model
    components = atypical.after_deaths(model.components, atypical.evidence(sample, voxels))
    if stage is hyper.STAGES[0] and iteration == 0:
        # Normal tissue has not yet had the time to widen over a heavy load of lesions.
        voxels = voxels._replace(
            outliers=np.minimum(voxels.atypical_priors / hyper.LESION_IN_WM, 1) ** 2
        )
    return model._replace(components=atypical.after_birth(components, sample, voxels))


def with_masses_apart(
    model: HeadModel, sample: Sample, voxels: Voxels
) -> tuple[HeadModel, FloatArray]:
    """Give each atypical component a part in the masses and one outside them, where it has voxels."""
    masses = atypical.find_masses(sample, voxels)
    in_mass = masses.at(sample.places) if masses else np.float32(0)
    parts = np.hstack([voxels.atypical * (1 - in_mass), voxels.atypical * in_mass])
    evidence = atypical.evidence(sample, voxels._replace(atypical=parts))
    components = model.components.with_masses(list(range(N_NORMAL, len(model.components.class_of))))
    # What is bright only on T1, as fat and vessels are, is no WM lesion.
    is_possible = atypical.is_bright_on_t2(components) | (components.class_of[N_NORMAL:] == MASS)
    kept = np.flatnonzero((evidence > 0) & is_possible)
    components = components.keeping((N_NORMAL + kept).tolist())
    return HeadModel(model.spatial_prior._replace(masses=masses), components, model.bias), evidence[
        kept
    ]


def start_model(scan: Scan, sample: Sample, to_atlas: FloatArray, settings: Settings) -> HeadModel:
    """From the affine registration alone."""
    priors = atlas.class_probabilities("medium", sample.places)
    bias = BiasField.flat(len(scan.channels))
    if settings.bias_field is not False:
        bias = bias.fitted_to_atlas(sample.places, sample.values, priors)
    return HeadModel(
        SpatialPrior.start(to_atlas, is_stripped=scan.is_stripped),
        Components.from_atlas(sample.values / bias.at(sample.places), priors, scan.rounding),
        bias,
    )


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
    components = components.updated(components.likelihood(), labels.statistics, labels.expected)
    if settings.bias_field is not False:
        bias = bias.updated(sample.places, voxels.bias_gradients, voxels.bias_curvatures)
    # If stripping were learnt, the skull could take its place inside the mask.
    padded = spatial_prior.padded
    if not scan.is_stripped:
        seen = np.bincount(components.class_of, components.counts, len(padded))
        padded = np.clip(labels.padded_counts / (labels.padded_counts + seen + 1), 1e-4, 0.999)
    spatial_prior = SpatialPrior(registration, padded, atypical.coherence(sample, voxels))
    return HeadModel(spatial_prior, components, bias)
