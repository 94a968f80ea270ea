"""Anatomical planes, the letters that say which side is which, and how labels are drawn."""

from contextlib import suppress
from functools import partial
from typing import Any

from napari import Viewer
from napari.components.overlays import TextOverlay
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMainWindow, QWidget

from napari_ihmrf.plugin.directions import OPPOSITE, anatomical_directions
from napari_ihmrf.plugin.panel import button, row_of
from napari_ihmrf.plugin.placement import DERIVED
from napari_ihmrf.plugin.shown import OPACITY
from napari_ihmrf.plugin.side_views import SideView

# The directions that each plane is at right angles to.
_PLANES = {"Axial": "SI", "Coronal": "AP", "Sagittal": "LR"}
_EDGES = "top_center", "bottom_center", "middle_left", "middle_right"
# They may lie on the scan or beside it, in either theme.
_LETTER_STYLE = {"font_size": 12, "color": "white", "box": True, "box_color": "black"}


class Looking(QWidget):
    """A row of buttons, each with a key. The planes share the cursor `viewer.dims.point`."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self._viewer = viewer
        self.planes = {
            name: button(
                name[:3].removesuffix("i"),
                f"The {name.lower()} plane through the cursor, which Shift-click moves.",
                partial(self._show_plane, name),
                f"Shift+{name[0]}",
            )
            for name in _PLANES
        }
        self.outlines = button("Outline", "Outlines in place of fills.", self._draw, "Shift+O")
        self.hidden = button("Hide", "Hide the labels, or show them again.", self._hide, "H")
        self.three_views = button("3 views", "Show the other two planes.", self._link, "Shift+T")
        for each in self.outlines, self.hidden, self.three_views:
            each.setCheckable(True)
        self.side_views: list[SideView] = []
        self._side_dock: QWidget | None = None
        self._hidden_layers: list[Layer] = []
        layout = row_of(*self.planes.values(), self.three_views, self.outlines, self.hidden)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        self.setLayout(layout)

        # A dock that was closed and opened again finds those of the first.
        overlays = viewer.canvas.overlays
        self.letters = [
            overlays.setdefault(f"ihmrf_{edge}", TextOverlay(position=edge, **_LETTER_STYLE))
            for edge in _EDGES
        ]
        if _move_cursor not in viewer.mouse_drag_callbacks:
            viewer.mouse_drag_callbacks.append(_move_cursor)
        layers, dims = viewer.layers.events, viewer.dims.events
        for event in layers.inserted, layers.removed, layers.moved, dims.order, dims.ndisplay:
            event.connect(self._mark_sides)
        viewer.scene.camera.events.orientation.connect(self._mark_sides)
        layers.inserted.connect(self._on_inserted)
        layers.removed.connect(self._on_removed)
        for layer in viewer.layers:
            self._watch(layer)
        self._mark_sides()

    def _show_plane(self, name: str) -> None:
        dims, directions = self._viewer.dims, anatomical_directions(self._viewer)
        hidden = next(axis for axis, letter in directions.items() if letter in _PLANES[name])
        camera, point = self._viewer.scene.camera, dims.point
        zoom = camera.zoom
        dims.ndisplay = 2
        dims.order = sorted(range(dims.ndim), key=lambda axis: (axis in directions, axis != hidden))
        camera.orientation2d = "down", "right"
        # napari fits the new plane to the window. After zooming in, the cursor is what matters.
        if zoom > 1.5 * camera.zoom:
            camera.zoom, camera.center = zoom, [point[axis] for axis in dims.displayed]

    def _link(self) -> None:
        window = self._viewer.window
        if self._side_dock:
            # Its own close button may have removed it already.
            with suppress(LookupError, RuntimeError):
                window.remove_dock_widget(self._side_dock)
        self._side_dock, self.side_views = None, []
        if self.three_views.isChecked():
            self.side_views = [SideView(self._viewer, number) for number in (0, 1)]
            if isinstance(main := self.window(), QMainWindow):
                # Under the canvas alone, they leave the other docks their height.
                main.setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)
                main.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
            both = QWidget()
            both.setLayout(row_of(*self.side_views))
            self._side_dock = window.add_dock_widget(
                both, name="Other planes", area="bottom", add_vertical_stretch=False
            )

    def _mark_sides(self, *_: object) -> None:
        dims, directions = self._viewer.dims, anatomical_directions(self._viewer)
        for each in self.planes.values():
            each.setEnabled(len(directions) == 3)
        texts = [""] * 4
        if dims.ndisplay == 2 and set(dims.displayed) <= set(directions):
            ways = self._viewer.scene.camera.orientation2d
            ends = [(OPPOSITE[directions[axis]], directions[axis]) for axis in dims.displayed]
            texts = [
                letter
                for pair, way in zip(ends, ways, strict=True)
                for letter in (pair if way in ("down", "right") else pair[::-1])
            ]
        for overlay, text in zip(self.letters, texts, strict=True):
            overlay.text, overlay.visible = text, bool(text)

    def _labels(self) -> list[Labels]:
        return [layer for layer in self._viewer.layers if isinstance(layer, Labels)]

    def _draw(self) -> None:
        for layer in self._labels():
            self._outline(layer)

    def _outline(self, layer: Labels) -> None:
        layer.contour = int(self.outlines.isChecked())
        layer.opacity = 1.0 if layer.contour else OPACITY

    def _hide(self) -> None:
        if self.hidden.isChecked():
            self._hidden_layers = [layer for layer in self._labels() if layer.visible]
        for layer in self._hidden_layers:
            layer.visible = not self.hidden.isChecked()

    def _watch(self, layer: Layer) -> None:
        if isinstance(layer, Image):
            for name in "visible", "affine", "rotate", "scale", "shear":
                getattr(layer.events, name).connect(self._mark_sides)

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value)
        if isinstance(event.value, Labels) and DERIVED in event.value.metadata:
            # New labels must be seen, or they could be accepted unseen.
            self.hidden.setChecked(False)
            if self.outlines.isChecked():
                self._outline(event.value)

    def _on_removed(self, event: Any) -> None:
        self._hidden_layers = [each for each in self._hidden_layers if each is not event.value]


def _move_cursor(viewer: Viewer, event: Any) -> None:
    is_free = getattr(viewer.layers.selection.active, "mode", "pan_zoom") == "pan_zoom"
    if "Shift" in event.modifiers and is_free and viewer.dims.ndisplay == 2:
        viewer.dims.point = tuple(event.position)
