"""The registration to standard space as ITK's composite transforms, which ANTs applies too.

ITK resamples by pulling: the transform that takes an image from A to B maps B's points to A's.
Its coordinates are LPS, and it applies the last transform of a composite first.
"""

import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk  # noqa: N813

from napari_ihmrf.anatomy.fields import Field
from napari_ihmrf.anatomy.standard_space import ATLAS_TO_MNI, StandardSpace
from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.io.volume import LPS_TO_RAS

# Beyond its grid ITK's displacement is 0, where ours keeps its value, so the grid gets a margin.
_MARGIN_MM = 6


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


def _affine(ras: FloatArray) -> sitk.Transform:
    lps = LPS_TO_RAS @ ras @ LPS_TO_RAS
    return sitk.AffineTransform(lps[:3, :3].ravel().tolist(), lps[:3, 3].tolist())


def _displacement(field: Field) -> sitk.Transform:
    margin, flip = int(np.ceil(_MARGIN_MM / field.spacing)), LPS_TO_RAS[:3, :3]
    vectors = np.pad(field.values, [(margin, margin)] * 3 + [(0, 0)], "edge") @ flip
    image = sitk.GetImageFromArray(vectors.transpose(2, 1, 0, 3), isVector=True)
    image.SetSpacing([field.spacing] * 3)
    image.SetDirection(flip.ravel().tolist())
    image.SetOrigin((flip @ (ATLAS_TO_MNI[:3, 3] - margin * field.spacing)).tolist())
    return sitk.DisplacementFieldTransform(image)


def _encode(transforms: list[sitk.Transform]) -> bytes:
    # SimpleITK writes only to a path.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "transform.h5"
        sitk.WriteTransform(sitk.CompositeTransform(transforms), str(path))
        return path.read_bytes()
