"""The dock's list of a study's scans. It only shows, and signals what the user asks."""

from collections.abc import Collection
from functools import partial

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QLabel, QLineEdit, QListWidget, QVBoxLayout, QWidget

from napari_ihmrf.plugin.panel import ALERT_STYLE, button, row_of, wrapped_label
from napari_ihmrf.study.review import Listed

_LIST_HEIGHT = 104


class ReviewPanel(QWidget):
    """The list, the reasons for a look at the current scan, and the decisions."""

    chosen = Signal(int)
    decided = Signal(str, str)
    """The verdict and the note."""
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._index = 0
        self.tally = QLabel()
        self.list = QListWidget()
        self.list.setFixedHeight(_LIST_HEIGHT)
        self.list.setUniformItemSizes(True)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        # With the focus, it would take letters for a search, and napari's keys would not work.
        self.list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.list.currentRowChanged.connect(self.chosen)
        self.reasons = wrapped_label()
        self.reasons.setStyleSheet(ALERT_STYLE)
        self.note = QLineEdit()
        self.note.setPlaceholderText("Note. Enter rejects the scan with it.")
        self.note.returnPressed.connect(self._reject)
        self.previous = button("Previous", "The scan above.", partial(self._step, -1), "Shift+N")
        self.next = button("Next", "The scan below.", partial(self._step, 1), "N")
        self.accept = button("Accept", "Save any correction, and go on.", self._accept, "Y")
        self.reject = button("Reject", "Leave it out of the statistics.", self._reject, "R")
        end = button("End review", "All is saved, and you can go on later.", self.closed.emit)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        heading = row_of(self.tally, end)
        heading.setStretch(0, 1)
        layout.addLayout(heading)
        for widget in self.list, self.reasons, self.note:
            layout.addWidget(widget)
        layout.addLayout(row_of(self.previous, self.next, self.accept, self.reject))

    def list_scans(self, scans: list[Listed]) -> None:
        """Show each scan's state."""
        self.list.blockSignals(True)
        if self.list.count() != len(scans):
            self.list.clear()
            self.list.addItems([""] * len(scans))
        self.list.blockSignals(False)
        for index, scan in enumerate(scans):
            # A decision on earlier labels leaves the scan flagged.
            is_open = scan.status in ("flagged", "failed") or not scan.decision
            state = scan.decision.verdict if scan.decision and not is_open else scan.status
            item = self.list.item(index)
            assert item is not None
            item.setText(f"{scan.stem}   {state}   {' '.join(scan.reasons)}".strip())
        n_decided = sum(scan.decision is not None for scan in scans)
        self.tally.setText(f"{n_decided:,} of {len(scans):,} reviewed")

    def describe(
        self, index: int, scan: Listed, problems: Collection[str] = (), *, can_decide: bool
    ) -> None:
        """Make a scan the current one. Its result's own `problems` stand beside the count."""
        self._index = index
        self.select_current()
        reasons = [reason for reason in scan.reasons if reason not in problems]
        self.reasons.setText("\n".join(reasons))
        self.reasons.setVisible(bool(reasons))
        self.note.setText(scan.decision.note if scan.decision else "")
        self.note.clearFocus()
        for widget in self.accept, self.reject, self.note:
            widget.setEnabled(can_decide)
        self.previous.setEnabled(index > 0)
        self.next.setEnabled(index < self.list.count() - 1)

    def select_current(self) -> None:
        """Put the list's highlight back, after a click that could not be followed."""
        self.list.blockSignals(True)
        self.list.setCurrentRow(self._index)
        self.list.blockSignals(False)

    def _step(self, change: int) -> None:
        self.chosen.emit(self._index + change)

    def _accept(self) -> None:
        self.decided.emit("accepted", self.note.text())

    def _reject(self) -> None:
        if self.note.text().strip():
            self.decided.emit("rejected", self.note.text())
        else:
            self.note.setFocus()
