"""Keeps a saved result's table and sidecar in step with labels that were edited."""

import math
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from napari_ihmrf.anatomy.tissues import LESION
from napari_ihmrf.errors import InputError
from napari_ihmrf.io import nifti
from napari_ihmrf.io.contents import reading
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.io.writing import Files, locked, write_files
from napari_ihmrf.results.colours import with_names
from napari_ihmrf.results.dseg_table import encode_table
from napari_ihmrf.results.lesions import find_lesions
from napari_ihmrf.results.saved import (
    FORMAT_VERSION,
    GENERATED_BY,
    LABELS,
    SIDECAR,
    TABLE,
    SavedResult,
    checksum,
    count_labels,
    encode_sidecar,
)
from napari_ihmrf.results.volumes import sidecar_figures
from napari_ihmrf.table import Segment, label_colour, neutral_name

# The extras that show the labels or add up to their volumes, which an edit makes wrong.
_OUTDATED_BY_EDITS = (
    "_probseg.nii.gz", "_fraction.nii.gz", "_uncertainty.nii.gz", "_qc.png", "_qc.jpg", "_dseg.dcm",
    "_lesionfilled.nii.gz", "_probseg.json", "_mask.nii.gz", "_xfm.h5", LABELS, TABLE,
)  # fmt: skip


def save_labels(
    path: Path,
    labels: Volume,
    *,
    scan: Volume | None = None,
    names: Mapping[int, str] | None = None,
    inputs: Collection[str] = (),
) -> list[Path]:
    """Write a label image. Over a saved result, its table and sidecar follow the new labels.

    Args:
        path: A `.nii.gz` or `.nii` file. The caller has asked the user about replacing it.
        labels: Whole numbers on their grid. Their `path` is the file that they were read from.
        scan: The scan that they label, if that is known.
        names: Names for some labels. The others keep those of the saved table.
        inputs: Further files that must not be replaced.

    Returns:
        The files that were written, beginning with the labels.

    Raises:
        InputError: If the path holds a scan, or the result of another scan.
    """
    inputs = [*inputs, scan.path] if scan and scan.path else inputs
    names = names or {}
    contents = nifti.encode(labels.data, labels, labels=True, compress=path.suffix.lower() == ".gz")
    files: Files = {path.name: lambda: contents}
    with locked(path.parent):
        if path.exists() and not _holds_labels(path):
            raise InputError(
                f"{path} is not marked as a label image, so it may be a scan, and is never "
                "overwritten. Choose another name."
            )
        saved = SavedResult.of_labels(path)
        if not saved or not saved.sidecar:
            return write_files(path.parent, files, inputs, overwrite=True)
        if not (labels.path and Path(labels.path).resolve() == path.resolve()):
            check_same_scan(saved, scan)
        is_unchanged = saved.has_labels and saved.checksum == checksum(contents)
        saved_names = {row.label: row.name for row in saved.table}
        if is_unchanged and saved.describes_its_labels and saved_names.items() >= names.items():
            return [path]
        return _update(saved, files, labels, checksum(contents), names, inputs)


def check_same_scan(saved: SavedResult, scan: Volume | None) -> None:
    """Refuse to go on if there is a saved result, and it is not known to be of this scan."""
    if saved.sidecar and not (scan and saved.is_of(scan)):
        raise InputError(
            f"{saved.labels_path} is the result of another scan ({', '.join(saved.sources)}). "
            "Choose another name or folder."
        )


def follow_edits(saved: SavedResult, names: Mapping[int, str], inputs: Collection[str]) -> None:
    """Update the table and the sidecar after another program has changed the label file.

    The label file itself is only read. `names` are used if the table has been lost.
    """
    _update(saved, {}, saved.labels, saved.checksum, {} if saved.table else names, inputs)


