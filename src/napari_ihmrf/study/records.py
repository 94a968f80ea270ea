"""The hidden file that sums up each finished scan, so that a run need not open its results.

A record holds nothing that a person made, and is rebuilt from the result's own files if it is lost.
A field can be added without a new format version: it needs only a default.
"""

import json
import zlib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from napari_ihmrf.io.writing import Files
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.settings import MASK_WORDS, Extra

_FORMAT_VERSION = 2
_PREFIX, _ENDING = ".", "_record.json"
_VERSION_1_QUALITY = {"count_margin", "contrast", "uncertainty", "bias"}


@dataclass(frozen=True)
class Record:
    """One scan's result in brief."""

    dataset: str
    sources: list[str]
    files: list[str]
    """The names of its outputs, beginning with the labels."""
    search: str | None = None
    """As in `Recipe`. Format version 1 lacks this field, `scan` and `subject`."""
    scan: str = ""
    subject: str = ""

    choices: dict[str, Any] = field(default_factory=dict)
    """The settings and the version that made the fit."""
    extras: list[Extra] = field(default_factory=list)
    stamp: str = ""
    """A hash of the input files' sizes and times when they were last read."""
    digest: str = ""
    """A hash of the contents of the input files that were fitted."""
    joint_fit: str = ""
    """In a longitudinal study, a digest of all the person's visits and their settings."""
    n_visits: int = 1
    """How many of them were fitted together with this one."""
    predates_joint_fit: bool = False
    """Whether edited labels were kept when the person's other visits were fitted again."""

    labels_stamp: str = ""
    labels_checksum: str = ""
    """Of the label file that the figures below describe."""
    edited: bool = False
    input_changed: bool = False
    """Whether edited labels were kept, although the inputs are no longer those of the fit."""

    names: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    """Each segment's label, where edits may have left gaps: see `labels`."""
    volumes_ml: list[float] = field(default_factory=list)
    means: list[list[float]] = field(default_factory=list)
    """As fitted. NaN for a segment that an edit has added."""
    lesion_count: int | None = None
    """Of the segment "lesion", if there is one."""
    intracranial_ml: float | None = None
    structure_cells: dict[str, float] = field(default_factory=dict)
    """Volumes by column, if they were asked for, as are `region_cells`."""
    region_cells: dict[str, float] = field(default_factory=dict)
    regions_digest: str = ""
    """Of the atlas whose regions those are."""
    mask: str = ""
    """The kind of mask that was used: see `mask_kind`."""
    quality: dict[str, float | None] = field(default_factory=dict)
    atlas: str | None = None
    """What the atlas did, as in `Method`."""
    coregistered: bool = False
    """Whether a channel was moved by its rigid registration to the first."""
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def labels(self) -> list[int]:
        """Each segment's label."""
        return self.numbers or list(range(1, len(self.names) + 1))

    @classmethod
    def load(cls, saved: SavedResult) -> Self | None:
        """A result's record, unless it is missing or damaged."""
        try:
            stored = json.loads((saved.folder / _record_name(saved.stem)).read_bytes())
            if "format_version" not in stored:
                return cls._from_version_1(stored)
            values = stored["record"]
            if stored["crc32"] != _crc32(values):
                return None
            return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def as_file(self, stem: str) -> Files:
        """For `write_files`."""
        values = vars(self)
        stored = {"format_version": _FORMAT_VERSION, "crc32": _crc32(values), "record": values}
        return {_record_name(stem): json.dumps(stored).encode}

    @classmethod
    def _from_version_1(cls, stored: dict[str, Any]) -> Self | None:
        """Version 1 had no checksum, and marked a write in progress by emptying `choices`."""
        record = cls(**stored)
        is_whole = (
            record.choices
            and set(record.quality) == _VERSION_1_QUALITY
            and len(record.names) == len(record.volumes_ml) == len(record.means)
        )
        return record if is_whole else None


def recorded_results(output: Path) -> list[SavedResult]:
    """The results in a study's folder that have a record."""
    return [
        SavedResult(path.parent, path.name.removeprefix(_PREFIX).removesuffix(_ENDING))
        for session in ("", "ses-*/")
        for path in sorted(output.glob(f"sub-*/{session}anat/{_record_name('sub-*')}"))
    ]


def mask_kind(asked: str | None, *, brain_extracted: bool) -> str:
    """What the table's column says of a mask that was given as a word, a path or `None`."""
    if brain_extracted:
        return "brain"
    return "none" if asked is None else asked if asked in MASK_WORDS else "file"


def thumbnail_name(stem: str) -> str:
    """Of the report's picture."""
    return f"{stem}_qc.jpg"


def _record_name(stem: str) -> str:
    """Hidden, so that BIDS tools ignore it."""
    return _PREFIX + stem + _ENDING


def _crc32(values: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(values).encode())
