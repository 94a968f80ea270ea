"""Writes the whole-head atlas and its structures from SAMSEG's: `python scripts/make_atlas.py`.

It needs an environment of its own, made with `pip install samseg==0.4a0 "numpy<2"`.
"""

from pathlib import Path

import numpy as np
import samseg
from scipy import ndimage

SOURCE = Path(samseg.__file__).parent / "atlas/20Subjects_smoothing2_down2_smoothingForAffine2"
TARGET = Path(__file__).parents[1] / "src/napari_ihmrf/anatomy"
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

# FreeSurfer's labels in each structure. The first is the one that stands for both sides.
STRUCTURES = {
    "cerebral WM": [2, 41, 85],
    "cortex": [3, 42],
    "lateral ventricle": [4, 43],
    "temporal horn": [5, 44],
    "cerebellar WM": [7, 46],
    "cerebellar cortex": [8, 47],
    "thalamus": [10, 49],
    "caudate": [11, 50],
    "putamen": [12, 51],
    "pallidum": [13, 52],
    "third ventricle": [14],
    "fourth ventricle": [15],
    "brainstem": [16],
    "hippocampus": [17, 53],
    "amygdala": [18, 54],
    "outer CSF": [24, 30, 62, 72, 80, 0, 165, 258, 259],
    "accumbens": [26, 58],
    "ventral DC": [28, 60],
    "choroid plexus": [31, 63],
    "WM hypointensities": [77],
}
NUCLEI = ["caudate", "putamen", "pallidum", "hippocampus", "amygdala", "accumbens"]


def rasterised_labels() -> dict[int, np.ndarray]:
    """Each label's probability out of 65535, on a 1 mm grid whose first axis runs to the left."""
    meshes = samseg.gems.KvlMeshCollection()
    meshes.read(str(SOURCE / "atlas_level2.txt.gz"))
    maps = meshes.reference_mesh.rasterize(SHAPE, -1)
    table = np.loadtxt(SOURCE / "compressionLookupTable.txt", int, usecols=(0, 1))
    return {label: maps[..., column] for label, column in table}


def class_maps(labels: dict[int, np.ndarray], classes: dict[str, list[int]]) -> np.ndarray:
    """The classes along a last axis, averaged with their mirror image, and with a margin."""
    maps = np.stack(
        [sum(labels[each].astype(np.float32) for each in group) for group in classes.values()], -1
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


def likeliest_structures(maps: np.ndarray) -> np.ndarray:
    """For CSF, GM and WM, the structure that a voxel of that tissue is at each place."""
    # The wide tail gives a voxel that lies beyond every structure of its tissue to the nearest.
    prior = {
        name: (ndimage.gaussian_filter(each, 0.5) + 0.02 * ndimage.gaussian_filter(each, 3))
        for name, each in zip(STRUCTURES, np.moveaxis(maps, -1, 0), strict=True)
    }
    prior = {name: each[: len(each) // 2 + 1] for name, each in prior.items()}

    def likeliest(names: list[str], adjusted: dict[str, np.ndarray]) -> np.ndarray:
        scores = {name: prior[name] for name in names} | adjusted
        numbers = np.array([STRUCTURES[name][0] for name in scores], np.uint8)
        return numbers[np.argmax(list(scores.values()), axis=0)]

    csf = likeliest(
        ["temporal horn", "third ventricle", "fourth ventricle"],
        {
            "outer CSF": prior["outer CSF"] + 0.1 * (prior["cortex"] + prior["cerebellar cortex"]),
            "lateral ventricle": prior["lateral ventricle"] + prior["choroid plexus"],
        },
    )
    # GM where the atlas has a sulcus or a cistern is the cortex that lines it.
    lining = 0.5 * prior["outer CSF"]
    gm = likeliest(
        ["thalamus", "brainstem", "ventral DC"],
        {
            "cortex": prior["cortex"] + lining,
            "cerebellar cortex": prior["cerebellar cortex"] + lining,
            # The plexus of the temporal horn is so thin that GM there is mostly hippocampus.
            "choroid plexus": prior["choroid plexus"] - 2 * prior["hippocampus"],
            "WM hypointensities": prior["WM hypointensities"] + 0.03 * prior["cerebral WM"],
        }
        # GM where the atlas has WM is often claustrum or partial volume, and no nucleus.
        | {name: (prior[name] - 0.5 * prior["cerebral WM"]) / 1.5 for name in NUCLEI},
    )
    # The brainstem's borders with other WM are conventions, which the atlas draws generously.
    wm = likeliest(
        ["ventral DC"],
        {
            "brainstem": 0.4 * prior["brainstem"],
            "cerebral WM": prior["cerebral WM"] + 0.1 * prior["cortex"],
            "cerebellar WM": prior["cerebellar WM"] + prior["cerebellar cortex"],
        },
    )
    return np.array([csf, gm, wm])


if __name__ == "__main__":
    labels = rasterised_labels()
    maps = class_maps(labels, CLASSES)
    levels = {name: left_half(maps, *mm) for name, mm in LEVELS.items()}
    np.savez_compressed(TARGET / "atlas.npz", **levels)
    structures = likeliest_structures(class_maps(labels, STRUCTURES))
    np.savez_compressed(TARGET / "structures.npz", left=structures)
