"""Chooses the model that labels a subject, and lends it what the atlas has found."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from napari_ihmrf.anatomy.tissues import TISSUES
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.fitting.anatomy import labels_by_atlas, voxels_to_label
from napari_ihmrf.fitting.atlas import fit_by_atlas
from napari_ihmrf.fitting.intensity import fit_by_intensity
from napari_ihmrf.fitting.segments import named_first
from napari_ihmrf.model.kernels.executor import Executor, start_executor
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.progress import ProgressCallback, reporting_to
from napari_ihmrf.results.fit import Fit, Method
from napari_ihmrf.settings import Settings

# A segment that was found by intensity takes a tissue's name if they overlap by this Dice score.
_SAME_TISSUE = 0.75


def fit_labels(
    subject: Subject, head: HeadFit | None, settings: Settings, executor: Executor
) -> Fit:
    """By the atlas model if it has found a brain and is wanted, and otherwise by intensity."""
    if head is None:
        return fit_by_intensity(subject, settings, executor)
    mask, priors = voxels_to_label(subject, head, executor), subject.keywords["priors"]
    refit = partial(_refit, subject, head, settings)
    by_atlas = labels_by_atlas(subject, settings)
    is_extracted = subject.keywords["mask"] in ("auto", "brain") and head.has_skull
    if by_atlas and (fit := fit_by_atlas(subject, head, mask, settings, executor, refit)):
        return replace(fit, method=Method("labels", is_extracted))
    masked = replace(subject, mask=mask)
    if not (by_atlas or subject.priors or priors == "mni"):
        return _with_method(
            fit_by_intensity(masked, settings, executor), Method("mask", is_extracted)
        )

    # The user's maps, superpixels or number of segments: the atlas's tissues then only name them.
    free = replace(settings, n_segments=None, max_segments=None, features=None, superpixels=None)
    tissues = fit_by_atlas(subject, head, mask, free, executor, refit)
    assert tissues is not None
    if priors == "mni" and not by_atlas:
        masked = replace(
            masked, priors=list(map(tissues.lattice.to_image, tissues.probabilities()))
        )
    fit = fit_by_intensity(masked, settings, executor)
    fit = named_first(fit, _names_by_overlap(fit, tissues))
    return replace(
        fit,
        refit=refit,
        problems=tissues.problems,
        method=Method("names", is_extracted),
        anatomy=tissues.anatomy,
    )


def _with_method(fit: Fit, method: Method) -> Fit:
    """The fit, and those with other numbers of segments that come from it."""
    return replace(fit, method=method, refit=partial(_refit_with_method, fit.refit, method))


def _refit_with_method(
    refit: Callable[[int, ProgressCallback | None], Fit],
    method: Method,
    n_segments: int,
    progress: ProgressCallback | None,
) -> Fit:
    return _with_method(refit(n_segments, progress), method)


def _refit(
    subject: Subject,
    head: HeadFit,
    settings: Settings,
    n_segments: int,
    progress: ProgressCallback | None,
) -> Fit:
    settings = replace(settings, n_segments=n_segments, max_segments=None)
    with reporting_to(progress), start_executor(settings.threads) as executor:
        return fit_labels(subject, head, settings, executor)


def _names_by_overlap(fit: Fit, tissues: Fit) -> dict[int, str]:
    known = fit.lattice.to_sites(tissues.lattice.to_image(tissues.labels))
    names = {}
    for tissue, name in tissues.names.items():
        common = np.bincount(fit.labels[known == tissue], minlength=len(fit.volumes) + 1)
        dice = 2 * common / (np.bincount(fit.labels, minlength=len(common)) + common.sum() + 1)
        # CSF's border with GM is uncertain enough for half to be a match.
        if dice.max() > (0.5 if name == TISSUES[0] else _SAME_TISSUE):
            names[int(dice.argmax())] = name
    return names
