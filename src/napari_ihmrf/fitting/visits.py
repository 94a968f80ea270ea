"""Fits the atlas to all of one person's visits together, and labels each on its own grid."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import BoolArray, FloatArray
from napari_ihmrf.atlas_model.loop import HeadFit, fit_heads
from napari_ihmrf.atlas_model.matched_noise import with_matched_noise
from napari_ihmrf.atlas_model.scan import describe_scan
from napari_ihmrf.atlas_model.tied_intensities import have_same_contrast, with_tied_intensities
from napari_ihmrf.fitting.anatomy import content_of, fit_anatomy, is_volume, locate_brain
from napari_ihmrf.fitting.choice import fit_labels
from napari_ihmrf.fitting.intracranial import measure_intracranial
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.preprocess.visits import register_visits
from napari_ihmrf.progress import ProgressCallback, report
from napari_ihmrf.results.fit import Fit
from napari_ihmrf.results.saved import fingerprint
from napari_ihmrf.settings import Settings

# Voxels are of another size if one of their sides is this many times as long.
_OTHER_SIZE = 1.25
_NO_BRAIN = (
    "No brain was found in this visit, so it was segmented alone and gives no measure of change. "
    "It must be a 3D MRI scan of most of a human brain, with its true voxel size."
)
_UNMATCHED = (
    "This visit could not be registered to the person's others, so it was segmented alone and "
    "gives no measure of change. Check that all show the same person's head."
)
_UNLIKE = (
    "This person's visits differ in {}, which changes volumes by more than a year of atrophy "
    "does. Compare only visits that were acquired and processed alike."
)


class VisitFit(NamedTuple):
    """What the joint fit has found for one visit."""

    head: HeadFit | None
    """None if the visit is to be segmented alone."""
    n_visits: int
    """How many were fitted together."""
    problems: list[str]
    intracranial_ml: float | None = None
    """The mean of those visits that show the whole skull."""


class _Located(NamedTuple):
    """A visit in which a brain has been found."""

    number: int
    subject: Subject
    content: BoolArray
    to_atlas: FloatArray


def fit_visits(
    subjects: Sequence[Subject], settings: Settings, executor: Executor
) -> list[VisitFit]:
    """Fit together as many of the visits as show the same head. Their order changes nothing."""
    if len(subjects) == 1:
        return [VisitFit(None, 1, [])]
    fits, located = [VisitFit(None, 1, [_NO_BRAIN])] * len(subjects), []
    for number, subject in sorted(enumerate(subjects), key=lambda each: fingerprint(each[1].grid)):
        report("Aligning the visits", 0.3)
        content = content_of(subject)
        to_atlas = locate_brain(subject, content, executor) if is_volume(subject) else None
        if to_atlas is not None:
            located.append(_Located(number, subject, content, to_atlas))
            fits[number] = VisitFit(None, 1, [_UNMATCHED])
    group = _largest_group(located)
    if len(group) < 2:
        return fits

    # The mean of the visits' own registrations to the atlas is their midpoint. It is the same
    # whichever visit the rigid maps start from.
    midpoint = np.mean([visit.to_atlas @ from_first for visit, from_first in group], axis=0)
    visits = [v._replace(to_atlas=midpoint @ np.linalg.inv(from_first)) for v, from_first in group]
    scans = [describe_scan(v.subject.channels, v.content, v.to_atlas) for v in visits]
    heads = fit_heads(scans, [visit.to_atlas for visit in visits], settings, executor)
    differences = _differences([visit.subject for visit in visits], heads)
    if "contrast" not in differences:
        heads = with_tied_intensities(heads)
    if not differences:
        heads = with_matched_noise(heads, settings.seed)
    problems = [_UNLIKE.format(" and ".join(differences))] if differences else []
    skulls = [
        measure_intracranial(head, visit.subject.grid.voxel_ml, None, executor).volume_ml
        for visit, head in zip(visits, heads, strict=True)
    ]
    intracranial_ml = fmean(filter(None, skulls)) if any(skulls) else None
    for visit, head in zip(visits, heads, strict=True):
        fits[visit.number] = VisitFit(head, len(heads), problems, intracranial_ml)
    return fits


def label_visit(subject: Subject, visit: VisitFit, settings: Settings, executor: Executor) -> Fit:
    """Label one visit's own voxels."""
    head = visit.head or fit_anatomy(subject, settings, executor)
    return _as_visit(fit_labels(subject, head, settings, executor), visit)


def _differences(subjects: Sequence[Subject], heads: Sequence[HeadFit]) -> list[str]:
    """The ways in which the visits were not acquired and processed alike."""
    sides = np.sort([subject.grid.spacing for subject in subjects])
    differs = {
        "contrast": not have_same_contrast(heads),
        "voxel size": (sides.max(axis=0) > _OTHER_SIZE * sides.min(axis=0)).any(),
        "skull stripping": len({head.scan.is_stripped for head in heads}) > 1,
    }
    return [name for name, is_different in differs.items() if is_different]


def _largest_group(visits: list[_Located]) -> list[tuple[_Located, FloatArray]]:
    """Visits of one head, each with the rigid map to its indices from those of the first."""
    groups: list[list[tuple[_Located, FloatArray]]] = []
    for visit in visits:
        for group in groups:
            report("Aligning the visits", 0.3)
            first = group[0][0]
            guess = np.linalg.solve(visit.to_atlas, first.to_atlas).astype(float)
            if (
                rigid := register_visits(first.subject.grid, visit.subject.grid, guess)
            ) is not None:
                group.append((visit, rigid))
                break
        else:
            groups.append([(visit, np.eye(4))])
    return max(groups, key=len, default=[])


def _as_visit(fit: Fit, visit: VisitFit) -> Fit:
    """The fit, and those with other numbers of segments that come from it."""
    anatomy = fit.anatomy
    if anatomy and anatomy.intracranial_ml and visit.intracranial_ml:
        anatomy = anatomy._replace(intracranial_ml=visit.intracranial_ml)
    return replace(
        fit,
        anatomy=anatomy,
        problems=fit.problems + visit.problems,
        method=fit.method._replace(n_visits=visit.n_visits),
        refit=partial(_refit, fit.refit, visit),
    )


def _refit(
    refit: Callable[[int, ProgressCallback | None], Fit],
    visit: VisitFit,
    n_segments: int,
    progress: ProgressCallback | None,
) -> Fit:
    return _as_visit(refit(n_segments, progress), visit)
