"""Writes the atlas from nilearn's ICBM152 2009a: `python scripts/make_atlas.py NILEARN_DATA_DIR`.

That folder is `nilearn/datasets/data` in nilearn's wheel.
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

TARGET = Path(__file__).parents[1] / "src/napari_ihmrf/anatomy/icbm152.nii.gz"
MARGIN = 28

images = [
    nib.load(Path(sys.argv[1], f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz"))
    for name in ("t1", "gm", "wm")
]
t1, gm, wm = (np.pad(image.get_fdata() / image.get_fdata().max(), MARGIN) for image in images)
brain = ndimage.binary_fill_holes(t1 > 0)
depth = ndimage.distance_transform_edt(brain) - ndimage.distance_transform_edt(~brain)
depth -= np.sign(depth) / 2
# The tissues as 0 to 255, and the depth below the brain's surface in half millimetres from 128.
maps = [255 * brain * np.clip(1 - gm - wm, 0, 1), 255 * gm * brain, 255 * wm * brain]
maps.append(128 + 2 * np.clip(depth, -28, 40))
(box,) = ndimage.find_objects((depth > -26).astype(int))
every_other = tuple(slice(axis.start, axis.stop, 2) for axis in box)
halved = np.stack([ndimage.gaussian_filter(each, 0.6)[every_other] for each in maps], axis=-1)
to_source = nib.affines.from_matvec(2 * np.eye(3), [axis.start - MARGIN for axis in box])
nib.save(nib.Nifti1Image(halved.round().astype(np.uint8), images[0].affine @ to_source), TARGET)
