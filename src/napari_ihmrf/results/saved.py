"""A result on disk: which files belong to it, which scan it is of, and whether it was edited."""

import csv
import hashlib
import json
import re
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_ihmrf import __version__
from napari_ihmrf.arrays import Array
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import reading
from napari_ihmrf.io.load import load_volume
from napari_ihmrf.io.names import with_label
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.results.dseg_table import decode_table
from napari_ihmrf.settings import Settings
from napari_ihmrf.table import Segment

FORMAT_VERSION = 2
"""Readers ignore unknown keys, and edits keep them, so a new key needs no new version."""

GENERATED_BY = {"Name": "napari-ihmrf", "Version": __version__}
"""What BIDS's key "GeneratedBy" says of this program."""

LABELS, TABLE, SIDECAR = "_dseg.nii.gz", "_dseg.tsv", "_dseg.json"

# Format version 1 did not list a result's files. These are all the extras that it had.
_V1_EXTRAS = r"_((uncertainty|biasfield|corrected)\.nii\.gz|qc\.(png|jpg)|dseg\.dcm)"
_V1_MAPS = r"_(probseg|fraction)\.nii\.gz"
# Our images begin with this gzip header. Those of nibabel, ITK and gzip differ from it.
_OUR_GZIP_HEADER = bytes.fromhex("1f8b08000000000000ff")
# Format version 1 wrote the labels before the sidecar. A copy may date them this much later.
_V1_COPY_SECONDS = 60
# A scan's fingerprint is taken from about this many voxels along each axis.
_FINGERPRINT_SIDE = 48


@dataclass(frozen=True)
class SavedResult:
    """The files of one result, any of which may be missing. Each is read once, on first use."""

    folder: Path
    stem: str

    @classmethod
    def of_labels(cls, path: Path) -> Self | None:
        """The result whose label file is at this path, if the path is named like one."""
        is_named = path.name.endswith(LABELS)
        return cls(path.parent, path.name.removesuffix(LABELS)) if is_named else None

    def reread(self) -> Self:
        """The same result, with nothing yet read."""
        return replace(self)

    @property
    def labels_path(self) -> Path:
        """The label file."""
        return self.folder / (self.stem + LABELS)

    @property
    def has_labels(self) -> bool:
        """An empty file holds nobody's work, and counts as missing."""
        return self.labels_path.is_file() and self.labels_path.stat().st_size > 0

    @cached_property
    def sidecar(self) -> dict[str, Any]:
        """The JSON file. Empty if it is missing, damaged or another program's."""
        return read_our_json(self.folder / (self.stem + SIDECAR))

    @cached_property
    def table(self) -> list[Segment]:
        """The rows of the TSV file. Empty if it is missing or damaged."""
        try:
            return decode_table((self.folder / (self.stem + TABLE)).read_bytes())
        except (OSError, ValueError, KeyError, csv.Error):
            return []

    @cached_property
    def labels(self) -> Volume:
        """The label image as it is now."""
        return load_volume(self.labels_path)

    @cached_property
    def checksum(self) -> str:
        """Of the label file as it is now."""
        with reading(self.labels_path):
            return checksum(self.labels_path.read_bytes())

    @property
    def sources(self) -> list[str]:
        """The paths of the scan's channels, as they were given."""
        return list(self.sidecar.get("Settings", {}).get("source", []))

    @property
    def settings(self) -> dict[str, Any]:
        """The fields of `Settings` that the sidecar records."""
        recorded = self.sidecar.get("Settings", {})
        return {f.name: recorded[f.name] for f in fields(Settings) if f.name in recorded}

    @property
    def intracranial_ml(self) -> float | None:
        """It comes from the skull, so no edit of the labels changes it."""
        volume: float | None = self.sidecar.get("VolumesMl", {}).get("intracranial")
        return volume

    @property
    def files(self) -> list[str]:
        """The names of the files that were written as part of this result."""
        if "Files" in self.sidecar:
            return [Path(name).name for name in self.sidecar["Files"]]
        extras = self._extras_by_name() if self.sidecar or self.has_labels else []
        return [self.stem + ending for ending in (LABELS, TABLE, SIDECAR)] + extras

    @cached_property
    def describes_its_labels(self) -> bool:
        """Whether the label file is the one that the table and the sidecar were written for."""
        if "LabelsSha256" in self.sidecar:
            return bool(self.sidecar["LabelsSha256"] == self.checksum)
        return bool(self.sidecar) and self._version_1_looks_untouched()

    @property
    def is_edited(self) -> bool:
        """Whether the labels differ from the fit's. Labels of unknown origin count as edited."""
        return bool(self.sidecar.get("Edited")) or not self.describes_its_labels

    def is_of(self, scan: Volume) -> bool:
        """Whether it was made from this scan, wherever the scan now lies."""
        if "ScanFingerprint" in self.sidecar:
            return bool(self.sidecar["ScanFingerprint"] == fingerprint(scan))
        return bool(scan.path) and self.was_read_from(Path(scan.path or ""))

    def was_read_from(self, path: Path) -> bool:
        """Whether this is the path that the sidecar gives for the first channel."""
        return any(Path(source).resolve() == path.resolve() for source in self.sources[:1])

    def _version_1_looks_untouched(self) -> bool:
        """With no checksum to go by, any sign of a change counts."""
        written = (self.folder / (self.stem + SIDECAR)).stat().st_mtime
        return (
            _has_our_gzip_header(self.labels_path)
            and self.labels_path.stat().st_mtime <= written + _V1_COPY_SECONDS
            and count_labels(self.labels) == {r.label: r.voxels for r in self.table if r.voxels}
        )

    def _extras_by_name(self) -> list[str]:
        """Other programs use such names too, so each needs a further sign that it is ours."""
        before, after = map(re.escape, with_label(self.stem, "\0").split("\0"))
        pattern = f"{re.escape(self.stem)}{_V1_EXTRAS}|{before}[A-Za-z0-9]+{after}{_V1_MAPS}"
        return [
            path.name
            for path in sorted(self.folder.iterdir())
            if re.fullmatch(pattern, path.name)
            and (_has_our_gzip_header(path) if path.suffix == ".gz" else self.sidecar)
        ]


