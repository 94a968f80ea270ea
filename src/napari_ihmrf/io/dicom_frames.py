"""Opens DICOM files and decodes their frames, keeping header values out of errors and logs."""

import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, JPEGExtended12Bit
from pydicom.valuerep import STANDARD_VR

from napari_ihmrf.arrays import Array
from napari_ihmrf.errors import InputError
from napari_ihmrf.memory import check_voxels

PREFIX_LENGTH = 132
"""Of the preamble and the letters DICM."""


def is_dicom(path: Path) -> bool:
    """Whether a file begins as DICOM does."""
    with path.open("rb") as file:
        start = file.read(PREFIX_LENGTH)
    if len(start) < PREFIX_LENGTH or start.endswith(b"DICM"):
        return len(start) == PREFIX_LENGTH
    # Without a preamble, a file starts with a short element near the start of group 2 or 8.
    group, element, length = struct.unpack_from("<HHI", start)
    is_short = start[4:6].decode("latin-1") in STANDARD_VR or length < 256
    return group in (2, 8) and element < 256 and is_short


@contextmanager
def confidentially(failure: str) -> Iterator[None]:
    """Hide what pydicom and highdicom say, and raise `failure` in place of their exceptions.

    Their warnings, logs and exceptions quote the values that they object to, such as a birth date.
    """
    with warnings.catch_warnings(action="ignore"), ExitStack() as restore:
        for logger in map(logging.getLogger, ("pydicom", "highdicom")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception:
            raise InputError(failure) from None


def unreadable(path: Path) -> str:
    """The message for a file that cannot be read."""
    return (
        f"{path} cannot be read, and may be empty, truncated or damaged. Copy or export it again."
    )


def read_header(path: Path, *, pixels: bool = False) -> Dataset:
    """A file's data set. Old archives hold files that lack the preamble and transfer syntax."""
    dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
        )
    return dataset


def count_frames(dataset: Dataset) -> int:
    """The number of frames that a header claims."""
    return int(dataset.get("NumberOfFrames") or 1)


def read_pixels(path: Path) -> Array:
    """A file's stored values, as (frame, row, column[, colour])."""
    with confidentially(unreadable(path)):
        dataset = read_header(path, pixels=True)
        n_frames, syntax = count_frames(dataset), dataset.file_meta.TransferSyntaxUID
        if n_frames > 1:
            # Every frame is decoded, though the volume that was checked may have only some.
            check_voxels((dataset.Columns, dataset.Rows, n_frames), 4, str(path))
        if syntax == JPEGExtended12Bit and dataset.BitsStored > 8:
            return _decode_12_bit_jpeg(dataset)
        return dataset.pixel_array if n_frames > 1 else dataset.pixel_array[None]


def _decode_12_bit_jpeg(dataset: Dataset) -> Array:
    """pydicom's only decoder for it is under the GPL."""
    from imagecodecs import jpeg8_decode

    n_frames = count_frames(dataset)
    frames = generate_frames(dataset.PixelData, number_of_frames=n_frames)
    pixels = np.stack([jpeg8_decode(frame) for frame in frames])
    pixels = pixels.reshape(n_frames, dataset.Rows, dataset.Columns)
    # JPEG knows no sign, so the highest stored bit is extended to make one.
    unused = 16 - int(dataset.BitsStored)
    return (pixels << unused).view(np.int16) >> unused if dataset.PixelRepresentation else pixels
