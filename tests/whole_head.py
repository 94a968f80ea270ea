"""A whole head that needs nothing but the installed package. `check_install.py` uses it too."""

import nibabel as nib
import numpy as np
from scipy import ndimage

from napari_ihmrf.samples import sample_path


def make_head():
    """The sample brain at 2 mm in a made-up skull, scalp and noisy air; and its mask."""
    small = nib.load(sample_path()).slicer[::2, ::2, ::2]
    image = np.pad(small.get_fdata(), 8)
    brain = ndimage.binary_fill_holes(ndimage.binary_closing(image > 0, iterations=2))
    outside_mm = 2 * ndimage.distance_transform_edt(~brain)
    image += np.interp(outside_mm, [0, 2, 7, 9, 14, 16], [0, 15, 15, 130, 130, 0])
    noise = np.random.default_rng(0).normal(0, 3, (2, *image.shape))
    return nib.Nifti1Image(np.hypot(image + noise[0], noise[1]), small.affine), brain
