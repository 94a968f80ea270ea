"""The files that a segmentation is saved as. docs/outputs.md describes them."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari_ihmrf.anatomy.tissues import WM
from napari_ihmrf.arrays import LabelArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io import nifti
from napari_ihmrf.io.names import alphanumeric, with_label
from napari_ihmrf.io.regions import Regions
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.io.writing import Files, check_destination, locked, write_files
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.results.brain_files import brain_files, check_brain_extras
from napari_ihmrf.results.dseg_table import encode_table
from napari_ihmrf.results.saved import (
    FORMAT_VERSION,
    GENERATED_BY,
    LABELS,
    SIDECAR,
    TABLE,
    SavedResult,
    checksum,
    encode_sidecar,
    fingerprint,
)
from napari_ihmrf.results.volumes import sidecar_figures
from napari_ihmrf.settings import Extra, check_extras
from napari_ihmrf.table import Segment

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

_ENDINGS = {
    "uncertainty": "_uncertainty.nii.gz",
    "bias-field": "_biasfield.nii.gz",
    "corrected": "_corrected.nii.gz",
    "lesion-filled": "_lesionfilled.nii.gz",
    "qc": "_qc.png",
    "dicom-seg": "_dseg.dcm",
}
_MAP_SUFFIXES = {"probabilities": "probseg", "fractions": "fraction"}


def check_folder(
    inputs: Subject,
    folder: Path,
    extras: Collection[Extra],
    regions: Regions | None = None,
    *,
    overwrite: bool,
) -> None:
    """Refuse, before the fit, a folder in which saving would fail."""
    check_possible(inputs, extras, regions)
    names = [inputs.stem + ending for ending in (LABELS, TABLE, SIDECAR)]
    names += [name for extra in extras if (name := _single_file(inputs.stem, extra))]
    check_destination(folder, names, inputs.paths, overwrite=overwrite)


def check_possible(inputs: Subject, extras: Collection[Extra], regions: Regions | None) -> None:
    """Refuse, before the fit, extras that cannot be made from these inputs."""
    _check_extras(inputs, extras)
    check_brain_extras(inputs, extras, regions)
    if "lesion-filled" in extras and inputs.keywords["priors"] is None:
        raise InputError("'lesion-filled' needs the atlas to find the lesions. Use priors='auto'.")
    if "dicom-seg" in extras:
        from napari_ihmrf.results.dicom_seg import check_source

        check_source(inputs.grid)


def save_result(
    result: "Segmentation",
    folder: Path,
    extras: Collection[Extra],
    regions: Regions | None,
    *,
    overwrite: bool,
) -> list[Path]:
    """Write a result's files, and remove those of any result that they replace."""
    files = output_files(result, extras, regions=regions)
    inputs = [*result.subject.paths, *(regions.paths if regions else [])]
    with locked(folder):
        earlier = SavedResult(folder, result.subject.stem).files if overwrite else []
        return write_files(folder, files, inputs, overwrite=overwrite, remove=earlier)


def output_files(
    result: "Segmentation",
    extras: Collection[Extra],
    more: Files | None = None,
    regions: Regions | None = None,
) -> dict[str, Callable[[], bytes]]:
    """A result's files, beginning with the labels. `more` are others that belong to it."""
    inputs, stem = result.subject, result.subject.stem
    _check_extras(inputs, extras)

    def image(attribute: str, index: int | None = None) -> bytes:
        data = getattr(result, attribute)
        if index is not None:
            data = data[index]
        elif data.shape != result.labels.shape:
            data = nifti.stack_channels(data)
        return nifti.encode(data, inputs.grid, labels=attribute == "labels")

    labels = cache(partial(image, "labels"))
    files: dict[str, Callable[[], bytes]] = {
        stem + LABELS: labels,
        stem + TABLE: partial(encode_table, result.table),
        stem + SIDECAR: lambda: _sidecar(result, labels(), names),
    }
    for extra in filter(extras.__contains__, _MAP_SUFFIXES):
        for index, name in enumerate(files_of_extra(stem, extra, result.names)):
            files[name] = partial(image, extra, index)
    for extra in "uncertainty", "bias-field", "corrected":
        if extra in extras:
            files[_single_file(stem, extra)] = partial(image, extra.replace("-", "_"))
    if "lesion-filled" in extras and WM in result.names:
        files[_single_file(stem, "lesion-filled")] = partial(image, "lesion_filled")
    files |= label_extras(
        stem, inputs.grid, result.labels, result.table, extras, edited=result.is_edited
    )
    files |= brain_files(stem, result.anatomy, extras, regions, lambda: result.fractions)
    files |= more or {}
    names = list(files)
    return files


