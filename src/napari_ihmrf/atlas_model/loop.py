"""The variational loop: labels, components, bias field and deformation, each updated in turn."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.anatomy.fields import Field
from napari_ihmrf.arrays import FloatArray, chunks
from napari_ihmrf.atlas_model import atypical
from napari_ihmrf.atlas_model.bias_field import BiasField
from napari_ihmrf.atlas_model.classes import N_CLASSES, WM
from napari_ihmrf.atlas_model.components import Components
from napari_ihmrf.atlas_model.expectation import Expectation, update_labels
from napari_ihmrf.atlas_model.scan import Sample, Scan, draw_sample, ventricle_sample
from napari_ihmrf.atlas_model.spatial_prior import SpatialPrior
from napari_ihmrf.atlas_model.start import first_components
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings

_CHUNK = 8192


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

    @property
    def has_skull(self) -> bool:
        """Whether the scan is a whole head, or its stripping has left much of the skull."""
        kept = 1 - self.model.spatial_prior.padded[AtlasClass.SKULL]
        return not self.scan.is_stripped or bool(kept > hyper.SKULL_KEPT)


def fit_heads(
    scans: Sequence[Scan], affines: Sequence[FloatArray], settings: Settings, executor: Executor
) -> list[HeadFit]:
    """Start from each scan's affine registration, and iterate on ever denser samples of the voxels.

    There is one scan, or else one for each of a person's visits. Visits share the deformation.
    """
    # Equal generators sample every visit at the same places, so the error of sampling cancels.
    generators = [np.random.default_rng(settings.seed) for _ in scans]

    def draw(stage: hyper.Stage) -> list[Sample]:
        visits = zip(scans, affines, generators, strict=True)
        return [draw_sample(scan, to, stage.sample_mm, rng, executor) for scan, to, rng in visits]

    starts = zip(scans, draw(hyper.STAGES[-1]), affines, strict=True)
    models = [_start_model(*each, settings, executor) for each in starts]
    schedule = [(stage, i) for stage in hyper.STAGES for i in range(stage.n_iterations)]
    upcoming, traces = draw(hyper.STAGES[0]), []
    for step, (stage, iteration) in enumerate(schedule, 1):
        report("Fitting the atlas", 0.7)
        if not iteration:
            models = [_on_grid(model, stage.node_mm) for model in models]
        samples = upcoming
        labels = [
            update_labels(sample, stage.atlas_level, *model, executor)
            for sample, model in zip(samples, models, strict=True)
        ]
        traces.append([float(each.voxels.log_likelihoods.mean(dtype=float)) for each in labels])
        visits = zip(models, scans, samples, labels, strict=True)
        displacement, *models, upcoming = executor.run(
            partial(_updated_displacement, models, samples, labels),
            *(partial(_updated_model, *each, stage, iteration, settings) for each in visits),
            # A new sample each time, so that the noise of one is not fitted, but averaged away.
            partial(draw, schedule[step][0]) if step < len(schedule) else list,
        )
        models = [_with_displacement(model, displacement) for model in models]
    return list(map(_finished, scans, models, samples, labels, np.transpose(traces).tolist()))


def _start_model(
    scan: Scan, sample: Sample, to_atlas: FloatArray, settings: Settings, executor: Executor
) -> HeadModel:
    """What the affine registration alone suggests."""
    ventricles = ventricle_sample(scan, to_atlas)
    places = np.vstack([sample.places, ventricles.places])
    values = np.hstack([sample.values, ventricles.values])
    parts = executor.map(
        lambda span: atlas.class_probabilities("medium", places[span]).T.copy(),
        chunks(len(places), _CHUNK),
    )
    priors, bias = np.hstack(parts), BiasField.flat(len(scan.channels))
    if settings.bias_field is not False:
        in_wm = priors[WM] > 0.6
        bias = BiasField.from_white_matter(places[in_wm], values[:, in_wm])
    components = first_components(values / bias.at(places), priors, scan.rounding, executor)
    return HeadModel(SpatialPrior.start(to_atlas, is_stripped=scan.is_stripped), components, bias)


def _on_grid(model: HeadModel, node_mm: float) -> HeadModel:
    return _with_displacement(model, model.spatial_prior.registration.on_grid(node_mm).displacement)


def _with_displacement(model: HeadModel, displacement: Field) -> HeadModel:
    registration = model.spatial_prior.registration._replace(displacement=displacement)
    return model._replace(spatial_prior=model.spatial_prior._replace(registration=registration))


def _updated_displacement(
    models: list[HeadModel], samples: list[Sample], labels: list[Expectation]
) -> Field:
    """Visits show one anatomy, so together they count as one scan against the deformation's prior.

    Summed, they would give a person with more visits a softer atlas.
    """
    registration = models[0].spatial_prior.registration
    sums = [
        registration.force_sums(np.vstack([sample.places, sample.padding]), each.forces)
        for sample, each in zip(samples, labels, strict=True)
    ]
    return registration.updated(np.mean(sums, axis=0), samples[0].voxel_mm3).displacement


def _updated_model(
    model: HeadModel,
    scan: Scan,
    sample: Sample,
    labels: Expectation,
    stage: hyper.Stage,
    iteration: int,
    settings: Settings,
) -> HeadModel:
    """Every part of the model but the deformation."""
    (spatial_prior, components, bias), voxels = model, labels.voxels
    components = components.updated(labels.statistics, labels.expected)
    if settings.bias_field is not False:
        bias = bias.updated(sample.places, voxels.bias_gradients, voxels.bias_curvatures)
    is_learnt = np.full(N_CLASSES, not scan.is_stripped)
    # Of a stripped scan, only how much skull and scalp it has kept is learnt, and not before the
    # brain is in place. Sooner, the outline would draw the cortex out to it, over any margin.
    is_learnt[atlas.EXTRACRANIAL] |= stage.atlas_level == "fine"
    seen = np.bincount(components.class_of, components.counts, N_CLASSES)
    padded = np.clip(labels.padded_counts / (labels.padded_counts + seen + 1), 1e-4, 0.999)
    # By iterative scaling, as for the classes' weights.
    seen_stray, expected_stray = labels.stray_csf + 1
    spatial_prior = spatial_prior._replace(
        padded=np.where(is_learnt, padded, spatial_prior.padded),
        stray_csf=min(spatial_prior.stray_csf * seen_stray / expected_stray, 1.0),
        atypical=atypical.coherence(sample, voxels),
    )
    # A new component has two iterations to find its voxels before it is judged.
    if iteration % 2 == 0 and stage is not hyper.STAGES[-1]:
        is_first = stage is hyper.STAGES[0] and iteration == 0
        components = atypical.after_moves(components, sample, voxels, is_first=is_first)
    return HeadModel(spatial_prior, components, bias)


def _finished(
    scan: Scan, model: HeadModel, sample: Sample, labels: Expectation, trace: list[float]
) -> HeadFit:
    """With masses told from WM lesions."""
    components, masses, evidence = atypical.with_masses_apart(
        model.components, sample, labels.voxels
    )
    model = HeadModel(model.spatial_prior._replace(masses=masses), components, model.bias)
    return HeadFit(scan, model, trace, evidence)
