"""Where a NIfTI, Analyze or MGH image lies, and how large its voxels are.

A NIfTI header says so up to three times: `pixdim` gives the voxel size, the qform places voxels of
that size in the scanner, and the sform may map them to any space, such as a template's (nifti1.h).
"""

from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.errors import InputError, InputWarning, warn

# By the low three bits of xyzt_units. Any other code is taken as mm.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
# Values of qform_code and sform_code. Those above are templates.
_UNKNOWN, _SCANNER, _ALIGNED = 0, 1, 2
# Voxel sizes that differ by less than this share are the same size, rounded differently.
_ROUNDING = 0.005
# An adult's head is scaled by less than this factor to fit a template.
_LIKELY_SCALE = 1.5
_REPAIR = (
    "Keep the one that is right: `fslorient -copyqform2sform` or `-copysform2qform`, or in nibabel "
    "`set_sform` and `set_qform` with the same affine."
)


class Geometry(NamedTuple):
    """See `Volume` and `Entry`, whose attributes these become."""

    affine: FloatArray
    header: Any
    oriented: bool
    physical_spacing: tuple[float, float, float] | None = None
    spacing_problem: str = ""


def read_geometry(image: Any, name: str) -> Geometry:
    """The geometry of a nibabel image, in mm."""
    header = image.header
    stored = header.get_best_affine()
    affine = stored if image.affine is None else image.affine
    # An image in memory may have been moved, and SPM keeps an Analyze image's affine beside it.
    follows_header = np.allclose(stored, affine)
    if not isinstance(header, nib.Nifti1Header):
        if isinstance(header, nib.AnalyzeHeader) and follows_header and not _has_spm_affine(image):
            return Geometry(affine, _unoriented_header(header), oriented=False)
        return Geometry(affine, None, oriented=True)

    mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    affine = np.diag([mm, mm, mm, 1]) @ affine
    if not follows_header:
        return Geometry(affine, None, oriented=True)
    qform_code, sform_code = int(header["qform_code"]), int(header["sform_code"])
    if sform_code == _UNKNOWN:
        return Geometry(affine, header, oriented=qform_code != _UNKNOWN)
    return _compare_forms(affine, header, mm * np.abs(header["pixdim"][1:4].astype(float)), name)


def _compare_forms(sform: FloatArray, header: Any, pixdim: FloatArray, name: str) -> Geometry:
    qform_code, sform_code = int(header["qform_code"]), int(header["sform_code"])
    if qform_code == sform_code and np.linalg.det(sform) * header["pixdim"][0] < 0:
        raise InputError(
            f"The header of {name} contradicts itself: its sform is the mirror image of its qform, "
            f"so left and right are unknown. {_REPAIR}"
        )
    geometry = Geometry(sform, header, oriented=True)
    sizes = np.linalg.norm(sform[:3, :3], axis=0)
    # Writers often leave pixdim unset along an axis of one voxel.
    pixdim = np.where(np.array([*header.get_data_shape(), 1, 1][:3]) > 1, pixdim, sizes)
    # With a tilted gantry, pixdim may give the gap between slices and not the step along the table.
    heights = np.abs(np.diag(np.linalg.qr(sform[:3, :3], mode="r")))
    if not heights.all() or any(
        np.allclose(each, pixdim, _ROUNDING, 0) for each in (sizes, heights)
    ):
        return geometry

    disagreement = (
        f"its sform has voxels of {_in_words(sizes)}, and pixdim says {_in_words(pixdim)}"
    )
    is_template = sform_code > _ALIGNED
    is_other_space = sform_code != qform_code and (is_template or qform_code == _SCANNER)
    if not is_other_space or not pixdim.all():
        problem = f"The header of {name} contradicts itself: {disagreement}. {_REPAIR}"
        return geometry._replace(spacing_problem=problem)
    if not is_template or np.abs(np.log(sizes / pixdim)).max() > np.log(_LIKELY_SCALE):
        warn(
            f"Check the header of {name}: {disagreement}. Volumes are measured with pixdim, since "
            "the sform leads to another space than the scanner's.",
            InputWarning,
        )
    return geometry._replace(physical_spacing=tuple(pixdim.tolist()))


def _in_words(sizes: FloatArray) -> str:
    return " × ".join(f"{size:.4g}" for size in sizes) + " mm"


def _has_spm_affine(image: Any) -> bool:
    file = image.file_map.get("mat")
    return bool(file and file.filename and Path(file.filename).exists())


def _unoriented_header(analyze: Any) -> Any:
    """A NIfTI header that, like Analyze's, gives the voxel size and claims no orientation."""
    header = nib.Nifti1Header()
    header["pixdim"][1:4] = analyze["pixdim"][1:4]
    header.set_xyzt_units("mm")
    return header
