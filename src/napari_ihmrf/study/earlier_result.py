"""Decides whether a scan's earlier result is kept: it is if it is up to date, or was edited."""

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from napari_ihmrf.errors import InputError, collecting_warnings
from napari_ihmrf.io.grids import labels_on_grid
from napari_ihmrf.io.writing import locked, write_files
from napari_ihmrf.results.edits import add_files
from napari_ihmrf.study.job import Job, first_channel
from napari_ihmrf.study.measures import region_cells, structure_cells
from napari_ihmrf.study.recipe import EXTRAS_OF_EDITS, Recipe
from napari_ihmrf.study.records import Record, thumbnail_name
from napari_ihmrf.study.refresh import refreshed_record
from napari_ihmrf.study.scan import Scan

if TYPE_CHECKING:
    pass


class OtherDatasetError(InputError):
    """A result of the same name was made from another scan."""


def has_same_path(record: Record, scan: Scan, recipe: Recipe) -> bool:
    """Whether a result came from this data set or this file, whose contents may have changed."""
    return record.dataset == str(recipe.dataset) or all(
        os.path.realpath(earlier) == os.path.realpath(scan.sources[0])
        for earlier in record.sources[:1]
    )


def check_same_dataset(record: Record, scan: Scan, recipe: Recipe) -> None:
    """Refuse a result of another scan. The same scan may have moved, or have a corrected list."""
    if not (
        has_same_path(record, scan, recipe)
        or record.digest == recipe.digest(scan)
        or recipe.saved(scan).is_of(first_channel(scan))
    ):
        raise OtherDatasetError(
            f"{scan.stem} in {recipe.output} was made from {record.sources[0]}, of another data "
            "set. Choose another folder, or replace it with overwrite=True (--overwrite), which "
            "also fits again every chosen scan whose labels were edited."
            + " If it is the same scan, put it or a link to it at that path."
            * (not record.digest)
        )


def keep_earlier(job: Job, recipe: Recipe, digest: str) -> bool:
    """Whether there is a result to keep. If so, its record is brought up to date with this run."""
    folder = recipe.saved(job.scan).folder
    if not folder.is_dir():
        return False
    with locked(folder):
        return _keep_earlier(job, recipe, digest)


def _keep_earlier(job: Job, recipe: Recipe, digest: str) -> bool:
    scan, saved = job.scan, recipe.saved(job.scan)
    try:
        record = refreshed_record(saved, job.protected)
    except InputError:
        if recipe.overwrite:
            return False
        raise
    if record is None:
        return False
    if not recipe.overwrite:
        check_same_dataset(record, scan, recipe)
    if record.edited and not recipe.overwrite:
        record = replace(record, input_changed=record.digest not in ("", digest))
        if job.joint_fit not in ("", record.joint_fit):
            record = replace(record, joint_fit=job.joint_fit, predates_joint_fit=True)
        if not recipe.is_met_by(record, scan):
            record = _write_extras_of_edits(job, recipe, record)
    elif (record.digest, record.joint_fit) != (digest, job.joint_fit) or not recipe.is_met_by(
        record, scan
    ):
        return False
    record = replace(record, stamp=job.stamp, **recipe.origin(scan))
    write_files(saved.folder, record.as_file(scan.stem), (), overwrite=True)
    return True


def has_edits(job: Job, recipe: Recipe) -> bool:
    """Labels that have changed and cannot be read may still hold someone's work."""
    try:
        record = refreshed_record(recipe.saved(job.scan), job.protected)
    except InputError:
        return True
    return bool(record and record.edited)


def _write_extras_of_edits(job: Job, recipe: Recipe, record: Record) -> Record:
    """Write the thumbnail of edited labels, and the extras that need no fit."""
    # Imported here, so that the command and the scheduler do not load numba.
    from napari_ihmrf.io.overlay import encode_thumbnail
    from napari_ihmrf.results.brain import saved_brain
    from napari_ihmrf.results.brain_files import brain_files
    from napari_ihmrf.results.files import label_extras

    saved, image = recipe.saved(job.scan), first_channel(job.scan)
    with collecting_warnings([]):
        labels = labels_on_grid(saved.labels, image).astype(np.int64).astype(np.uint8)
    extras = sorted(EXTRAS_OF_EDITS.intersection(recipe.extras))
    files = label_extras(saved.stem, image, labels, saved.table, extras, edited=True)
    files[thumbnail_name(saved.stem)] = partial(
        encode_thumbnail, image.channels[0], labels, image, saved.table
    )
    brain, regions = saved_brain(saved, labels, image), recipe.read_regions()
    warnings = list(record.warnings)
    with collecting_warnings(warnings):
        files |= brain_files(saved.stem, brain, extras, regions, fractions=None)
    if regions:
        record = replace(
            record, region_cells=region_cells(brain, regions), regions_digest=recipe.regions_digest
        )
    return replace(
        record,
        files=add_files(saved, files, job.protected),
        extras=sorted({*record.extras, *extras}),
        structure_cells=structure_cells(brain, extras) or record.structure_cells,
        warnings=list(dict.fromkeys(map(recipe.shareable, warnings))),
    )
