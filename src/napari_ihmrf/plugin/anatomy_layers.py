"""The brain's mask, its structures and an atlas's regions, as Labels layers."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array
from napari_ihmrf.io.regions import read_regions
from napari_ihmrf.table import volume_in_words

if TYPE_CHECKING:
    from napari_ihmrf.results.brain import LabelledBrain
    from napari_ihmrf.results.segmentation import Segmentation


class NamedLabels(NamedTuple):
    """What a layer shows, on the scan's grid."""

    title: str
    labels: Array
    names: dict[int, str]
    """For the status bar, which so gives the volume of whatever is under the cursor."""


def brain_mask(result: "Segmentation") -> NamedLabels:
    """With its volume."""
    mask = _brain(result).mask
    volume = volume_in_words(np.count_nonzero(mask) * result.subject.grid.voxel_ml)
    return NamedLabels("brain mask", mask.view(np.uint8), {1: f"brain mask: {volume}"})


def structures(result: "Segmentation") -> NamedLabels:
    """With their volumes."""
    brain = _brain(result)
    names = {
        number: f"{name}: {volume_in_words(brain.structures_ml[name])}"
        for number, name in brain.structure_names.items()
    }
    return NamedLabels("structures", brain.structures, names)


def regions(atlas: Path, result: "Segmentation") -> NamedLabels:
    """With the volume of each tissue that a region has."""
    brain, read = _brain(result), read_regions(atlas)
    names = {}
    for (number, name), ml in zip(read.names.items(), brain.regions_ml(read).values(), strict=True):
        listed = (f"{tissue} {volume_in_words(each)}" for tissue, each in ml.items() if each)
        names[number] = f"{name}: {', '.join(listed)}"
    return NamedLabels(f"regions of {read.title}", brain.region_labels(read), names)


def _brain(result: "Segmentation") -> "LabelledBrain":
    from napari_ihmrf.results.brain import require  # it imports numba, so not on the GUI thread

    return require(result.anatomy)


ANATOMY_LAYERS = {"Structures": structures, "Brain mask": brain_mask}
"""Those that need nothing but the result, by their titles in the menu."""
