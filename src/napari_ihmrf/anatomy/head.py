"""Finds the brain in an image, and from it the brain's mask, the head's, and tissue priors."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import ndimage

from napari_ihmrf.anatomy import registration
from napari_ihmrf.anatomy.atlas import load_atlas
from napari_ihmrf.anatomy.registration import Pose, Scan
from napari_ihmrf.arrays import Array, BoolArray, FloatArray, SiteArray
from napari_ihmrf.io.volume import Volume

if TYPE_CHECKING:
    from napari_ihmrf.anatomy.warp import Warp

_VOXEL_MM, _GLANCE_MM = 2, 3
# Real scans score 0.2 or more, and other objects 0.02 or less.
_LEAST_ANATOMY = 0.07
_MASK_DEPTH_MM = -0.5
# With the neck and the shoulders.
_LARGEST_HEAD_ML = 15_000
# As shares of the brightest tissue: the most that air has, and the least that pure noise varies by.
_AIR, _NOISE = 0.12, 0.25


@dataclass(frozen=True, eq=False)
class Head:
    """An image in which a brain has been found."""

    grid: Volume
    scan: Scan
    pose: Pose
    is_stripped: bool

    @classmethod
    def find(
        cls, channels: list[Array], content: BoolArray, grid: Volume, *, thorough: bool
    ) -> Self | None:
        """Try each channel. `content` is all but the padding.

        Only a `thorough` search doubts which way up the header says that the head is.
        """
        if len(grid.shape) < 3 or min(grid.shape) < 8:
            return None
        if not (thorough or _lies_in_air(channels[0], content, grid)):
            return None
        for channel in channels if thorough else channels[:1]:
            scan = _prepare(channel, content, grid.affine)
            if scan is None:
                continue
            searches: list[Callable[[Scan], Pose | None]] = []
            if thorough and np.count_nonzero(scan.data) < 0.8 * scan.data.size:
                searches.append(registration.find_in_stripped)
            if grid.oriented:
                searches.append(partial(registration.find_in_head, turns=registration.UPRIGHT))
            if thorough or not grid.oriented:
                searches.append(partial(registration.find_in_head, turns=registration.ANY_WAY_UP))
            for search in searches:
                pose = search(scan)
                if pose and registration.anatomy_score(pose, scan) > _LEAST_ANATOMY:
                    is_stripped = registration.is_stripped(pose, scan)
                    # Its outline is no guide to where a whole head's brain is.
                    if is_stripped or search is not registration.find_in_stripped:
                        return cls(grid, scan, pose, is_stripped)
        return None

    def brain_mask(self, threads: int | None) -> BoolArray:
        """The brain, with the fluid in its sulci."""
        return np.asarray(self._on_grid([load_atlas().depth], threads)[0] > _MASK_DEPTH_MM)

    def head_mask(self) -> BoolArray:
        """All but the air round the head."""
        head = (self.scan.blurred(1.5).data > _AIR) | (
            registration.depths(self.pose, self.scan) > -10
        )
        pieces = ndimage.label(head)[0]
        head = pieces == np.bincount(pieces[head]).argmax()
        # The airways are open at one end, so they are holes only in cross-section.
        for axis in range(3):
            in_plane = np.expand_dims(ndimage.generate_binary_structure(2, 1), axis)
            head = ndimage.binary_fill_holes(head, in_plane)
        to_scan = np.linalg.solve(self.scan.affine, self.grid.affine)
        steps, shifts = np.diag(to_scan)[:3], to_scan[:3, 3]
        nearest = (
            np.clip(np.rint(step * np.arange(length) + shift).astype(int), 0, size - 1)
            for step, shift, length, size in zip(
                steps, shifts, self.grid.shape, head.shape, strict=True
            )
        )
        return np.asarray(head[np.ix_(*nearest)])

    def tissue_priors(self, threads: int | None) -> list[SiteArray]:
        """The probability of CSF, GM and WM at each voxel."""
        return self._on_grid(list(load_atlas().tissues), threads)

    def _on_grid(self, maps: list[SiteArray], threads: int | None) -> list[SiteArray]:
        from napari_ihmrf.anatomy.warp import itk_threads

        with itk_threads(threads):
            return [self._warp.onto(each, self.grid.shape, self.grid.affine) for each in maps]

    @cached_property
    def _warp(self) -> "Warp":
        from napari_ihmrf.anatomy.warp import Warp  # SimpleITK is slow to import

        return Warp.fit(self.pose, self.scan)


def _lies_in_air(channel: Array, content: BoolArray, grid: Volume) -> bool:
    """Whether it is worth a search: something of a head's size, and half of the corners empty."""
    steps = np.maximum(_GLANCE_MM // np.array(grid.spacing), 1).astype(int)
    sparse = tuple(slice(None, None, step) for step in steps)
    scan = _prepare(channel[sparse], content[sparse], grid.affine @ np.diag([*steps, 1]))
    if scan is None:
        return False
    is_solid = scan.data > _AIR
    ends = [(slice(length // 10 + 1), slice(-length // 10, None)) for length in is_solid.shape]
    n_empty = sum(is_solid[corner].mean() < 0.5 for corner in itertools.product(*ends))
    solid_ml = np.count_nonzero(is_solid) * abs(np.linalg.det(scan.affine)) / 1000
    return bool(n_empty >= 4 and solid_ml < _LARGEST_HEAD_ML)


def _prepare(channel: Array, content: BoolArray, affine: FloatArray) -> Scan | None:
    """Small, from 0 to 1 with the fat cut off, and 0 in the padding and in pure noise."""
    probe = channel[::3, ::3, ::3][content[::3, ::3, ::3]]
    low, high = np.quantile(probe.astype(float), [0.002, 0.97]).tolist() if probe.size else (0, 0)
    if low == high:
        return None
    with np.errstate(invalid="ignore"):
        values = np.where(content, np.clip((channel - low) / (high - low), 0.01, 1), 0).astype(
            np.float32
        )
    scan = Scan.shrunk(values, affine, _VOXEL_MM)
    # MP2RAGE fills the air with noise that is as bright as tissue, and rough along every axis.
    roughness = [
        Scan.shrunk(np.abs(values - np.roll(values, 1, axis)), affine, _VOXEL_MM).blurred(3).data
        for axis in range(3)
    ]
    return Scan(scan.data * (np.min(roughness, axis=0) < _NOISE), scan.affine)
