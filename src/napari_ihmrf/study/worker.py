"""What a worker does with one scan. It reads and writes the files itself."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from napari_ihmrf import __version__
from napari_ihmrf.errors import InputError, collecting_warnings
from napari_ihmrf.io.contents import choose
from napari_ihmrf.io.grids import labels_on_grid
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.regions import Regions, read_regions
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.io.writing import Files, locked, write_files
from napari_ihmrf.results.edits import add_files
from napari_ihmrf.results.replaced_edits import copy_edits
from napari_ihmrf.results.saved import checksum
from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.dataset import is_study
from napari_ihmrf.study.measures import region_cells, structure_cells
from napari_ihmrf.study.recipe import EXTRAS_OF_EDITS, Recipe
from napari_ihmrf.study.records import Record, mask_kind, thumbnail_name
from napari_ihmrf.study.refresh import refreshed_record
from napari_ihmrf.study.scan import Scan

if TYPE_CHECKING:
    from napari_ihmrf.preprocess.subject import Subject
    from napari_ihmrf.results.segmentation import Segmentation


class Job(NamedTuple):
    """A scan that may not be up to date."""

    scan: Scan
    stamp: str
    """Of its inputs, from before they are read."""
    protected: list[str]
    """The files in its output folder that any scan of the study reads."""
    joint_fit: str = ""
    """In a longitudinal study, a digest of all the visits that are fitted together."""


class OtherDatasetError(InputError):
    """A result of the same name was made from another scan."""


def process(recipe: Recipe, job: Job) -> Failure | None:
    """Segment a scan, unless its result turns out to hold, or has been edited."""
    if failure := check_worker(recipe):
        return failure
    try:
        digest = recipe.digest(job.scan)
        if not holds(job, recipe, digest):
            with collecting_warnings(warnings := list[str]()):
                result = _segment(job.scan, recipe)
            save(job, recipe, digest, result, warnings)
    except InputError as error:
        return Failure(str(error))
    return None


def check_worker(recipe: Recipe) -> Failure | None:
    """Why this worker can do none of the study's scans, if it cannot."""
    if recipe.version != __version__:
        return Failure(
            f"Its worker has napari-ihmrf {__version__}. Install {recipe.version} there."
        )
    if not is_study(recipe.output):
        return Failure("Its worker cannot see the output folder. Use a shared file system.")
    return None


def holds(job: Job, recipe: Recipe, digest: str) -> bool:
    """Whether the scan has a result that is to be kept."""
    folder = recipe.saved(job.scan).folder
    if not folder.is_dir():
        return False
    with locked(folder):
        return _keep_earlier(job, recipe, digest)


def read_scan(scan: Scan, recipe: Recipe) -> "Subject":
    """Refuses one that cannot give the outputs asked for."""
    from napari_ihmrf.preprocess.subject import read_subject
    from napari_ihmrf.results.files import check_possible

    subject = read_subject(
        _sources(scan),
        recipe.mask_for(scan),
        scan.series,
        priors=list(recipe.priors) or None,
        coregister=recipe.settings.coregister,
        threads=recipe.settings.threads,
    )
    check_possible(subject, recipe.extras, _regions(recipe))
    return replace(subject, stem=scan.stem)


def save(
    job: Job, recipe: Recipe, digest: str, result: "Segmentation", warnings: list[str]
) -> None:
    """Write a new result's files and its record, all or none."""
    files, record = _outputs(job, recipe, digest, result, warnings)
    with locked(recipe.saved(job.scan).folder):
        # During the fit, someone may have edited the labels, or another run written them.
        if not _keep_earlier(job, recipe, digest):
            if recipe.overwrite and _has_edits(job, recipe):
                copy_edits(recipe.saved(job.scan), recipe.output)
            _replace(job, recipe, files, record)


def has_same_path(record: Record, scan: Scan, recipe: Recipe) -> bool:
    """Whether a result came from this data set or this file, whose contents may have changed."""
    return record.dataset == str(recipe.dataset) or all(
        os.path.realpath(earlier) == os.path.realpath(scan.sources[0])
        for earlier in record.sources[:1]
    )


def check_same_dataset(record: Record, scan: Scan, recipe: Recipe) -> None:
    """A data set may be moved, and a list corrected, but another must not take its place."""
    if not (
        has_same_path(record, scan, recipe)
        or record.digest == recipe.digest(scan)
        or recipe.saved(scan).is_of(_first_channel(scan))
    ):
        raise OtherDatasetError(
            f"{scan.stem} in {recipe.output} was made from {record.sources[0]}, of another data "
            "set. Choose another folder, or replace it with overwrite=True (--overwrite), which "
            "also fits again every chosen scan whose labels were edited."
            + " If it is the same scan, put it or a link to it at that path."
            * (not record.digest)
        )


