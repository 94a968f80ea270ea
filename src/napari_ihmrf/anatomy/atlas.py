"""The ICBM152 2009a tissue maps at 2 mm. ICBM152_NOTICE has their licence."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from napari_ihmrf.arrays import Array, FloatArray, SiteArray
from napari_ihmrf.io.load import as_volume


@dataclass(frozen=True, eq=False)
class Atlas:
    """Maps on one grid, whose origin is the brain's centre."""

    stored_tissues: list[Array]
    """Out of 255."""
    depth: SiteArray
    """Below the brain's surface in mm, and negative outside it."""
    affine: FloatArray

    @cached_property
    def tissues(self) -> SiteArray:
        """The probability of CSF, GM and WM, along the first axis."""
        return np.array(self.stored_tissues, np.float32) / np.float32(255)

    def parts(self) -> SiteArray:
        """Regions that each have one brightness, whatever the contrast, and that sum to 1.

        They are deep CSF, surface CSF, GM, WM, then inner skull, skull, scalp and air.
        """
        csf, gm, wm = self.tissues
        deep = np.clip((self.depth - 8) / 4, 0, 1)
        outside = np.maximum(1 - self.tissues.sum(axis=0), 0)
        layers = [np.interp(-self.depth, [2, 6, 12, 19], row) for row in np.eye(4)]
        return np.array(
            [csf * deep, csf * (1 - deep), gm, wm, *(outside * each for each in layers)], np.float32
        )

    def coarse(self) -> "Atlas":
        """At twice the voxel size."""
        return Atlas(
            [each[::2, ::2, ::2] for each in self.stored_tissues],
            self.depth[::2, ::2, ::2],
            self.affine @ np.diag([2, 2, 2, 1]),
        )


@cache
def load_atlas() -> Atlas:
    """Read it, once."""
    volume = as_volume(Path(__file__).with_name("icbm152.nii.gz"), channel_axis=-1)
    *tissues, depth = (np.ascontiguousarray(channel) for channel in volume.channels)
    centre = nib.affines.apply_affine(
        volume.affine, np.argwhere(depth[::2, ::2, ::2] > 128).mean(axis=0) * 2
    )
    affine = nib.affines.from_matvec(np.eye(3), -centre) @ volume.affine
    return Atlas(tissues, (depth - np.float32(128)) / np.float32(2), affine)


@cache
def landmarks(blur_mm: float, count: int, reach_mm: float) -> tuple[FloatArray, FloatArray]:
    """Points in the brain and this far round it, as rows of (x, y, z, 1), and the parts at each."""
    atlas = load_atlas().coarse()
    height = atlas.affine[2, 2] * np.arange(atlas.depth.shape[2]) + atlas.affine[2, 3]
    # Beneath the brain lie the face and the neck, and not air.
    indices = np.argwhere(atlas.depth > -np.where(height > -15, reach_mm, min(reach_mm, 6)))
    indices = np.random.default_rng(0).choice(indices, count, replace=False)
    points = np.column_stack([indices, np.ones(count)]).astype(float) @ atlas.affine.T
    return points, _blurred_parts(blur_mm)[:, *indices.T].T.astype(float)


@cache
def _blurred_parts(mm: float) -> SiteArray:
    atlas = load_atlas().coarse()
    return ndimage.gaussian_filter(
        atlas.parts(), mm / atlas.affine[0, 0], axes=(1, 2, 3), truncate=2.5
    )


@cache
def sure_places() -> list[FloatArray]:
    """For CSF, GM and WM, rows of (x, y, z, 1) where nearly every brain has it."""
    atlas = load_atlas().coarse()
    # Whether a mask keeps the fluid round the brain varies, so only the ventricles count.
    sure = (atlas.tissues > 0.8) & (atlas.depth > np.reshape([12, 0, 0], (3, 1, 1, 1)))
    return [
        np.pad(np.argwhere(each), ((0, 0), (0, 1)), constant_values=1) @ atlas.affine.T
        for each in sure
    ]
