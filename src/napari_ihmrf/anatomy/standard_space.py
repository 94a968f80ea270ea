"""MNI152NLin2009aSym: a scan's registration to it, and resampling both ways.

TEMPLATE_NOTICE has the source and the licence of its tissue maps.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from nibabel.affines import from_matvec

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import Level
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.anatomy.fields import Field, transform
from napari_ihmrf.anatomy.folds import inverse, jacobians
from napari_ihmrf.anatomy.label_registration import COARSE_STAGES, Stage, register_to_labels
from napari_ihmrf.anatomy.resampling import resample
from napari_ihmrf.arrays import Array, FloatArray, LabelArray, SiteArray

SPACE = "MNI152NLin2009aSym"
SHAPE = (197, 233, 189)
AFFINE = from_matvec(np.eye(3), [-98.0, -134.0, -72.0])
"""With `SHAPE`, the template's own grid."""

ATLAS_TO_MNI = from_matvec(np.eye(3), [-96.0, -132.0, -78.0])
"""The template's maps are stored on the atlas's grid, where its head nearly coincides with it."""

TEMPLATE_FILE = Path(__file__).with_name("template.npz")

_STAGES = (*COARSE_STAGES, Stage(2.0, "fine", 4.0, 6, (0.02, 0.3)))
_INVERSE_NODE_MM = 2.0


@dataclass(frozen=True, eq=False)
class StandardSpace:
    """The map between a scan's voxels and the template."""

    registration: Registration
    """To the template, on the atlas's grid."""
    scan_shape: tuple[int, ...]

    @classmethod
    def of(cls, tissues: LabelArray, to_atlas: FloatArray, threads: int | None) -> Self:
        """Register the template to an image of `Tissue`s."""
        registration = register_to_labels(tissues, to_atlas, _template_maps, _STAGES, threads)
        return cls(registration, tissues.shape)

    @cached_property
    def inverse_displacement(self) -> Field:
        """Undoes the registration's displacement."""
        return inverse(self.registration.displacement, _INVERSE_NODE_MM)

    def to_template(self, image: Array) -> Array:
        """An image on the scan's grid, on the template's."""
        to_scan = np.asarray(np.linalg.inv(self.registration.affine), float)

        def sources(indices: SiteArray) -> SiteArray:
            points = transform(np.linalg.solve(ATLAS_TO_MNI, AFFINE), indices)
            return transform(to_scan, points + self.inverse_displacement.at(points))

        return resample(image, sources, SHAPE)

    def to_scan(self, image: Array, affine: FloatArray) -> Array:
        """An image whose affine leads to MNI coordinates, on the scan's grid."""
        registration, to_image = self.registration, np.linalg.solve(affine, ATLAS_TO_MNI)

        def sources(indices: SiteArray) -> SiteArray:
            return transform(to_image, registration.deform(registration.place(indices)))

        return resample(image, sources, self.scan_shape)

    @cached_property
    def scan_voxels_per_voxel(self) -> SiteArray:
        """How many of the scan's voxels each of the template's stands for: the Jacobian."""
        displacement = self.inverse_displacement
        cells = jacobians(displacement) / np.float32(abs(np.linalg.det(self.registration.affine)))
        to_cells = np.linalg.solve(ATLAS_TO_MNI, AFFINE) / displacement.spacing
        to_cells[:3, 3] -= 0.5
        last = np.subtract(cells.shape, 1).astype(np.float32)
        return resample(cells, lambda indices: transform(to_cells, indices).clip(0, last), SHAPE)


@cache
def _template_maps(level: Level) -> Field:
    """Of GM and of WM, on the atlas's grids. Only their left halves are stored."""
    with np.load(TEMPLATE_FILE) as levels:
        left = levels[level]
    return Field(np.concatenate([left, left[-2::-1]]), atlas.atlas_maps(level).spacing)
