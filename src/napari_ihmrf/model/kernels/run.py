"""The threads and the progress reports of one fit."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from numba.core import event

from napari_ihmrf.arrays import LabelArray
from napari_ihmrf.blas import single_threaded_blas
from napari_ihmrf.errors import Cancelled
from napari_ihmrf.progress import COMPILING, Progress, ProgressCallback
from napari_ihmrf.resources import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_log = logging.getLogger(__name__)


@dataclass
class Run:
    """Lends a model the threads to work on, and passes its progress to the user."""

    pool: ThreadPoolExecutor | None = None
    n_helpers: int = 0
    callback: ProgressCallback | None = None
    fraction: float = 0.0

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply a function to each item, on the caller's thread and any that are free.

        The caller never waits for a thread to become free, so the function may itself call `map`.
        """
        waiting = deque(enumerate(items))
        results: list[Any] = [None] * len(waiting)

        def work() -> None:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(item)

        n_helpers = min(self.n_helpers, len(waiting) - 1)
        helpers = [self.pool.submit(work) for _ in range(n_helpers)] if self.pool else []
        try:
            work()
        finally:
            waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results

    def report(
        self,
        stage: str,
        goal: float,
        n_segments: int | None = None,
        labels: Callable[[], LabelArray] | None = None,
    ) -> None:
        """Report one of an unknown number of steps towards the fraction `goal`."""
        self.fraction += max(goal - self.fraction, 0) / 4
        if (
            self.callback
            and self.callback(Progress(stage, self.fraction, n_segments, labels)) is False
        ):
            raise Cancelled("The segmentation was cancelled.")


SERIAL = Run()
"""For work that has one thread, and reports to no one."""


@contextmanager
def start_run(threads: int | None, callback: ProgressCallback | None) -> Iterator[Run]:
    """A run whose threads end with the block."""
    threads = threads or usable_cores()
    with ThreadPoolExecutor(max(threads - 1, 1)) as pool, single_threaded_blas():
        run = Run(pool, threads - 1, callback)
        with event.install_listener("numba:compile", _CompilationNotice(run)):
            yield run


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Reports each kernel that the run's own thread finds missing from numba's cache."""

    def __init__(self, run: Run) -> None:
        self._run, self._thread, self._depth = run, threading.get_ident(), 0
        self._has_spoken = False

    def on_start(self, _: event.Event) -> None:
        if threading.get_ident() == self._thread:
            self._depth += 1
            # Cancelling is safe only before the compiler has begun.
            if self._depth == 1:
                self._run.report(COMPILING, 0)
                if not (self._run.callback or self._has_spoken):
                    _log.warning("napari-ihmrf: %s.", COMPILING)
                self._has_spoken = True

    def on_end(self, _: event.Event) -> None:
        self._depth -= threading.get_ident() == self._thread
