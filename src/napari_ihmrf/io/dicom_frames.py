"""The 2D frames in a DICOM file, classic, enhanced or mosaic, and their values."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from napari_ihmrf.arrays import Array, FloatArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import reading

# What tells apart frames at one position: the functional group, if any, and the attribute in it.
_CONTRAST: dict[str, list[tuple[str | None, str]]] = {
    "type": [("MRImageFrameTypeSequence", "FrameType"), (None, "ImageType")],
    "component": [("MRImageFrameTypeSequence", "ComplexImageComponent")],
    "TE": [("MREchoSequence", "EffectiveEchoTime"), (None, "EchoTime")],
    "echo": [(None, "EchoNumbers")],
    "TI": [(None, "InversionTime")],
    "b": [("MRDiffusionSequence", "DiffusionBValue")],
    "time point": [
        ("FrameContentSequence", "TemporalPositionIndex"),
        (None, "TemporalPositionIdentifier"),
    ],
}
# Without a preamble, a file starts with a tag of group 2 or 8.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00")


@dataclass(frozen=True)
class Frame:
    """One slice. It holds nothing that names the patient."""

    path: Path
    index: int
    """In a multi-frame file."""
    series: tuple[str, str, str]
    """UID, number and description."""
    instance: tuple[int, int, str]
    """Acquisition number, instance number and UID."""
    contrast: tuple[tuple[str, str], ...]
    is_localiser: bool
    shape: tuple[int, int]
    """Rows and columns."""
    position: FloatArray | None
    """Of the first pixel, in LPS mm."""
    steps: FloatArray
    """In LPS mm, to the next column and to the next row."""
    thickness: float
    rescale: tuple[float, float]
    corner: tuple[int, int] = (0, 0)
    """Of a tile in a mosaic."""


def is_dicom(path: Path) -> bool:
    """Whether a file begins as DICOM does."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start[:2] in _BARE_STARTS and start[3:4] == b"\0")


def read_frames(path: Path) -> list[Frame]:
    """The frames that a file's header describes: none, if it is a directory, report or the like."""
    with reading(path), quietly():
        dataset = read_header(path)
        if dataset.get("Modality") in ("SEG", "RTDOSE"):
            return []
        if "Rows" not in dataset or "BitsAllocated" not in dataset:
            kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
            is_cut = kind and kind.name == kind and "SeriesInstanceUID" not in dataset
            if not kind or is_cut or "Image Storage" in kind.name:
                raise EOFError("its header ends before it describes the image")
            return []
        if "MOSAIC" in dataset.get("ImageType", ()):
            return _tiles(_frame(path, dataset, 0), dataset)
        return [_frame(path, dataset, i) for i in range(int(dataset.get("NumberOfFrames") or 1))]


def read_header(path: Path, *, pixels: bool = False) -> Dataset:
    """A file's data set. Old archives hold files that lack the preamble and transfer syntax."""
    dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
        )
    return dataset


def read_pixels(path: Path) -> Array:
    """A file's stored values, as (frame, row, column[, colour])."""
    with reading(path), quietly():
        dataset = read_header(path, pixels=True)
        pixels = dataset.pixel_array
        return pixels if int(dataset.get("NumberOfFrames") or 1) > 1 else pixels[None]


@contextmanager
def quietly() -> Iterator[None]:
    """Hide warnings: pydicom's quote the values that they object to, which may name the patient."""
    with warnings.catch_warnings(action="ignore"):
        yield


def _is_given(value: Any) -> bool:
    return value not in (None, "")


def _frame(path: Path, dataset: Dataset, index: int) -> Frame:
    groups = [
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1],
        *dataset.get("SharedFunctionalGroupsSequence", []),
    ]

    def find(sequence: str | None, keyword: str, default: Any = None) -> Any:
        """An attribute from the frame's own group, the shared one, or the top level."""
        items = [item for group in groups if sequence for item in group.get(sequence) or []]
        values = (item.get(keyword) for item in [*items, dataset])
        return next(filter(_is_given, values), default)

    contrast = []
    for name, places in _CONTRAST.items():
        value: Any = next(filter(_is_given, (find(*place) for place in places)), "")
        contrast.append(
            (name, " ".join(value) if name == "type" and not isinstance(value, str) else str(value))
        )
    position = find("PlanePositionSequence", "ImagePositionPatient")
    directions = find("PlaneOrientationSequence", "ImageOrientationPatient", [1, 0, 0, 0, 1, 0])
    between_rows, between_columns = find("PixelMeasuresSequence", "PixelSpacing", [np.nan] * 2)
    thickness = find("PixelMeasuresSequence", "SpacingBetweenSlices") or find(
        "PixelMeasuresSequence", "SliceThickness"
    )
    return Frame(
        path=path,
        index=index,
        series=(
            str(find(None, "SeriesInstanceUID", "")),
            str(int(find(None, "SeriesNumber", 1))),
            str(find(None, "SeriesDescription", "")),
        ),
        instance=(
            int(find(None, "AcquisitionNumber", 0)),
            int(find(None, "InstanceNumber", 0)),
            str(find(None, "SOPInstanceUID", path)),
        ),
        contrast=tuple(contrast),
        is_localiser="LOCALIZER" in dataset.get("ImageType", ()),
        shape=(int(dataset.Rows), int(dataset.Columns)),
        position=None if position is None else np.array(position, float).reshape(3),
        steps=np.array(directions, float).reshape(2, 3)
        * [[float(between_columns)], [float(between_rows)]],
        thickness=abs(float(thickness or 1)),
        rescale=(
            float(find("PixelValueTransformationSequence", "RescaleSlope") or 1),
            float(find("PixelValueTransformationSequence", "RescaleIntercept", 0)),
        ),
    )


def _tiles(mosaic: Frame, dataset: Dataset) -> list[Frame]:
    """The slices of a Siemens mosaic, whose number and direction are in its private CSA header."""
    from nibabel.nicom import csareader

    header = csareader.get_csa_header(dataset)
    n_slices = header and csareader.get_n_mosaic(header)
    normal = header and csareader.get_slice_normal(header)
    if not n_slices or normal is None or mosaic.position is None:
        raise InputError(
            f"{mosaic.path} is a Siemens mosaic whose private header has been removed, so its "
            "slices cannot be placed. Export it again with its private tags."
        )
    side = math.ceil(math.sqrt(n_slices))
    rows, columns = (length // side for length in mosaic.shape)
    # The stored position is that of the whole mosaic, as if centred on the first slice.
    first = (
        mosaic.position
        + np.array([mosaic.shape[1] - columns, mosaic.shape[0] - rows]) / 2 @ mosaic.steps
    )
    return [
        replace(
            mosaic,
            shape=(rows, columns),
            position=first + tile * mosaic.thickness * normal,
            corner=(tile // side * rows, tile % side * columns),
        )
        for tile in range(n_slices)
    ]
