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


def as_python(result: "Segmentation") -> str:
    """A script that leaves the same labels in `result`."""
    sources, keywords = _arguments(result)
    arguments = [repr(sources[0] if len(sources) == 1 else sources)]
    arguments += [f"{name}={value!r}" for name, value in keywords.items()]
    return (
        "from napari_ihmrf import segment_volume\n\nresult = "
        f"segment_volume({', '.join(arguments)})\n"
    )


def as_command(result: "Segmentation") -> str:
    """A command that writes the same labels in the folder `out`."""
    sources, keywords = _arguments(result)
    words = ["ihmrf", "segment", *sources, "-o", "out"]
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


def _arguments(result: "Segmentation") -> tuple[list[str], dict[str, Any]]:
    """What differs from the defaults. Inputs that came from no file are written to a new folder."""
    subject = result.subject
    keywords = subject.keywords | asdict(result.settings)
    sources = keywords.pop("source")
    if IN_MEMORY in subject.paths:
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
