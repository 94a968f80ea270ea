"""Two small plots, painted directly, since Matplotlib would double the plugin's start-up time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QLabel

from napari_ihmrf.arrays import Array
from napari_ihmrf.table import label_colour

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

_BINS = 64
_VOXELS = 200_000


@dataclass(frozen=True)
class Histogram:
    """The corrected values of each segment, and each pure class's Gaussian on the same scale."""

    edges: Array
    segments: dict[int, Array]
    classes: list[tuple[int, Array]]

    @classmethod
    def of(cls, result: "Segmentation") -> Self:
        """In the first channel that the model used."""
        labels, values = result.sample(_VOXELS)
        low, high = np.quantile(values, [0.001, 0.999]).tolist()
        width = (high - low or 1) / _BINS
        used = result.parameters.channels
        if result.subject.channels[used[0] if used else 0].dtype.kind != "f":
            # Bins that held unequal numbers of whole values would make a comb.
            low, width = np.floor(low) - 0.5, np.ceil(width)
        edges = low + width * np.arange(np.ceil((high - low) / width) + 2)
        segments = {
            row.label: np.histogram(values[labels == row.label], edges)[0] for row in result.table
        }
        if not used:
            # The classes describe features, and not these values.
            return cls(edges, segments, [])
        x, fitted = np.linspace(edges[0], edges[-1], 4 * _BINS), result.parameters
        sd = np.sqrt(fitted.covariances[:, :1, 0])
        curves = np.exp(-(((x - fitted.means[:, :1]) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
        curves *= len(values) * width * fitted.pure_weights[:, None]
        return cls(edges, segments, list(zip(fitted.labels.tolist(), curves, strict=True)))


class _Plot(QLabel):
    """A label, so that napari's theme gives it a text colour."""

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(96)

    def paintEvent(self, _: QPaintEvent | None) -> None:  # noqa: N802
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            area = QRectF(self.rect()).adjusted(14, 6, -14, -self.fontMetrics().height() - 3)
            self._draw(painter, area, self.palette().color(self.foregroundRole()))

    def _draw(self, painter: QPainter, area: QRectF, ink: QColor) -> None:
        raise NotImplementedError

    def _tick(self, painter: QPainter, area: QRectF, share: float, text: str) -> None:
        width = self.fontMetrics().horizontalAdvance(text)
        left = min(max(_point(area, share, 0).x() - width / 2, 0), self.width() - width)
        painter.drawText(QPointF(left, area.bottom() + self.fontMetrics().height()), text)


class HistogramPlot(_Plot):
    """Stacked segments, under the curves of the pure classes."""

    def __init__(self) -> None:
        super().__init__()
        self.histogram: Histogram | None = None
        self.colours: dict[int, str] = {}

    def _draw(self, painter: QPainter, area: QRectF, ink: QColor) -> None:
        if not self.histogram:
            return
        edges, segments = self.histogram.edges, self.histogram.segments
        tops = np.cumsum(list(segments.values()), axis=0)
        peak, steps = 1.1 * max(tops.max(), 1), np.linspace(0, 1, len(edges)).repeat(2)
        painter.setPen(Qt.PenStyle.NoPen)
        for label, top in reversed(list(zip(segments, tops, strict=True))):
            painter.setBrush(QColor(self.colours[label]))
            painter.drawPolygon(_line(area, steps, np.pad(top.repeat(2), 1) / peak))
        painter.setPen(QPen(ink, 1.2))
        for _, curve in self.histogram.classes:
            painter.drawPolyline(
                _line(area, np.linspace(0, 1, len(curve)), np.minimum(curve / peak, 1))
            )
        for share in 0, 0.5, 1:
            self._tick(painter, area, share, f"{edges[0] + share * (edges[-1] - edges[0]):.4g}")


class EvidencePlot(_Plot):
    """How far each count falls short of the best, on a scale that is logarithmic far from it."""

    evidence: dict[int, float] | None = None
    shown = 0

    def _draw(self, painter: QPainter, area: QRectF, ink: QColor) -> None:
        painter.setPen(QPen(ink, 1.2))
        if not self.evidence:
            painter.drawText(
                area, Qt.AlignmentFlag.AlignCenter, "Only the tissue model weighs counts."
            )
            return
        shortfall = np.arcsinh(-np.array(list(self.evidence.values())) / 5)
        x = (np.arange(len(shortfall)) + 0.5) / len(shortfall)
        y = 0.8 * (1 - shortfall / (shortfall.max() or 1)) + 0.02
        painter.drawPolyline(_line(area, x, y))
        for (count, nats), across, up in zip(self.evidence.items(), x, y, strict=True):
            point, radius = _point(area, across, up), 5 if count == self.shown else 2.5
            painter.setBrush(QColor(label_colour(2)) if count == self.shown else ink)
            painter.drawEllipse(point, radius, radius)
            if len(x) <= 8 or abs(count - self.shown) == 1:
                box = QRectF(point.x() - 30, point.y() - 22, 60, 16)
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, f"{nats:.0f}")
            self._tick(painter, area, across, str(count))


def _point(area: QRectF, x: float, y: float) -> QPointF:
    return QPointF(area.left() + x * area.width(), area.bottom() - y * area.height())


def _line(area: QRectF, x: Array, y: Array) -> QPolygonF:
    return QPolygonF([_point(area, *each) for each in zip(x.tolist(), y.tolist(), strict=True)])
