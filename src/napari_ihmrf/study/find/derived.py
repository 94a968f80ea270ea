"""Images and folders that were made from scans, and are not subjects of their own."""

import json
import os
import re
from pathlib import Path

from napari_ihmrf.io.names import parse_entities, without_extension
from napari_ihmrf.results.saved import SIDECAR

_NOT_A_SCAN = re.compile(r"_(seg|dseg|probseg|mask|fraction|uncertainty|biasfield|qc)$")
# The values of BIDS's space- entity that keep the subject's own size. Any other is a template's.
_NATIVE_SPACES = {
    "acpc",
    "anat",
    "fsnative",
    "individual",
    "native",
    "orig",
    "scanner",
    "t1w",
    "t2w",
}


def is_output(file: Path) -> bool:
    """Whether it is a label image, a mask or one of our extras."""
    name = without_extension(file.name)
    stem, _, suffix = name.rpartition("_")
    # Other programs name their images so too, and those are scans.
    is_our_copy = suffix in ("corrected", "lesionfilled") and os.path.exists(  # noqa: PTH110
        file.with_name(stem + SIDECAR)
    )
    return is_our_copy or bool(_NOT_A_SCAN.search(name))


def is_template_copy(file: Path, pattern: str) -> bool:
    """Whether it is in a template's space, which the pattern does not ask for by name."""
    space = parse_entities(without_extension(file.name)).get("space", "native")
    return space.lower() not in _NATIVE_SPACES and "space-" not in pattern


def is_derivative(folder: Path) -> bool:
    """Whether BIDS's folder name or its description says so. A study's output is one."""
    return folder.name == "derivatives" or dataset_type(folder) == "derivative"


def dataset_type(folder: Path) -> str | None:
    """As its BIDS description gives it: "raw", "derivative" or "study"."""
    try:
        return str(json.loads((folder / "dataset_description.json").read_bytes())["DatasetType"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
