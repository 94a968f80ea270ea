"""The 2D frames that a DICOM file's header describes: classic, enhanced or mosaic."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.dicom_frames import count_frames
from napari_ihmrf.memory import BEST_DEFLATE_RATIO, check_count

# Where an attribute may be: in a functional group of an enhanced file, or else at the top level.
_Places = list[tuple[str | None, str]]

# What tells apart frames at one position, in the order by which their volumes are numbered.
_DIMENSIONS: dict[str, _Places] = {
    "time point": [
        ("FrameContentSequence", "TemporalPositionIndex"),
        (None, "TemporalPositionIdentifier"),
    ],
    "b": [("MRDiffusionSequence", "DiffusionBValue")],
    "TI": [("MRModifierSequence", "InversionTimes"), (None, "InversionTime")],
    "echo": [(None, "EchoNumbers")],
    "TE": [("MREchoSequence", "EffectiveEchoTime"), (None, "EchoTime")],
    "component": [("MRImageFrameTypeSequence", "ComplexImageComponent")],
    "type": [("MRImageFrameTypeSequence", "FrameType"), (None, "ImageType")],
    "trigger time": [
        ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
        (None, "TriggerTime"),
    ],
    "flip angle": [("MRTimingAndRelatedParametersSequence", "FlipAngle")],
    "TR": [("MRTimingAndRelatedParametersSequence", "RepetitionTime")],
    "gradient": [(None, "DiffusionGradientOrientation")],
    "acquisition": [(None, "AcquisitionNumber")],
}
_ACQUISITION_TIME: _Places = [
    ("FrameContentSequence", "FrameAcquisitionDateTime"),
    (None, "AcquisitionDateTime"),
]
_IDENTIFIERS = ("PatientID", "PatientBirthDate", "AccessionNumber", "StudyDate")
# The tag and the length that start each fragment of compressed pixel data.
_FRAGMENT_BYTES = 8


class Series(NamedTuple):
    """The series that a frame belongs to."""

    uid: str
    number: int
    description: str


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice."""

    path: Path
    index: int
    """In a multi-frame file."""
    series: Series = field(repr=False)
    public_description: str
    """The series' description, less any of the patient's identifiers that were typed into it."""
    instance_uid: str = field(repr=False)
    instance_number: int
    dimensions: dict[str, str]
    """The echo time, time point, dimension indices and so on. Those not given are empty."""
    acquired: str = field(repr=False)
    """The date and time, as text that sorts."""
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
    problem: str = ""
    """Why no volume can be made with it."""


def is_other_object(dataset: Dataset) -> bool:
    """Whether a data set is known to be a directory, report, segmentation or the like."""
    if dataset.get("Modality") in ("SEG", "RTDOSE"):
        return True
    kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    if not kind or "BitsAllocated" in dataset or "Image Storage" in kind.name:
        return False
    # A UID without a name is a vendor's own, unless the file ends in the middle of it.
    return "Storage" in kind.name or "SeriesInstanceUID" in dataset


def frames_of(path: Path, dataset: Dataset) -> list[Frame]:
    """The frames of an image. If its header is damaged, any exception may be raised."""
    n_frames = count_frames(dataset)
    _check_frame_count(path, dataset, n_frames)
    if "MOSAIC" in dataset.get("ImageType", ()):
        return _tiles(_frame(path, dataset, 0), dataset)
    return [_frame(path, dataset, index) for index in range(n_frames)]


def _check_frame_count(path: Path, dataset: Dataset, n_frames: int) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    least_bytes = dataset.Rows * dataset.Columns * dataset.BitsAllocated / 8
    if not syntax.is_transfer_syntax or syntax.is_encapsulated:
        least_bytes = _FRAGMENT_BYTES
    elif syntax.is_deflated:
        least_bytes /= BEST_DEFLATE_RATIO
    described = dataset.get("PerFrameFunctionalGroupsSequence")
    if not 0 < n_frames * least_bytes <= path.stat().st_size or (
        described and len(described) != n_frames
    ):
        raise InputError(
            f"{path} is truncated or damaged: it does not hold the {n_frames:,} × {dataset.Rows} × "
            f"{dataset.Columns} pixels that its header promises. Copy or export it again."
        )
    if not described:
        check_count(n_frames, "frames", str(path))


