"""The registration to standard space as ITK's composite transforms, which ANTs applies too.

ITK resamples by pulling: the transform that takes an image from A to B maps B's points to A's.
Its coordinates are LPS, and it applies the last transform of a composite first.
"""

import io
from typing import NamedTuple

import h5py
import numpy as np

from napari_ihmrf.anatomy.fields import Field
from napari_ihmrf.anatomy.standard_space import ATLAS_TO_MNI, StandardSpace
from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.io.volume import LPS_TO_RAS

# Beyond its grid ITK's displacement is 0, where ours keeps its value, so the grid gets a margin.
_MARGIN_MM = 6
# Displacements are rounded to this power of two, which leaves few bits to compress.
_STEP_MM = 1 / 128


class _Transform(NamedTuple):
    """As ITK stores it."""

    kind: str
    fixed_parameters: FloatArray
    parameters: FloatArray


def encode_to_mni(space: StandardSpace, scan_affine: FloatArray) -> bytes:
    """An HDF5 file that takes the scan's images to the template."""
    to_scan = np.asarray(np.linalg.inv(_affine_part(space, scan_affine)), float)
    return _encode([_affine(to_scan), _displacement(space.inverse_displacement)])


def encode_from_mni(space: StandardSpace, scan_affine: FloatArray) -> bytes:
    """An HDF5 file that takes the template's images to the scan."""
    to_mni = _affine_part(space, scan_affine)
    return _encode([_displacement(space.registration.displacement), _affine(to_mni)])


def _affine_part(space: StandardSpace, scan_affine: FloatArray) -> FloatArray:
    return np.asarray(ATLAS_TO_MNI @ space.registration.affine @ np.linalg.inv(scan_affine))


def _affine(ras: FloatArray) -> _Transform:
    """The centre of rotation is fixed. The parameters are the matrix and then the translation."""
    lps = LPS_TO_RAS @ ras @ LPS_TO_RAS
    return _Transform("AffineTransform", np.zeros(3), np.append(lps[:3, :3], lps[:3, 3]))


def _displacement(field: Field) -> _Transform:
    """The grid's size, origin, spacing and direction are fixed. Its first axis runs fastest."""
    margin, flip = int(np.ceil(_MARGIN_MM / field.spacing)), LPS_TO_RAS[:3, :3]
    vectors = np.pad(field.values, [(margin, margin)] * 3 + [(0, 0)], "edge") @ flip
    origin = flip @ (ATLAS_TO_MNI[:3, 3] - margin * field.spacing)
    grid = np.concatenate([vectors.shape[:3], origin, [field.spacing] * 3, flip.ravel()])
    rounded = _STEP_MM * np.rint(vectors.transpose(2, 1, 0, 3).ravel() / _STEP_MM)
    return _Transform("DisplacementFieldTransform", grid, rounded)


def _encode(transforms: list[_Transform]) -> bytes:
    """In the layout of ITK's HDF5TransformIO. SimpleITK writes the same, but cannot compress it."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file["TransformGroup/0/TransformType"] = [b"CompositeTransform_double_3_3"]
        for number, (kind, fixed_parameters, parameters) in enumerate(transforms, 1):
            group = file.create_group(f"TransformGroup/{number}")
            group["TransformType"] = [f"{kind}_double_3_3".encode()]
            group["TransformFixedParameters"] = fixed_parameters
            group.create_dataset(
                "TransformParameters", data=parameters, compression="gzip", shuffle=True
            )
    return buffer.getvalue()
