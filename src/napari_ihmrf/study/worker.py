"""What a worker does with one scan. It reads and writes the files itself."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari_ihmrf import __version__
from napari_ihmrf.errors import InputError, collecting_warnings
from napari_ihmrf.io.writing import Files, locked, write_files
from napari_ihmrf.results.replaced_edits import copy_edits
from napari_ihmrf.results.saved import checksum
from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.derivative import is_study
from napari_ihmrf.study.earlier_result import has_edits, keep_earlier
from napari_ihmrf.study.job import Job, read_scan
from napari_ihmrf.study.measures import region_cells, structure_cells
from napari_ihmrf.study.recipe import Recipe
from napari_ihmrf.study.records import Record, mask_kind, thumbnail_name
from napari_ihmrf.study.refresh import refreshed_record
from napari_ihmrf.study.scan import Scan

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation


def process(recipe: Recipe, job: Job) -> Failure | None:
    """Segment a scan, unless its result turns out to be up to date, or has been edited."""
    if failure := check_worker(recipe):
        return failure
    try:
        digest = recipe.digest(job.scan)
        if not keep_earlier(job, recipe, digest):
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


def save(
    job: Job, recipe: Recipe, digest: str, result: "Segmentation", warnings: list[str]
) -> None:
    """Write a new result's files and its record, all or none."""
    files, record = _outputs(job, recipe, digest, result, warnings)
    with locked(recipe.saved(job.scan).folder):
        # During the fit, someone may have edited the labels, or another run written them.
        if not keep_earlier(job, recipe, digest):
            if recipe.overwrite and has_edits(job, recipe):
                copy_edits(recipe.saved(job.scan), recipe.output)
            _replace(job, recipe, files, record)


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

    scan, inputs, regions = job.scan, result.subject, recipe.read_regions()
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
    # This records the new file's size and times, so that the table need not read it.
    refreshed_record(saved, job.protected)
