"""Work done off the GUI thread."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_ihmrf.arrays import LabelArray
from napari_ihmrf.errors import InputError, collecting_warnings
from napari_ihmrf.progress import Progress, ProgressCallback

_POLL_MS = 10
# Drawing takes time from the fit, so a run that ends sooner than this goes straight to its result.
_SECONDS_BETWEEN_PREVIEWS = 0.6
_SECONDS_BETWEEN_REPORTS = 0.25


@dataclass
class _Job:
    """What the two threads share."""

    done: Callable[[Any], None]
    cancelled: threading.Event = field(default_factory=threading.Event)
    progress: Progress | None = None
    preview: LabelArray | None = None
    previewed_at: float = field(default_factory=time.monotonic)
    shown_at: float = field(default_factory=time.monotonic)
    warnings: list[str] = field(default_factory=list)

    def report(self, progress: Progress) -> bool:
        due = time.monotonic() > self.previewed_at + _SECONDS_BETWEEN_PREVIEWS
        if progress.labels and due and progress.fraction < 1:
            self.preview, self.previewed_at = progress.labels(), time.monotonic()
        self.progress = Progress(progress.stage, progress.fraction, progress.n_segments)
        return not self.cancelled.is_set()

    def run(self, work: Callable[[ProgressCallback], Any]) -> Any:
        with collecting_warnings(self.warnings):
            return work(self.report)


class Jobs(QObject):
    """Runs one job at a time.

    The GUI thread polls, so a job never touches Qt, and can safely outlive a closed dock.
    """

    progressed = Signal(object)
    previewed = Signal(object)
    said = Signal(str, bool)
    """Words for the user, and whether they report a failure."""
    cancelled = Signal()
    """The user, or a later job, has ended one. `ended` follows."""
    ended = Signal(bool)
    """Whether the job succeeded."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._queue = ThreadPoolExecutor(1, "ihmrf")
        self._current: tuple[_Job, Future[Any]] | None = None
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll)

    @property
    def busy(self) -> bool:
        """Whether a job has yet to end."""
        return self._current is not None

    def start(
        self,
        work: Callable[[ProgressCallback], Any],
        done: Callable[[Any], None],
        *,
        independent: bool = False,
    ) -> None:
        """Call `work` in the background, then `done` with its result on the GUI thread.

        Jobs that use a result or write files wait for each other, even for one that was cancelled.
        An `independent` job, such as reading a scan, has its own thread: it waits for no other, and
        holds up none if it is cancelled during a step that cannot be interrupted.
        """
        self.cancel()
        job = _Job(done)
        executor = ThreadPoolExecutor(1, "ihmrf") if independent else self._queue
        self._current = job, executor.submit(job.run, work)
        if independent:
            executor.shutdown(wait=False)
        self._timer.start(_POLL_MS)

    def cancel(self) -> None:
        """End the job at once for the user. Its thread stops at its next report."""
        if self._current:
            job, future = self._current
            job.cancelled.set()
            future.cancel()
            self.cancelled.emit()
            self._end(succeeded=False)

    def _end(self, *, succeeded: bool) -> None:
        self._current = None
        self._timer.stop()
        self.ended.emit(succeeded)

    def _poll(self) -> None:
        if not self._current:
            return
        job, future = self._current
        if not future.done():
            preview, job.preview = job.preview, None
            is_due = (
                preview is not None or time.monotonic() > job.shown_at + _SECONDS_BETWEEN_REPORTS
            )
            if job.progress and is_due:
                job.shown_at = time.monotonic()
                self.progressed.emit(job.progress)
            if preview is not None:
                self.previewed.emit(preview)
        elif error := future.exception():
            self._end(succeeded=False)
            self.said.emit(in_words(error), True)
        else:
            self._end(succeeded=True)
            job.done(future.result())
            if job.warnings:
                self.said.emit(" ".join(job.warnings), False)


def in_words(error: BaseException) -> str:
    """An error for the dock. One that is not the user's to put right is also logged in full."""
    if isinstance(error, InputError):
        return str(error)
    logging.getLogger(__name__).error("Unexpected failure", exc_info=error)
    return (
        f"Something went wrong, and napari's log has the details. {type(error).__name__}: {error}"
    )
