"""What a worker does with one scan. It reads and writes the files itself."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari_ihmrf import __version__
from napari_ihmrf.errors import InputError, collecting_warnings
from napari_ihmrf.io.contents import choose, reading
from napari_ihmrf.io.writing import write_files
from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.dataset import is_study
from napari_ihmrf.study.records import Recipe, Record, record_name, thumbnail_name
from napari_ihmrf.study.scan import Scan


def process(recipe: Recipe, job: tuple[Scan, str]) -> Record | Failure:
    """Segment a scan, given with its stamp, unless its files turn out to hold what they did."""
    scan, stamp = job
    if recipe.version != __version__:
        return Failure(
            f"Its worker has napari-ihmrf {__version__}. Install {recipe.version} there."
        )
    if not is_study(recipe.output):
        return Failure(f"Its worker cannot see {recipe.output}. Use a shared file system.")
    try:
        with reading(scan.sources[0]):
            digest = recipe.digest(scan)
        earlier = Record.load(scan, recipe.output)
        origin: dict[str, Any] = {
            "dataset": str(recipe.dataset),
            "sources": list(map(str, scan.sources)),
        }
        if earlier and earlier.digest == digest and earlier.follows(recipe, scan):
            return _keep(replace(earlier, stamp=stamp, **origin), scan, recipe)
        return _segment(
            scan, recipe, Record(files=[], stamp=stamp, digest=digest, **origin), earlier
        )
    except InputError as error:
        return Failure(str(error))


def _segment(scan: Scan, recipe: Recipe, record: Record, earlier: Record | None) -> Record:
    # Imported here, so that the command and the scheduler do not load numba.
    from napari_ihmrf.io.overlay import encode_thumbnail
    from napari_ihmrf.preprocess.read import read_inputs
    from napari_ihmrf.results.files import output_files
    from napari_ihmrf.segment import segment_inputs

    mask = recipe.mask_for(scan)
    with collecting_warnings(record.warnings):
        inputs = read_inputs(
            _sources(scan),
            mask,
            scan.series,
            priors=list(recipe.priors) or None,
            threads=recipe.settings.threads,
            strip_heads=True,
        )
        # With a callback, no worker prints that it is compiling.
        result = segment_inputs(replace(inputs, stem=scan.stem), recipe.settings, lambda _: None)

    files = output_files(result, recipe.extras)
    files[thumbnail_name(scan)] = partial(
        encode_thumbnail, inputs.channels[0], result.labels, inputs.grid
    )
    record = replace(
        record,
        files=list(files),
        choices=recipe.choices(scan),
        extras=list(recipe.extras),
        names=result.names,
        volumes_ml=[row.volume_ml for row in result.table],
        means=[list(row.mean) for row in result.table],
        mask="file" if isinstance(mask, Path) else inputs.keywords["mask"] or "none",
        quality=result.quality._asdict(),
    )
    folder = recipe.output / scan.folder
    if earlier:
        # A kill between two moves would otherwise leave new labels under the old record.
        _keep(replace(earlier, choices={}), scan, recipe)
        for name in set(earlier.files) - set(files):
            (folder / Path(name).name).unlink(missing_ok=True)
    write_files(folder, files | {record_name(scan): record.encode}, inputs.paths, overwrite=True)
    return record


def _sources(scan: Scan) -> list[Any]:
    if not scan.series_files:
        return list(scan.sources)
    from napari_ihmrf.io import dicom

    entries = dicom.entries(scan.sources[0], scan.series_files)
    # Several volumes can share their files, and then keep the keys that they have in the folder.
    entry = choose(entries, scan.series if len(entries) > 1 else None, scan.name)
    return [replace(entry.read(), series=scan.series)]


def _keep(record: Record, scan: Scan, recipe: Recipe) -> Record:
    write_files(recipe.output / scan.folder, {record_name(scan): record.encode}, (), overwrite=True)
    return record
