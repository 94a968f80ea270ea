"""napari's writer: layers go back onto their source's exact grid."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image

from napari_ihmrf.arrays import Array
from napari_ihmrf.errors import InputError
from napari_ihmrf.io import nifti
from napari_ihmrf.io.grids import labels_on_grid
from napari_ihmrf.io.names import alphanumeric
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.io.writing import write_files
from napari_ihmrf.plugin.layers import LayerData
from napari_ihmrf.plugin.placement import KEY, Snapshot


def write_layers(path: str, layers: list[LayerData]) -> list[str]:
    """One NIfTI file for each layer. With several, each file's name ends in its layer's."""
    target = Path(path)
    suffix = ".nii" if target.suffix.lower() == ".nii" else ".nii.gz"
    stem = target.name[: -len(suffix)] if target.name.lower().endswith(suffix) else target.name
    files = {}
    for number, (data, state, kind) in enumerate(layers, 1):
        values, grid = _on_source_grid(Snapshot.of_layer_data(data, state), kind)
        name = f"{stem}_{number}{alphanumeric(state['name'])}" if len(layers) > 1 else stem
        files[name + suffix] = partial(
            nifti.encode, values, grid, labels=kind == "labels", compress=suffix != ".nii"
        )
    # napari has asked about the name that the user typed, but not about any other.
    overwrite = list(files) == [target.name]
    try:
        return list(
            map(str, write_files(target.parent, files, _scans_on_screen(), overwrite=overwrite))
        )
    except InputError as error:
        # napari takes a ValueError to mean that there is no writer, and hides its message.
        raise OSError(str(error)) from error


def write_labels(path: str, data: Any, state: dict[str, Any]) -> list[str]:
    """A single Labels layer."""
    return write_layers(path, [(data, state, "labels")])


def _on_source_grid(layer: Snapshot, kind: str) -> tuple[Array, Volume]:
    volume = layer.place().volume
    if kind != "labels":
        values = nifti.stack_channels(volume.channels) if volume.has_channels else volume.data
        return values, volume
    # napari's own new labels know no source, so they take that of the scan beneath them.
    scans = [each for each in _images() if KEY in each.metadata and each.ndim == len(volume.shape)]
    if layer.placement is None and scans:
        image = Snapshot.of(max(reversed(scans), key=lambda each: each.visible))
        placement = image.place()
        data = labels_on_grid(layer.beside(image, placement, labels=True), placement.volume)
        volume = replace(placement.volume, data=data, has_channels=False)
    narrowest = np.result_type(
        np.min_scalar_type(volume.data.min()), np.min_scalar_type(volume.data.max())
    )
    return volume.data.astype(narrowest), volume


def _images() -> list[Image]:
    viewer = napari.current_viewer()
    return [layer for layer in (viewer.layers if viewer else []) if isinstance(layer, Image)]


def _scans_on_screen() -> list[str]:
    placed = [layer.metadata[KEY].volume.path for layer in _images() if KEY in layer.metadata]
    return list(filter(None, [*placed, *(layer.source.path for layer in _images())]))
