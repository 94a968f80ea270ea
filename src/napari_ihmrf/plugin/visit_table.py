"""The dock's table of one person's visits, and their change since the first."""

from typing import TYPE_CHECKING

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QTableWidgetItem

from napari_ihmrf.plugin.tables import CompactTable, figure_item
from napari_ihmrf.results.change import MEASURES, volume_changes

if TYPE_CHECKING:
    from napari_ihmrf.plugin.shown import Shown


class VisitTable(CompactTable):
    """The baseline first. A click, or an arrow key, asks to see a visit."""

    chosen = Signal(int)
    """The visit's place among them."""

    def __init__(self) -> None:
        super().__init__(["visit", *MEASURES])
        self.setToolTip(
            "The change in each volume since the first visit, in percent of the mean of the two. "
            "Click a visit to see it."
        )
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        # The names of one person's scans mostly differ at their ends.
        self.setTextElideMode(Qt.TextElideMode.ElideLeft)
        self.setWordWrap(False)
        self.itemSelectionChanged.connect(self._choose)

    def describe(self, current: "Shown") -> None:
        """List the visits that were fitted with this one."""
        results = [visit.result for visit in current.visits]
        changes = [volume_changes(results[0], result) for result in results]
        self.blockSignals(True)
        self.setRowCount(len(results))
        for row, (visit, change) in enumerate(zip(current.visits, changes, strict=True)):
            name = QTableWidgetItem(visit.image.name)
            self.setItem(row, 0, name)
            for column, measure in enumerate(MEASURES, 1):
                blank = "" if column > 1 else "n/a" if row else "baseline"
                text = f"{change[measure]:+.2f}%" if measure in change else blank
                self.setItem(row, column, figure_item(text))
            if visit is current:
                self.setCurrentItem(name)
        self.blockSignals(False)
        for column, measure in enumerate(MEASURES[1:], 2):
            self.setColumnHidden(column, not any(measure in change for change in changes))

    def _choose(self) -> None:
        if self.selectedIndexes():
            self.chosen.emit(self.selectedIndexes()[0].row())
