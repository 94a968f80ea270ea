"""The files that a segmentation is saved as. docs/outputs.md describes them."""

import json
from collections.abc import Callable, Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_ihmrf import __version__
from napari_ihmrf.errors import InputError
from napari_ihmrf.io import nifti
from napari_ihmrf.io.names import alphanumeric, with_label
from napari_ihmrf.io.tsv import encode_rows
from napari_ihmrf.io.writing import check_destination
from napari_ihmrf.preprocess.read import Inputs
from napari_ihmrf.settings import Extra, check_extras
from napari_ihmrf.table import Segment

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

FORMAT_VERSION = 1
_ENDINGS = {
    "uncertainty": "_uncertainty.nii.gz",
    "bias-field": "_biasfield.nii.gz",
    "corrected": "_corrected.nii.gz",
    "qc": "_qc.png",
    "dicom-seg": "_dseg.dcm",
}
# BIDS's standard label for each tissue.
_BIDS_LABELS = {"GM": 1, "WM": 2, "CSF": 3}


def check_folder(
    inputs: Inputs, folder: Path, extras: Collection[Extra], *, overwrite: bool
) -> None:
    """Refuse, before the fit, a folder in which saving would fail."""
    _check_extras(inputs, extras)
    names = [f"{inputs.stem}_dseg.{extension}" for extension in ("nii.gz", "tsv", "json")]
    names += [name for extra in extras if (name := _single_file(inputs.stem, extra))]
    check_destination(folder, names, inputs.paths, overwrite=overwrite)


def output_files(
    result: "Segmentation", extras: Collection[Extra]
) -> dict[str, Callable[[], bytes]]:
    """The name of each of a result's files, from the labels, and what makes its contents."""
    inputs, stem = result.inputs, result.inputs.stem
    _check_extras(inputs, extras)

    def image(attribute: str, index: int | None = None) -> bytes:
        data = getattr(result, attribute)
        if index is not None:
            data = data[index]
        elif data.shape != result.labels.shape:
            data = nifti.stack_channels(data)
        return nifti.encode(data, inputs.grid, labels=attribute == "labels")

    files: dict[str, Callable[[], bytes]] = {
        f"{stem}_dseg.nii.gz": partial(image, "labels"),
        f"{stem}_dseg.tsv": partial(encode_table, result.table),
        f"{stem}_dseg.json": partial(_encode_record, result),
    }
    for extra, suffix in ("probabilities", "probseg"), ("fractions", "fraction"):
        for index, label in enumerate(_file_labels(result.names) if extra in extras else []):
            files[f"{with_label(stem, label)}_{suffix}.nii.gz"] = partial(image, extra, index)
    for extra in "uncertainty", "bias-field", "corrected":
        if extra in extras:
            files[_single_file(stem, extra)] = partial(image, extra.replace("-", "_"))
    if "qc" in extras:
        from napari_ihmrf.io.overlay import encode_overlay

        files[_single_file(stem, "qc")] = partial(
            encode_overlay, inputs.channels[0], result.labels, inputs.grid, result.table
        )
    if "dicom-seg" in extras:
        from napari_ihmrf.io.dicom_seg import encode_segmentation

        files[_single_file(stem, "dicom-seg")] = partial(
            encode_segmentation, result.labels, inputs.grid, result.table, edited=result.is_edited
        )
    return files


def encode_table(table: list[Segment]) -> bytes:
    """A BIDS `dseg.tsv`, with columns of our own."""
    n_channels = len(table[0].mean)
    channels = [f"_{number}" if number > 1 else "" for number in range(1, n_channels + 1)]
    header = ["index", "name", "color", "mapping", "voxels", "volume_ml", "share"]
    header += [statistic + channel for channel in channels for statistic in ("mean", "sd")]
    rows = [
        [
            row.label,
            row.name,
            row.colour,
            _BIDS_LABELS.get(row.name),
            row.voxels,
            row.volume_ml,
            row.share,
            *np.transpose([row.mean, row.sd]).flat,
        ]
        for row in table
    ]
    return encode_rows([header, *rows])


def _single_file(stem: str, extra: str) -> str:
    """The name of an extra that is one file, and otherwise nothing."""
    return stem + _ENDINGS[extra] if extra in _ENDINGS else ""


def _file_labels(names: list[str]) -> list[str]:
    labels = [alphanumeric(name) for name in names]
    if all(labels) and len(set(map(str.lower, labels))) == len(labels):
        return labels
    return [f"{number}x{label}" for number, label in enumerate(labels, 1)]


def _check_extras(inputs: Inputs, extras: Collection[Extra]) -> None:
    check_extras(extras)
    if "dicom-seg" in extras and not inputs.grid.dicom_frames:
        raise InputError(
            "'dicom-seg' needs a DICOM series, with its own spacing, as the first input."
        )


def _encode_record(result: "Segmentation") -> bytes:
    record = {
        "FormatVersion": FORMAT_VERSION,
        "GeneratedBy": [{"Name": "napari-ihmrf", "Version": __version__}],
        "Settings": result.inputs.keywords | asdict(result.settings),
        "NumberOfSegments": result.n_segments,
        "VolumesMl": result.totals_ml,
        "Edited": result.is_edited,
        "Evidence": result.evidence,
        "Converged": result.converged,
        "FreeEnergy": result.trace,
        "Parameters": result.parameters._asdict(),
    }
    return json.dumps(record, indent=2, default=lambda array: array.tolist()).encode() + b"\n"
