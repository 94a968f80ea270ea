"""Divides the tissues into structures, under the numbers and names of FreeSurfer's aseg.

A voxel keeps its tissue. The deformed atlas only says which of that tissue's structures it is in.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass, Level
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.anatomy.fields import EXTENT_MM, N_MAPS, Field
from napari_ihmrf.anatomy.label_registration import COARSE_STAGES, Stage, Tissue, register_to_labels
from napari_ihmrf.arrays import FloatArray, LabelArray, SiteArray, bounding_box, slabs
from napari_ihmrf.model.kernels.compiled import kernel
from napari_ihmrf.model.kernels.executor import start_executor

# A softer atlas lets the putamen and the amygdala spread into the cortex beside them.
_STAGES = (*COARSE_STAGES, Stage(3.0, "fine", 6.0, 3, (0.1, 8.0)))


class Structure(NamedTuple):
    """One on the midline has the same number on both sides."""

    name: str
    left: int
    right: int


STRUCTURES = (
    Structure("Cerebral-Cortex", 3, 42),
    Structure("Cerebral-White-Matter", 2, 41),
    Structure("Lateral-Ventricle", 4, 43),
    Structure("Inf-Lat-Vent", 5, 44),
    Structure("3rd-Ventricle", 14, 14),
    Structure("4th-Ventricle", 15, 15),
    Structure("choroid-plexus", 31, 63),
    Structure("Thalamus", 10, 49),
    Structure("Caudate", 11, 50),
    Structure("Putamen", 12, 51),
    Structure("Pallidum", 13, 52),
    Structure("Accumbens-area", 26, 58),
    Structure("Hippocampus", 17, 53),
    Structure("Amygdala", 18, 54),
    Structure("VentralDC", 28, 60),
    Structure("Cerebellum-Cortex", 8, 47),
    Structure("Cerebellum-White-Matter", 7, 46),
    Structure("Brain-Stem", 16, 16),
    Structure("CSF", 24, 24),
    Structure("WM-hypointensities", 77, 77),
)

SUBCORTICAL_GM = (10, 11, 12, 13, 26, 28, 16, 31, 77)
"""The left numbers of the GM structures that are no cortex, nor continuous with it."""

_HYPOINTENSITIES = 77
_MIDLINE_MM = int(EXTENT_MM[0]) // 2
_RIGHT = np.zeros(256, np.uint8)
_RIGHT[[each.left for each in STRUCTURES]] = [each.right for each in STRUCTURES]


def structure_names(*, sided: bool) -> dict[int, str]:
    """By number. Without sides, the left's number stands for both."""
    names: dict[int, str] = {}
    for name, left, right in STRUCTURES:
        is_paired = sided and left != right
        names |= {left: f"Left-{name}", right: f"Right-{name}"} if is_paired else {left: name}
    return names


def register_atlas(tissues: LabelArray, to_atlas: FloatArray, threads: int | None) -> Registration:
    """For `label_structures`."""
    return register_to_labels(tissues, to_atlas, _atlas_maps, _STAGES, threads)


def label_structures(
    tissues: LabelArray, registration: Registration, threads: int | None, *, sided: bool
) -> LabelArray:
    """From an image of `Tissue`s. Atypical tissue other than lesions is in no structure."""
    structures, likeliest = np.zeros_like(tissues), _likeliest_structures()
    numbers = _RIGHT if sided else np.arange(256, dtype=np.uint8)

    def label(block: tuple[slice, ...]) -> None:
        # Transposed, so that the first axis is the fastest, as it is in memory.
        found = tissues[block].T
        inside = found > 0
        corner = np.array([part.start for part in block], np.float32)
        voxels = np.stack(np.nonzero(inside)[::-1], axis=1, dtype=np.float32) + corner
        points = registration.deform(registration.place(voxels))
        structures[block].T[inside] = _look_up(likeliest, numbers, found[inside], points)

    with start_executor(threads) as executor:
        executor.map(label, _blocks(tissues))
    return structures


@kernel
def _look_up(
    likeliest: LabelArray, right_numbers: LabelArray, tissues: LabelArray, points: SiteArray
) -> LabelArray:
    """The structure at the millimetre of the atlas that is nearest to each point."""
    found = np.empty_like(tissues)
    _, _, ny, nz = likeliest.shape
    for i in range(len(points)):
        x = max(_MIDLINE_MM - abs(round(points[i, 0]) - _MIDLINE_MM), 0)
        y, z = min(max(round(points[i, 1]), 0), ny - 1), min(max(round(points[i, 2]), 0), nz - 1)
        left = likeliest[tissues[i], x, y, z]
        found[i] = right_numbers[left] if points[i, 0] > _MIDLINE_MM else left
    return found


def _blocks(image: LabelArray) -> Iterator[tuple[slice, ...]]:
    """Slabs of all that is not 0, which keep the arrays of points small."""
    x, y, z = box = bounding_box(image)
    for _, rows in slabs(image[box].shape):
        yield x, slice(y.start + rows.start, y.start + rows.stop), z


@cache
def _atlas_maps(level: Level) -> Field:
    """Of GM and of WM."""
    maps, spacing = atlas.atlas_maps(level)
    weights = np.zeros((N_MAPS, 2), np.float32)
    weights[atlas.BRAIN] = 0, 1
    weights[AtlasClass.CORTEX] = weights[atlas.NUCLEI] = 1, 0
    # The atlas is symmetric, so its left half is enough.
    planes = maps[: len(maps) // 2 + 1]
    left = np.array([np.minimum(plane @ weights, atlas.FULL) for plane in planes], np.uint8)
    return Field(np.concatenate([left, left[-2::-1]]), spacing)


@cache
def _likeliest_structures() -> LabelArray:
    """For each `Tissue`, at each millimetre of the atlas's left half."""
    with np.load(Path(__file__).with_name("structures.npz")) as stored:
        left = stored["left"]
    likeliest = np.zeros((len(Tissue), *left.shape[1:]), np.uint8)
    likeliest[[Tissue.CSF, Tissue.GM, Tissue.WM]] = left
    likeliest[Tissue.LESION] = _HYPOINTENSITIES
    return likeliest
