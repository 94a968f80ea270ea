"""The image files and DICOM series anywhere under a plain folder."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_ihmrf.errors import InputError
from napari_ihmrf.io import pictures
from napari_ihmrf.io.contents import matching, reading
from napari_ihmrf.io.folders import files_under
from napari_ihmrf.io.formats import reader_for
from napari_ihmrf.io.names import output_entities, series_label, without_extension
from napari_ihmrf.study.cluster import Cluster, Failure
from napari_ihmrf.study.derivative import is_study
from napari_ihmrf.study.find.derived import is_derivative, is_output, is_template_copy
from napari_ihmrf.study.input_files import voxel_files_of
from napari_ihmrf.study.scan import Scan

_ONLY_LOST_FILES = (
    "Its DICOM files are all empty or damaged. Copy them again. If they continue a series in "
    "another folder, that scan lacks their slices."
)


class _Search(NamedTuple):
    """Where to look for DICOM series."""

    folder: Path
    """Names the scans. Its own files are searched."""
    below: tuple[Path, ...] = ()
    """Further folders, which hold parts of the series `split`."""
    split: frozenset[str] = frozenset()


# The scans that were found, for each series' UID.
_Found = dict[str, list[Scan]]


def find(root: Path, pattern: str, series: str | None, cluster: Cluster) -> list[Scan]:
    """Pictures count only where there are no volumes, since otherwise they are screenshots."""
    lost_files = {
        path: lost
        for path, lost in _walk(root)
        if (fnmatch(path.name, pattern) or fnmatch(path.relative_to(root).as_posix(), pattern))
        and not is_template_copy(path, pattern)
    }
    paths = [path for path in lost_files if not path.name.lower().endswith(pictures.SUFFIXES)]
    paths = paths or list(lost_files)
    folders = [path for path in paths if path.is_dir()]
    scans_at = {path: [_scan(root, path, series)] for path in paths if not path.is_dir()}
    scans_at |= _dicom_scans(root, [f for f in folders if not lost_files[f]], series, cluster)
    scans_at |= {f: [_scan(root, f, problem=_ONLY_LOST_FILES)] for f in folders if lost_files[f]}
    scans = [scan for path in dict.fromkeys([*paths, *scans_at]) for scan in scans_at[path]]
    nearby = _lost_files_nearby({folder: lost_files[folder] for folder in folders})
    return [_with_lost_files(scan, nearby) for scan in scans] if nearby else scans


def _lost_files_nearby(lost_files: dict[Path, list[Path]]) -> dict[Path, list[Path]]:
    """For each readable folder, the lost files of the folders just before and after it."""
    nearby: dict[Path, list[Path]] = defaultdict(list)
    for order in lost_files, reversed(lost_files):
        readable = None
        for folder in order:
            if not lost_files[folder]:
                readable = folder
            elif readable and {folder, folder.parent} & {readable, readable.parent}:
                nearby[readable] += lost_files[folder]
    return nearby


def _with_lost_files(scan: Scan, nearby: dict[Path, list[Path]]) -> Scan:
    """Add those that may be its own slices. Reading it then warns of them, which flags it."""
    folders = {file.parent for file in scan.series_files} or {scan.sources[0]}
    lost = sorted({file for folder in folders for file in nearby.get(folder, ())})
    if not lost:
        return scan
    files = scan.series_files or tuple(files_under(scan.sources[0]))
    # Two folders whose files have the same names hold two series.
    if len(folders) == 1 and {file.name for file in files} & {file.name for file in lost}:
        return scan
    return replace(scan, series_files=(*files, *lost))


def _dicom_scans(
    root: Path, folders: list[Path], wanted: str | None, cluster: Cluster
) -> dict[Path, list[Scan]]:
    """By folder. A series that lies in several is one scan, of the folder above them all."""

    def search(searches: list[_Search]) -> dict[Path, _Found]:
        return {
            each.folder: (
                {"": [_scan(root, each.folder, problem=result.cause)]}
                if isinstance(result, Failure)
                else result
            )
            for each, result in cluster.map_if_many(partial(_series, root, wanted), searches)
        }

    found = search(list(map(_Search, folders)))
    holders = defaultdict(list)
    for folder in folders:
        for uid in filter(None, found[folder]):
            holders[uid].append(folder)
    parts_under: dict[Path, dict[str, list[Path]]] = defaultdict(dict)
    for uid, parts in holders.items():
        if len(parts) > 1:
            parts_under[Path(os.path.commonpath(parts))][uid] = parts
    joined = search(
        [
            _Search(top, tuple(sorted({p for ps in parts.values() for p in ps})), frozenset(parts))
            for top, parts in parts_under.items()
        ]
    )
    return {
        folder: [
            scan
            for uid, scans in each.items()
            if len(holders.get(uid, ())) < 2 or uid in parts_under.get(folder, ())
            for scan in scans
        ]
        for folder, each in (found | joined).items()
    }


def _walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Image files and DICOM folders. A folder with no readable image comes with its lost files."""
    seen = set()
    for top, folders, names in os.walk(root, onerror=_refuse, followlinks=True):
        here = Path(top)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # A link may lead back to a folder above it.
        if here.resolve() in seen or (here != root and (is_study(here) or is_derivative(here))):
            folders.clear()
            continue
        seen.add(here.resolve())
        files = [here / name for name in sorted(names) if not name.startswith(".")]
        images = [file for file in files if reader_for(file)]
        voxel_files = {each for file in images for each in voxel_files_of(file)}
        for file in images:
            if not (file in voxel_files or is_output(file)):
                yield file, []
        others = [
            file
            for file in sorted({*files} - {*images} - voxel_files)
            if file.name.upper() != "DICOMDIR" and not is_output(file)
        ]
        if not others:
            continue
        from napari_ihmrf.io.dicom_search import are_lost_images  # pydicom is slow to import

        if any(map(_is_dicom, others)):
            yield here, []
        elif are_lost_images(others):
            yield here, others


