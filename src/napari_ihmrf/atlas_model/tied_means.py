"""Ties the tissues' means between one person's visits.

An error of 1% of WM's intensity in the mean of CSF moves the brain's volume by 0.25%, and a fit
errs by about half as much. The difference between two visits is known far better, from the voxels
that hold one tissue in both. So each visit's mean is set to that of those voxels, plus an offset
that is the same for all and keeps the fits' average. A real change of contrast is still followed.
"""

from collections.abc import Sequence

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.atlas_model.classes import CSF, GM, N_NORMAL, WM
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.atlas_model.scan import head_points, nearest_voxels
from napari_ihmrf.model import hyperparameters as hyper

_TISSUES = CSF, GM, WM
# A place itself, and the six beside it.
_NEIGHBOURS = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]).astype(np.float32)


def have_same_contrast(heads: Sequence[HeadFit]) -> bool:
    """Whether, in each channel, the tissues' means differ between visits by little but a scale."""
    if any(head.scan.used != heads[0].scan.used for head in heads):
        return False
    steps = _steps_from_csf(heads)
    directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    distances = np.linalg.norm(directions[:, None] - directions, axis=2)
    return bool(distances.max() < hyper.SAME_CONTRAST)


def with_tied_means(heads: Sequence[HeadFit]) -> list[HeadFit]:
    """For visits that share a deformation, and have the same contrast."""
    places = head_points(hyper.TIE_SAMPLE_MM)
    deformed = heads[0].model.spatial_prior.registration.deform(places)
    priors = atlas.class_probabilities("fine", deformed)
    fitted = np.array([head.model.components.gaussians.mean[:N_NORMAL] for head in heads])
    scales, tied = np.linalg.norm(_steps_from_csf(heads), axis=1), fitted.copy()
    for tissue in _TISSUES:
        likely = places[priors[:, tissue] > hyper.TIE_PRIOR]
        around = likely + _NEIGHBOURS[:, None] * np.float32(hyper.TIE_SAMPLE_MM)
        values = np.array([[_corrected(head, each) for head in heads] for each in around])
        errors = _errors((values - fitted[:, tissue, :, None]) / scales[..., None])
        # Classes that share a tissue's Gaussian, as all CSF does, move with it.
        is_tissue = (fitted == fitted[:, [tissue]]).all(axis=(0, 2))
        tied[:, is_tissue] += (errors * scales)[:, None]
    return list(map(_with_means, heads, tied))


def _errors(residuals: FloatArray) -> FloatArray:
    """Each visit's mean residual in each channel, less the average of the visits.

    `residuals` has the shape (neighbours, visits, channels, places). Places are chosen by the
    visits' average, which tells nothing of the differences from it. Their neighbours must be pure
    too, or a boundary that had moved would pass for a change of intensity.
    """
    averages = residuals.mean(axis=1)
    differences = residuals[0] - averages[0]
    is_pure = (np.abs(averages) < hyper.TIE_PURE).all(axis=(0, 1))
    is_unchanged = (np.abs(differences) < hyper.TIE_UNCHANGED).all(axis=(0, 1))
    kept = differences[..., is_pure & is_unchanged]
    return np.asarray(kept.sum(axis=-1) / (kept.shape[-1] + hyper.TIE_VOXELS))


def _steps_from_csf(heads: Sequence[HeadFit]) -> FloatArray:
    """To GM and to WM, of shape (visits, 2, channels)."""
    means = np.array([head.model.components.gaussians.mean[list(_TISSUES)] for head in heads])
    return np.asarray(means[:, 1:] - means[:, :1])


def _corrected(head: HeadFit, places: SiteArray) -> SiteArray:
    """A row for each channel, without its bias field. It is NaN where the scan shows nothing."""
    scan, (spatial_prior, _, bias) = head.scan, head.model
    indices, in_view = nearest_voxels(places, spatial_prior.registration.affine, scan.content.shape)
    values = np.full((len(scan.channels), len(places)), np.nan, np.float32)
    seen = scan.standardise([channel[*indices.T] for channel in scan.channels])
    values[:, in_view] = np.where(scan.content[*indices.T], seen, np.nan)
    return values / bias.at(places)


def _with_means(head: HeadFit, means: FloatArray) -> HeadFit:
    components = head.model.components
    means = np.vstack([means, components.gaussians.mean[N_NORMAL:]])
    components = components._replace(gaussians=components.gaussians._replace(mean=means))
    return head._replace(model=head.model._replace(components=components))
