"""The fit by intensity alone, in which anatomy only names the segments afterwards."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from napari_ihmrf.anatomy.naming import tissue_names
from napari_ihmrf.arrays import FloatArray, LabelArray
from napari_ihmrf.fitting.prepare import Prepared
from napari_ihmrf.fitting.segments import class_parameters, label_by_brightness
from napari_ihmrf.model.inference import find_classes, fit_labels
from napari_ihmrf.model.kernels.executor import Executor, start_executor
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.tissue import ClassSearch
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.progress import ProgressCallback, reporting_to
from napari_ihmrf.results.fit import Fit
from napari_ihmrf.settings import Settings


def fit_by_intensity(
    subject: Subject, prepared: Prepared, settings: Settings, executor: Executor
) -> Fit:
    """Find the classes and their number, and then label the voxels under the MRF."""
    search = find_classes(prepared.observations, settings, executor)
    return _fit(subject, prepared, search, settings, settings.n_segments, executor)


def _refit(
    subject: Subject,
    prepared: Prepared,
    search: ClassSearch | None,
    settings: Settings,
    n_segments: int,
    progress: ProgressCallback | None,
) -> Fit:
    with reporting_to(progress), start_executor(settings.threads) as executor:
        return _fit(subject, prepared, search, settings, n_segments, executor)


def _fit(
    subject: Subject,
    prepared: Prepared,
    search: ClassSearch | None,
    settings: Settings,
    n_segments: int | None,
    executor: Executor,
) -> Fit:
    observations, lattice, superpixels, brightness, bias = prepared
    posterior = fit_labels(observations, search, n_segments, settings, executor)
    # A number that the user has fixed is kept, even if a segment ends with no voxel.
    labels, marginals = label_by_brightness(
        posterior.marginals,
        brightness,
        superpixels.sites if superpixels else None,
        keep_empty=bool(n_segments),
    )
    volumes = marginals.volumes()
    names = _TissueNames(lattice, labels, subject.grid.affine, len(volumes))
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
        refit=partial(_refit, subject, prepared, search, settings),
        names={} if subject.is_whole_head else names,
    )


@dataclass(frozen=True, eq=False)
class _TissueNames(Mapping[int, str]):
    """Names by label. They take a registration of the atlas, so they are found on first use."""

    lattice: Lattice
    labels: LabelArray
    affine: FloatArray
    n_segments: int

    @cached_property
    def _names(self) -> dict[int, str]:
        box = self.lattice.to_image(self.labels)[self.lattice.bounds]
        return tissue_names(box, self.affine, self.n_segments)

    def __getitem__(self, label: int) -> str:
        return self._names[label]

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