def checksum(contents: bytes) -> str:
    """As `sha256sum` prints it."""
    return hashlib.sha256(contents).hexdigest()


def fingerprint(scan: Volume) -> str:
    """Tells scans apart by a sample of their first channel, whatever their paths or headers."""
    image = scan.channels[0].squeeze()
    sample = image[tuple(slice(None, None, side // _FINGERPRINT_SIDE + 1) for side in image.shape)]
    return checksum(str(image.shape).encode() + sample.astype("<f8").tobytes())


def count_labels(labels: Volume) -> dict[int, int]:
    """How many voxels carry each label other than 0."""
    values: Array = labels.data[labels.data != 0]
    numbers, counts = np.unique(values, return_counts=True)
    if labels.has_channels or not all(0 < n < np.inf and n == int(n) for n in numbers):
        raise InputError(
            f"{labels.name} must hold labels: whole numbers from 0 up. Save it again as labels."
        )
    return {int(number): int(count) for number, count in zip(numbers, counts, strict=True)}


def read_our_json(path: Path) -> dict[str, Any]:
    """A sidecar or a data set's description. Empty if missing, damaged or another program's."""
    try:
        contents: dict[str, Any] = json.loads(path.read_bytes())
        return contents if contents["GeneratedBy"][0]["Name"] == GENERATED_BY["Name"] else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def encode_sidecar(sidecar: dict[str, Any]) -> bytes:
    """As JSON."""
    return json.dumps(sidecar, indent=2, default=lambda array: array.tolist()).encode() + b"\n"


def _has_our_gzip_header(path: Path) -> bool:
    with reading(path), path.open("rb") as file:
        return file.read(len(_OUR_GZIP_HEADER)) == _OUR_GZIP_HEADER
