"""Deformable registration of the atlas, with SimpleITK's demons, and its maps on a scan's grid."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy import ndimage

from napari_ihmrf.anatomy.atlas import load_atlas
from napari_ihmrf.anatomy.registration import Pose, Scan, polynomials
from napari_ihmrf.arrays import Array, FloatArray, SiteArray

# The shrink factor, the iterations, and the SD in voxels that the displacements are smoothed by.
_LEVELS = ((2, 30, 1.5), (1, 30, 1.0))
# The scan pulls on the atlas up to this far outside the brain, fading out by the second.
_PULL_MM = (2, 6)


@dataclass(frozen=True)
class Warp:
    """The atlas, placed on a scan."""

    to_scan: FloatArray
    """4 × 4, from the atlas's indices to the scan's millimetres, before the displacement."""
    displacement: Any

    @classmethod
    def fit(cls, pose: Pose, scan: Scan) -> Self:
        """Paint the atlas in the scan's own contrast, and let that drift onto the scan."""
        atlas = load_atlas()
        to_scan = np.vstack([pose.matrix, [0, 0, 0, 1]]) @ atlas.affine
        to_indices = np.linalg.solve(scan.affine, to_scan)
        seen = ndimage.affine_transform(
            scan.data, to_indices, output_shape=atlas.depth.shape, order=1, cval=np.nan
        )
        painted, seen = _in_one_contrast(seen)
        # The atlas knows too little of the skull and the face to be matched to them.
        pull = np.interp(-atlas.depth, _PULL_MM, [1, 0]).astype(np.float32)
        seen = np.where(np.isnan(seen), painted, painted + pull * (seen - painted))

        displacement = None
        for shrink, n_iterations, smoothing in _LEVELS:
            fixed, moving = (sitk.BinShrink(_image(each), [shrink] * 3) for each in (seen, painted))
            demons = sitk.DemonsRegistrationFilter()
            demons.SetNumberOfIterations(n_iterations)
            demons.SetStandardDeviations(smoothing)
            # The one figure that depends on the threads would otherwise decide when to stop.
            demons.SetMaximumRMSError(0)
            start = (
                ()
                if displacement is None
                else (sitk.Resample(displacement, fixed, useNearestNeighborExtrapolator=True),)
            )
            displacement = demons.Execute(fixed, moving, *start)
        return cls(to_scan, displacement)

    def onto(self, atlas_map: SiteArray, shape: tuple[int, ...], affine: FloatArray) -> SiteArray:
        """A map of the atlas on a grid. Beyond the atlas it has its lowest value."""
        lowest = float(atlas_map.min())
        moved = sitk.Warp(
            _image(atlas_map),
            self.displacement,
            outputSize=atlas_map.shape,
            edgePaddingValue=lowest,
        )
        to_atlas = np.linalg.solve(self.to_scan, affine)
        transform = sitk.AffineTransform(to_atlas[:3, :3].ravel(), to_atlas[:3, 3])
        return np.asarray(
            sitk.GetArrayFromImage(
                sitk.Resample(moved, shape, transform, defaultPixelValue=lowest)
            ).T
        )


@contextmanager
def itk_threads(threads: int | None) -> Iterator[None]:
    """Limit SimpleITK's threads. The filters inside demons obey only the global setting."""
    before = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads or before)
    try:
        yield
    finally:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(before)


def _image(array: Array) -> Any:
    """In index space: the affines are applied outside SimpleITK, which allows no shear."""
    return sitk.GetImageFromArray(np.ascontiguousarray(array.T, np.float32))


def _in_one_contrast(seen: SiteArray) -> tuple[SiteArray, SiteArray]:
    """The atlas with the scan's brightness in each part, and the scan without its shading."""
    atlas = load_atlas()
    parts = atlas.parts()[:5].copy()
    parts[4] = 1 - parts[:4].sum(axis=0)
    indices = np.argwhere((atlas.depth > -4) & np.isfinite(seen))[::11]
    values, design = seen[*indices.T].astype(float), parts[:, *indices.T].T
    terms = polynomials(np.column_stack([indices, np.ones(len(indices))]) @ atlas.affine.T)
    inner, shading = atlas.depth[*indices.T] > 4, np.ones(len(values))
    for _ in range(2):
        brightness = np.linalg.lstsq(design * shading[:, None], values)[0]
        coefficients = np.linalg.lstsq(
            ((design @ brightness)[:, None] * terms)[inner], values[inner]
        )[0]
        shading = terms @ coefficients
    coarse = np.indices(atlas.coarse().depth.shape).reshape(3, -1).T
    field = (
        polynomials(np.column_stack([coarse, np.ones(len(coarse))]) @ atlas.coarse().affine.T)
        @ coefficients
    )
    field = np.kron(field.reshape(atlas.coarse().depth.shape), np.ones((2, 2, 2)))[
        *map(slice, seen.shape)
    ]
    painted, scale = np.tensordot(brightness, parts, 1), 100 / (np.ptp(brightness) or 1)
    seen = np.clip(seen / np.clip(field, 0.3, 3), painted.min(), painted.max())
    return (scale * painted).astype(np.float32), (scale * seen).astype(np.float32)
