"""Writes the tissue maps of standard space: `python scripts/make_template.py TEMPLATE`.

TEMPLATE is the skull-stripped T1 image of ICBM152 2009a, nonlinear and symmetric, which nilearn
ships as mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz. Our own model segments it, because the
template's own maps take much of the deep nuclei for WM, which would warp everyone's.
"""

import sys

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from napari_ihmrf import segment_volume
from napari_ihmrf.anatomy import atlas, standard_space
from napari_ihmrf.anatomy.tissues import GM, WM

BLUR_MM = {"fine": 0.5, "medium": 1.5, "coarse": 3.0}

if __name__ == "__main__":
    result = segment_volume(sys.argv[1])
    tissues = [result.fractions[result.names.index(name)] for name in (GM, WM)]
    levels = {}
    for level, blur_mm in BLUR_MM.items():
        like, spacing = atlas.atlas_maps(level)
        to_template = np.linalg.solve(
            result.affine, standard_space.ATLAS_TO_MNI @ from_matvec(spacing * np.eye(3))
        )
        maps = [
            ndimage.affine_transform(
                ndimage.gaussian_filter(each, blur_mm), to_template, 0, like.shape[:3], order=1
            )
            for each in tissues
        ]
        maps = np.stack(maps, axis=-1)
        left = (maps + maps[::-1])[: len(maps) // 2 + 1] / 2
        levels[level] = np.floor(atlas.FULL * left).astype(np.uint8)
    np.savez_compressed(standard_space.TEMPLATE_FILE, **levels)
