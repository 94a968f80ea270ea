"""The threads of one fit."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from numba.core import event

from napari_ihmrf.blas import single_threaded_blas
from napari_ihmrf.errors import Cancelled
from napari_ihmrf.progress import COMPILING, checkpoint, is_reporting, report, wait_for
from napari_ihmrf.resources import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Executor:
    """Shares a model's work among threads, and lets the user cancel between the items."""

    pool: ThreadPoolExecutor | None = None
    n_helpers: int = 0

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
                checkpoint()
                results[index] = function(item)

        n_helpers = min(self.n_helpers, len(waiting) - 1)
        # The context carries the progress reporter, through which a helper learns of a cancel.
        helpers = (
            [self.pool.submit(copy_context().run, work) for _ in range(n_helpers)]
            if self.pool
            else []
        )
        try:
            work()
        finally:
            waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                wait_for(helper)
        return results

    def run(self, *jobs: Callable[[], Any]) -> list[Any]:
        """Call functions that do not depend on each other, and return their results."""
        return self.map(lambda job: job(), jobs)


SERIAL = Executor()
"""For work that has one thread."""


@contextmanager
def start_executor(threads: int | None) -> Iterator[Executor]:
    """An executor whose threads end with the block."""
    threads = threads or usable_cores()
    pool, is_cancelled = ThreadPoolExecutor(max(threads - 1, 1)), False
    try:
        with single_threaded_blas(), event.install_listener("numba:compile", _CompilationNotice()):
            yield Executor(pool, threads - 1)
    except Cancelled:
        is_cancelled = True
        raise
    finally:
        # After a cancel each helper stops at its next checkpoint, which the user need not wait for.
        pool.shutdown(wait=not is_cancelled)


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Reports each kernel that the caller's thread finds missing from numba's cache."""

    def __init__(self) -> None:
        self._thread, self._depth = threading.get_ident(), 0
        self._has_spoken = False

    def on_start(self, _: event.Event) -> None:
        if threading.get_ident() == self._thread:
            self._depth += 1
            # Cancelling is safe only before the compiler has begun.
            if self._depth == 1:
                report(COMPILING, 0)
                if not (is_reporting() or self._has_spoken):
                    _log.warning("napari-ihmrf: %s.", COMPILING)
                self._has_spoken = True

    def on_end(self, _: event.Event) -> None:
        self._depth -= threading.get_ident() == self._thread
