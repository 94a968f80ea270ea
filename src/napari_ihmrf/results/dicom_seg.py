"""A DICOM Segmentation object. It is the one output that carries the patient's identifiers."""

import io
from collections.abc import Callable
from typing import Any

import highdicom as hd
import numpy as np
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds

from napari_ihmrf import __version__
from napari_ihmrf.anatomy.tissues import CSF, GM, LESION, WM
from napari_ihmrf.arrays import LabelArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.dicom_frames import confidentially, count_frames, read_header
from napari_ihmrf.io.volume import LPS_TO_RAS, Volume
from napari_ihmrf.table import Segment

# The standard lets these be empty. Anonymisers often remove them, or leave values that it forbids.
_MAY_BE_EMPTY: dict[str, Callable[[Any], object]] = {
    "PatientID": str,
    "PatientName": str,
    "PatientBirthDate": DA,
    "PatientSex": hd.PatientSexValues,
    "AccessionNumber": str,
    "StudyID": str,
    "StudyDate": DA,
    "StudyTime": TM,
}
# By these a segmentation refers to its source, so they cannot be made up.
_REFERENCES = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
# The category (CID 7150) and the type (CID 7151) of each segment that has a known name.
_PROPERTIES = {
    CSF: (codes.SCT.BodySubstance, codes.cid7153.CerebrospinalFluid),
    GM: (codes.SCT.AnatomicalStructure, codes.cid7153.GrayMatter),
    WM: (codes.SCT.AnatomicalStructure, codes.cid7153.WhiteMatter),
    LESION: (codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Lesion),
}
_SERIES_NUMBER_OFFSET = 10_000


def check_source(grid: Volume) -> None:
    """Refuse, before the fit, a series for which no segmentation could be written after it."""
    labels = np.zeros(grid.shape, np.uint8)
    labels.flat[0] = 1
    _encode(labels, grid, [_describe(1, "trial", "#ffffff", edited=False)])


def encode_segmentation(
    labels: LabelArray, grid: Volume, table: list[Segment], *, edited: bool
) -> bytes:
    """Binary segments that refer to the source images."""
    # The standard numbers segments from 1 without gaps.
    numbers = np.zeros(256, np.uint8)
    numbers[[row.label for row in table]] = np.arange(1, len(table) + 1)
    segments = [_describe(n, row.name, row.colour, edited=edited) for n, row in enumerate(table, 1)]
    return _encode(numbers[labels], grid, segments)


def _encode(labels: LabelArray, grid: Volume, segments: list[hd.seg.SegmentDescription]) -> bytes:
    frames, slices, file = grid.dicom_frames, np.ascontiguousarray(labels.T), io.BytesIO()
    with confidentially(_refusal(grid, "its headers lack something that one needs")):
        sources = _read_sources(grid)
        is_enhanced = "PerFrameFunctionalGroupsSequence" in sources[0]
        # highdicom derives a segmentation from one enhanced file at most, and refers to the rest.
        further = sources[1:] if is_enhanced else []
        pixels: Any
        if sum(map(count_frames, sources)) == len(frames) and not further:
            pixels = slices[np.argsort([frame.index for frame in frames], kind="stable")]
        else:
            # A mosaic's tiles, or some of a file's frames, are placed by position instead.
            affine = (LPS_TO_RAS @ grid.affine)[:, [2, 1, 0, 3]]
            pixels = hd.Volume(slices, affine, "PATIENT", sources[0].FrameOfReferenceUID)
        hd.seg.Segmentation(
            sources[:1] if further else sources,
            pixels,
            hd.seg.SegmentationTypeValues.BINARY,
            segments,
            series_instance_uid=hd.UID(),
            series_number=_SERIES_NUMBER_OFFSET + frames[0].series.number % _SERIES_NUMBER_OFFSET,
            sop_instance_uid=hd.UID(),
            instance_number=1,
            manufacturer="napari-ihmrf",
            manufacturer_model_name="napari-ihmrf",
            software_versions=__version__,
            device_serial_number="0",
            content_label="SEGMENTATION",
            series_description="napari-ihmrf segmentation",
            specific_character_set="ISO_IR 192",
            further_source_images=further or None,
        ).save_as(file)
    return file.getvalue()


def _refusal(grid: Volume, cause: str) -> str:
    return f"No DICOM Segmentation can be made from {grid.name}: {cause}. Leave out 'dicom-seg'."


def _read_sources(grid: Volume) -> list[Dataset]:
    """The source's headers, with the faults that the reader tolerates put right in memory."""
    frame_in = {frame.path: frame.index for frame in grid.dicom_frames}
    sources = [read_header(path) for path in frame_in]
    if missing := [key for key in _REFERENCES if not all(each.get(key) for each in sources)]:
        raise InputError(_refusal(grid, f"it has no {missing[0]}, by which to refer to it"))
    if grid.dicom_frames[0].position is None:
        raise InputError(_refusal(grid, "it does not give its position"))
    first = sources[0]
    _repair_patient_and_study(first)
    # A series without a frame of reference gets the same new one each time.
    reference = first.get("FrameOfReferenceUID") or generate_uid(
        entropy_srcs=[first.SeriesInstanceUID]
    )
    for index, source in zip(frame_in.values(), sources, strict=True):
        source.FrameOfReferenceUID = reference
        measures = source
        if "PerFrameFunctionalGroupsSequence" in source:
            measures = _share_geometry(source, index).PixelMeasuresSequence[0]
        else:
            # highdicom wants these to agree to the last digit, which scanners do not ensure.
            source.ImageOrientationPatient = first.ImageOrientationPatient
        if not measures.get("SliceThickness"):
            measures.SliceThickness = format_number_as_ds(grid.spacing[2])
    return sources


def _repair_patient_and_study(source: Dataset) -> None:
    """These attributes are copied into the segmentation, which is in UTF-8."""
    for keyword, parse in _MAY_BE_EMPTY.items():
        try:
            parse(source.setdefault(keyword, None).value)
        except ValueError:
            source[keyword].clear()
    for tag in [tag for tag in source.keys() if tag.is_private]:  # noqa: SIM118  (keys are not parsed)
        del source[tag]
    # Text inside sequences would otherwise be copied as bytes in the source's character set.
    source.decode()


def _share_geometry(source: Dataset, index: int) -> Dataset:
    """Return the shared functional groups, with the geometry that Philips repeats in every frame.

    highdicom looks for it nowhere else.
    """
    if not source.get("SharedFunctionalGroupsSequence"):
        source.SharedFunctionalGroupsSequence = [Dataset()]
    shared: Dataset = source.SharedFunctionalGroupsSequence[0]
    for keyword in "PixelMeasuresSequence", "PlaneOrientationSequence":
        if keyword not in shared:
            shared.add(source.PerFrameFunctionalGroupsSequence[index][keyword])
    return shared


def _describe(number: int, name: str, colour: str, *, edited: bool) -> hd.seg.SegmentDescription:
    kinds = hd.seg.SegmentAlgorithmTypeValues
    category, kind = _PROPERTIES.get(name, (codes.SCT.Tissue, codes.SCT.Tissue))
    return hd.seg.SegmentDescription(
        number,
        # A backslash would split the value, and 64 characters is its limit.
        name.replace("\\", "/")[:64],
        category,
        kind,
        kinds.SEMIAUTOMATIC if edited else kinds.AUTOMATIC,
        hd.AlgorithmIdentificationSequence(
            "napari-ihmrf", codes.DCM.HistogramAnalysis, __version__
        ),
        display_color=hd.color.CIELabColor.from_string(colour),
    )
