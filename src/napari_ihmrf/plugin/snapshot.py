"""Turns a layer back into a volume, as the user has edited, rescaled or moved it."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from napari.layers import Layer
from napari.utils.transforms import CompositeAffine

from napari_ihmrf.arrays import Array, FloatArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.grids import channels_on_grid, labels_on_grid
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.orientation import Orientation
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.plugin.placement import KEY, Placement

# File systems allow 255 bytes, and a letter takes up to 4.
_MOST_LETTERS_IN_NAME = 48


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What a layer holds at one moment. It is taken on the GUI thread, and read on another."""

    name: str
    data: Any
    """Without the singleton axes."""
    is_rgb: bool
    to_world: FloatArray
    """4 × 4, from indices to world millimetres. A 2D layer's third axis is 1 mm of nothing."""
    singleton_axes: tuple[int, ...]
    """Those of the layer's axes that were dropped to leave three."""
    placement: Placement | None
    """As the layer was made, if this plugin made it."""
    path: str | None
    """The file that napari says it was read from."""

    @classmethod
    def of(cls, layer: Layer) -> Self:
        """Of a live layer."""
        data, state, _ = layer.as_layer_data_tuple()
        return cls.of_layer_data(data, state, layer.source.path)

    @classmethod
    def of_layer_data(cls, data: Any, state: dict[str, Any], path: str | None = None) -> Self:
        """Of what napari hands to a writer."""
        data = data[0] if state.get("multiscale") else data
        is_rgb = bool(state.get("rgb"))
        shape = tuple(data.shape[: data.ndim - is_rgb])
        dropped = _singleton_axes(shape, state["name"])
        if dropped:
            data = data[tuple(0 if axis in dropped else slice(None) for axis in range(len(shape)))]
        to_world = _to_world(state, len(shape), dropped)
        placement = state["metadata"].get(KEY)
        return cls(state["name"], data, is_rgb, to_world, dropped, placement, path)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the grid, without any colours."""
        return tuple(self.data.shape[: self.data.ndim - self.is_rgb])

    @property
    def files(self) -> tuple[str, ...]:
        """All that the layer is known to have been read from."""
        if self.placement and self.placement.files:
            return self.placement.files
        return (self.path,) if self.path else ()

    @property
    def file_name(self) -> str:
        """What outputs are named after: the layer's file or, if it has none, its own name."""
        path = self.placement.volume.path if self.placement else self.path
        return path or "_".join(re.findall(r"[\w+-]+", self.name))[:_MOST_LETTERS_IN_NAME]

    def place(self) -> Placement:
        """The layer's present values, on its source's grid if that is known."""
        data = self._values()
        placement = self._as_made(data) or self._from_file(data) or self._from_transform(data)
        return replace(placement, files=self.files, singleton_axes=self.singleton_axes)

    def beside(self, image: "Snapshot", placement: Placement, *, labels: bool) -> Volume:
        """As a volume that lies on the image's as this layer lies on that one.

        `placement` is `image.place()`. An oblique scan is shown without its rotation, so two layers
        that the user has not moved against each other are matched through their headers instead.
        """
        to_image = np.linalg.solve(image.to_world, self.to_world)
        own, other = self._scan_placement(), image._scan_placement()
        if own and other and not self.is_moved_against(image):
            if np.allclose(image.to_world, other.initial_to_world):
                return self.place().volume
            to_image = np.linalg.solve(other.affine, own.affine)
        volume = Volume(self._values(), placement.affine @ to_image, self.is_rgb)
        if placement.volume.oriented:
            return volume
        # Without anatomical axes, volumes are matched by shape alone, so it is moved here.
        grid = replace(placement.volume, oriented=True)
        arrays = (
            [labels_on_grid(volume, grid)]
            if labels
            else channels_on_grid(volume, grid, f"'{self.name}'")
        )
        return Volume(np.stack(arrays, axis=-1), grid.affine, has_channels=True, oriented=False)

    def is_moved_against(self, image: "Snapshot") -> bool:
        """Whether the user has moved, turned or rescaled one layer against the other."""
        to_image = np.linalg.solve(image.to_world, self.to_world)
        own, other = self._scan_placement(), image._scan_placement()
        if own and other:
            initial = np.linalg.solve(other.initial_to_world, own.initial_to_world)
            return not np.allclose(to_image, initial, atol=1e-4)
        # Other readers keep no record of where a layer began, but start equal grids in one place.
        return self.shape == image.shape and not np.allclose(to_image, np.eye(4), atol=1e-4)

    def _values(self) -> Array:
        """Without a colour picture's opacity."""
        return np.asarray(self.data)[..., :3] if self.is_rgb else np.asarray(self.data)

    def _valid_placement(self) -> Placement | None:
        """napari copies metadata to layers of other shapes, such as projections."""
        known = self.placement
        return known if known and known.shown_shape == self.shape else None

    def _scan_placement(self) -> Placement | None:
        known = self._valid_placement()
        return known if known and known.volume.oriented else None

    def _as_made(self, data: Array) -> Placement | None:
        """A volume keeps its path only while reading that path would give it again."""
        if not (known := self._valid_placement()):
            return None
        volume, values = known.volume, known.orientation.restore(data)
        is_view = np.may_share_memory(values, volume.data) and values.strides == volume.data.strides
        if not (is_view or np.array_equal(values, volume.data)):
            volume = replace(volume, data=values, has_channels=self.is_rgb, path=None)
        # The user may have corrected the voxel size.
        shown = np.linalg.norm(self.to_world[:3, : len(self.shape)], axis=0)
        spacing = shown[np.argsort(known.orientation.axes)]
        if not np.allclose(spacing, volume.spacing):
            volume = replace(as_volume(volume, spacing=spacing.tolist()), path=None)
        return replace(known, volume=volume)

    def _from_file(self, data: Array) -> Placement | None:
        """Other readers drop a scan's geometry, which its file still has."""
        try:
            volume = as_volume(self.path) if self.path else None
        except InputError:
            return None
        if volume and volume.oriented and not self.is_rgb:
            same = Orientation.unchanged(len(volume.shape))
            for orientation in same, same._replace(axes=same.axes[::-1]):
                if np.array_equal(orientation.show(volume.data), data, equal_nan=True):
                    return Placement(volume, orientation)
        return None

    def _from_transform(self, data: Array) -> Placement:
        volume = Volume(data, self.to_world, self.is_rgb, oriented=False)
        return Placement(volume, Orientation.unchanged(len(volume.shape)))


