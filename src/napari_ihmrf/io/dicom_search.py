"""Reads the headers of many files, and works out which series a damaged file belongs to."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from operator import eq
from pathlib import Path
from typing import NamedTuple

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.dicom_frames import (
    PREFIX_LENGTH,
    confidentially,
    is_dicom,
    read_header,
    unreadable,
)
from napari_ihmrf.io.dicom_headers import Frame, frames_of, is_other_object
from napari_ihmrf.progress import checkpoint

_EXTENSIONS = (".dcm", ".dicom", ".ima")
_NUMBERED = "0"


class DamagedFile(NamedTuple):
    """A file that should hold a DICOM image, and cannot be read."""

    path: Path
    problem: str
    series_uids: frozenset[str]
    """The series that it may belong to. There are none if no readable file is like it."""


def read_headers(files: Iterable[Path]) -> tuple[list[Frame], list[DamagedFile]]:
    """The frames in the DICOM images among some files, and the images that are damaged."""
    frames: list[Frame] = []
    damaged, blank = [], []
    # macOS leaves a file that starts with "._" beside each one that it copies.
    for path in (path for path in files if not path.name.startswith("._")):
        checkpoint()
        if _begins_as_dicom(path):
            found = _read_file(path)
            if isinstance(found, DamagedFile):
                damaged.append(found)
            else:
                frames += found
        elif path.suffix.lower() in _EXTENSIONS:
            damaged.append(DamagedFile(path, unreadable(path), frozenset()))
        elif _is_blank(path):
            blank.append(DamagedFile(path, unreadable(path), frozenset()))

    folders: dict[Path, dict[str, str]] = defaultdict(dict)
    for frame in frames if damaged or blank else ():
        folders[frame.path.parent][frame.path.name] = frame.series.uid
    # Nothing in a blank file says that it was DICOM, so only its name can.
    styles = {_name_style(name) for names in folders.values() for name in names}
    damaged += [file for file in blank if _name_style(file.path.name) in styles]
    runs = {folder: _runs(names) for folder, names in folders.items()}
    return frames, [
        file._replace(
            series_uids=file.series_uids
            or _series_by_name(file.path.name, runs.get(file.path.parent, []))
        )
        for file in damaged
    ]


def are_lost_images(files: Collection[Path]) -> bool:
    """Whether some files, of which none is readable DICOM, are what a failed copy of it leaves."""
    return any(path.suffix.lower() in _EXTENSIONS for path in files) or (
        bool(files) and all(_name_style(p.name) == _NUMBERED and _is_blank(p) for p in files)
    )


def _begins_as_dicom(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and is_dicom(path)
    return False


def _is_blank(path: Path) -> bool:
    """Whether a file is empty, starts with zeros, or cannot be opened, as after a failed copy."""
    try:
        if not path.is_file():
            return path.is_symlink() and not path.exists()
        with path.open("rb") as file:
            return b"DICM".startswith(file.read(PREFIX_LENGTH).lstrip(b"\0"))
    except OSError:
        return True


def _read_file(path: Path) -> list[Frame] | DamagedFile:
    series_uids: frozenset[str] = frozenset()
    try:
        with confidentially(unreadable(path)):
            dataset = read_header(path)
            if is_other_object(dataset):
                return []
            # If nothing follows the UID, the file may end in the middle of it.
            if (uid := dataset.get("SeriesInstanceUID")) and max(dataset.keys()) > 0x0020_000E:
                series_uids = frozenset([str(uid)])
            return frames_of(path, dataset)
    except InputError as error:
        return DamagedFile(path, str(error), series_uids)


def _name_style(name: str) -> str:
    """What the names of one export have in common: an extension, or else a number."""
    extension = Path(name).suffix.lower()
    if extension[1:].isalpha():
        return extension
    return _NUMBERED if re.search(r"\d", name) else name


class _Run(NamedTuple):
    """Files of one series that follow each other by name. The names are split by `_name_parts`."""

    series_uid: str
    first: list[str]
    last: list[str]


def _name_parts(name: str) -> list[str]:
    """Its words and numbers, padded so that 9 sorts before 10."""
    return [part.zfill(64) for part in re.split(r"(\d+)", name)]


def _runs(series_of: dict[str, str]) -> list[_Run]:
    runs = []
    for uid, run in itertools.groupby(sorted(series_of, key=_name_parts), series_of.__getitem__):
        names = list(run)
        runs.append(_Run(uid, _name_parts(names[0]), _name_parts(names[-1])))
    return runs


def _series_by_name(name: str, runs: list[_Run]) -> frozenset[str]:
    """The series of the files that come just before and after a name, in its folder."""
    every_series = frozenset(run.series_uid for run in runs)
    if len(every_series) < len(runs):
        # The series' names are interleaved, so the file could belong to any of them.
        return every_series
    parts = _name_parts(name)
    neighbours = [(run.series_uid, run.last) for run in runs if run.first <= parts][-1:]
    neighbours += [(run.series_uid, run.first) for run in runs if run.last >= parts][:1]
    # Between two series, 5_031.dcm goes with 5_030.dcm and not with 9_001.dcm.
    likeness = [sum(itertools.takewhile(bool, map(eq, parts, other))) for _, other in neighbours]
    return frozenset(
        uid for (uid, _), like in zip(neighbours, likeness, strict=True) if like == max(likeness)
    )
