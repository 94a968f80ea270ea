"""Where a volume's voxels lie in a layer, and where that layer lies in the viewer."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from napari.layers import Layer

from napari_ihmrf.arrays import Array, FloatArray
from napari_ihmrf.io.orientation import Orientation
from napari_ihmrf.io.volume import Volume

KEY = "ihmrf"
"""Under which a layer's metadata holds its `Placement`."""
DERIVED = "ihmrf_derived"
"""Marks, in its metadata, a layer that shows a result and so is not offered as an input."""

REOPENED = "ihmrf_reopened"
"""Under which a new layer's metadata holds its saved result, until the dock takes it."""

_TRANSFORMS = ("scale", "translate", "rotate", "shear", "units", "axis_labels")
_AXIS_LABELS = ("right to left", "front to back", "top to bottom")


@dataclass(frozen=True, eq=False)
class Placement:
    """A volume, and the order in which a layer shows its axes."""

    volume: Volume
    orientation: Orientation
    files: tuple[str, ...] = ()
    """The files that the layer's values came from, even if they have been changed since."""
    singleton_axes: tuple[int, ...] = ()
    """The layer's axes of length 1, such as a single time point, that the volume does not have."""
    labels_path: str | None = None
    """For a reopened result, its label file."""

    @classmethod
    def upright(cls, volume: Volume, files: tuple[str, ...] = ()) -> Self:
        """For a new layer. `files` are needed only where the volume has no path."""
        if volume.oriented and volume.shape[2:] == (1,):
            volume = replace(volume, data=volume.data[:, :, 0])
        return cls(volume, Orientation.upright(volume), (volume.path,) if volume.path else files)

    def show(self, array: Array) -> Array:
        """A view of an array on the volume's grid, with the layer's axes."""
        return np.expand_dims(self.orientation.show(array), self.singleton_axes)

    def shown_indices(self, indices: tuple[Any, ...]) -> list[Any]:
        """Where a voxel of the volume, or an array of them, lies in the layer's array."""
        shown = [
            self.volume.shape[axis] - 1 - indices[axis] if flipped else indices[axis]
            for axis, flipped in zip(*self.orientation, strict=True)
        ]
        for axis in self.singleton_axes:
            shown.insert(axis, 0)
        return shown

    def restore(self, array: Array) -> Array:
        """The inverse of `show`."""
        return self.orientation.restore(array.squeeze(self.singleton_axes))

    @property
    def shown_shape(self) -> tuple[int, ...]:
        """The volume's shape, in the order of the layer's axes."""
        return tuple(self.volume.shape[axis] for axis in self.orientation.axes)

    @property
    def affine(self) -> FloatArray:
        """From the layer's indices to RAS millimetres."""
        return self.orientation.affine(self.volume)

    @property
    def to_volume(self) -> FloatArray:
        """From the layer's indices to the volume's."""
        return np.asarray(np.linalg.solve(self.volume.affine, self.affine), float)

    @property
    def initial_to_world(self) -> FloatArray:
        """The `Snapshot.to_world` of a new layer, before the user has moved it."""
        keywords, n_axes, to_world = self.layer_keywords(), len(self.volume.shape), np.eye(4)
        to_world[:n_axes, :n_axes] = np.diag(keywords["scale"])
        to_world[:n_axes, 3] = keywords.get("translate", 0)
        return to_world

    def layer_keywords(self) -> dict[str, Any]:
        """What puts a layer in its place. Obliquity is left out: napari cannot paint through it."""
        n_axes, affine = len(self.volume.shape), self.affine
        scale = np.linalg.norm(affine[:3, :n_axes], axis=0)
        keywords = {"scale": scale, "metadata": {KEY: self}}
        if self.volume.oriented:
            # Scans of one subject then meet at their centres, whatever their grids.
            centre = (np.array(self.shown_shape) - 1) / 2
            anatomical = np.abs(affine[:3, :n_axes]).argmax(axis=0)
            world = -(affine[:3, :n_axes] @ centre + affine[:3, 3])[anatomical]
            keywords["translate"] = world - centre * scale
            keywords["axis_labels"] = tuple(_AXIS_LABELS[axis] for axis in anatomical)
            keywords["units"] = ("mm",) * n_axes
        return keywords


def same_place(layer: Layer) -> dict[str, Any]:
    """The keywords that put a new layer exactly on this one."""
    keywords = {name: getattr(layer, name) for name in _TRANSFORMS}
    return keywords | {"affine": layer.affine.affine_matrix}
