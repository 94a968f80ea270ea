"""Decides whether a subject needs the atlas, and if so finds the brain and fits the atlas to it."""

import numpy as np
from nibabel.affines import rescale_affine

from napari_ihmrf.anatomy.affine_registration import find_brain
from napari_ihmrf.arrays import BoolArray, FloatArray
from napari_ihmrf.atlas_model.loop import HeadFit, fit_heads
from napari_ihmrf.atlas_model.masks import head_mask, intracranial_mask
from napari_ihmrf.atlas_model.scan import describe_scan
from napari_ihmrf.errors import InputError
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.preprocess.masking import (
    check_not_empty,
    finite_voxels,
    one_slice,
    unpadded_voxels,
)
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.settings import Settings

# Less than this, apart from the padding, is no whole head.
_SMALLEST_HEAD_ML = 2000
_FEWEST_SLICES = 8


def labels_by_atlas(subject: Subject, settings: Settings) -> bool:
    """Whether the atlas model is to give the labels, if there is a brain."""
    priors, is_slice = subject.keywords["priors"], subject.keywords["only_slice"] is not None
    is_on_voxels = settings.model == "tissue" and not (settings.features or settings.superpixels)
    return is_on_voxels and (priors == "mni" or (priors == "auto" and not is_slice))


def fit_anatomy(subject: Subject, settings: Settings, executor: Executor) -> HeadFit | None:
    """The atlas model, if the labels, their names or the mask need it, and there is a brain."""
    grid, mask = subject.grid, subject.keywords["mask"]
    if subject.keywords["priors"] not in ("auto", None) and settings.model != "tissue":
        raise InputError("priors need model='tissue'.")
    is_required = mask == "brain" or subject.keywords["priors"] == "mni"
    is_wanted = is_required or labels_by_atlas(subject, settings) or bool(subject.priors)
    head = None
    if is_volume(subject) and (is_wanted or mask in ("auto", "head")):
        content = content_of(subject)
        if is_wanted or np.count_nonzero(content) * grid.voxel_ml > _SMALLEST_HEAD_ML:
            head = _find_and_fit(subject, content, settings, executor)
    if is_required and head is None:
        raise InputError(
            f"No brain was found in {grid.path or 'the image'}. It must be a 3D MRI scan of most "
            "of a human brain, with its true voxel size. Otherwise give a mask and priors of your "
            "own."
        )
    return head


def voxels_to_label(subject: Subject, head: HeadFit, executor: Executor) -> BoolArray:
    """The mask that was asked for, now that the anatomy is known."""
    mask = subject.keywords["mask"]
    if mask not in ("auto", "brain", "head"):
        return subject.mask
    region = head_mask(head) if mask == "head" else intracranial_mask(head, executor)
    if (place := subject.keywords["only_slice"]) is not None:
        region = region & one_slice(region.shape, place)
    check_not_empty(region)
    return region


def is_volume(subject: Subject) -> bool:
    """Whether it has enough slices to show a brain."""
    return len(subject.grid.shape) == 3 and min(subject.grid.shape) >= _FEWEST_SLICES


def content_of(subject: Subject) -> BoolArray:
    """All but the padding of the first channel."""
    first = subject.channels[:1]
    return finite_voxels(first) & unpadded_voxels(first, is_picture=False)


def locate_brain(subject: Subject, content: BoolArray, executor: Executor) -> FloatArray | None:
    """The affine registration to the atlas, if there is a brain."""
    grid = subject.grid
    # A header may give a template's scale in its affine, and the true one as its voxel size.
    affine = rescale_affine(grid.affine, grid.shape, grid.spacing)
    return find_brain(subject.channels, content, affine, executor)


def _find_and_fit(
    subject: Subject, content: BoolArray, settings: Settings, executor: Executor
) -> HeadFit | None:
    to_atlas = locate_brain(subject, content, executor)
    if to_atlas is None:
        return None
    scan = describe_scan(subject.channels, content, to_atlas)
    return fit_heads([scan], [to_atlas], settings, executor)[0]
