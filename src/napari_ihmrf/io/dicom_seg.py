"""A DICOM Segmentation object. It is the one output that carries the patient's identifiers."""

import io
from typing import Any

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes

from napari_ihmrf import __version__
from napari_ihmrf.arrays import LabelArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.dicom_frames import quietly, read_header
from napari_ihmrf.io.volume import LPS_TO_RAS, Volume
from napari_ihmrf.table import Segment

# The standard lets these be empty, and anonymisers often remove them altogether.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "StudyDate", "StudyTime", "SliceThickness",
)  # fmt: skip
_SERIES_NUMBER_OFFSET = 10_000


def encode_segmentation(
    labels: LabelArray, grid: Volume, table: list[Segment], *, edited: bool
) -> bytes:
    """Binary segments that refer to the source images."""
    frames = grid.dicom_frames
    # The standard numbers segments from 1 without gaps.
    numbers = np.zeros(256, np.uint8)
    numbers[[row.label for row in table]] = np.arange(1, len(table) + 1)
    slices = np.ascontiguousarray(numbers[labels].T)
    file = io.BytesIO()
    try:
        with quietly():
            sources = [read_header(path) for path in dict.fromkeys(frame.path for frame in frames)]
            for source in sources:
                for keyword in _MAY_BE_EMPTY:
                    source.setdefault(keyword, None)
                _share_geometry(source, frames[0].index)
            pixels: Any
            if sum(int(source.get("NumberOfFrames") or 1) for source in sources) == len(frames):
                pixels = slices[np.argsort([frame.index for frame in frames], kind="stable")]
            else:
                # A mosaic's tiles, or some of a file's frames, are placed by position instead.
                affine = (LPS_TO_RAS @ grid.affine)[:, [2, 1, 0, 3]]
                pixels = hd.Volume(slices, affine, "PATIENT", sources[0].FrameOfReferenceUID)
            hd.seg.Segmentation(
                sources,
                pixels,
                hd.seg.SegmentationTypeValues.BINARY,
                [_describe(number, row, edited) for number, row in enumerate(table, 1)],
                series_instance_uid=hd.UID(),
                series_number=_SERIES_NUMBER_OFFSET
                + int(frames[0].series[1]) % _SERIES_NUMBER_OFFSET,
                sop_instance_uid=hd.UID(),
                instance_number=1,
                manufacturer="napari-ihmrf",
                manufacturer_model_name="napari-ihmrf",
                software_versions=__version__,
                device_serial_number="0",
                series_description="napari-ihmrf segmentation",
                specific_character_set="ISO_IR 192",
            ).save_as(file)
    except (AttributeError, ValueError, TypeError, OSError) as error:
        raise InputError(
            f"No DICOM Segmentation can be made from {grid.name}: {error} Leave out 'dicom-seg'."
        ) from error
    return file.getvalue()


def _share_geometry(source: Any, index: int) -> None:
    """highdicom looks only in the shared groups for what Philips repeats in every frame."""
    for shared in source.get("SharedFunctionalGroupsSequence", []):
        for keyword in "PixelMeasuresSequence", "PlaneOrientationSequence":
            if keyword not in shared:
                shared.add(source.PerFrameFunctionalGroupsSequence[index][keyword])


def _describe(number: int, row: Segment, edited: bool) -> hd.seg.SegmentDescription:
    kinds = hd.seg.SegmentAlgorithmTypeValues
    return hd.seg.SegmentDescription(
        number,
        # A backslash would split the value, and 64 characters is its limit.
        row.name.replace("\\", "/")[:64],
        codes.SCT.Tissue,
        codes.SCT.Tissue,
        kinds.SEMIAUTOMATIC if edited else kinds.AUTOMATIC,
        hd.AlgorithmIdentificationSequence(
            "napari-ihmrf", codes.DCM.HistogramAnalysis, __version__
        ),
        display_color=hd.color.CIELabColor.from_string(row.colour),
    )
