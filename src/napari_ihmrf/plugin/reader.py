"""napari's readers and samples."""

import itertools
from collections.abc import Callable
from pathlib import Path

from napari_ihmrf.io.contents import choose, matching
from napari_ihmrf.io.load import list_volumes, load_volume
from napari_ihmrf.plugin.layers import LayerData, volume_layer
from napari_ihmrf.samples import sample_path

# More volumes than this are listed for the user to choose from, and not all opened.
_MOST_LAYERS = 8
# A folder is ours if one of its first files is DICOM.
_FILES_PROBED = 200


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    """napari has already matched a file's name, so only a folder needs a look."""
    if isinstance(path, str) and Path(path).is_dir():
        from napari_ihmrf.io.dicom_frames import is_dicom

        files = itertools.islice(filter(Path.is_file, Path(path).rglob("*")), _FILES_PROBED)
        return read if any(map(is_dicom, files)) else None
    return read


def read(paths: str | list[str]) -> list[LayerData]:
    """One layer for each volume, so that none is picked silently."""
    layers = []
    for path in [paths] if isinstance(paths, str) else paths:
        entries = matching(list_volumes(path), None)
        if len(entries) > _MOST_LAYERS:
            choose(entries, None, f"{path} (the iHMRF dock's Open buttons let you choose)")
        layers += [volume_layer(entry.load()) for entry in entries]
    return layers


def brain_sample() -> list[LayerData]:
    """Colin27."""
    return [volume_layer(load_volume(sample_path("brain")))]


def phantom_3d_sample() -> list[LayerData]:
    """Five classes, blurred and biased."""
    return [volume_layer(load_volume(sample_path("phantom-3d")))]


def phantom_2d_sample() -> list[LayerData]:
    """Six noisy classes."""
    return [volume_layer(load_volume(sample_path("phantom-2d")))]
