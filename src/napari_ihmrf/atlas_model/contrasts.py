"""What is known of MRI contrasts, as limits on the components' means.

Means have a row for each component, and a column for each channel.
"""

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.arrays import Array, BoolArray, FloatArray
from napari_ihmrf.atlas_model.classes import CSF, GM, N_NORMAL, WM
from napari_ihmrf.model import hyperparameters as hyper


def is_t1_weighted(means: FloatArray) -> BoolArray:
    """For each channel, whether GM is clearly darker than WM, and the pallidum is not darker still.

    In thick FLAIR slices CSF can darken the cortex as much, but iron darkens the pallidum more.
    """
    is_grey_darker = means[GM] < hyper.T1_CONTRAST * means[WM]
    return np.asarray(is_grey_darker & (means[AtlasClass.PALLIDUM] > means[GM]))


def hyperintense_limits(means: FloatArray) -> FloatArray:
    """For each channel, the value above which tissue is hyperintense.

    On T2, so is every voxel that holds some fluid. Where there is a FLAIR image too, that decides.
    """
    limits = (np.array(hyper.HYPERINTENSE)[:, None] * means[[GM, WM]]).max(axis=0)
    is_t2 = means[CSF] > limits
    has_flair = np.any(~is_t2 & ~is_t1_weighted(means))
    return np.where(is_t2 & has_flair, np.inf, limits)


def is_hyperintense(values: Array, means: FloatArray) -> BoolArray:
    """For rows of values: whether each is hyperintense in some channel, and is not fluid.

    What is dark in every channel is fluid, a vessel, iron or calcium, which normal brains have too.
    """
    limits = hyperintense_limits(means)
    is_fluid = (values > hyper.FLUID * means[CSF]) & (means[CSF] > limits)
    return np.asarray((values >= limits).any(axis=1) & ~is_fluid.any(axis=1))


def could_be_lesion(values: Array, means: FloatArray) -> BoolArray:
    """For rows of values. What is bright only on T1, as fat and vessels are, is no WM lesion."""
    is_bright = (values >= hyperintense_limits(means)) & ~is_t1_weighted(means)
    return np.asarray(is_bright.any(axis=1))


def constrained(means: FloatArray, purest_csf: FloatArray, noise_sd: FloatArray) -> FloatArray:
    """Keep the classes that have few voxels from drifting onto what belongs to another."""
    means = means.copy()
    darker, brighter = np.sort(means[[GM, WM]], axis=0)

    def keep_near(atlas_class: int, centre: FloatArray, reach: FloatArray) -> None:
        means[atlas_class] = means[atlas_class].clip(centre - reach, centre + reach)

    # Bright fluid varies by about a tenth, however low the noise.
    keep_near(CSF, purest_csf, hyper.CSF_REACH * np.maximum(noise_sd, purest_csf / 10))
    keep_near(AtlasClass.BRAINSTEM, means[WM], hyper.BRAINSTEM_REACH * (brighter - darker) + 0.02)
    lowest, highest = hyper.NUCLEI_RANGE
    means[atlas.NUCLEI] = means[atlas.NUCLEI].clip(lowest * darker, highest * brighter)
    choroid = means[AtlasClass.CHOROID_PLEXUS]
    np.minimum(choroid, np.maximum(brighter, means[CSF]), out=choroid)
    limits = hyperintense_limits(means)
    for atypical in means[N_NORMAL:]:
        brightest = np.argmax(atypical - limits)
        atypical[brightest] = max(atypical[brightest], limits[brightest])
    return means
