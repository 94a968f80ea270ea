"""A change to the whole process that several threads may need at once."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class SharedContext:
    """The first user to arrive makes the change, and the last to leave undoes it."""

    def __init__(self) -> None:
        self._lock, self._entered, self._n_users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def using(self, *changes: AbstractContextManager[object]) -> Iterator[None]:
        """`changes` must do nothing until they are entered, which only the first user's are."""
        with self._lock:
            for change in () if self._n_users else changes:
                self._entered.enter_context(change)
            self._n_users += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_users -= 1
                if not self._n_users:
                    self._entered.close()