def _singleton_axes(shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """The axes to drop so that at most three are left."""
    long = [axis for axis, length in enumerate(shape) if length > 1]
    if len(long) > 3:
        raise InputError(
            f"'{name}' has shape {shape}, and must be 2D or 3D. Pick one volume: right-click the "
            "layer and choose Split Stack, or open its file with the dock's Open button."
        )
    # In (t, z, y, x) and in (x, y, z, t), the axis next to a single slice gives its thickness.
    middle = np.mean(long or [len(shape)])
    singletons = [axis for axis in range(len(shape)) if axis not in long]
    nearest_first = sorted(singletons, key=lambda axis: abs(axis - middle))
    return tuple(sorted(nearest_first[3 - len(long) :]))


def _to_world(state: dict[str, Any], n_axes: int, dropped: tuple[int, ...]) -> FloatArray:
    own = CompositeAffine(
        *(state[name] for name in ("scale", "translate")),
        rotate=state["rotate"],
        shear=state["shear"],
        ndim=n_axes,
    )
    matrix = np.asarray(state["affine"]) @ own.affine_matrix
    for row, unit in zip(matrix, state.get("units") or (), strict=False):
        if (1 * unit).is_compatible_with("mm"):
            row *= (1 * unit).to("mm").magnitude
    kept = [axis for axis in range(n_axes + 1) if axis not in dropped]
    to_world, places = np.eye(4), [*range(len(kept) - 1), 3]
    to_world[np.ix_(places, places)] = matrix[np.ix_(kept, kept)]
    return to_world
