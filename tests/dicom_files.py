"""Writes small DICOM series whose geometry and values are known."""

from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

PATIENT = {
    "PatientName": "Zyxwv^Quentin",
    "PatientID": "ID-7734991",
    "PatientBirthDate": "19470321",
}
AFFINE = np.array([[0, 0.6, 2.4, 10], [-1.5, 0, 0, 20], [0, -0.8, 1.8, -30], [0, 0, 0, 1]])
"""Oblique, from (column, row, slice) to RAS."""


def write_series(folder, data, affine=AFFINE, *, edit=None, name=None, **attributes) -> list[Path]:
    """One file for each slice of data[column, row, slice], numbered in no order.

    The names are in no order either, unless `name` is a format for the slice's index.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lps = np.diag([-1, -1, 1, 1]) @ affine
    sizes = np.linalg.norm(lps[:3, :3], axis=0)
    common = {
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "StudyInstanceUID": "1.2.3",
        "FrameOfReferenceUID": "1.2.4",
        "SeriesInstanceUID": generate_uid(),
        "SeriesNumber": 5,
        "ImageOrientationPatient": (lps[:3, :2] / sizes[:2]).T.round(8).ravel().tolist(),
        "PixelSpacing": sizes[1::-1].round(8).tolist(),
        "SliceThickness": 1,
        **PATIENT,
        **attributes,
    }
    paths = []
    for index, number in enumerate(np.random.default_rng(0).permutation(data.shape[2])):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.update(common)
        dataset.InstanceNumber = int(number)
        dataset.ImagePositionPatient = (lps @ [0, 0, index, 1])[:3].round(6).tolist()
        dataset.set_pixel_data(
            np.ascontiguousarray(data[..., index].T, np.int16), "MONOCHROME2", 16
        )
        if edit:
            edit(dataset, index)
        paths.append(folder / (name or f"{number}{dataset.SOPInstanceUID[-12:]}").format(index))
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def item(**attributes) -> list[Dataset]:
    """A sequence of one item."""
    dataset = Dataset()
    dataset.update(attributes)
    return [dataset]


def write_enhanced(path, frames, **attributes) -> Path:
    """An axial multi-frame file at 1 mm, from (values[column, row], height, functional groups)."""
    (dataset,) = item(
        SOPClassUID=EnhancedMRImageStorage,
        Modality="MR",
        StudyInstanceUID="1.2.3",
        FrameOfReferenceUID="1.2.4",
        SeriesInstanceUID="1.9",
        SeriesNumber=5,
        **PATIENT,
        **attributes,
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
            PixelMeasuresSequence=item(PixelSpacing=[1, 1]),
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, int(height)]),
            **groups,
        )[0]
        for _, height, groups in frames
    ]
    pixels = np.array([values.T for values, _, _ in frames], np.int16)
    dataset.set_pixel_data(pixels if len(frames) > 1 else pixels[0], "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)
    return path
