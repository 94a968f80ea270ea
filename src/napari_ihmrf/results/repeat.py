"""The Python and the command that repeat a run."""

import os
import shlex
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_ihmrf.arrays import Array
from napari_ihmrf.io import nifti
from napari_ihmrf.preprocess.subject import IN_MEMORY
from napari_ihmrf.settings import MASK_WORDS, Settings

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

_DEFAULTS = {"mask": "auto", "priors": "auto", **asdict(Settings())}


def as_python(result: "Segmentation", *later_visits: "Segmentation") -> str:
    """A script that leaves the same labels in `result`, or those of all the visits in `results`."""
    sources, keywords = _joint_arguments([result, *later_visits])
    arguments = [repr(sources[0] if len(sources) == 1 else sources)]
    arguments += [f"{name}={value!r}" for name, value in keywords.items()]
    name, function = (
        ("results", "segment_longitudinal") if later_visits else ("result", "segment_volume")
    )
    return f"from napari_ihmrf import {function}\n\n{name} = {function}({', '.join(arguments)})\n"


def as_command(result: "Segmentation", *later_visits: "Segmentation") -> str:
    """A command that writes the same labels in the folder `out`."""
    sources, keywords = _joint_arguments([result, *later_visits])
    words = ["ihmrf", "segment", *sources, "-o", "out", *["--longitudinal"] * bool(later_visits)]
    for name, value in keywords.items():
        option = "--" + name.replace("_", "-")
        values = value if isinstance(value, list) else [value]
        if name == "series":
            words += [word for each in values for word in (option, each or "")]
        elif name == "coregister":
            words.append("--no-coregister")
        else:
            words += [option, *map(str, values)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _joint_arguments(visits: list["Segmentation"]) -> tuple[list[str], dict[str, Any]]:
    """For one result, or for visits of one channel each, which have the first's keywords."""
    # One series cannot name a different volume in each visit's folder.
    has_series = len(visits) > 1 and any(each.subject.keywords["series"] for each in visits)
    arguments = [_arguments(each, as_copy=has_series) for each in visits]
    return [source for sources, _ in arguments for source in sources], arguments[0][1]


def _arguments(result: "Segmentation", *, as_copy: bool) -> tuple[list[str], dict[str, Any]]:
    """What differs from the defaults. Inputs that came from no file are written to a new folder."""
    subject = result.subject
    keywords = subject.keywords | asdict(result.settings)
    sources = keywords.pop("source")
    if as_copy:
        sources = [IN_MEMORY]
    if IN_MEMORY in [*sources, *subject.paths]:
        folder = Path(tempfile.mkdtemp(prefix="ihmrf-inputs-"))

        def written(name: str, data: Array) -> str:
            (folder / f"{name}.nii.gz").write_bytes(nifti.encode(data, subject.grid))
            return str(folder / f"{name}.nii.gz")

        # A colour picture has its own rule for padding, which its NIfTI files would not.
        is_picture = IN_MEMORY in sources and subject.grid.is_colour_picture
        if IN_MEMORY in sources:
            channels = subject.channels
            keywords |= {"series": None, "channel_axis": None, "spacing": None}
            if len(channels) > 1:
                # They are written as they were placed, and must not be moved again.
                keywords["coregister"] = False
            if subject.is_rgb and result.settings.features:
                channels, keywords["channel_axis"] = [nifti.stack_channels(channels)], -1
            sources = [written(f"channel{number}", c) for number, c in enumerate(channels, 1)]
        if is_picture or keywords["mask"] not in (*MASK_WORDS, None):
            keywords["mask"] = written("mask", subject.mask.view(np.uint8))
        if isinstance(keywords["priors"], list):
            keywords["priors"] = [
                written(f"prior{number}", each) for number, each in enumerate(subject.priors, 1)
            ]
    changed = {name: value for name, value in keywords.items() if value != _DEFAULTS.get(name)}
    return [str(Path(source).absolute()) for source in sources], changed
