"""A segmentation on screen: its Labels layer, and the user's edits to it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels, Layer
from nibabel.affines import apply_affine

from napari_ihmrf.arrays import Array, FloatArray, LabelArray
from napari_ihmrf.io.orientation import display_range
from napari_ihmrf.plugin.anatomy_layers import NamedLabels
from napari_ihmrf.plugin.layers import LayerData, label_colormap, label_features
from napari_ihmrf.plugin.placement import DERIVED, KEY, Placement, same_place
from napari_ihmrf.plugin.plots import Histogram
from napari_ihmrf.plugin.strokes import Refit, refit_strokes
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.table import count_in_words

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

OPACITY = 0.5

MAPS = {
    "probabilities": "probabilities",
    "fractions": "fractions",
    "uncertainty": "uncertainty",
    "corrected": "bias-corrected image",
    "bias_field": "bias field",
}
"""The attributes of a result that can be shown as layers, and their titles."""


@dataclass(frozen=True)
class Measured:
    """A result with its table and histogram made, which is too slow for the GUI thread."""

    result: "Segmentation"
    histogram: Histogram | None
    """A reopened result whose scan was not found has none."""

    @classmethod
    def of(cls, result: "Segmentation") -> "Measured":
        """Do that work."""
        _ = result.table, result.lesions
        return cls(result, Histogram.of(result) if result.has_scan else None)


@dataclass(eq=False)
class Shown:
    """One Labels layer, and the result that it shows."""

    layer: Labels
    image: Layer
    """The scan or, if a reopened result's was not found, the labels themselves."""
    placement: Placement
    measured: Measured | None = None
    """Nothing, while a first run is still being previewed."""
    unpainted: "Segmentation | None" = None
    """As the run or the last merge left it. Strokes are measured against it, so undoing works."""
    is_touched: bool = False
    """Whether the user has painted, merged or renamed anything, which no run may discard."""
    names: dict[int, str] = field(default_factory=dict)
    """Those that the user has typed."""
    origin: SavedResult | None = None
    """The files that it was reopened from."""
    visits: list["Shown"] = field(default_factory=list)
    """The person's visits, if this is one of several that were fitted together."""
    _title: str | None = ""
    """The name that the layer was last given here. A reopened result's layer keeps its file's."""
    _merges: list[tuple["Segmentation", dict[int, str]]] = field(default_factory=list)
    """`unpainted` and `names` before the first merge and after each, for Undo to go back to."""
    _refits: list[Refit] = field(default_factory=list)

    @classmethod
    def reopened(
        cls,
        layer: Labels,
        image: Layer,
        placement: Placement,
        measured: Measured,
        origin: SavedResult,
    ) -> "Shown":
        """For a layer that already holds a saved result's labels."""
        return cls(layer, image, placement, measured, measured.result, origin=origin, _title=None)

    @classmethod
    def new(cls, labels: LabelArray, image: Layer, placement: Placement) -> "Shown":
        """A layer that lies on the image."""
        layer = Labels(
            placement.show(labels),
            name=f"{count_in_words(int(labels.max()))}: {image.name}",
            opacity=OPACITY,
            metadata={KEY: placement, DERIVED: True},
            colormap=label_colormap({}),
            **same_place(image),
        )
        return cls(layer, image, placement)

    @property
    def result(self) -> "Segmentation":
        """As last measured, under the names on screen."""
        assert self.measured
        return _renamed(self.measured.result, self.names)

    def with_edits(self) -> Callable[[], "Segmentation"]:
        """A function, for another thread, that makes the result as it is on screen now."""
        labels = self.labels().copy(order="K")
        self._follow_undo(labels)
        result, names = self.unpainted, dict(self.names)
        assert result
        return lambda: _renamed(result.painted(labels), names)

    def refitting(self, mask: Callable[[], Array | None]) -> Callable[[], Refit]:
        """A function, for another thread, that carries on the strokes that are on screen now."""
        labels = self.labels().copy(order="K")
        self._follow_undo(labels)
        while self._refits and self._refits[-1].is_undone_in(labels):
            self._refits.pop()
        result, earlier = self.unpainted, self._refits[-1] if self._refits else None
        assert result
        return lambda: refit_strokes(result, earlier, labels, mask())

    def refit(self, refit: Refit) -> int:
        """Show it as one step of the layer's history, and return how many voxels it changed."""
        # A voxel that was painted meanwhile keeps its stroke.
        is_free = self.labels()[refit.carried] == refit.replaced
        indices = tuple(axis[is_free] for axis in refit.carried)
        if is_free.any():
            self._refits.append(refit)
            self._relabel(indices, refit.after[indices])
        return int(is_free.sum())

    @property
    def is_replaceable(self) -> bool:
        """Whether it is still just as a run left it."""
        if self.is_touched or not self.measured or self.layer.name != self._title:
            return False
        # Code in the console can change the array without napari's noticing.
        return np.array_equal(self.labels(), self.result.labels)

    def labels(self) -> Array:
        """What the layer holds now, on the source's grid."""
        return self.placement.restore(np.asarray(self.layer.data))

    def same_anatomy(self, other: "Shown", place: Sequence[float]) -> FloatArray:
        """Where a place in another visit lies in this one, both in the viewer's coordinates."""
        ours, theirs = self.result.anatomy, other.result.anatomy
        if not (ours and theirs):
            return np.asarray(self.layer.extent.world.mean(axis=0))
        to_ours = np.linalg.solve(
            ours.to_atlas @ self.placement.to_volume, theirs.to_atlas @ other.placement.to_volume
        )
        indices = np.delete(other.layer.world_to_data(place), other.placement.singleton_axes)
        found = apply_affine(to_ours, indices).tolist()
        for axis in self.placement.singleton_axes:
            found.insert(axis, 0)
        return np.asarray(self.layer.data_to_world(found))

    def preview(self, labels: LabelArray) -> None:
        """Show the labels of a run that has not ended."""
        self.layer.show_selected_label = False
        self.layer.data = self.placement.show(labels)
        self.layer.editable = False

    def show(self, measured: Measured) -> None:
        """Show a result. The layer gets a copy, since painting writes into it."""
        self.layer.data = self.placement.show(measured.result.labels.copy(order="K"))
        self.layer.editable = self.layer.visible = True
        self.unpainted, self._merges, self._refits = measured.result, [], []
        self.describe(measured)

    def merge(self, labels: list[int], merged: Measured) -> None:
        """Relabel the layer's own array, which keeps whatever was painted during the merge."""
        assert self.unpainted
        kept = itertools.takewhile(lambda state: state[0] is not self.unpainted, self._merges)
        names = {label: name for label, name in self.names.items() if label not in labels}
        self._merges = [*kept, (self.unpainted, self.names), (merged.result, names)]
        self.unpainted, self.names, self._refits = merged.result, names, []
        self._relabel(np.nonzero(np.isin(self.labels().T, labels[1:]))[::-1], labels[0])
        self.describe(merged)

    def _relabel(self, indices: tuple[Array, ...], labels: Array | int) -> None:
        """Change voxels of the scan's grid as a stroke would, so that Undo takes it back."""
        self.is_touched = True
        shown = np.broadcast_arrays(*self.placement.shown_indices(indices))
        self.layer.data_setitem(tuple(shown), labels)

    def _follow_undo(self, labels: Array) -> None:
        """napari does not say what it undid, so the nearest state is taken, or the latest such."""
        if self._merges:
            self.unpainted, self.names = min(
                reversed(self._merges),
                key=lambda state: np.count_nonzero(labels != state[0].labels),
            )

    def describe(self, measured: Measured) -> None:
        """Bring the layer's name and features up to date with the labels that it already holds."""
        self.measured = measured
        if self._title in ("", self.layer.name):
            self.layer.name = f"{count_in_words(self.result.n_segments)}: {self.image.name}"
            self._title = self.layer.name
        names = {row.label: row.name for row in self.result.table}
        self.layer.features = label_features(names)
        colormap = label_colormap(names)
        if not np.array_equal(colormap.colors, self.layer.colormap.colors):
            self.layer.colormap = colormap

    def maps(
        self, result: "Segmentation", attribute: str, place: dict[str, Any]
    ) -> list[LayerData]:
        """Layer data for one of `MAPS`."""
        images = getattr(result, attribute)
        images = [images] if images.shape == result.labels.shape else list(images)
        layers = []
        for index, image in enumerate(images):
            keywords = place | {"metadata": {KEY: self.placement, DERIVED: True}, "rgb": False}
            keywords["name"] = MAPS[attribute] + (f" {index + 1}" if len(images) > 1 else "")
            if attribute in ("probabilities", "fractions"):
                keywords["name"] = f"{result.names[index]} {MAPS[attribute]}"
                keywords |= {"contrast_limits": (0, 1), "colormap": result.table[index].colour}
                keywords["blending"] = "additive" if index else "translucent"
            elif attribute == "uncertainty":
                keywords |= {"contrast_limits": (0, 0.5), "colormap": "magma"}
            elif attribute == "bias_field":
                keywords |= {"contrast_limits": (0.75, 1.25), "colormap": "PiYG"}
            else:
                keywords["contrast_limits"] = display_range(image)
            layers.append((self.placement.show(image), keywords, "image"))
        return layers

    def labels_layer(self, made: NamedLabels, place: dict[str, Any]) -> LayerData:
        """Layer data for further labels. The layer gets a copy, since painting writes into it."""
        keywords = place | {
            "name": made.title,
            "features": label_features(made.names),
            "metadata": {KEY: self.placement, DERIVED: True},
        }
        return self.placement.show(made.labels.copy(order="K")), keywords, "labels"


def _renamed(result: "Segmentation", names: dict[int, str]) -> "Segmentation":
    result.names = [names.get(row.label, row.name) for row in result.table]
    return result