def label_extras(
    stem: str,
    scan: Volume,
    labels: LabelArray,
    table: list[Segment],
    extras: Collection[Extra],
    *,
    edited: bool,
) -> dict[str, Callable[[], bytes]]:
    """The extras that need only the scan and its labels, and not the fit."""
    files: dict[str, Callable[[], bytes]] = {}
    if "qc" in extras:
        from napari_ihmrf.io.overlay import encode_overlay

        files[_single_file(stem, "qc")] = partial(
            encode_overlay, scan.channels[0], labels, scan, table
        )
    if "dicom-seg" in extras:
        from napari_ihmrf.results.dicom_seg import encode_segmentation

        files[_single_file(stem, "dicom-seg")] = partial(
            encode_segmentation, labels, scan, table, edited=edited
        )
    return files


def files_of_extra(stem: str, extra: str, segment_names: list[str]) -> list[str]:
    """The names of an extra's images on the scan's grid: one, or one for each segment."""
    if extra not in _MAP_SUFFIXES:
        return [_single_file(stem, extra)]
    labels = _file_labels(segment_names)
    return [f"{with_label(stem, label)}_{_MAP_SUFFIXES[extra]}.nii.gz" for label in labels]


def _single_file(stem: str, extra: str) -> str:
    """The name of an extra that is one file, and otherwise nothing."""
    return stem + _ENDINGS[extra] if extra in _ENDINGS else ""


def _file_labels(names: list[str]) -> list[str]:
    labels = [alphanumeric(name) for name in names]
    if all(labels) and len(set(map(str.lower, labels))) == len(labels):
        return labels
    return [f"{number}x{label}" for number, label in enumerate(labels, 1)]


def _check_extras(inputs: Subject, extras: Collection[Extra]) -> None:
    check_extras(extras)
    if "dicom-seg" in extras and not inputs.grid.dicom_frames:
        raise InputError(
            "'dicom-seg' needs a DICOM series, with its own spacing, as the first input."
        )


def _sidecar(result: "Segmentation", label_file: bytes, names: list[str]) -> bytes:
    sidecar = {
        "FormatVersion": FORMAT_VERSION,
        "GeneratedBy": [GENERATED_BY],
        "Settings": result.subject.keywords | asdict(result.settings),
        "Coregistration": [
            {
                "Outcome": each.outcome,
                "Transform": each.transform.tolist(),
                "MotionMm": each.motion_mm,
                "EdgeAgreement": each.edge_agreement,
            }
            for each in result.subject.registrations
        ],
        **sidecar_figures(result.table, result.totals_ml.get("intracranial")),
        "AffineToMNI": result.anatomy and result.anatomy.affine_to_mni,
        "Problems": result.problems,
        "Method": result.method._asdict(),
        "Edited": result.is_edited,
        "LabelsSha256": checksum(label_file),
        "ScanFingerprint": fingerprint(result.subject.grid),
        "Files": names,
        "Evidence": result.evidence,
        "Converged": result.converged,
        "FreeEnergy": result.trace,
        "Parameters": result.parameters._asdict(),
    }
    return encode_sidecar(sidecar)
