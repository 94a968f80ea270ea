"""Writes the phantoms in this folder."""

from pathlib import Path

import nibabel as nib
import numpy as np

from napari_ihmrf.phantoms import make_phantom

PHANTOMS = {
    "phantom_3d": make_phantom(
        (64, 64, 64), 5, layout="blobs", separation=4, blur=0.6, bias=0.3, inequality=0.5
    ),
    "phantom_2d": make_phantom((256, 256), 6, layout="cells", separation=2, inequality=0.5),
}

for name, phantom in PHANTOMS.items():
    for suffix, data in ("", phantom.image.round().astype(np.int16)), ("_truth", phantom.labels):
        nib.save(
            nib.Nifti1Image(data, np.eye(4)), Path(__file__).with_name(f"{name}{suffix}.nii.gz")
        )
