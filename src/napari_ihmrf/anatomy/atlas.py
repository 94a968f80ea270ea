"""The probabilistic whole-head atlas. ATLAS_NOTICE has its source and licence."""

from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from napari_ihmrf.anatomy.fields import N_MAPS, Field
from napari_ihmrf.arrays import FloatArray, SiteArray


class AtlasClass(IntEnum):
    """The atlas's maps, which sum to 1. Those before `SKULL` are intracranial."""

    VENTRICLES = 0
    OUTER_CSF = 1
    CORTEX = 2
    """Cerebral and cerebellar, with the hippocampus, amygdala, caudate and accumbens."""
    WHITE_MATTER = 3
    THALAMUS = 4
    PUTAMEN = 5
    PALLIDUM = 6
    BRAINSTEM = 7
    WM_HYPOINTENSITIES = 8
    CHOROID_PLEXUS = 9
    SKULL = 10
    SOFT_TISSUE = 11
    AIR = 12


INTRACRANIAL = slice(0, AtlasClass.SKULL)
BRAIN = slice(AtlasClass.CORTEX, AtlasClass.CHOROID_PLEXUS)
NUCLEI = slice(AtlasClass.THALAMUS, AtlasClass.BRAINSTEM)
EXTRACRANIAL = slice(AtlasClass.SKULL, len(AtlasClass))

Level = Literal["fine", "medium", "coarse"]
"""The coarser levels are blurred, so that they can pull from further away."""

FULL = 255
"""What a map stores for a probability of 1."""

_VOXEL_MM = {"fine": 1.5, "medium": 3.0, "coarse": 4.0}


@cache
def atlas_maps(level: Level) -> Field:
    """The probability of each class, out of `FULL`."""
    with np.load(Path(__file__).with_name("atlas.npz")) as levels:
        left = levels[level]
    # The atlas is symmetric, so only the left half and the midline are stored.
    maps = np.zeros((2 * len(left) - 1, *left.shape[1:3], N_MAPS), np.uint8)
    maps[: len(left), ..., : len(AtlasClass)] = left
    maps[len(left) :] = maps[len(left) - 2 :: -1]
    return Field(maps, _VOXEL_MM[level])


def class_probabilities(level: Level, points: SiteArray) -> SiteArray:
    """A row of `N_MAPS` probabilities for each point."""
    return atlas_maps(level).at(points) * np.float32(1 / FULL)


@cache
def depth() -> Field:
    """Below the inner surface of the skull in mm, and negative outside it."""
    from scipy.ndimage import distance_transform_edt  # slow to import

    maps, spacing = atlas_maps("coarse")
    inside = maps[..., INTRACRANIAL].sum(axis=-1) > FULL / 2
    steps = distance_transform_edt(inside) - distance_transform_edt(~inside) + 0.5 - inside
    return Field((spacing * steps[..., None]).astype(np.float32), spacing)


@cache
def intracranial_centre() -> FloatArray:
    """The point about which the atlas is turned and scaled."""
    return np.asarray(np.argwhere(depth().values[..., 0] > 0).mean(axis=0) * depth().spacing)


def intracranial_mm3() -> float:
    """The atlas's own intracranial volume, which is larger than most people's."""
    return float(np.count_nonzero(depth().values > 0) * depth().spacing ** 3)


@cache
def intracranial_probability() -> Field:
    """The sum of the classes inside the skull."""
    maps, spacing = atlas_maps("medium")
    return Field(maps[..., INTRACRANIAL].sum(-1, np.float32, keepdims=True) / FULL, spacing)
