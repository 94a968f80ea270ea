"""How a segmentation reports its progress, and how it is cancelled.

Within `reporting_to`, any code may call `report` when it begins a step, and `checkpoint` inside a
long loop. Outside it both do nothing, so readers and models need no callback among their arguments.
A library's long call, which cannot have checkpoints, is wrapped in `interruptible`.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from napari_ihmrf.errors import Cancelled, InputError

if TYPE_CHECKING:
    from napari_ihmrf.arrays import LabelArray

Result = TypeVar("Result")

COMPILING = "Compiling, which only the first run does"
# A checkpoint calls the callback again once this long has passed since its last call.
_CHECKPOINT_SECONDS = 0.05


@dataclass(frozen=True)
class Progress:
    """The state of a running segmentation, as the `progress` callback receives it.

    Attributes
    ----------
    stage : str
        What is being done, in words.
    fraction : float
        An estimate of the work done, from 0 to 1. It never falls.
    n_segments : int or None
        The number of segments so far, once there is one.
    labels : callable or None
        Returns the labels so far, as a uint8 array on the image's grid, on the calls that have new
        ones. Call it before the callback returns.
    """

    stage: str
    fraction: float
    n_segments: int | None = None
    labels: Callable[[], "LabelArray"] | None = None


ProgressCallback = Callable[[Progress], object]
"""Called on the thread that started the fit. Returning `False` cancels it."""


class Reporter:
    """Passes progress to one callback, and raises `Cancelled` on every thread once it says so."""

    def __init__(self, callback: ProgressCallback) -> None:
        self._callback, self._thread = callback, threading.get_ident()
        self._last = Progress("Starting", 0.0)
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
        self._is_cancelled = False

    def report(
        self,
        stage: str,
        goal: float,
        n_segments: int | None,
        labels: Callable[[], "LabelArray"] | None,
    ) -> None:
        """See the function `report`."""
        if threading.get_ident() == self._thread:
            fraction = self._last.fraction + max(goal - self._last.fraction, 0) / 4
            self._call(Progress(stage, fraction, n_segments, labels))
        self.checkpoint()

    def checkpoint(self) -> None:
        """See the function `checkpoint`."""
        if threading.get_ident() == self._thread and time.monotonic() >= self._next_checkpoint:
            self._call(self._last)
        if self._is_cancelled:
            raise Cancelled("The segmentation was cancelled.")

    def _call(self, progress: Progress) -> None:
        # The labels may be half updated at a checkpoint, so they are offered only once.
        self._last = replace(progress, labels=None)
        # The callback may itself pass a checkpoint, as it makes the labels.
        self._next_checkpoint = math.inf
        try:
            if not self._is_cancelled and self._callback(progress) is False:
                self._is_cancelled = True
        except BaseException:
            # The other threads must stop too.
            self._is_cancelled = True
            raise
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS


_reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)


@contextmanager
def reporting_to(callback: ProgressCallback | None) -> Iterator[None]:
    """Send the block's progress to a callback, if there is one."""
    if callback is not None and not callable(callback):
        raise InputError(
            f"progress must be a function that takes a Progress, or None, not {callback!r}."
        )
    token = _reporter.set(None if callback is None else Reporter(callback))
    try:
        yield
    finally:
        _reporter.reset(token)


def is_reporting() -> bool:
    """Whether a callback is listening."""
    return _reporter.get() is not None


def report(
    stage: str,
    goal: float,
    n_segments: int | None = None,
    labels: Callable[[], "LabelArray"] | None = None,
) -> None:
    """Report one of an unknown number of steps towards the fraction `goal` of the whole work."""
    if reporter := _reporter.get():
        reporter.report(stage, goal, n_segments, labels)


def checkpoint() -> None:
    """Give the user the chance to cancel. It is cheap enough for every turn of a Python loop."""
    if reporter := _reporter.get():
        reporter.checkpoint()


def wait_for(future: Future[Result]) -> Result:
    """Another thread's result, with checkpoints during the wait."""
    while wait([future], _CHECKPOINT_SECONDS).not_done:
        checkpoint()
    return future.result()


def interruptible(function: Callable[[], Result]) -> Result:
    """Call a function on another thread, so that the user can cancel while it runs.

    After a cancel it runs on to its next checkpoint or its end, so it must change nothing outside.
    """
    if not is_reporting():
        return function()
    thread = ThreadPoolExecutor(1)
    future = thread.submit(copy_context().run, function)
    thread.shutdown(wait=False)
    return wait_for(future)
