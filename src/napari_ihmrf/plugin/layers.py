"""Volumes and segmentations as napari layer data."""

import csv
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.utils.colormaps import CyclicLabelColormap

from napari_ihmrf.io.names import base_name
from napari_ihmrf.io.orientation import display_range
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.plugin.placement import Placement
from napari_ihmrf.results.colours import palette

LayerData = tuple[Any, dict[str, Any], str]

_NIFTI_LABEL_INTENT = 1002


def volume_layers(volume: Volume, files: tuple[str, ...] = ()) -> list[LayerData]:
    """Upright layers: one, or one for each channel unless they are red, green and blue.

    `files` are those that it was read from, if they are only some of those at its path.
    """
    name = " ".join(filter(None, [base_name(volume), volume.series]))
    placement = Placement.upright(replace(volume, path=None) if files else volume, files)
    if not volume.has_channels or len(volume.channels) == 3:
        return [_layer(placement, name)]
    channels = (
        replace(volume, data=data, has_channels=False, path=None) for data in volume.channels
    )
    return [
        _layer(Placement.upright(channel, placement.files), f"{name} channel {number}")
        for number, channel in enumerate(channels, 1)
    ]


def is_label_file(volume: Volume) -> bool:
    """Whether it was read from a file whose name or NIfTI intent says that it holds labels."""
    is_marked = volume.header is not None and volume.header["intent_code"] == _NIFTI_LABEL_INTENT
    return volume.data.dtype.kind in "ui" and (is_marked or base_name(volume).endswith("_dseg"))


def _layer(placement: Placement, name: str) -> LayerData:
    volume = placement.volume
    data, keywords = placement.show(volume.data), placement.layer_keywords() | {"name": name}
    if is_label_file(volume):
        table = Path(volume.path or "").with_name(f"{base_name(volume)}.tsv")
        names = _read_names(table) if table.is_file() else {}
        return (
            # Painting writes into the array, and the volume must go on matching its file.
            data.copy(order="K"),
            keywords | {"colormap": label_colormap(names), "features": label_features(names)},
            "labels",
        )
    if volume.has_channels:
        return (
            data,
            keywords | {"rgb": True, "contrast_limits": (0, max(255, np.nanmax(data)))},
            "image",
        )
    return data, keywords | {"rgb": False, "contrast_limits": display_range(data)}, "image"


def label_colormap(names: dict[int, str]) -> CyclicLabelColormap:
    """The table's colours. A `DirectLabelColormap` freezes the window while napari compiles."""
    return CyclicLabelColormap(["transparent", *palette(names).values()])


def label_features(names: dict[int, str]) -> dict[str, list[Any]]:
    """Names for the status bar."""
    return {"index": [0, *names], "name": ["outside", *names.values()]}


def _read_names(table: Path) -> dict[int, str]:
    """From a BIDS `dseg.tsv`. The labels are worth showing even if it is unusable."""
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(file, delimiter="\t", restval="")
        try:
            reader.fieldnames = [title.strip().lower() for title in reader.fieldnames or []]
            rows = [(row.get("index", "").strip(), row.get("name", "").strip()) for row in reader]
        except csv.Error:
            rows = []
    names = {int(index): name for index, name in rows if index.isdecimal() and int(index) and name}
    if not names:
        needs = "tab-separated columns 'index', of whole numbers, and 'name'"
        warnings.warn(f"{table} gives no names. It needs {needs}.", stacklevel=2)
    return names
