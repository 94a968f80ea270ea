"""napari's writer: layers go back onto their source's exact grid, and never over a scan."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image, Layer

from napari_ihmrf.errors import InputError
from napari_ihmrf.io import nifti
from napari_ihmrf.io.grids import labels_on_grid
from napari_ihmrf.io.names import alphanumeric
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.io.writing import check_destination, write_files
from napari_ihmrf.plugin.layers import LayerData, is_label_file
from napari_ihmrf.plugin.placement import DERIVED, KEY
from napari_ihmrf.plugin.snapshot import Snapshot
from napari_ihmrf.results.edits import save_labels
from napari_ihmrf.results.saved import LABELS, SIDECAR, SavedResult


def write_layers(path: str, layers: list[LayerData]) -> list[str]:
    """One NIfTI file for each layer. With several, each file's name ends in its layer's."""
    try:
        return [str(written) for written in _write(Path(path), layers)]
    except InputError as error:
        # napari takes a ValueError to mean that there is no writer, and hides its message.
        raise OSError(str(error)) from error


def write_labels(path: str, data: Any, state: dict[str, Any]) -> list[str]:
    """A single Labels layer."""
    return write_layers(path, [(data, state, "labels")])


def _write(target: Path, layers: list[LayerData]) -> list[Path]:
    suffix = ".nii" if target.suffix.lower() == ".nii" else ".nii.gz"
    stem = target.name[: -len(suffix)] if target.name.lower().endswith(suffix) else target.name
    names = [stem + suffix]
    if len(layers) > 1:
        names = [
            f"{stem}_{number}{alphanumeric(state['name'])}{suffix}"
            for number, (_, state, _) in enumerate(layers, 1)
        ]
    scans = _scan_files([state for _, state, _ in layers])
    # napari has asked about the name that the user typed, but not about any other.
    overwrite = names == [target.name]
    check_destination(target.parent, names, scans, overwrite=overwrite)

    if len(layers) == 1 and layers[0][2] == "labels":
        path, (data, state, _) = target.with_name(names[0]), layers[0]
        labels, scan = _labels_and_scan(Snapshot.of_layer_data(data, state))
        return save_labels(path, labels, scan=scan, names=_segment_names(state), inputs=scans)
    if overwrite and _is_part_of_a_result(target):
        raise InputError(f"{target} belongs to a saved result. Choose another name.")
    files = {
        name: partial(_encode, layer, compress=suffix != ".nii")
        for name, layer in zip(names, layers, strict=True)
    }
    return write_files(target.parent, files, scans, overwrite=overwrite)


def _encode(layer: LayerData, *, compress: bool) -> bytes:
    data, state, kind = layer
    snapshot, is_labels = Snapshot.of_layer_data(data, state), kind == "labels"
    volume = _labels_and_scan(snapshot)[0] if is_labels else snapshot.place().volume
    values = nifti.stack_channels(volume.channels) if volume.has_channels else volume.data
    return nifti.encode(values, volume, labels=is_labels, compress=compress)


def _labels_and_scan(layer: Snapshot) -> tuple[Volume, Volume | None]:
    """The labels, with the path of any label file that they came from, and the scan they label."""
    labels, path = layer.place().volume, layer.placement.labels_path if layer.placement else None
    scan = layer.placement.volume if layer.placement else None
    if scan and is_label_file(scan):
        path, scan = scan.path, None
    elif not scan and (image := _topmost_scan(len(labels.shape))):
        # napari's own new labels know no source, so they take that of the scan beneath them.
        placement = image.place()
        scan = placement.volume
        data = labels_on_grid(layer.beside(image, placement, labels=True), scan)
        labels = replace(scan, data=data, has_channels=False)
    narrowest = np.result_type(*map(np.min_scalar_type, (labels.data.min(), labels.data.max())))
    return replace(labels, data=labels.data.astype(narrowest), path=path), scan


def _segment_names(state: dict[str, Any]) -> dict[int, str]:
    """Those of a result's layer. Any other layer leaves the saved table's names as they are."""
    if DERIVED not in state["metadata"]:
        return {}
    rows = zip(state["features"]["index"], state["features"]["name"], strict=True)
    return {int(label): name for label, name in rows if label}


def _is_part_of_a_result(path: Path) -> bool:
    stems = (each.name.removesuffix(SIDECAR) for each in path.parent.glob(f"*{SIDECAR}"))
    return path.exists() and (
        path.name.endswith(LABELS)
        or any(path.name in SavedResult(path.parent, stem).files for stem in stems)
    )


def _scan_files(states: list[dict[str, Any]]) -> list[str]:
    """The scans on screen, and those that any layer was made from, even if they were closed."""
    every = [state["metadata"] for state in states] + [layer.metadata for layer in _layers()]
    placements = [metadata[KEY] for metadata in every if KEY in metadata]
    files = [file for each in placements if not is_label_file(each.volume) for file in each.files]
    # For the scan of a reopened result, napari gives the label file as its source.
    images = [each for each in _layers() if isinstance(each, Image) and KEY not in each.metadata]
    return files + [layer.source.path for layer in images if layer.source.path]


def _topmost_scan(n_axes: int) -> Snapshot | None:
    """Visible ones come first."""
    images = [layer for layer in _layers() if isinstance(layer, Image) and KEY in layer.metadata]
    scans = [layer for layer in reversed(images) if layer.ndim == n_axes]
    return Snapshot.of(max(scans, key=lambda layer: layer.visible)) if scans else None


def _layers() -> list[Layer]:
    viewer = napari.current_viewer()
    return list(viewer.layers) if viewer else []
