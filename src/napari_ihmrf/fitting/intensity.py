"""The fit by intensity alone, for any image. Its segments have no names."""

from functools import partial

from napari_ihmrf.fitting.prepare import Prepared, prepare
from napari_ihmrf.fitting.segments import class_parameters, label_by_brightness
from napari_ihmrf.model.fit import find_classes, fit_labels
from napari_ihmrf.model.kernels.executor import Executor, start_executor
from napari_ihmrf.model.tissue import ClassSearch
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.progress import ProgressCallback, reporting_to
from napari_ihmrf.results.fit import Fit
from napari_ihmrf.settings import Settings


def fit_by_intensity(subject: Subject, settings: Settings, executor: Executor) -> Fit:
    """Find the classes and their number, and then label the voxels under the MRF."""
    prepared = prepare(subject, settings, executor)
    search = find_classes(prepared.observations, settings, executor)
    return _fit(prepared, search, settings, settings.n_segments, executor)


def _refit(
    prepared: Prepared,
    search: ClassSearch | None,
    settings: Settings,
    n_segments: int,
    progress: ProgressCallback | None,
) -> Fit:
    with reporting_to(progress), start_executor(settings.threads) as executor:
        return _fit(prepared, search, settings, n_segments, executor)


def _fit(
    prepared: Prepared,
    search: ClassSearch | None,
    settings: Settings,
    n_segments: int | None,
    executor: Executor,
) -> Fit:
    observations, lattice, superpixels, brightness, bias = prepared
    posterior = fit_labels(observations, search, n_segments, settings, executor)
    labels, marginals = label_by_brightness(
        posterior.marginals,
        brightness,
        superpixels.sites if superpixels else None,
    )
    volumes = marginals.volumes()
    return Fit(
        lattice=lattice,
        labels=labels,
        volumes=volumes,
        uncertainty=posterior.marginals.uncertainty,
        probabilities=marginals.probabilities,
        fractions=marginals.fractions,
        bias=bias,
        parameters=class_parameters(posterior, observations, marginals.label_of_segment, volumes),
        evidence=posterior.evidence,
        trace=posterior.trace,
        converged=posterior.converged,
        refit=partial(_refit, prepared, search, settings),
    )
