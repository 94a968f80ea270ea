"""A scan that a worker is to segment, and how its files are read."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import choose
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.study.recipe import Recipe
from napari_ihmrf.study.scan import Scan

if TYPE_CHECKING:
    from napari_ihmrf.preprocess.subject import Subject


class Job(NamedTuple):
    """A scan that may not be up to date."""

    scan: Scan
    stamp: str
    """The sizes and times of its input files, hashed before they are read."""
    protected: list[str]
    """The files in its output folder that any scan of the study reads."""
    joint_fit: str = ""
    """In a longitudinal study, a digest of all the visits that are fitted together."""


def read_scan(scan: Scan, recipe: Recipe) -> "Subject":
    """Read and co-register a scan, and refuse it if it cannot give the outputs asked for."""
    from napari_ihmrf.preprocess.subject import read_subject
    from napari_ihmrf.results.files import check_possible

    subject = read_subject(
        _sources(scan),
        recipe.mask_for(scan),
        scan.series,
        priors=list(recipe.priors) or None,
        coregister=recipe.settings.coregister,
    )
    check_possible(subject, recipe.extras, recipe.read_regions())
    return replace(subject, stem=scan.stem)


def first_channel(scan: Scan) -> Volume:
    """The image that sets the grid of the scan's labels."""
    return as_volume(_sources(scan)[0], series=scan.series)


def _sources(scan: Scan) -> list[Any]:
    for path in scan.sources:
        if os.path.islink(path) and not path.exists():  # noqa: PTH114  (Path's can raise)
            raise InputError(
                f"{path} is a link to a file that is not there. In a DataLad or git-annex data "
                "set, fetch it with `datalad get`."
            )
    if not scan.series_files:
        return list(scan.sources)
    from napari_ihmrf.io import dicom

    entries = dicom.entries(scan.sources[0], scan.series_files)
    # Several volumes can share their files, and then keep the keys that they have in the folder.
    entry = choose(entries, scan.series if len(entries) > 1 else None, scan.name)
    return [replace(entry.read(), series=scan.series)]
