"""One scan of a study, and the name that keeps its outputs apart from every other's."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_ihmrf.io.names import alphanumeric, join_entities
from napari_ihmrf.study.covariates import Covariates


@dataclass(frozen=True)
class Scan:
    """What one segmentation reads."""

    name: str
    """As the user knows it: its path in the data set, or as the list gives it."""
    entities: dict[str, str]
    """BIDS's keys, from "sub", with the user's own text for values."""
    sources: tuple[Path, ...] = ()
    """One for each channel."""
    mask: Path | None = None
    series: str | None = None
    series_files: tuple[Path, ...] = ()
    """Where its folder holds more, the series' own files, so that no other is read."""
    problem: str = ""
    """Why it cannot be segmented, if that is already known."""
    stem: str = ""
    """What the names of its outputs start with: see `with_stems`."""
    covariates: Covariates = field(default_factory=lambda: Covariates({}))

    @property
    def levels(self) -> list[str]:
        """The outputs' "sub-" entity and, if there is one, their "ses-"."""
        return [part for part in self.stem.split("_") if part.startswith(("sub-", "ses-"))]

    @property
    def folder(self) -> Path:
        """Of its outputs, within the study's."""
        return Path(*self.levels, "anat")


def with_stems(scans: list[Scan]) -> list[Scan]:
    """Give each scan a valid BIDS stem of its own, even where the file system ignores case.

    Clashes are settled by a hash and not by a counter, so that the order of scans does not matter.
    """
    subjects, sessions = (_labels(s.entities.get(key, "") for s in scans) for key in ("sub", "ses"))
    entities = [
        {key: _label(text) for key, text in scan.entities.items()}
        | {"sub": subjects[scan.entities["sub"]]}
        | ({"ses": sessions[scan.entities["ses"]]} if "ses" in scan.entities else {})
        for scan in scans
    ]
    uses = Counter(join_entities(each).lower() for each in entities)
    for scan, each in zip(scans, entities, strict=True):
        if uses[join_entities(each).lower()] > 1:
            each["desc"] = each.get("desc", "") + _hash(scan.name)
    return [
        replace(scan, stem=join_entities(each)) for scan, each in zip(scans, entities, strict=True)
    ]


def _labels(texts: Iterable[str]) -> dict[str, str]:
    labels = {text: _label(text) for text in texts}
    uses = Counter(label.lower() for label in labels.values())
    return {
        text: label + _hash(text) if text and (not label or uses[label.lower()] > 1) else label
        for text, label in labels.items()
    }


def _label(text: str) -> str:
    """Without accents or punctuation, and short enough for a file's name. BIDS allows "+"."""
    if re.fullmatch(r"[A-Za-z0-9]+(\+[A-Za-z0-9]+)+", text):
        return text[-64:]
    return alphanumeric(unicodedata.normalize("NFKD", text))[-64:]


def _hash(text: str) -> str:
    return "x" + hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
