"""Reorders a volume's axes so that it is shown upright, and back again."""

from typing import NamedTuple, Self

import numpy as np
from nibabel.orientations import io_orientation

from napari_ihmrf.arrays import Array, FloatArray
from napari_ihmrf.io.volume import Volume


class Orientation(NamedTuple):
    """For each shown axis, the volume's axis, and whether it runs backwards."""

    axes: tuple[int, ...]
    flipped: tuple[bool, ...]

    @classmethod
    def unchanged(cls, n_axes: int) -> Self:
        """The volume's own order."""
        return cls(tuple(range(n_axes)), (False,) * n_axes)

    @classmethod
    def upright(cls, volume: Volume) -> Self:
        """Towards inferior, posterior and left, as radiologists expect, and unmirrored in 3D."""
        n_axes = len(volume.shape)
        if not volume.oriented:
            return cls.unchanged(n_axes)
        nearest, signs = io_orientation(volume.affine)[:n_axes].T
        axes = np.argsort(-nearest)
        return cls(tuple(axes.tolist()), tuple((signs[axes] > 0).tolist()))

    @property
    def _flipped_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, flipped in enumerate(self.flipped) if flipped)

    def show(self, array: Array) -> Array:
        """A view of an array on the volume's grid. Any further axes stay last."""
        ordered = array.transpose(*self.axes, *range(len(self.axes), array.ndim))
        return np.flip(ordered, self._flipped_axes)

    def restore(self, array: Array) -> Array:
        """The inverse of `show`."""
        unflipped = np.flip(array, self._flipped_axes)
        return unflipped.transpose(*np.argsort(self.axes), *range(len(self.axes), array.ndim))

    def affine(self, volume: Volume) -> FloatArray:
        """From the shown indices to RAS millimetres."""
        to_volume = np.eye(4)
        to_volume[:, : len(self.axes)] = to_volume[:, self.axes]
        for shown, (axis, flipped) in enumerate(zip(self.axes, self.flipped, strict=True)):
            if flipped:
                to_volume[axis, [shown, 3]] = -1, volume.shape[axis] - 1
        return volume.affine @ to_volume


def display_range(data: Array) -> tuple[float, float]:
    """Grey levels that neither the padding nor a few bright voxels can spoil."""
    values = data[tuple(slice(None, None, length // 64 + 1) for length in data.shape)].astype(float)
    values = values[np.isfinite(values)]
    if not values.size or values.min() == values.max():
        level = float(values[0]) if values.size else 0.0
        return level, level + max(1.0, abs(level))
    content = values[values > values.min()]
    low, high = np.quantile(content, [0.002, 0.998]).tolist()
    # Showing the padding as black too keeps the darkest tissue visible against it.
    return (float(values.min()) if low - values.min() < high - low or low == high else low), high
