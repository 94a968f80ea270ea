"""Ties the tissues' means and the bias fields between one person's visits.

If the mean of CSF is wrong by 1% of WM's intensity, the brain's volume is wrong by 0.25%, and a
single fit errs by about half as much. A bias field also absorbs some of any atrophy. The
differences between visits can be measured far better, in the voxels that hold the same pure tissue
in all of them. So each visit is corrected by how those voxels depart from the visits' average. It
still has its own contrast and its own bias field.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.fields import Field, nearest_voxels, sum_at_nodes
from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.atlas_model.classes import CSF, GM, N_NORMAL, WM
from napari_ihmrf.atlas_model.loop import HeadFit, HeadModel
from napari_ihmrf.atlas_model.scan import head_points
from napari_ihmrf.model import hyperparameters as hyper

_TISSUES = CSF, GM, WM
# The steps to a place's six neighbours, and last to the place itself.
_NEIGHBOURS = np.vstack([np.eye(3), -np.eye(3), np.zeros(3)]).astype(np.float32)
# Lets a field's correction fade where no pure place is near.
_DAMPING = 0.05


class _Pure(NamedTuple):
    """The places that hold nothing but one tissue in every visit."""

    places: SiteArray
    differences: FloatArray
    """Of each visit's residual from the visits' average, of shape (visits, channels, places)."""
    average: FloatArray
    """The residual that the visits have in common, for each channel."""
    level: FloatArray
    """The tissue's mean, which is how a residual moves with the log bias field. One for each
    visit and channel."""

    def offsets(self, log_fields: Sequence[Field] = ()) -> FloatArray:
        """The mean difference in each visit and channel, once these fields are taken out."""
        differences = self.differences
        if log_fields:
            logs = np.array([field.at(self.places).T for field in log_fields])
            differences = differences - self.level[..., None] * logs
        return np.asarray(differences.sum(axis=-1) / (len(self.places) + hyper.TIE_VOXELS))


def have_same_contrast(heads: Sequence[HeadFit]) -> bool:
    """Whether, in each channel, the tissues' means differ between visits by little but a scale."""
    if any(head.scan.used != heads[0].scan.used for head in heads):
        return False
    steps = _steps_from_csf(heads)
    directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    distances = np.linalg.norm(directions[:, None] - directions, axis=2)
    return bool(distances.max() < hyper.SAME_CONTRAST)


def contrast_scales(heads: Sequence[HeadFit]) -> FloatArray:
    """For each visit and channel, a unit in which visits can be compared, since MRI has none."""
    return np.asarray(np.linalg.norm(_steps_from_csf(heads), axis=1))


def with_tied_intensities(heads: Sequence[HeadFit]) -> list[HeadFit]:
    """For visits that share a deformation, and have the same contrast."""
    places = head_points(hyper.TIE_SAMPLE_MM)
    deformed = heads[0].model.spatial_prior.registration.deform(places)
    is_likely = atlas.class_probabilities("fine", deformed) > hyper.TIE_PRIOR
    fitted = np.array([head.model.components.gaussians.mean[:N_NORMAL] for head in heads])
    scales = contrast_scales(heads)
    pure = {k: _find_pure(heads, places[is_likely[:, k]], fitted[:, k], scales) for k in _TISSUES}
    log_fields = _smooth_differences([pure[GM], pure[WM]], heads[0].model.bias.log_field.spacing)
    tied = fitted.copy()
    for tissue, each in pure.items():
        # Classes that share a tissue's Gaussian, as all CSF does, move with it.
        is_tissue = (fitted == fitted[:, [tissue]]).all(axis=(0, 2))
        # A single fit holds the mean of CSF near its most extreme voxels, which would understate
        # every change. So that mean also moves by the residual that the visits have in common.
        common = each.average if tissue == CSF else 0
        tied[:, is_tissue] += ((each.offsets(log_fields) + common) * scales)[:, None]
    return list(map(_corrected_head, heads, tied, log_fields))


def _find_pure(
    heads: Sequence[HeadFit], places: SiteArray, means: FloatArray, scales: FloatArray
) -> _Pure:
    """Places are chosen by the visits' average, so that the choice does not bias their differences.

    Their neighbours must be pure too, or a boundary that had moved would pass for a change of
    intensity.
    """
    for step in np.float32(hyper.TIE_SAMPLE_MM) * _NEIGHBOURS:
        values = np.array([_corrected(head, places + step) for head in heads])
        residuals = (values - means[..., None]) / scales[..., None]
        is_pure = (np.abs(residuals.mean(axis=0)) < hyper.TIE_PURE).all(axis=0)
        places, residuals = places[is_pure], residuals[..., is_pure]
    differences = residuals - residuals.mean(axis=0)
    is_unchanged = (np.abs(differences) < hyper.TIE_UNCHANGED).all(axis=(0, 1))
    average = residuals.mean(axis=0).sum(axis=-1) / (len(places) + hyper.TIE_VOXELS)
    return _Pure(places[is_unchanged], differences[..., is_unchanged], average, means / scales)


def _smooth_differences(tissues: list[_Pure], spacing: float) -> list[Field]:
    """What each visit's log bias field lacks: a local least-squares fit to its differences."""
    from scipy.ndimage import gaussian_filter  # slow to import

    places, fields = np.vstack([each.places for each in tissues]), []
    centred = np.dstack([each.differences - each.offsets()[..., None] for each in tissues])
    levels = np.dstack([np.broadcast_to(e.level[..., None], e.differences.shape) for e in tissues])
    for differences, level in zip(centred, levels, strict=True):
        terms = np.vstack([level * differences, level**2]).T.astype(np.float32, order="C")
        sums = sum_at_nodes(places, terms, spacing)
        sums = gaussian_filter(sums, hyper.TIE_BIAS_MM / spacing, axes=(0, 1, 2))
        gradients, curvatures = np.split(sums, 2, axis=-1)
        fields.append(Field(gradients / (curvatures + np.float32(_DAMPING)), spacing))
    return fields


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


def _corrected_head(head: HeadFit, normal_means: FloatArray, log_field: Field) -> HeadFit:
    spatial_prior, components, bias = head.model
    means = np.vstack([normal_means, components.gaussians.mean[N_NORMAL:]])
    components = components._replace(gaussians=components.gaussians._replace(mean=means))
    total = log_field._replace(values=bias.log_field.values + log_field.values)
    return head._replace(model=HeadModel(spatial_prior, components, bias._replace(log_field=total)))
