"""How a layer's voxels relate to a volume's: the one place that converts between the two."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from napari.layers import Layer

from napari_ihmrf.arrays import Array, FloatArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.grids import channels_on_grid, labels_on_grid
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.orientation import Orientation
from napari_ihmrf.io.volume import Volume

KEY = "ihmrf"
"""Under which a layer's metadata holds its `Placement`."""

_TRANSFORMS = ("scale", "translate", "rotate", "shear", "units", "axis_labels")
_AXIS_LABELS = ("right to left", "front to back", "top to bottom")


@dataclass(frozen=True, eq=False)
class Placement:
    """A volume, and the order in which a layer shows its axes."""

    volume: Volume
    orientation: Orientation

    @classmethod
    def upright(cls, volume: Volume) -> Self:
        """For a new layer."""
        if volume.oriented and volume.shape[2:] == (1,):
            volume = replace(volume, data=volume.data[:, :, 0])
        return cls(volume, Orientation.upright(volume))

    @property
    def affine(self) -> FloatArray:
        """From the layer's indices to RAS millimetres."""
        return self.orientation.affine(self.volume)

    def layer_keywords(self) -> dict[str, Any]:
        """What puts a layer in its place. Obliquity is left out: napari cannot paint through it."""
        n_axes, affine = len(self.volume.shape), self.affine
        scale = np.linalg.norm(affine[:3, :n_axes], axis=0)
        keywords = {"scale": scale, "metadata": {KEY: self}}
        if self.volume.oriented:
            # Scans of one subject then meet at their centres, whatever their grids.
            centre = (np.array(self.orientation.show(self.volume.channels[0]).shape) - 1) / 2
            anatomical = np.abs(affine[:3, :n_axes]).argmax(axis=0)
            world = -(affine[:3, :n_axes] @ centre + affine[:3, 3])[anatomical]
            keywords["translate"] = world - centre * scale
            keywords["axis_labels"] = tuple(_AXIS_LABELS[axis] for axis in anatomical)
            keywords["units"] = ("mm",) * n_axes
        return keywords


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What a layer holds at one moment. It is taken on the GUI thread, and read on another."""

    name: str
    data: Any
    is_rgb: bool
    to_world: FloatArray
    """4 × 4, from indices to world millimetres. A 2D layer's third axis is 1 mm of nothing."""
    placement: Placement | None
    path: str | None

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
        n_axes = data.ndim - is_rgb
        if n_axes > 3:
            raise InputError(
                f"'{state['name']}' has {n_axes} dimensions, and must have 2 or 3. Open its file "
                "with the Open button to pick one volume."
            )
        placement = state["metadata"].get(KEY)
        return cls(state["name"], data, is_rgb, _to_world(state, n_axes), placement, path)

    def place(self) -> Placement:
        """The layer's present values, on its source's grid if that is known."""
        data = np.asarray(self.data)
        shape = data.shape[: data.ndim - self.is_rgb]
        data = data[..., :3] if self.is_rgb else data
        known = self.placement
        if known is None or known.orientation.show(known.volume.channels[0]).shape != shape:
            return self._from_file(data) or self._from_transform(data)
        volume, values = known.volume, known.orientation.restore(data)
        if not np.may_share_memory(values, volume.data) or values.strides != volume.data.strides:
            volume = replace(volume, data=values, has_channels=self.is_rgb, path=None)
        # The user may have corrected the voxel size.
        shown = np.linalg.norm(self.to_world[:3, : len(shape)], axis=0)
        spacing = shown[np.argsort(known.orientation.axes)]
        if not np.allclose(spacing, volume.spacing):
            volume = replace(as_volume(volume, spacing=spacing.tolist()), path=None)
        return replace(known, volume=volume)

    def beside(self, image: "Snapshot", placement: Placement, *, labels: bool) -> Volume:
        """As a volume that lies on the image's as this layer lies on that one."""
        if self.placement and image.placement and placement.volume.oriented:
            own = self.place().volume
            if own.oriented:
                return own
        data = np.asarray(self.data)
        affine = placement.affine @ np.linalg.solve(image.to_world, self.to_world)
        volume = Volume(data[..., :3] if self.is_rgb else data, affine, self.is_rgb)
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


def same_place(layer: Layer) -> dict[str, Any]:
    """The keywords that put a new layer exactly on this one."""
    keywords = {name: getattr(layer, name) for name in _TRANSFORMS}
    return keywords | {"affine": layer.affine.affine_matrix}


def _to_world(state: dict[str, Any], n_axes: int) -> FloatArray:
    from napari.utils.transforms import CompositeAffine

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
    to_world, kept = np.eye(4), [*range(n_axes), 3]
    to_world[np.ix_(kept, kept)] = matrix
    return to_world
