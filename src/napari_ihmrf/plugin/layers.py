"""Volumes and segmentations as napari layer data."""

import csv
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from napari.utils.colormaps import CyclicLabelColormap

from napari_ihmrf.io.names import base_name
from napari_ihmrf.io.orientation import display_range
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.plugin.placement import Placement
from napari_ihmrf.table import COLOURS

LayerData = tuple[Any, dict[str, Any], str]

_NIFTI_LABEL_INTENT = 1002


def volume_layer(volume: Volume) -> LayerData:
    """An upright Image layer or, for a file of labels, a Labels layer."""
    placement = Placement.upright(volume)
    data, name = placement.orientation.show(placement.volume.data), base_name(volume)
    keywords = placement.layer_keywords() | {"name": " ".join(filter(None, [name, volume.series]))}
    is_marked = volume.header is not None and volume.header["intent_code"] == _NIFTI_LABEL_INTENT
    if data.dtype.kind in "ui" and (is_marked or name.endswith("_dseg")):
        table = Path(volume.path or "").with_name(f"{name}.tsv")
        names = _read_names(table) if table.is_file() else {}
        return (
            data,
            keywords | {"colormap": label_colormap(), "features": label_features(names)},
            "labels",
        )
    if volume.has_channels:
        return (
            data,
            keywords | {"rgb": True, "contrast_limits": (0, max(255, np.nanmax(data)))},
            "image",
        )
    return data, keywords | {"rgb": False, "contrast_limits": display_range(data)}, "image"


def label_colormap() -> CyclicLabelColormap:
    """The table's colours. A `DirectLabelColormap` freezes the window while napari compiles."""
    return CyclicLabelColormap(["transparent", *COLOURS])


def label_features(names: dict[int, str]) -> dict[str, list[Any]]:
    """Names for the status bar."""
    return {"index": [0, *names], "name": ["outside", *names.values()]}


def _read_names(table: Path) -> dict[int, str]:
    """From a BIDS `dseg.tsv`. The labels are worth showing even if it is unusable."""
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(file, delimiter="\t", restval="")
        reader.fieldnames = [title.strip().lower() for title in reader.fieldnames or []]
        rows = [(row.get("index", "").strip(), row.get("name", "").strip()) for row in reader]
    names = {int(index): name for index, name in rows if index.isdecimal() and int(index) and name}
    if not names:
        needs = "tab-separated columns 'index', of whole numbers, and 'name'"
        warnings.warn(f"{table} gives no names. It needs {needs}.", stacklevel=2)
    return names
