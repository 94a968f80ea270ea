"""The files behind an input, and two ways to tell that they have changed."""

import glob
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from napari_ihmrf.io.folders import files_under
from napari_ihmrf.io.names import without_extension

# Analyze and NIfTI pairs find each other by name.
_OTHER_HALF = {".hdr": ".img", ".img": ".hdr", ".hdr.gz": ".img.gz", ".img.gz": ".hdr.gz"}
# MetaImage and NRRD headers name their voxels: one file, a numbered pattern, or a list below.
_DATA_FILE = re.compile(r"^\s*(?:ElementDataFile\s*=|data ?file:)[ \t]*(.*)$", re.I | re.M)
_NUMBER_FORMAT = re.compile(r"%\d*d")
_MOST_HEADER_BYTES = 1_000_000


def files_of(path: Path) -> list[Path]:
    """All that is below a folder, or a file and those that hold its voxels."""
    if path.is_dir():
        return sorted(filter(Path.is_file, files_under(path)))
    stem = without_extension(path.name)
    suffix = path.name[len(stem) :]
    if half := _OTHER_HALF.get(suffix.lower()):
        other = path.with_name(stem + (half.upper() if suffix.isupper() else half))
        return [path, other] if other.exists() else [path]
    return [path, *_detached_voxel_files(path)]


def voxel_files_of(header: Path) -> list[Path]:
    """The other files that hold an image's voxels, if this file is only its header."""
    is_voxel_file = header.name.lower().endswith((".img", ".img.gz"))
    return [] if is_voxel_file else files_of(header)[1:]


def _detached_voxel_files(header: Path) -> list[Path]:
    """The files that a `.mhd` or `.nhdr` header names, if they exist."""
    if header.suffix.lower() not in (".mhd", ".nhdr") or not header.is_file():
        return []
    with header.open(errors="surrogateescape", encoding="utf-8") as file:
        text = file.read(_MOST_HEADER_BYTES)
    if not (field := _DATA_FILE.search(text)):
        return []
    name = field[1].strip()
    if name.split()[:1] == ["LIST"]:
        files = [header.parent / line.strip() for line in text[field.end() :].splitlines()]
    elif _NUMBER_FORMAT.search(name):
        pattern = glob.escape(str(header.parent / re.sub(r"(\s+-?\d+)+$", "", name)))
        files = list(map(Path, sorted(glob.glob(_NUMBER_FORMAT.sub("*", pattern)))))  # noqa: PTH207
    else:
        files = [header.parent / name]
    return list(filter(Path.is_file, files))


def stamp(files: Iterable[Path]) -> str:
    """Changes if a file may have, and is quick to find. Empty if one cannot be reached."""
    try:
        states = [(file, file.stat()) for file in files]
    except (OSError, ValueError):
        return ""
    facts = [(str(file), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in states]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def digest(files: Iterable[Path]) -> str:
    """Changes only if a file's contents have."""
    total = hashlib.sha256()
    for path in filter(Path.is_file, files):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
