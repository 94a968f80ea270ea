"""The variational loop over one person's visits, which share one deformation of the atlas.

Each visit keeps its own components and bias field, and is read on its own grid. Nothing is
resampled: the visits' affine registrations put the same anatomy at the same place in the atlas.
"""

from collections.abc import Sequence

import numpy as np

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.atlas_model.expectation import update_labels
from napari_ihmrf.atlas_model.loop import (
    HeadFit,
    after_moves,
    start_model,
    sum_forces,
    update_model,
    with_masses_apart,
)
from napari_ihmrf.atlas_model.scan import Sample, Scan, draw_sample
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings


def fit_heads(
    scans: Sequence[Scan], affines: Sequence[FloatArray], settings: Settings, executor: Executor
) -> list[HeadFit]:
    """As `fit_head`, for scans of one head with an affine registration for each."""
    # Equal generators sample every visit at the same places, so the error of sampling cancels.
    generators = [np.random.default_rng(settings.seed) for _ in scans]

    def draw(mm: float) -> list[Sample]:
        visits = zip(scans, affines, generators, strict=True)
        return [draw_sample(scan, affine, mm, rng, executor) for scan, affine, rng in visits]

    starts = zip(scans, draw(hyper.STAGES[-1].sample_mm), affines, strict=True)
    models, traces = [start_model(*each, settings) for each in starts], []
    for stage in hyper.STAGES:
        models = [m._replace(spatial_prior=m.spatial_prior.on_grid(stage.node_mm)) for m in models]
        for iteration in range(stage.n_iterations):
            report("Fitting the atlas", 0.7)
            samples = draw(stage.sample_mm)
            labels = [
                update_labels(sample, stage.atlas_level, *model, executor)
                for sample, model in zip(samples, models, strict=True)
            ]
            traces.append([float(each.voxels.log_likelihoods.mean(dtype=float)) for each in labels])
            # The visits show the same anatomy, so together they count as one scan against the
            # deformation's prior. Summed, they would give a person with more visits a softer atlas.
            forces = np.mean(list(map(sum_forces, models, samples, labels)), axis=0)
            shared = models[0].spatial_prior.registration.updated(forces, samples[0].voxel_mm3)
            for v, (scan, sample, each) in enumerate(zip(scans, samples, labels, strict=True)):
                registration = shared._replace(affine=affines[v])
                model = update_model(models[v], registration, scan, sample, each, settings)
                models[v] = after_moves(model, sample, each.voxels, stage, iteration)

    finished = map(with_masses_apart, models, samples, (each.voxels for each in labels))
    return [
        HeadFit(scan, model, trace, evidence)
        for scan, (model, evidence), trace in zip(
            scans, finished, np.transpose(traces).tolist(), strict=True
        )
    ]
