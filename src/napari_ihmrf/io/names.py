"""The names of output files, in the manner of BIDS derivatives."""

import re
from collections.abc import Sequence
from pathlib import Path

from napari_ihmrf.io.formats import SUFFIXES
from napari_ihmrf.io.volume import Volume

_BIDS_NAME = re.compile(r"(sub-[^_]+(?:_[a-z]+-[^_]+)*)_([^\W_]+)")
_LAST_ENTITIES = ("space", "chunk", "seg", "res", "den", "label", "desc")


def output_stem(volumes: Sequence[Volume]) -> str:
    """What the outputs for these channels start with. Two series of one folder stay apart."""
    names, series = [base_name(volume) for volume in volumes], series_label(volumes[0].series)
    if entities := output_entities(names, series):
        return join_entities(entities)
    return "_".join(filter(None, [names[0], series]))


def output_entities(names: Sequence[str], description: str = "") -> dict[str, str]:
    """The entities of the outputs for channels of these names, or none if the first is not BIDS's.

    The suffixes move into `desc-` unless there is only T1w, so that two contrasts stay apart.
    """
    if entities := parse_entities(names[0]):
        contrasts = "".join(alphanumeric(name.rpartition("_")[2]) for name in names)
        contrasts = "" if contrasts == "T1w" else contrasts
        entities["desc"] = entities.get("desc", "") + contrasts + description
    return entities


def parse_entities(name: str) -> dict[str, str]:
    """The keys and values in a BIDS name without its extension. Any other name has none."""
    match = _BIDS_NAME.fullmatch(name)
    return dict(pair.split("-", 1) for pair in match[1].split("_")) if match else {}


def join_entities(entities: dict[str, str]) -> str:
    """A BIDS name without its suffix. Empty entities are left out."""
    return "_".join(f"{key}-{value}" for key, value in entities.items() if value)


def series_label(series: str | None) -> str:
    """What stands in a name for one of several series."""
    return f"series{series.replace(':', 'v')}" if series else ""


def with_label(stem: str, label: str) -> str:
    """Add a `label-` entity."""
    return with_entity(stem, "label", label)


def with_entity(stem: str, key: str, value: str) -> str:
    """Add one of BIDS's last few entities, in its place. A new space replaces the old."""
    stem = re.sub(f"_{key}-[^_]*", "", stem) if key == "space" else stem
    later = "|".join(_LAST_ENTITIES[_LAST_ENTITIES.index(key) + 1 :])
    found = re.search(f"_({later})-", stem)
    place = found.start() if found else len(stem)
    return f"{stem[:place]}_{key}-{value}{stem[place:]}"


def with_description(stem: str, word: str) -> str:
    """Add a `desc-` entity, or extend the one that ends the stem."""
    return stem + word.capitalize() if re.search("_desc-[^_]*$", stem) else f"{stem}_desc-{word}"


def alphanumeric(text: str) -> str:
    """What BIDS allows in an entity."""
    return re.sub("[^A-Za-z0-9]", "", text)


def base_name(volume: Volume) -> str:
    """The name of its file or folder, without the extension."""
    path = Path(volume.path or "")
    name = path.resolve().name if volume.path and path.is_dir() else path.name
    return without_extension(name) or "image"


def without_extension(name: str) -> str:
    """Only an image format's counts: a dot may be part of the name."""
    suffix = next((each for each in (*SUFFIXES, ".dcm") if name.lower().endswith(each)), "")
    return name[: len(name) - len(suffix)]


def printable(text: str) -> str:
    """On one line, and without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
