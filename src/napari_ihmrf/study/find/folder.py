"""The image files and DICOM series anywhere under a plain folder."""

import os
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_ihmrf.errors import InputError
from napari_ihmrf.io import pictures
from napari_ihmrf.io.contents import matching, reading
from napari_ihmrf.io.formats import reader_for
from napari_ihmrf.io.names import output_entities, series_label, without_extension
from napari_ihmrf.study.cluster import Cluster, Failure
from napari_ihmrf.study.dataset import is_study
from napari_ihmrf.study.find.derived import is_derivative, is_output, is_template_copy
from napari_ihmrf.study.input_files import detached_voxel_files
from napari_ihmrf.study.scan import Scan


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
    paths = [
        path
        for path in _walk(root)
        if (fnmatch(path.name, pattern) or fnmatch(path.relative_to(root).as_posix(), pattern))
        and not is_template_copy(path, pattern)
    ]
    paths = [path for path in paths if not _ends(path.name, pictures.SUFFIXES)] or paths
    scans_at = {path: [_scan(root, path, series)] for path in paths if not path.is_dir()}
    scans_at |= _dicom_scans(root, [path for path in paths if path.is_dir()], series, cluster)
    return [scan for path in dict.fromkeys([*paths, *scans_at]) for scan in scans_at[path]]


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


def _walk(root: Path) -> Iterator[Path]:
    """Image files, and the folders that hold DICOM files."""
    seen = set()
    for top, folders, names in os.walk(root, onerror=_refuse, followlinks=True):
        here = Path(top)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # A link may lead back to a folder above it.
        if here.resolve() in seen or (here != root and (is_study(here) or is_derivative(here))):
            folders.clear()
            continue
        seen.add(here.resolve())
        names = sorted(name for name in names if not name.startswith("."))
        images = {name for name in names if reader_for(here / name)}
        voxel_files = {file for name in images for file in detached_voxel_files(here / name)}
        for name in sorted(images):
            is_half = ".img" in name and name.replace(".img", ".hdr") in images
            if not (is_half or here / name in voxel_files or is_output(here / name)):
                yield here / name
        if any(_is_dicom_image(here / name) for name in names if name not in images):
            yield here


def _refuse(error: OSError) -> None:
    raise InputError(
        f"{error.filename} cannot be searched: {error.strerror}. Move it, or give a list."
    )


def _ends(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def _is_dicom_image(file: Path) -> bool:
    from napari_ihmrf.io.dicom_frames import is_dicom  # pydicom is slow to import

    with reading(file):
        is_image = file.name.upper() != "DICOMDIR" and not is_output(file)
        return is_image and file.is_file() and is_dicom(file)


def _series(root: Path, wanted: str | None, search: _Search) -> _Found:
    """One scan for each series, less the localisers."""
    from napari_ihmrf.io import dicom

    folder = search.folder
    files = sorted(
        file for each in {folder, *search.below} for file in each.iterdir() if file.is_file()
    )
    # Otherwise its name is enough, which spares the memory of a large study.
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