def _is_given(value: Any) -> bool:
    return value not in (None, "")


def _as_list(value: Any) -> list[Any]:
    """pydicom gives a single value without its list."""
    return list(value) if isinstance(value, list | MultiValue) else [value]


def _frame(path: Path, dataset: Dataset, index: int) -> Frame:
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
    groups = [per_frame[index]] if per_frame else []
    groups += dataset.get("SharedFunctionalGroupsSequence", [])

    def find(sequence: str | None, keyword: str, default: Any = None) -> Any:
        """An attribute from the frame's own group, the shared one, or the top level."""
        items = [item for group in groups if sequence for item in group.get(sequence) or []]
        values = (item.get(keyword) for item in [*items, dataset])
        return next(filter(_is_given, values), default)

    def text(places: _Places) -> str:
        value = next(filter(_is_given, (find(*place) for place in places)), "")
        return " ".join(map(str, _as_list(value)))

    dimensions = {name: text(places) for name, places in _DIMENSIONS.items()}
    indices = _as_list(find("FrameContentSequence", "DimensionIndexValues", []))
    dimensions |= {f"dimension {n} index": str(value) for n, value in enumerate(indices, 1)}
    time_of_day = str(find(None, "AcquisitionTime", ""))
    position = find("PlanePositionSequence", "ImagePositionPatient")
    directions = find("PlaneOrientationSequence", "ImageOrientationPatient", [1, 0, 0, 0, 1, 0])
    between_rows, between_columns = find("PixelMeasuresSequence", "PixelSpacing", [np.nan] * 2)
    thickness = find("PixelMeasuresSequence", "SpacingBetweenSlices") or find(
        "PixelMeasuresSequence", "SliceThickness"
    )
    description = str(find(None, "SeriesDescription", ""))
    return Frame(
        path=path,
        index=index,
        series=Series(
            str(find(None, "SeriesInstanceUID", "")),
            int(find(None, "SeriesNumber", 1)),
            description,
        ),
        public_description=_without_identifiers(description, dataset),
        instance_uid=str(find(None, "SOPInstanceUID", path)),
        instance_number=int(find(None, "InstanceNumber", 0)),
        dimensions=dimensions,
        acquired=text(_ACQUISITION_TIME)
        or (time_of_day and str(find(None, "AcquisitionDate", "")) + time_of_day),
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


def _without_identifiers(description: str, dataset: Dataset) -> str:
    for identifier in _identifiers(dataset) if description else ():
        # A short one must stand alone, or the patient "Li" would be found in "sagittal oblique".
        pattern = re.escape(identifier)
        pattern = pattern if len(identifier) > 4 else rf"(?<![^\W_]){pattern}(?![^\W_])"
        description = re.sub(pattern, "***", description, flags=re.IGNORECASE)
    return description


def _identifiers(dataset: Dataset) -> Iterator[str]:
    words = re.split(r"[\^=,\s]", str(dataset.get("PatientName") or ""))
    words += [str(dataset.get(keyword) or "") for keyword in _IDENTIFIERS]
    return (word for word in words if len(word) > 1)


def _tiles(mosaic: Frame, dataset: Dataset) -> list[Frame]:
    """The slices of a Siemens mosaic, whose number and direction are in its private CSA header."""
    from nibabel.nicom import csareader

    header = csareader.get_csa_header(dataset)
    n_slices = header and csareader.get_n_mosaic(header)
    normal = header and csareader.get_slice_normal(header)
    if not n_slices or normal is None or mosaic.position is None:
        problem = (
            f"{mosaic.path} is a Siemens mosaic whose private header has been removed, so its "
            "slices cannot be placed. Export it again with its private tags."
        )
        return [replace(mosaic, problem=problem)]
    check_count(n_slices, "slices", str(mosaic.path))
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