def _keep_earlier(job: Job, recipe: Recipe, digest: str) -> bool:
    """Keep the result that is there if it still holds or was edited, and say whether it did."""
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
            record = _draw_edits(job, recipe, record)
    elif (record.digest, record.joint_fit) != (digest, job.joint_fit) or not recipe.is_met_by(
        record, scan
    ):
        return False
    record = replace(record, stamp=job.stamp, **recipe.origin(scan))
    write_files(saved.folder, record.as_file(scan.stem), (), overwrite=True)
    return True


def _has_edits(job: Job, recipe: Recipe) -> bool:
    """Labels that have changed and cannot be read may still hold someone's work."""
    try:
        record = refreshed_record(recipe.saved(job.scan), job.protected)
    except InputError:
        return True
    return bool(record and record.edited)


def _draw_edits(job: Job, recipe: Recipe, record: Record) -> Record:
    """Write the thumbnail of edited labels, and the extras that need no fit."""
    # Imported here, so that the command and the scheduler do not load numba.
    from napari_ihmrf.io.overlay import encode_thumbnail
    from napari_ihmrf.results.brain import saved_brain
    from napari_ihmrf.results.brain_files import brain_files
    from napari_ihmrf.results.files import label_extras

    saved, image = recipe.saved(job.scan), _first_channel(job.scan)
    with collecting_warnings([]):
        labels = labels_on_grid(saved.labels, image).astype(np.int64).astype(np.uint8)
    extras = sorted(EXTRAS_OF_EDITS.intersection(recipe.extras))
    files = label_extras(saved.stem, image, labels, saved.table, extras, edited=True)
    files[thumbnail_name(saved.stem)] = partial(
        encode_thumbnail, image.channels[0], labels, image, saved.table
    )
    brain, regions, warnings = (
        saved_brain(saved, labels, image),
        _regions(recipe),
        [*record.warnings],
    )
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


def _segment(scan: Scan, recipe: Recipe) -> "Segmentation":
    from napari_ihmrf.segment import segment_subject

    # With a callback, no worker prints that it is compiling.
    return segment_subject(read_scan(scan, recipe), recipe.settings, lambda _: None)


def _outputs(
    job: Job, recipe: Recipe, digest: str, result: "Segmentation", warnings: list[str]
) -> tuple[dict[str, bytes], Record]:
    """A scan's files, ready to be written, and their record."""
    from napari_ihmrf.io.overlay import encode_thumbnail
    from napari_ihmrf.results.files import output_files

    scan, inputs, regions = job.scan, result.subject, _regions(recipe)
    thumbnail = partial(
        encode_thumbnail, inputs.channels[0], result.labels, inputs.grid, result.table
    )
    with collecting_warnings(warnings):
        more = {thumbnail_name(scan.stem): thumbnail}
        encoders = output_files(result, recipe.extras, more, regions)
    # Encoded now, so that little time passes between the last look for edits and the write.
    files = {name: encode() for name, encode in encoders.items()}
    return files, Record(
        files=list(files),
        choices=recipe.choices(scan),
        extras=list(recipe.extras),
        stamp=job.stamp,
        digest=digest,
        joint_fit=job.joint_fit,
        n_visits=result.method.n_visits,
        labels_checksum=checksum(next(iter(files.values()))),
        names=result.names,
        volumes_ml=[row.volume_ml for row in result.table],
        means=[list(row.mean) for row in result.table],
        lesion_count=result.lesion_count,
        intracranial_ml=result.totals_ml.get("intracranial"),
        structure_cells=structure_cells(result.anatomy, recipe.extras),
        region_cells=region_cells(result.anatomy, regions),
        regions_digest=recipe.regions_digest,
        mask=mask_kind(inputs.keywords["mask"], brain_extracted=result.method.brain_extracted),
        atlas=result.method.atlas,
        coregistered=any(each.outcome == "moved" for each in inputs.registrations),
        problems=result.problems,
        quality=result.quality._asdict(),
        warnings=list(map(recipe.shareable, warnings)),
        **recipe.origin(scan),
    )


def _replace(job: Job, recipe: Recipe, contents: dict[str, bytes], record: Record) -> None:
    saved = recipe.saved(job.scan)
    files: Files = {name: partial(bytes, each) for name, each in contents.items()}
    files = {**files, **record.as_file(saved.stem)}
    # The record still lists the files if the sidecar has been lost.
    earlier = Record.load(saved)
    outdated = {*saved.files, *(Path(name).name for name in (earlier.files if earlier else []))}
    write_files(saved.folder, files, job.protected, overwrite=True, remove=outdated)
    # This stamps the new labels, which spares the table from reading them.
    refreshed_record(saved, job.protected)


def _regions(recipe: Recipe) -> Regions | None:
    return read_regions(recipe.regions.path) if recipe.regions else None


def _first_channel(scan: Scan) -> Volume:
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
