"""Writes the whole-head atlas from SAMSEG's: `python scripts/make_atlas.py`.

It needs an environment of its own, made with `pip install samseg==0.4a0 "numpy<2"`.
"""

from pathlib import Path

import numpy as np
import samseg
from scipy import ndimage

SOURCE = Path(samseg.__file__).parent / "atlas/20Subjects_smoothing2_down2_smoothingForAffine2"
TARGET = Path(__file__).parents[1] / "src/napari_ihmrf/anatomy/atlas.npz"
SHAPE = [181, 217, 181]
MARGIN_MM = 6

# FreeSurfer's labels in each class, in the order of `anatomy.atlas.AtlasClass`.
CLASSES = {
    "ventricles": [4, 5, 14, 15, 43, 44, 72],
    "outer CSF": [24, 30, 62],
    "cortex": [3, 8, 11, 17, 18, 26, 42, 47, 50, 53, 54, 58, 80],
    "white matter": [2, 7, 41, 46, 85],
    "thalamus": [10, 49],
    "putamen": [12, 51],
    "pallidum": [13, 52],
    "brainstem": [16, 28, 60],
    "WM hypointensities": [77],
    "choroid plexus": [31, 63],
    "skull": [165],
    "soft tissue": [258, 259],
    "air": [0],
}
# The voxel size and the SD of the blur, in mm, of each level in `anatomy.atlas`.
LEVELS = {"fine": (1.5, 0.5), "medium": (3.0, 1.5), "coarse": (4.0, 3.5)}


def rasterised_labels() -> dict[int, np.ndarray]:
    """Each label's probability out of 65535, on a 1 mm grid whose first axis runs to the left."""
    meshes = samseg.gems.KvlMeshCollection()
    meshes.read(str(SOURCE / "atlas_level2.txt.gz"))
    maps = meshes.reference_mesh.rasterize(SHAPE, -1)
    table = np.loadtxt(SOURCE / "compressionLookupTable.txt", int, usecols=(0, 1))
    return {label: maps[..., column] for label, column in table}


def class_maps(labels: dict[int, np.ndarray]) -> np.ndarray:
    """The classes along a last axis, averaged with their mirror image, and with a margin."""
    maps = np.stack(
        [sum(labels[each].astype(np.float32) for each in group) for group in CLASSES.values()], -1
    )
    # The mesh misses a few voxels, which take their nearest neighbour's probabilities.
    missed = maps.sum(axis=-1) < 2**15
    maps = maps[tuple(ndimage.distance_transform_edt(missed, None, False, True))]
    maps /= maps.sum(axis=-1, keepdims=True)
    return np.pad((maps + maps[::-1]) / 2, [(MARGIN_MM, MARGIN_MM)] * 3 + [(0, 0)], mode="edge")


def left_half(maps: np.ndarray, voxel_mm: float, blur_mm: float) -> np.ndarray:
    """One level, out of 255, up to and including the midline."""
    shape = [int((length - 1) / voxel_mm) + 1 for length in maps.shape[:3]]
    level = [
        ndimage.affine_transform(
            ndimage.gaussian_filter(each, blur_mm, mode="nearest"),
            [voxel_mm] * 3,
            output_shape=shape,
            order=1,
        )
        for each in np.moveaxis(maps, -1, 0)
    ]
    return np.rint(255 * np.stack(level, -1)[: shape[0] // 2 + 1]).astype(np.uint8)


if __name__ == "__main__":
    maps = class_maps(rasterised_labels())
    np.savez_compressed(TARGET, **{name: left_half(maps, *mm) for name, mm in LEVELS.items()})
