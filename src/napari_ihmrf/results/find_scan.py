"""Finds the scan of a saved result, even if it has moved since."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.grids import same_lattice
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.preprocess.subject import IN_MEMORY
from napari_ihmrf.results.saved import SavedResult


def find_channels(
    saved: SavedResult, given: Sequence[object] = (), near: Sequence[Path] = ()
) -> list[Volume]:
    """The result's sources, or as many of them, from the first, as are given or can be found.

    Each is looked for at its recorded path, and then under the same trailing folders in any folder
    above the result, above the first source, or above one of `near`. So a project that was moved
    or copied whole still opens.
    """
    found = [_read_channel(saved, index, source) for index, source in enumerate(given)]
    for index, source in enumerate(saved.sources[len(given) :], len(given)):
        anchors = [*(Path(each.path or "") for each in found[:1]), *near, saved.labels_path]
        for path in _candidates(source, anchors):
            with suppress(InputError):
                found.append(_read_channel(saved, index, path))
                break
        else:
            break
    return found


def _read_channel(saved: SavedResult, index: int, source: object) -> Volume:
    """Read one source as the fit did. The first must be the scan that was segmented."""
    settings = saved.sidecar["Settings"]
    series = settings.get("series") or []
    volume = as_volume(
        source,
        series=series[index] if index < len(series) else None,
        spacing=settings.get("spacing"),
        channel_axis=settings.get("channel_axis"),
    )
    if index == 0 and not _is_the_scan(saved, volume):
        raise InputError(
            f"{volume.name} is not the scan that {saved.labels_path.name} was made from, which was "
            f"at {saved.sources[0]}. Choose that scan."
        )
    return volume


def _is_the_scan(saved: SavedResult, volume: Volume) -> bool:
    if "ScanFingerprint" in saved.sidecar:
        return saved.is_of(volume)
    # Format version 1 kept nothing of its scan but the path and the grid.
    labels = saved.labels
    return same_lattice(labels, volume) if volume.oriented else labels.shape == volume.shape


def _candidates(source: str, anchors: Sequence[Path]) -> Iterator[Path]:
    """Those that exist, with the longest match of the recorded path first."""
    if source == IN_MEMORY:
        return
    # The result may have been made on Windows.
    parts = source.replace("\\", "/").split("/")
    folders = [folder for anchor in anchors for folder in anchor.absolute().parents]
    moved = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders)
    for path in dict.fromkeys([Path(source), *moved]):
        with suppress(OSError):
            if path.exists():
                yield path