def _refuse(error: OSError) -> None:
    raise InputError(
        f"{error.filename} cannot be searched: {error.strerror}. Move it, or give a list."
    )


def _is_dicom(file: Path) -> bool:
    from napari_ihmrf.io.dicom_frames import is_dicom

    with reading(file):
        return file.is_file() and is_dicom(file)


def _series(root: Path, wanted: str | None, search: _Search) -> _Found:
    """One scan for each series, less the localisers."""
    from napari_ihmrf.io import dicom

    folder = search.folder
    files = sorted(
        file for each in {folder, *search.below} for file in each.iterdir() if file.is_file()
    )
    # A series that has its folder to itself needs no list of files, which saves memory.
    is_shared = folder == root or any(map(Path.is_dir, folder.iterdir()))
    try:
        entries = dicom.entries(folder, files)
    except InputError as error:
        return {"": [_scan(root, folder, problem=str(error))]}
    entries = [
        entry
        for entry in entries
        if entry.series_uid in search.split or any(file.parent == folder for file in entry.files)
    ]
    volumes_of = defaultdict(list)
    for entry in matching(entries, wanted):
        if wanted or not entry.is_localiser:
            volumes_of[entry.series_uid].append(entry)
    found: _Found = {entry.series_uid: [] for entry in entries}
    for uid, (first, *others) in volumes_of.items():
        problem = (
            f"Series {first.aliases[0]} holds {1 + len(others)} volumes. Pick one with series, as "
            "`ihmrf info` lists them."
        )
        if len(entries) == 1:
            found[uid] = [_scan(root, folder, None, first.files if is_shared else ())]
        else:
            found[uid] = [_scan(root, folder, first.key, first.files, problem if others else "")]
    return found


def _scan(
    root: Path,
    path: Path,
    series: str | None = None,
    files: tuple[Path, ...] = (),
    problem: str = "",
) -> Scan:
    """Its subject is its path, unless it lies at the top under a BIDS name."""
    name = path.relative_to(root).as_posix() if path != root else root.name
    entities = (
        {} if "/" in name else output_entities([without_extension(name)], series_label(series))
    )
    entities = entities or {"sub": without_extension(name), "desc": series_label(series)}
    name += f" (series {series})" if series else ""
    return Scan(name, entities, (path,), None, series, files, problem)
