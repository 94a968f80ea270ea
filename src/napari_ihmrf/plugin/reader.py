"""napari's readers and samples."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

import napari

from napari_ihmrf.errors import InputError, InputWarning, warn
from napari_ihmrf.io.contents import Entry, choose, mark_only, matching
from napari_ihmrf.io.folders import files_under
from napari_ihmrf.io.load import list_volumes, load_volume
from napari_ihmrf.plugin.layers import LayerData, volume_layers
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.samples import sample_path

# More volumes than this are listed for the user to choose from, and not all opened.
_MOST_LAYERS = 8
# A folder is ours if one of its first files is DICOM.
_FILES_PROBED = 200


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    """napari has already matched a file's name, so only a folder needs a look."""
    if isinstance(path, str) and Path(path).is_dir():
        files = itertools.islice(filter(Path.is_file, files_under(Path(path))), _FILES_PROBED)
        return read if any(map(_is_dicom_file, files)) else None
    return read


def read(paths: str | list[str]) -> list[LayerData]:
    """One layer for each volume, so that none is picked silently.

    napari passes a list for Open Files as Stack. DICOM files are then stacked by their positions.
    """
    files = [Path(path) for path in ([paths] if isinstance(paths, str) else paths)]
    if len(files) > 1 and all(map(_is_dicom_file, files)):
        from napari_ihmrf.io import dicom

        folder = Path(os.path.commonpath([file.absolute() for file in files]))
        if entries := mark_only(dicom.entries(folder, files)):
            return _layers(entries, folder, tuple(map(str, files)))
    return [layer for path in files for layer in _result(path) or _layers(list_volumes(path), path)]


def _result(path: Path) -> list[LayerData]:
    """The layers of a saved result, if that is what the path holds."""
    saved = SavedResult.of_labels(path)
    if not (saved and "Settings" in saved.sidecar):
        return []
    from napari_ihmrf.plugin.reopening import Opened

    viewer = napari.current_viewer()
    try:
        return Opened.read(path).layers(viewer.layers if viewer else [])
    except InputError as error:
        warn(f"Only the labels were opened. {error}", InputWarning)
        return []


def _layers(entries: list[Entry], path: Path, files: tuple[str, ...] = ()) -> list[LayerData]:
    entries = matching(entries, None)
    if len(entries) > _MOST_LAYERS:
        choose(entries, None, f"{path} (the iHMRF dock's Open buttons let you choose)")
    return [layer for entry in entries for layer in volume_layers(entry.load(), files)]


def _is_dicom_file(path: Path) -> bool:
    from napari_ihmrf.io.dicom_frames import is_dicom  # pydicom is slow to import

    return path.is_file() and is_dicom(path)


def brain_sample() -> list[LayerData]:
    """Colin27."""
    return volume_layers(load_volume(sample_path("brain")))


def phantom_3d_sample() -> list[LayerData]:
    """Five classes, blurred and biased."""
    return volume_layers(load_volume(sample_path("phantom-3d")))


def phantom_2d_sample() -> list[LayerData]:
    """Six noisy classes."""
    return volume_layers(load_volume(sample_path("phantom-2d")))
