"""Brings a scan's record up to date with its label file, which anyone may have edited."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.writing import has_unfinished_write, locked, write_files
from napari_ihmrf.results.edits import follow_edits
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.results.volumes import table_lesion_load
from napari_ihmrf.study.input_files import stamp
from napari_ihmrf.study.records import Record, mask_kind, thumbnail_name
from napari_ihmrf.table import Segment

# The table of segments keeps eight digits.
_TABLE_PRECISION = 1e-6


def untouched_record(saved: SavedResult) -> Record | None:
    """The record, if the label file's size and times show that it needs no refreshing."""
    record = Record.load(saved)
    is_untouched = record and record.labels_stamp and record.labels_stamp == _stamp(saved)
    return record if is_untouched and not has_unfinished_write(saved.folder) else None


def refreshed_record(saved: SavedResult, inputs: Collection[str]) -> Record | None:
    """The record of the labels as they are now, or `None` if there are none.

    After an edit, this also updates the result's table and sidecar. It never writes the labels,
    and removes none of `inputs`.

    Raises:
        InputError: If the label file has changed and cannot be read.
    """
    if not saved.folder.is_dir():
        return None
    with locked(saved.folder):
        saved = saved.reread()
        if not saved.has_labels:
            return None
        # Taken before the file is read, so that the next run sees an edit made meanwhile.
        labels_stamp, stored = _stamp(saved), Record.load(saved)
        record = stored or _rebuilt(saved)
        try:
            if _is_edited(saved, stored):
                record = _with_edits(record, saved, inputs)
        except InputError as error:
            raise InputError(
                f"Its label file has changed, and is left as it is. {error} Or delete it, to "
                "segment the scan again."
            ) from error
        record = replace(record, labels_stamp=labels_stamp, labels_checksum=saved.checksum)
        if record != stored:
            write_files(saved.folder, record.as_file(saved.stem), (), overwrite=True)
        return record


def _stamp(saved: SavedResult) -> str:
    return stamp([saved.labels_path])


def _is_edited(saved: SavedResult, record: Record | None) -> bool:
    """Any result that the study did not write counts, such as a refit saved from the dock."""
    if record is None:
        return saved.is_edited
    if record.labels_checksum:
        is_marked = record.edited or saved.sidecar.get("Edited", False)
        return is_marked or record.labels_checksum != saved.checksum
    volumes = [row.volume_ml for row in saved.table]
    return (
        saved.is_edited
        or len(volumes) != len(record.volumes_ml)
        or not np.allclose(volumes, record.volumes_ml, rtol=_TABLE_PRECISION, atol=0)
    )


def _with_edits(record: Record, saved: SavedResult, inputs: Collection[str]) -> Record:
    if not (saved.describes_its_labels and saved.table):
        follow_edits(saved, dict(zip(record.labels, record.names, strict=True)), inputs)
        saved = saved.reread()
    if record.labels_checksum != saved.checksum:
        # Whatever pictures and measures there are show other labels: the next run makes new ones.
        files = [name for name in saved.files if name != thumbnail_name(saved.stem)]
        record = replace(
            record, files=files, extras=[], structure_cells={}, region_cells={}, regions_digest=""
        )
    # The result may be another fit, saved from the dock, which has problems of its own.
    problems = saved.sidecar.get("Problems", record.problems)
    return replace(
        _with_table(record, saved.table),
        edited=True,
        problems=problems,
        intracranial_ml=saved.intracranial_ml,
    )


def _with_table(record: Record, table: list[Segment]) -> Record:
    """Where an edit has left the table no means, the record keeps those of the fit."""
    fitted = dict(zip(record.labels, record.means, strict=True))
    unknown = [math.nan] * len(record.means[0] if record.means else table[0].mean)
    return replace(
        record,
        names=[row.name for row in table],
        numbers=[row.label for row in table],
        volumes_ml=[row.volume_ml for row in table],
        lesion_count=table_lesion_load(table).number,
        means=[
            list(row.mean)
            if len(row.mean) == len(unknown) and np.isfinite(row.mean).all()
            else fitted.get(row.label, unknown)
            for row in table
        ],
    )


def _rebuilt(saved: SavedResult) -> Record:
    """A lost record, from the result's files. It has no digest, so unedited labels are refitted."""
    settings = saved.sidecar.get("Settings", {})
    choices = saved.settings
    if saved.sidecar:
        choices |= {"threads": None, "version": saved.sidecar["GeneratedBy"][0].get("Version")}
    method = saved.sidecar.get("Method", {})
    mask = mask_kind(settings.get("mask"), brain_extracted=method.get("brain_extracted", False))
    record = Record(
        "",
        saved.sources,
        saved.files,
        choices=choices,
        mask=mask if "mask" in settings else "",
        intracranial_ml=saved.intracranial_ml,
        atlas=method.get("atlas"),
        coregistered=any(
            each["Outcome"] == "moved" for each in saved.sidecar.get("Coregistration", [])
        ),
        problems=saved.sidecar.get("Problems", []),
    )
    return _with_table(record, saved.table) if saved.table else record
