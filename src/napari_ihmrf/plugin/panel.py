"""The part of the dock that describes a result. It only shows, and signals what the user asks."""

from collections.abc import Callable
from functools import partial

import numpy as np
from qtpy.QtCore import QSize, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QKeySequence, QPixmap, QShortcut
from qtpy.QtWidgets import (
    QHBoxLayout,
    QLabel,
    QMenu,
    QPushButton,
    QTableWidget,
    QTableWidgetItem,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from napari_ihmrf.plugin.anatomy_layers import ANATOMY_LAYERS
from napari_ihmrf.plugin.extras_button import ExtrasButton
from napari_ihmrf.plugin.lesion_list import LesionList
from napari_ihmrf.plugin.plots import EvidencePlot, HistogramPlot
from napari_ihmrf.plugin.shown import MAPS, Shown
from napari_ihmrf.plugin.tables import ROW_HEIGHT, CompactTable, figure_item
from napari_ihmrf.plugin.visit_table import VisitTable
from napari_ihmrf.settings import MOST_SEGMENTS
from napari_ihmrf.table import (
    Segment,
    VolumeUnit,
    count_in_words,
    shares_in_words,
    volume_in_words,
    volume_unit,
)

ALERT_STYLE = "border-left: 3px solid #d55e00; padding-left: 4px"
_COLUMNS = ("name", "mL", "share", "mean", "SD")
_MOST_ROWS = 6


def button(
    text: str, tooltip: str, action: Callable[[], object] | None = None, key: str = ""
) -> QPushButton:
    """A button that calls its action with no arguments. Its key works while it can be pressed."""
    made = QPushButton(text)
    made.setToolTip(f"{tooltip} Key: {key}" if key else tooltip)
    if key:
        QShortcut(QKeySequence(key), made, made.click, autoRepeat=False)
    if action:
        made.clicked.connect(lambda: action())
    return made


def wrapped_label() -> QLabel:
    """For sentences, which can be copied and never widen the dock."""
    label = QLabel()
    label.setWordWrap(True)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setMinimumWidth(1)
    return label


def row_of(*widgets: QWidget) -> QHBoxLayout:
    """Widgets side by side."""
    layout = QHBoxLayout()
    for widget in widgets:
        layout.addWidget(widget)
    return layout


class _Tabs(QTabWidget):
    """Asks for little room. Its lists would otherwise push the buttons off a small screen."""

    def sizeHint(self) -> QSize:  # noqa: N802
        return self.minimumSizeHint()


class ResultPanel(QWidget):
    """The count, any problems, the table, the plots, and what can be done with them."""

    count_asked = Signal(int)
    isolated = Signal(int)
    """A label, or 0 for all."""
    renamed = Signal(int, str)
    merge_asked = Signal(list)
    map_asked = Signal(str)
    labels_asked = Signal(object)
    """One of `ANATOMY_LAYERS`."""
    regions_asked = Signal()
    refit_asked = Signal()
    save_asked = Signal()
    copy_asked = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[Segment] = []
        self._isolated = 0
        self.count = QLabel()
        self.count.setStyleSheet("font-size: 15pt; font-weight: bold")
        self.count.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.fewer = button(
            "Fewer", "Segment again with one segment fewer.", partial(self._step, -1)
        )
        self.more = button("More", "Segment again with one segment more.", partial(self._step, 1))
        self.problems = wrapped_label()
        self.problems.setStyleSheet(ALERT_STYLE)
        self.table = self._make_table()
        self.totals = wrapped_label()
        self.totals.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.histogram, self.evidence = HistogramPlot(), EvidencePlot()
        self.histogram.setToolTip(
            "Corrected values by segment. The curves are the fitted pure classes."
        )
        self.evidence.setToolTip("The log evidence for each count, in nats below the best.")
        self.plots = _Tabs()
        self.plots.addTab(self.histogram, "Histogram")
        self.plots.addTab(self.evidence, "Evidence")
        self.lesions = LesionList()
        self.plots.addTab(self.lesions, "Lesions")
        self.visits = VisitTable()
        self.plots.addTab(self.visits, "Change")
        self.merge = button(
            "Merge", "Make one segment of the rows that you have Ctrl-clicked.", self._merge
        )
        refit = button(
            "Refit",
            "Hold your strokes as known labels, and carry them to their surroundings.",
            self.refit_asked.emit,
            "Shift+R",
        )
        maps = button("Add layer", "Show more of the result.")
        menu = QMenu(maps)
        for attribute, title in MAPS.items():
            menu.addAction(title.capitalize(), partial(self.map_asked.emit, attribute))
        menu.addSeparator()
        for title, make in ANATOMY_LAYERS.items():
            menu.addAction(title, partial(self.labels_asked.emit, make))
        menu.addAction("Regions of an atlas…", self.regions_asked.emit)
        maps.setMenu(menu)
        self.extras = ExtrasButton()
        save = button(
            "Save…",
            "Write the labels as they are on screen, with their table.",
            self.save_asked.emit,
        )
        copies = (
            button(
                f"Copy as {kind}",
                "Copy what repeats this run, without your edits.",
                partial(self.copy_asked.emit, kind),
            )
            for kind in ("Python", "command")
        )

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        heading = row_of(self.fewer, self.count, self.more)
        heading.setStretch(1, 1)
        layout.addLayout(heading)
        layout.addWidget(self.problems)
        layout.addWidget(self.table)
        layout.addWidget(self.totals)
        layout.addWidget(self.plots, 1)
        layout.addLayout(row_of(refit, self.merge, maps, self.extras, save))
        layout.addLayout(row_of(*copies))

    def describe(self, shown: Shown) -> None:
        """Show a result."""
        measured = shown.measured
        assert measured
        result = measured.result
        if [row.label for row in self._rows] != [row.label for row in result.table]:
            self.table.clearSelection()
        self._rows = result.table
        self.count.setText(count_in_words(len(self._rows)))
        self.problems.setText("\n".join(result.problems))
        self.problems.setVisible(bool(result.problems))
        unit = volume_unit(result.totals_ml["total"])
        self.table.setHorizontalHeaderLabels([unit.name if c == "mL" else c for c in _COLUMNS])
        totals = ", ".join(f"{n} {volume_in_words(ml, unit)}" for n, ml in result.totals_ml.items())
        shares = result.intracranial_shares
        self.totals.setText(f"{totals}\n{shares_in_words(shares)}" if shares else totals)
        self.fewer.setEnabled(len(self._rows) > 1)
        self.more.setEnabled(len(self._rows) < MOST_SEGMENTS)
        self.table.blockSignals(True)
        self.table.setRowCount(len(self._rows))
        for index, row in enumerate(self._rows):
            for column, item in enumerate(_items(row, unit)):
                self.table.setItem(index, column, item)
        self.table.blockSignals(False)
        self.table.setFixedHeight((min(len(self._rows), _MOST_ROWS) + 1) * ROW_HEIGHT + 6)
        self.histogram.histogram = measured.histogram
        self.histogram.colours = {row.label: row.colour for row in self._rows}
        self.lesions.describe(lesions := result.lesions)
        tab = self.plots.indexOf(self.lesions)
        self.plots.setTabText(tab, f"Lesions ({len(lesions)})")
        self.plots.setTabVisible(tab, bool(lesions))
        self.visits.describe(shown)
        self.plots.setTabVisible(self.plots.indexOf(self.visits), bool(shown.visits))
        self.evidence.evidence, self.evidence.shown = result.evidence, len(self._rows)
        self.plots.update()
        self._on_selection()

    def _make_table(self) -> QTableWidget:
        table = CompactTable(_COLUMNS)
        table.setToolTip(
            "Click a row to see it alone, and again to see all. Double-click a name to change it."
        )
        table.cellClicked.connect(self._on_click)
        table.itemSelectionChanged.connect(self._on_selection)
        table.itemChanged.connect(
            lambda item: self.renamed.emit(self._rows[item.row()].label, item.text())
        )
        return table

    def _selected(self) -> list[int]:
        rows = sorted({index.row() for index in self.table.selectedIndexes()})
        return [self._rows[row].label for row in rows]

    def _on_click(self, row: int) -> None:
        label = self._rows[row].label
        if label == self._isolated:
            self.table.clearSelection()
        elif self._selected() == [label]:
            self._isolate(label)

    def _on_selection(self) -> None:
        self.merge.setEnabled(len(self._selected()) > 1)
        if self._isolated and self._selected() != [self._isolated]:
            self._isolate(0)

    def _isolate(self, label: int) -> None:
        self._isolated = label
        self.isolated.emit(label)

    def _step(self, change: int) -> None:
        self.count_asked.emit(len(self._rows) + change)

    def _merge(self) -> None:
        self.merge_asked.emit(self._selected())


def _figure(value: float, digits: int) -> str:
    """With no exponent, and blank where an edit has left no mean."""
    if not np.isfinite(value):
        return ""
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _items(row: Segment, unit: VolumeUnit) -> list[QTableWidgetItem]:
    swatch = QPixmap(14, 14)
    swatch.fill(QColor(row.colour))
    figures = (
        _figure(row.volume_ml / unit.ml, 4),
        f"{row.share:.1%}",
        _figure(row.mean[0], 4),
        _figure(row.sd[0], 3),
    )
    return [QTableWidgetItem(QIcon(swatch), row.name), *map(figure_item, figures)]
