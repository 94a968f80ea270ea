"""The labels of a human head, from the fitted atlas model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.arrays import BoolArray, FloatArray, LabelArray, SiteArray
from napari_ihmrf.atlas_model.coarse_image import CoarseImage
from napari_ihmrf.atlas_model.labelling import label_voxels, observe
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.atlas_model.problems import check, find_problems
from napari_ihmrf.atlas_model.segments import Segments, choose_segments
from napari_ihmrf.fitting.intracranial import measure_intracranial
from napari_ihmrf.fitting.prepare import make_lattice
from napari_ihmrf.fitting.segments import label_by_brightness
from napari_ihmrf.model.inference import warn_if_unsettled
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.progress import ProgressCallback
from napari_ihmrf.results.fit import Anatomy, Fit, Parameters
from napari_ihmrf.settings import Settings

# A mask that has this share of its voxels well outside the skull's inner surface is not meant as
# a brain's, so the skull, the scalp and the air are segments.
_OUTSIDE_SHARE, _OUTSIDE_MM = 0.1, 6
_CHECKED_VOXELS = 20_000


class _Bias(NamedTuple):
    """The atlas model's bias field, as a `Bias` of all the input's channels."""

    log_fields: dict[int, CoarseImage]
    zero: SiteArray

    def at(self, block: tuple[slice, ...]) -> SiteArray:
        """See `Bias`."""
        shape = [part.stop - part.start for part in block]
        fields = np.ones((*shape, len(self.zero)), np.float32, order="F")
        for channel, log_field in self.log_fields.items():
            np.exp(log_field.at(block), out=fields[..., channel])
        return np.moveaxis(fields, -1, 0)


def fit_by_atlas(
    subject: Subject,
    head: HeadFit,
    mask: BoolArray,
    settings: Settings,
    executor: Executor,
    refit: Callable[[int, ProgressCallback | None], Fit],
) -> Fit | None:
    """Label a mask, unless the atlas model cannot give as many segments as were asked for."""
    lattice = make_lattice(mask, subject, settings)
    is_brain = subject.keywords["mask"] in ("auto", "brain")
    with_extracranial = not is_brain and _reaches_outside(head, lattice)
    segments = choose_segments(
        head, settings.n_segments, settings.truncation, with_extracranial=with_extracranial
    )
    if segments is None:
        return None
    is_whole = is_brain and subject.keywords["only_slice"] is None
    observed, intracranial = executor.run(
        partial(observe, head, lattice, executor, with_extracranial=with_extracranial),
        partial(
            measure_intracranial, head, subject.grid.voxel_ml, mask if is_whole else None, executor
        ),
    )
    labelling = label_voxels(head, lattice, observed, segments, settings, executor)
    warn_if_unsettled(labelling.converged, settings)
    labels, marginals = label_by_brightness(
        labelling.marginals,
        observed.values[0],
        n_named=len(segments.names),
    )
    volumes, label_of_segment = marginals.volumes(), marginals.label_of_segment
    names = {
        int(label): name
        for label, name in zip(label_of_segment, segments.names, strict=False)
        if label
    }
    volumes_ml = {name: volumes[label - 1] * subject.grid.voxel_ml for label, name in names.items()}
    sites = np.arange(0, len(lattice), len(lattice) // _CHECKED_VOXELS + 1)
    checks = check(
        head,
        lattice.image_indices(lattice.cells_of(sites)),
        labelling.marginals.segments[sites].astype(np.int64),
    )
    return Fit(
        lattice=lattice,
        labels=labels,
        volumes=volumes,
        uncertainty=labelling.marginals.uncertainty,
        probabilities=marginals.probabilities,
        fractions=marginals.fractions,
        bias=None if settings.bias_field is False else _bias(head, lattice, len(subject.channels)),
        parameters=_parameters(head, segments, label_of_segment, volumes, labelling.beta),
        evidence=segments.evidence,
        trace=head.trace,
        converged=labelling.converged,
        refit=refit,
        names=names,
        problems=find_problems(checks, volumes_ml if is_whole else None) + intracranial.problems,
        anatomy=Anatomy(head.model.spatial_prior.registration, intracranial.volume_ml),
    )


def _reaches_outside(head: HeadFit, lattice: Lattice) -> bool:
    indices = lattice.image_indices(lattice.some_cells(4096))
    registration = head.model.spatial_prior.registration
    depths = atlas.depth().at(registration.deform(registration.place(indices)))
    return bool(np.mean(depths < -_OUTSIDE_MM) > _OUTSIDE_SHARE)


def _bias(head: HeadFit, lattice: Lattice, n_channels: int) -> _Bias:
    scan, (spatial_prior, _, bias) = head.scan, head.model
    zero = np.zeros(n_channels, np.float32)
    zero[scan.used] = scan.zero
    log_fields = {
        channel: CoarseImage.of(
            lambda places, c=c: bias.log_field.at(places)[:, c],  # type: ignore[misc]
            spatial_prior.registration.affine,
            lattice.bounds,
            4.0,
        )
        for c, channel in enumerate(scan.used)
    }
    return _Bias(log_fields, zero)


def _parameters(
    head: HeadFit,
    segments: Segments,
    label_of_segment: LabelArray,
    volumes: FloatArray,
    beta: float,
) -> Parameters:
    """The components in the input's units. A segment's volume is divided as their counts are."""
    scan, components, segment_of = head.scan, head.model.components, segments.of_component
    shares = np.append(0, volumes / volumes.sum())[label_of_segment[segment_of]]
    counts = components.counts + 1e-9
    share_per_voxel = shares / np.bincount(segment_of, counts)[segment_of]
    return Parameters(
        segment_of,
        components.gaussians.mean * scan.scale + scan.zero,
        components.gaussians.covariance * np.outer(scan.scale, scan.scale),
        counts * share_per_voxel,
        components.pure_counts * share_per_voxel,
        scan.used,
        beta,
    ).relabelled(label_of_segment)
