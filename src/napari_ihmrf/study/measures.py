"""The table's columns for structures and regions, which it has only if a run asked for them."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from napari_ihmrf.io.regions import Regions
from napari_ihmrf.settings import Extra

if TYPE_CHECKING:
    from napari_ihmrf.results.brain import LabelledBrain

_STRUCTURE, _REGION = "aseg_", "region_"


def structure_cells(brain: "LabelledBrain | None", extras: Collection[Extra]) -> dict[str, float]:
    """By column, such as "aseg_left_thalamus_ml"."""
    volumes = brain.structures_ml if brain and "structures" in extras else {}
    return {_column(_STRUCTURE + name): ml for name, ml in volumes.items()}


def region_cells(brain: "LabelledBrain | None", regions: Regions | None) -> dict[str, float]:
    """By column, such as "region_aal_1_precentral_l_gm_ml"."""
    if not (regions and brain and brain.has_sides):
        return {}
    volumes, cells = brain.regions_ml(regions), {}
    for number, name in regions.names.items():
        # The number keeps apart names that differ only in their punctuation or case.
        region = name if name == str(number) else f"{number}_{name}"
        for tissue, ml in volumes[name].items():
            cells[_column(f"{_REGION}{regions.title}_{region}_{tissue}")] = ml
    return cells


def describe_measure(column: str) -> str | None:
    """For `volumes.json`, if it is one of these columns."""
    if column.startswith(_STRUCTURE):
        return "The voxels of a structure, under its name in FreeSurfer's aseg."
    if column.startswith(_REGION):
        return "The voxels of one tissue in a region: the atlas, the region and the tissue."
    return None


def _column(name: str) -> str:
    return re.sub(r"\W+", "_", name).lower() + "_ml"
