"""The first estimate of the components, from the intensities where the atlas is surest of each."""

import numpy as np

from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.arrays import BoolArray, FloatArray, SiteArray
from napari_ihmrf.atlas_model.classes import CSF, GM, N_CLASSES, NORMAL_COMPONENTS, PAIRS, WM
from napari_ihmrf.atlas_model.components import Components, with_shared_gaussians
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.gaussians import Noise, make_classes
from napari_ihmrf.model.kernels.executor import Executor

# A quantile is read from at most this many voxels.
_VOXELS = 16000
# The SD of what lies outside the brain, and the least of anything, against the brain's median.
_EXTRACRANIAL_SD, _LEAST_SD = 0.2, 0.01
_IQR_PER_SD = 1.35


def first_components(
    values: SiteArray, priors: SiteArray, rounding: FloatArray, executor: Executor
) -> Components:
    """`values` has a row for each channel, and `priors` a row for each of the atlas's classes."""

    def quantile(atlas_class: int, share: float, among: BoolArray | bool = True) -> FloatArray:
        prior = priors[atlas_class]
        return _weighted_quantile(values, prior * prior * prior * among, share)

    # Small ventricles fill little of the atlas's, so pure CSF lies at one end of what is there.
    low, high = quantile(CSF, hyper.PUREST_CSF), quantile(CSF, 1 - hyper.PUREST_CSF)
    grey, white = quantile(GM, 0.5), quantile(WM, 0.5)
    is_bright = high - np.maximum(grey, white) > np.minimum(grey, white) - low
    # A tumour can brighten the ventricles' place, but not the sulci too.
    csf = np.where(is_bright & (quantile(AtlasClass.OUTER_CSF, 0.8) > grey), high, low)
    # Large ventricles and cavities fill the place of other classes, and must not start them.
    is_solid = np.nansum(np.square(values.T - csf), axis=1) > np.square(grey - csf).sum() / 4

    class_of = np.array([each for each, _ in NORMAL_COMPONENTS])
    means = np.array(
        executor.map(
            lambda each: quantile(*each, is_solid | (each[0] >= AtlasClass.SKULL)),
            NORMAL_COMPONENTS,
        )
    )
    means[CSF], means[AtlasClass.OUTER_CSF] = csf, (3 * csf + grey) / 4
    spread = (quantile(WM, 0.75, is_solid) - quantile(WM, 0.25, is_solid)) / _IQR_PER_SD
    covariances = np.array([np.diag(spread**2 + _LEAST_SD**2)] * len(means))
    covariances[class_of >= AtlasClass.SKULL] = _EXTRACRANIAL_SD**2 * np.eye(len(values))
    covariances[AtlasClass.OUTER_CSF] += np.diag(np.square((grey - csf) / 4))
    counts = np.full(len(means), 1000.0)
    # Each further channel spreads the outliers over a range of about 2.
    log_floor = np.log(hyper.OUTLIER_DENSITY) - np.log(2) * (len(values) - 1)
    return Components(
        class_of=class_of,
        gaussians=with_shared_gaussians(make_classes(means, covariances, counts)),
        counts=counts,
        pure_counts=counts,
        class_log_weights=np.zeros(N_CLASSES),
        pair_log_weights=np.full(len(PAIRS), np.log(hyper.MIXTURE_WEIGHT)),
        mismatch=0.05,
        noise=Noise(np.maximum(rounding, _LEAST_SD) ** 2 / 4, float(log_floor)),
        purest_csf=csf,
    )


def _weighted_quantile(values: SiteArray, weights: SiteArray, share: float) -> FloatArray:
    """Of each channel, among the voxels that have much of the weight. It is 1 if there are none."""
    held = np.flatnonzero(weights >= weights.max() / 20)
    held = held[:: len(held) // _VOXELS + 1]
    found = np.ones(len(values))
    for c, row in enumerate(values[:, held]):
        if (is_known := np.isfinite(row)).any():
            known = weights[held][is_known] + 1e-9
            found[c] = np.quantile(row[is_known], share, method="inverted_cdf", weights=known)
    return found