def add_files(saved: SavedResult, files: Files, inputs: Collection[str]) -> list[str]:
    """Write further files of a result, and return the names of all that it now has."""
    kept = [name for name in saved.files if (saved.folder / name).exists()]
    names = list(dict.fromkeys([*kept, *files]))
    sidecar = _sidecar(saved, Files=names)
    if "LabelsSha256" not in sidecar:
        sidecar["LabelsSha256"] = saved.checksum
    files = {**files, saved.stem + SIDECAR: partial(encode_sidecar, sidecar)}
    write_files(saved.folder, files, inputs, overwrite=True)
    return names


def edited_table(table: list[Segment], labels: Volume, names: Mapping[int, str]) -> list[Segment]:
    """The table for other labels: a voxel that changes its label takes its whole volume along.

    Counting voxels afresh would lose the partial-volume estimate, and so shift every volume of an
    edited scan against those of unedited scans. Means and SDs need the fit, and become NaN.
    """
    counts, before = count_labels(labels), {row.label: row for row in table}
    numbers = sorted({*before, *counts}) or [1]
    total_ml, total_voxels = sum(r.volume_ml for r in table), sum(r.voxels for r in table)
    voxels = np.array([counts.get(label, 0) for label in numbers], float)
    for index, label in enumerate(numbers):
        if label in before and label in counts and total_ml:
            row = before[label]
            moved = row.volume_ml / total_ml * total_voxels + counts[label] - row.voxels
            # A segment that has all but gone cannot give up more than it had.
            voxels[index] = moved if moved > 0 else counts[label]
    shares = voxels / (voxels.sum() or 1)
    volumes_ml = shares * sum(counts.values()) * labels.voxel_ml
    unknown = (math.nan,) * (len(table[0].mean) if table else 1)
    names = {row.label: row.name for row in table} | dict(names)
    rows = [
        Segment(
            label,
            neutral_name(label),
            counts.get(label, 0),
            float(volume_ml),
            float(share),
            unknown,
            unknown,
            label_colour(label),
            len(find_lesions(labels.data == label, labels.voxel_ml))
            if names.get(label) == LESION
            else None,
        )
        for label, volume_ml, share in zip(numbers, volumes_ml, shares, strict=True)
    ]
    return with_names(rows, names)


def outdated_by_edits(saved: SavedResult) -> list[str]:
    """The names of the extras that a change of the labels makes wrong."""
    own = saved.stem + LABELS, saved.stem + TABLE
    return [name for name in saved.files if name.endswith(_OUTDATED_BY_EDITS) and name not in own]


def _update(
    saved: SavedResult,
    label_file: Files,
    labels: Volume,
    labels_checksum: str,
    names: Mapping[int, str],
    inputs: Collection[str],
) -> list[Path]:
    table = edited_table(saved.table, labels, names)
    outdated = outdated_by_edits(saved)
    sidecar = _sidecar(
        saved,
        **sidecar_figures(table, saved.intracranial_ml),
        Edited=True,
        LabelsSha256=labels_checksum,
        Files=[name for name in saved.files if name not in outdated],
    )
    files: Files = {
        **label_file,
        saved.stem + TABLE: partial(encode_table, table),
        saved.stem + SIDECAR: partial(encode_sidecar, sidecar),
    }
    inputs = [*inputs, *saved.sources]
    return write_files(saved.folder, files, inputs, overwrite=True, remove=outdated)


def _sidecar(saved: SavedResult, **changes: Any) -> dict[str, Any]:
    """The saved one in today's format, with every key that is not changed."""
    lost = {"GeneratedBy": [GENERATED_BY]}
    return (saved.sidecar or lost) | {"FormatVersion": FORMAT_VERSION} | changes


def _holds_labels(path: Path) -> bool:
    """By its name or its NIfTI intent. A scan can hold small whole numbers too."""
    if path.name.endswith(LABELS) or not path.stat().st_size:
        return True
    with reading(path):
        header = nib.load(path).header
    return isinstance(header, nib.Nifti1Header) and header.get_intent()[0] == "label"
