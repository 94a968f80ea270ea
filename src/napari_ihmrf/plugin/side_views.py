"""The two planes that the canvas does not show, through the same cursor."""

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels
from qtpy.QtCore import QLineF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QTransform
from qtpy.QtWidgets import QWidget
from skimage.segmentation import find_boundaries

from napari_ihmrf.arrays import Array
from napari_ihmrf.plugin.directions import OPPOSITE, anatomical_directions, topmost_scan
from napari_ihmrf.plugin.placement import KEY

_HEIGHT = 220
_MARGIN = 14
_ALIGN = Qt.AlignmentFlag
_EDGES = (
    (_ALIGN.AlignTop | _ALIGN.AlignHCenter, _ALIGN.AlignBottom | _ALIGN.AlignHCenter),
    (_ALIGN.AlignLeft | _ALIGN.AlignVCenter, _ALIGN.AlignRight | _ALIGN.AlignVCenter),
)


class SideView(QWidget):
    """One plane, painted directly: a further napari canvas would need a copy of every layer."""

    def __init__(self, viewer: Viewer, number: int) -> None:
        """It looks along the canvas's vertical axis if `number` is 0, and else its horizontal."""
        super().__init__()
        self._viewer, self._number = viewer, number
        self.setMinimumHeight(_HEIGHT)
        self.setToolTip("Click or drag to move the cursor.")
        for events in viewer.dims.events, viewer.layers.events:
            events.connect(self._on_change)

    def paintEvent(self, _: QPaintEvent | None) -> None:  # noqa: N802
        """The scan, its labels, the cursor and the letters."""
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor("black"))
            if not (axes := self._axes()):
                return
            viewer, scan = self._viewer, topmost_scan(self._viewer)
            painter.setTransform(self._from_world(axes))
            for layer in viewer.layers:
                is_ours = isinstance(layer, Labels) and KEY in layer.metadata and layer.ndim == 3
                if layer is scan or (is_ours and layer.visible):
                    self._draw(painter, layer, axes)
            painter.setOpacity(0.7)
            painter.setPen(QPen(QColor("yellow"), 0))
            area = _world_rect(scan, self._in_layer(axes))
            y, x = (viewer.dims.point[axis] for axis in axes)
            painter.drawLine(QLineF(area.left(), y, area.right(), y))
            painter.drawLine(QLineF(x, area.top(), x, area.bottom()))
            area = painter.transform().mapRect(area).adjusted(-_MARGIN, -_MARGIN, _MARGIN, _MARGIN)
            painter.resetTransform()
            painter.setOpacity(1)
            painter.setPen(QColor("white"))
            directions = anatomical_directions(viewer)
            for axis, (start, end) in zip(axes, _EDGES, strict=True):
                painter.drawText(area, start, OPPOSITE[directions[axis]])
                painter.drawText(area, end, directions[axis])

    def mousePressEvent(self, event: QMouseEvent | None) -> None:  # noqa: N802
        """Move the cursor, and so the other two views."""
        if event and (axes := self._axes()):
            place = self._from_world(axes).inverted()[0].map(event.position())
            self._viewer.dims.set_point(axes, (place.y(), place.x()))

    mouseMoveEvent = mousePressEvent  # noqa: N815

    def _on_change(self, _: object) -> None:
        self.update()

    def _axes(self) -> list[int]:
        """The viewer's axes that run down and across, or none if there is no scan to show."""
        axes = list(anatomical_directions(self._viewer))
        if len(axes) != 3 or self._viewer.dims.order[self._number - 2] not in axes:
            return []
        return [axis for axis in axes if axis != self._viewer.dims.order[self._number - 2]]

    def _from_world(self, axes: list[int]) -> QTransform:
        """To the widget's pixels, so that the scan just fits."""
        area = _world_rect(topmost_scan(self._viewer), self._in_layer(axes))
        room = QRectF(self.rect()).adjusted(_MARGIN, _MARGIN, -_MARGIN, -_MARGIN)
        zoom = min(room.width() / area.width(), room.height() / area.height())
        shift = room.center() - area.center() * zoom
        return QTransform(zoom, 0, 0, zoom, shift.x(), shift.y())

    def _in_layer(self, axes: list[int]) -> list[int]:
        """A 3D layer has the viewer's last three axes."""
        return [axis - (self._viewer.dims.ndim - 3) for axis in axes]

    def _draw(self, painter: QPainter, layer: Image | Labels, axes: list[int]) -> None:
        (hidden,) = {0, 1, 2} - set(self._in_layer(axes))
        index = round(layer.world_to_data(self._viewer.dims.point)[hidden])
        if index in range(layer.data.shape[hidden]):
            pixels = _colours(layer, np.moveaxis(layer.data, hidden, 0)[index])
            height, width, _ = pixels.shape
            picture = QImage(pixels.tobytes(), width, height, QImage.Format.Format_RGBA8888).copy()
            painter.setOpacity(layer.opacity if isinstance(layer, Labels) else 1)
            painter.drawImage(_world_rect(layer, self._in_layer(axes)), picture)


def _colours(layer: Image | Labels, values: Array) -> Array:
    if isinstance(layer, Image):
        low, high = layer.contrast_limits
        grey = np.nan_to_num(values.mean(axis=-1) if layer.rgb else values.astype(float))
        values = np.clip((grey - low) / (high - low), 0, 1)
    elif layer.contour:
        values = values * find_boundaries(values, mode="inner")
    colours = layer.colormap.map(values.ravel()).reshape(*values.shape, 4)
    return np.asarray(255 * colours, np.uint8)


def _world_rect(layer: Image | Labels, axes: list[int]) -> QRectF:
    """Out to the edges of the outer voxels."""
    ends = np.full(3, -0.5), np.array(layer.data.shape[:3]) - 0.5
    (top, left), (bottom, right) = (np.take(layer.data_to_world(end), axes) for end in ends)
    return QRectF(left, top, right - left, bottom - top)
