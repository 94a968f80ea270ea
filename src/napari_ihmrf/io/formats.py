"""The file formats that are known by their extensions. DICOM is known by its contents."""

from collections.abc import Callable
from pathlib import Path

from napari_ihmrf.io import itk, nifti, pictures
from napari_ihmrf.io.contents import Entry

_READERS = (nifti, itk, pictures)
SUFFIXES = tuple(suffix for reader in _READERS for suffix in reader.SUFFIXES)


def reader_for(path: Path) -> Callable[[Path], list[Entry]] | None:
    """What lists the volumes in a file of this name, or None if it can only be DICOM."""
    # Some scanners give DICOM files this extension. An Analyze file has its header beside it.
    headers = (path.with_suffix(suffix) for suffix in (".hdr", ".HDR"))
    if path.suffix.lower() == ".img" and not any(map(Path.exists, headers)):
        return None
    for reader in _READERS:
        if path.name.lower().endswith(reader.SUFFIXES):
            read_entries: Callable[[Path], list[Entry]] = reader.file_entries
            return read_entries
    return None
