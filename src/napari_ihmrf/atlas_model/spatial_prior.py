"""The probability of each class at a place, before its intensity is seen."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass, Level
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.anatomy.fields import N_MAPS, Field
from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.atlas_model.classes import ATYPICAL, GM, MASS, N_CLASSES, WM
from napari_ihmrf.model import hyperparameters as hyper

# Keeps a logarithm finite, but below the label update's `RULED_OUT` even when it is halved.
_IMPOSSIBLE = np.float32(1e-20)
# WM and the nuclei, whose place enlarged ventricles take.
_DEEP = slice(AtlasClass.WHITE_MATTER, AtlasClass.BRAINSTEM)


class SpatialPrior(NamedTuple):
    """The deformed atlas, the prior of atypical tissue, and what the padding says of a class."""

    registration: Registration
    padded: FloatArray
    """For each class, the probability that one of its voxels has been replaced by padding."""
    stray_csf: float
    """The further prior of CSF where the atlas has WM or nuclei. Hydrocephalus raises it."""
    atypical: Field | None = None
    """What the atypical class gains from atypical voxels nearby, before the deformation."""
    masses: Field | None = None
    """The share of the atypical class at each place that belongs to a mass."""

    @classmethod
    def start(cls, to_atlas: FloatArray, *, is_stripped: bool) -> Self:
        """With the affine registration alone."""
        padded = np.full(N_CLASSES, 0.01)
        if is_stripped:
            padded[GM], padded[atlas.EXTRACRANIAL] = 0.03, 0.9
            # The outline may lie anywhere in the CSF or the skull.
            padded[[AtlasClass.OUTER_CSF, AtlasClass.SKULL]] = hyper.STRIPPED_CSF
        else:
            padded[atlas.EXTRACRANIAL] = 0.1
        return cls(Registration.from_affine(to_atlas), padded, hyper.STRAY_TISSUE)

    def at(self, level: Level, places: SiteArray, deformed: SiteArray) -> SiteArray:
        """A row for each class, and a column for each place. It is not normalised."""
        priors = _class_matrix().T @ atlas.atlas_maps(level).at(deformed).T
        brain = priors[atlas.BRAIN].sum(axis=0)
        # Where the atlas allows for GM, what is bright is more likely to be GM than a lesion.
        grey = priors[GM] + priors[atlas.NUCLEI].sum(axis=0) + priors[AtlasClass.CHOROID_PLEXUS]
        grey += np.float32(hyper.VENTRICLE_LINING) * priors[AtlasClass.VENTRICLES]
        not_grey = np.maximum(1 - grey, 0)
        priors[ATYPICAL] *= not_grey ** np.float32(hyper.LESION_DEPTH)
        priors[AtlasClass.OUTER_CSF] += self.stray_prior(priors)
        gain = self.atypical.at(places)[:, 0] if self.atypical else 0
        priors[ATYPICAL] += (gain + np.float32(hyper.ATYPICAL_ANYWHERE)) * brain
        if self.masses:
            priors[MASS] = priors[ATYPICAL] * self.masses.at(places)[:, 0]
            priors[ATYPICAL] -= priors[MASS]
        return np.asarray(np.maximum(priors, _IMPOSSIBLE, out=priors))

    def stray_prior(self, priors: SiteArray) -> SiteArray:
        """The part of the outer CSF's prior that is due to `stray_csf`.

        That class has no mixtures with WM, which would take the place of the GM there.
        """
        return np.asarray(np.float32(self.stray_csf) * priors[_DEEP].sum(axis=0))

    def gradient(self, level: Level, deformed: SiteArray, weights: SiteArray) -> SiteArray:
        """A row for each place: the gradient in φ of the priors, summed with these weights."""
        # Where atypical tissue is expected must not move the atlas.
        by_map = weights[:ATYPICAL].T @ _class_matrix().T[:ATYPICAL]
        return atlas.atlas_maps(level).weighted_gradient(deformed, by_map)


@cache
def _class_matrix() -> SiteArray:
    """From the stored maps (rows) to the classes (columns). No tissue is ruled out in the brain."""
    matrix = np.eye(N_MAPS, N_CLASSES)
    matrix[ATYPICAL:] = 0
    matrix[atlas.INTRACRANIAL, [AtlasClass.OUTER_CSF, GM, WM]] += hyper.STRAY_TISSUE
    matrix[atlas.BRAIN, WM] += hyper.STRAY_WM
    matrix[WM, AtlasClass.WM_HYPOINTENSITIES] = hyper.STRAY_HYPOINTENSITY
    matrix[AtlasClass.BRAINSTEM, GM] = hyper.BRAINSTEM_GM
    matrix[WM, ATYPICAL] = hyper.LESION_IN_WM
    matrix[AtlasClass.WM_HYPOINTENSITIES, ATYPICAL] = hyper.LESION_IN_HYPOINTENSITIES
    matrix[atlas.EXTRACRANIAL, : AtlasClass.THALAMUS] += 1e-5
    return (matrix / atlas.FULL).astype(np.float32)
