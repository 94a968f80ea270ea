"""Takes the viewer through a study's scans, and saves what the reviewer decides and corrects."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari import Viewer
from napari.layers import Layer
from qtpy.QtCore import QObject, QTimer, Signal

from napari_ihmrf.errors import InputError, collecting_warnings
from napari_ihmrf.plugin.jobs import Jobs, in_words
from napari_ihmrf.plugin.placement import DERIVED, KEY
from napari_ihmrf.plugin.reopening import Opened
from napari_ihmrf.plugin.results import Results
from napari_ihmrf.plugin.review_panel import ReviewPanel
from napari_ihmrf.plugin.shown import Shown
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.study.decisions import Verdict
from napari_ihmrf.study.review import Listed, Review

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

_POLL_MS = 50
# Time for the next scan to be drawn, before napari spends as long again on removing the last.
_REMOVAL_DELAY_MS = 100


@dataclass
class _OnScreen:
    """The scan under review."""

    layers: list[Layer]
    shown: Shown
    saved: "Segmentation"
    """What its files hold."""
    names: list[str]
    checksum: str


class Reviewing(QObject):
    """One review. Decisions and corrections are written before the viewer moves on."""

    ended = Signal()

    def __init__(
        self,
        study: Review,
        scans: list[Listed],
        viewer: Viewer,
        results: Results,
        jobs: Jobs,
        ask_for_scan: Callable[[SavedResult], Path | None],
    ) -> None:
        super().__init__(jobs)
        self._study, self.scans, self._ask_for_scan = study, scans, ask_for_scan
        self._viewer, self._results, self._jobs = viewer, results, jobs
        self.index = 0
        self._on_screen: _OnScreen | None = None
        self._near: list[Path] = []
        """Where the user has found scans that had moved, since the others will be near them."""
        self._asks = True
        self._reader, self._writer = (ThreadPoolExecutor(1, "ihmrf") for _ in range(2))
        self._read_ahead: dict[int, Future[Opened]] = {}
        self._tables: Future[list[Listed]] | None = None
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll_tables)
        self._closing: list[Layer] = []
        self._removal = QTimer(self)
        self._removal.timeout.connect(self._remove_closing)
        self.panel = ReviewPanel()
        self.panel.list_scans(scans)
        self.panel.chosen.connect(self.go_to)
        self.panel.decided.connect(self.decide)
        self.panel.closed.connect(self.end)
        viewer.layers.events.removing.connect(self._on_removing)

    @property
    def busy(self) -> bool:
        """Whether scans are being read ahead or removed, or the table is being written."""
        is_reading = not all(each.done() for each in self._read_ahead.values())
        return is_reading or bool(self._tables or self._closing)

    def begin(self, stem: str | None) -> None:
        """With this scan, or else with the first that can be opened and is still to be decided."""
        wanted = [
            index
            for index, scan in enumerate(self.scans)
            if (
                scan.stem == stem
                if stem
                else scan.status == "flagged" or (scan.status == "ok" and not scan.decision)
            )
        ]
        self.go_to(min(wanted, default=0))

    def go_to(self, index: int) -> None:
        """Save any strokes, and show another scan."""
        if not self.save_strokes():
            self.panel.select_current()
            return
        self.index, scan = index, self.scans[index]
        self.panel.describe(index, scan, can_decide=False)
        self._jobs.said.emit("", False)
        if scan.status == "failed":
            self._jobs.cancel()
            self._clear()
            return
        is_read = index in self._read_ahead
        self._show_when_read(self._read_ahead.pop(index) if is_read else self._read(index))

    def decide(self, verdict: Verdict, note: str) -> None:
        """On the result that is on screen, which is saved first if it has changed."""
        screen, scan, current = self._on_screen, self.scans[self.index], self._results.current
        assert screen
        if current and current.image is screen.shown.image:
            screen.shown = current
        if not self.save_strokes():
            return
        if verdict == "accepted" and scan.saved.sidecar.get("Edited"):
            verdict = "corrected"
        try:
            decision = self._study.decide(scan, verdict, note, screen.checksum)
        except InputError as error:
            self._jobs.said.emit(str(error), True)
            return
        status = "rejected" if verdict == "rejected" else "ok"
        self.scans[self.index] = scan._replace(decision=decision, status=status)
        self.panel.list_scans(self.scans)
        self._write_tables()
        if self.index + 1 < len(self.scans):
            self.go_to(self.index + 1)
        else:
            self.panel.note.clearFocus()
            self._jobs.said.emit(f"The last scan in the list was {verdict}.", False)

    def save_strokes(self) -> bool:
        """Write the labels on screen if they have changed, and say whether it is safe to leave."""
        if not (screen := self._on_screen):
            return True
        current = self._results.current
        if current and current.image is screen.shown.image and current.is_touched:
            screen.shown = current
        shown = screen.shown
        is_same = np.array_equal(shown.labels(), screen.saved.labels)
        try:
            result = shown.result if is_same and not shown.is_touched else shown.with_edits()()
            if is_same and result.names == screen.names:
                return True
            scan = next(each for each in self.scans if each.stem == result.subject.stem)
            screen.checksum = self._study.save_correction(scan, result, screen.checksum)
        except InputError as error:
            self._jobs.said.emit(str(error), True)
            return False
        screen.saved, screen.names = result, list(result.names)
        self._write_tables()
        return True

    def end(self) -> None:
        """Save, and take the scan away. A table that is being written is finished."""
        if self.save_strokes():
            self._jobs.cancel()
            self._clear()
            self._remove_closing()
            self._viewer.layers.events.removing.disconnect(self._on_removing)
            self._reader.shutdown(wait=False, cancel_futures=True)
            self._read_ahead.clear()
            self._writer.shutdown(wait=False)
            self.ended.emit()

    def _read(self, index: int, source: Path | None = None) -> Future[Opened]:
        path = self.scans[index].labels_path
        return self._reader.submit(_read_quietly, path, source, tuple(self._near))

    def _show_when_read(self, future: Future[Opened]) -> None:
        if future.done() and not future.exception():
            self._jobs.cancel()
            self._show(future.result())
        else:
            # Until it comes, the last scan must not be seen under this one's name.
            self._clear()
            self._jobs.start(lambda _: future.result(), self._show, independent=True)

    def _show(self, opened: Opened) -> None:
        if not opened.result.has_scan and self._asks:
            if source := self._ask_for_scan(opened.result.saved):
                self._near.insert(0, source)
                self._read_ahead.clear()
                self._show_when_read(self._read(self.index, source))
                return
            self._asks = False
        self._clear()
        layers = self._results.add_reopened(opened, share_scan=False)
        assert self._results.current
        result = opened.result
        self._on_screen = _OnScreen(
            layers, self._results.current, result, list(result.names), result.saved.checksum
        )
        self._viewer.reset_view()
        self.panel.describe(self.index, self.scans[self.index], result.problems, can_decide=True)
        if not result.has_scan:
            self._jobs.said.emit(f"The scan is no longer at {result.saved.sources[0]}.", True)
        self._removal.start(_REMOVAL_DELAY_MS)
        self._read_neighbours()

    def _read_neighbours(self) -> None:
        """Only these are kept, so memory does not grow with the study."""
        beside = (i for i in (self.index + 1, self.index - 1) if i in range(len(self.scans)))
        wanted = [index for index in beside if self.scans[index].status != "failed"]
        earlier = self._read_ahead
        for index in set(earlier) - set(wanted):
            earlier[index].cancel()
        self._read_ahead = {index: earlier.get(index) or self._read(index) for index in wanted}

    def _clear(self) -> None:
        """Hide the scan's layers, with any maps that were added of it, and remove them soon."""
        screen, self._on_screen = self._on_screen, None
        self._closing += [
            layer
            for layer in self._viewer.layers
            if screen
            and (
                layer in screen.layers
                or (DERIVED in layer.metadata and layer.metadata[KEY] is screen.shown.placement)
            )
        ]
        for number, layer in enumerate(self._closing):
            # The next scan may have the same name, which napari would then number.
            layer.name, layer.visible = f"closing {number}", False
        self._removal.start(_REMOVAL_DELAY_MS)

    def _remove_closing(self) -> None:
        # An empty viewer would forget its plane, so they wait for a scan that is being read.
        if self._jobs.busy and not self._on_screen:
            return
        self._removal.stop()
        while self._closing:
            if (layer := self._closing.pop()) in self._viewer.layers:
                self._viewer.layers.remove(layer)

    def _on_removing(self, event: Any) -> None:
        """Closing the viewer removes its layers, and must not lose their strokes."""
        screen = self._on_screen
        if screen and self._viewer.layers[event.index] is screen.shown.layer:
            self.save_strokes()
            self.panel.describe(self.index, self.scans[self.index], can_decide=False)

    def _write_tables(self) -> None:
        """A large study's take seconds, so a write that has not begun gives way to this one."""
        if self._tables:
            self._tables.cancel()
        self._tables = self._writer.submit(self._study.write_tables)
        self._timer.start(_POLL_MS)

    def _poll_tables(self) -> None:
        if not (self._tables and self._tables.done()):
            return
        written, self._tables = self._tables, None
        self._timer.stop()
        if error := written.exception():
            self._jobs.said.emit(f"The table is not up to date. {in_words(error)}", True)
            return
        # The list keeps its order, so that the next scan stays the next.
        now = {scan.stem: scan for scan in written.result()}
        self.scans = [now.get(scan.stem, scan) for scan in self.scans]
        self.panel.list_scans(self.scans)


def _read_quietly(path: Path, source: Path | None, near: tuple[Path, ...]) -> Opened:
    """The study has recorded any warnings about its inputs."""
    with collecting_warnings([]):
        return Opened.read(path, source, near)
