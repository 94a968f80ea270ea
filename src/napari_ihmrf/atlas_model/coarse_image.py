"""A smooth function of a scan's voxels, computed at a few of them and interpolated to the rest."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from nibabel.affines import voxel_sizes

from napari_ihmrf.anatomy.fields import EXTENT_MM, transform
from napari_ihmrf.arrays import FloatArray, IntArray, SiteArray, chunks
from napari_ihmrf.model.kernels.executor import SERIAL, Executor

_PLANES = 8


class CoarseImage(NamedTuple):
    """Values at the crossings of some indices along each axis."""

    values: SiteArray
    indices: list[IntArray]

    @classmethod
    def of(
        cls,
        function: Callable[[SiteArray], SiteArray],
        to_atlas: FloatArray,
        block: tuple[slice, ...],
        mm: float,
        executor: Executor = SERIAL,
    ) -> Self:
        """Evaluate a function of rows of places in the atlas, about this far apart in a block."""
        steps = np.maximum(np.rint(mm / voxel_sizes(to_atlas)), 1).astype(int)
        indices = [np.arange(s.start, s.stop + n - 1, n) for s, n in zip(block, steps, strict=True)]

        def at_planes(span: slice) -> SiteArray:
            axes = np.meshgrid(indices[0][span], *indices[1:], indexing="ij", copy=False)
            crossings = np.stack(axes, -1, dtype=np.float32)
            return function(transform(to_atlas, crossings.reshape(-1, 3))).reshape(axes[0].shape)

        return cls(
            np.concatenate(executor.map(at_planes, chunks(len(indices[0]), _PLANES))), indices
        )

    def at(self, block: tuple[slice, ...]) -> SiteArray:
        """At every voxel of a block, by linear interpolation, and with the first axis fastest."""
        x, y, z = (_interpolation_weights(*each) for each in zip(self.indices, block, strict=True))
        used = np.flatnonzero(z.any(axis=0))
        planes = y @ self.values.T[used].copy() @ x.T
        return (
            np.asarray(z[:, used] @ planes.reshape(len(planes), -1))
            .reshape(-1, *planes.shape[1:])
            .T
        )


def atlas_bounds(to_atlas: FloatArray, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The block of a scan that holds all of the atlas that is in view."""
    corners = transform(np.linalg.inv(to_atlas), np.indices((2, 2, 2)).reshape(3, -1).T * EXTENT_MM)
    first = np.clip(np.floor(corners.min(axis=0)), 0, np.subtract(shape, 1)).astype(int)
    last = np.clip(np.ceil(corners.max(axis=0)), first + 1, shape).astype(int)
    return tuple(map(slice, first.tolist(), last.tolist()))


def _interpolation_weights(known: IntArray, wanted: slice) -> SiteArray:
    positions = np.interp(np.arange(wanted.start, wanted.stop), known, np.arange(len(known)))
    distances = np.abs(positions[:, None] - np.arange(len(known)))
    return np.asarray(np.maximum(1 - distances, 0), np.float32)
