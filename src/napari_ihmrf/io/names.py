"""The names of output files, in the manner of BIDS derivatives."""

import re
from collections.abc import Sequence
from pathlib import Path

from napari_ihmrf.io.load import SUFFIXES
from napari_ihmrf.io.volume import Volume

_BIDS_NAME = re.compile(r"(sub-[^\W_]+(?:_[a-z]+-[^_]+)*)_([^\W_]+)")


def output_stem(volumes: Sequence[Volume]) -> str:
    """What the outputs for these channels start with.

    A BIDS name loses its suffix, which unless it is T1w moves into `desc-`, so that two contrasts
    of one subject stay apart. So do two series of one folder.
    """
    names = [base_name(volume) for volume in volumes]
    series = f"series{volumes[0].series.replace(':', 'v')}" if volumes[0].series else ""
    if not (match := _BIDS_NAME.fullmatch(names[0])):
        return "_".join(filter(None, [names[0], series]))
    contrasts = "".join(alphanumeric(name.rpartition("_")[2]) for name in names)
    stem, _, description = match[1].partition("_desc-")
    description += ("" if contrasts == "T1w" else contrasts) + series
    return f"{stem}_desc-{description}" if description else stem


def with_label(stem: str, label: str) -> str:
    """Add a `label-` entity, which BIDS puts before `desc-`."""
    start, separator, description = stem.partition("_desc-")
    return f"{start}_label-{label}{separator}{description}"


def alphanumeric(text: str) -> str:
    """What BIDS allows in an entity."""
    return re.sub("[^A-Za-z0-9]", "", text)


def base_name(volume: Volume) -> str:
    """The name of its file or folder, without the extension."""
    name = (
        Path(volume.path).resolve().name
        if volume.path and Path(volume.path).is_dir()
        else Path(volume.path or "").name
    )
    suffix = next((each for each in (*SUFFIXES, ".dcm") if name.lower().endswith(each)), "")
    return name[: len(name) - len(suffix)] or "image"
