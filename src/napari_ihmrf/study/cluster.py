"""Runs a function over many items on Dask: on a local cluster, or on one that exists."""

import itertools
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from napari_ihmrf.errors import InputError, NoWorkersWarning, warn
from napari_ihmrf.resources import free_memory, usable_cores
from napari_ihmrf.study.allocator import reuse_freed_memory

Item = TypeVar("Item")
Result = TypeVar("Result")

# Enough for a whole head at 1 mm.
_BYTES_PER_WORKER = 1_500_000_000
# The scheduler holds this many tasks, and this many more for each thread, however large the study.
_WINDOW, _PER_THREAD = 128, 4
_CONNECT_SECONDS = 10
# A scheduler is asked for its workers after this long without a result.
_QUIET_SECONDS = 10
_POLL_SECONDS = 0.01
# Starting workers takes about as long as reading this many scans.
_FEW_ITEMS = 8
_KILLED = "Its worker died each time, most likely for lack of memory. Use fewer workers."


class Failure(NamedTuple):
    """Takes the place of a result, for an item that failed."""

    cause: str


@dataclass(frozen=True)
class Cluster:
    """Where to run. Nothing is started, or connected to, until there is work."""

    workers: int | None = None
    scheduler: Any = None
    """An address, or a Dask cluster or client."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise InputError("Give workers for a local cluster, or a scheduler, but not both.")
        if self.workers is not None and self.workers not in range(1, 1025):
            raise InputError(
                f"workers must be a whole number from 1 to 1024, not {self.workers!r}."
            )

    def threads_for_each(self, n_items: int) -> int:
        """The threads that one item may use without taking another's core."""
        return 1 if self.scheduler else max(usable_cores() // self._local_workers(n_items), 1)

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Generator[tuple[Item, Result | Failure], None, None]:
        """Each item with its result, as they finish."""
        if not items:
            return
        with self._client(len(items)) as client:
            suspects = []
            for item, result in _completed(client, function, items, alone=False):
                if isinstance(result, Failure) and result.cause == _KILLED:
                    suspects.append(item)
                else:
                    yield item, result
            # Dask fails every task that a dead worker held, so each is tried again on its own.
            yield from _completed(client, function, suspects, alone=True)

    def map_if_many(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[tuple[Item, Result | Failure]]:
        """As `map`, but a few items are done in this process."""
        if len(items) > _FEW_ITEMS:
            return list(self.map(function, items))
        return [(item, function(item)) for item in items]

    def _local_workers(self, n_items: int) -> int:
        return max(
            min(self.workers or min(usable_cores(), free_memory() // _BYTES_PER_WORKER), n_items), 1
        )

    @contextmanager
    def _client(self, n_items: int) -> Iterator[Any]:
        from distributed import Client

        from napari_ihmrf.study.local_cluster import local_cluster

        with ExitStack() as stack:
            target = self.scheduler or stack.enter_context(
                local_cluster(self._local_workers(n_items))
            )
            if not isinstance(target, Client):
                try:
                    target = Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
                except (OSError, ValueError) as error:
                    raise InputError(
                        f"The Dask scheduler at {self.scheduler} cannot be reached ({error}). "
                        "Check its address, and that it is running."
                    ) from error
                stack.callback(target.close)
            yield target


def _completed(
    client: Any, function: Callable[[Item], Result], items: Sequence[Item], *, alone: bool
) -> Iterator[tuple[Item, Result | Failure]]:
    from distributed import KilledWorker, as_completed

    waiting = iter(items)
    running: dict[Any, Item] = {}
    finished = as_completed(loop=client.loop, with_results=True, raise_errors=False)

    def top_up() -> int:
        """Return how many may be running. A cluster can grow."""
        window = 1 if alone else _WINDOW + _PER_THREAD * sum(client.nthreads().values())
        for item in itertools.islice(waiting, max(window - len(running), 0)):
            future = client.submit(_on_worker, function, item, pure=False)
            running[future] = item
            finished.add(future)
        return window

    try:
        window = top_up()
        while running:
            _wait(client, finished.has_ready)
            future, result = next(finished)
            if future.cancelled():
                raise InputError(
                    "The Dask scheduler was lost. What has finished is saved: run again to go on."
                )
            if future.status == "error":
                error = result[1]
                killed = isinstance(error, KilledWorker)
                result = Failure(_KILLED if killed else f"{type(error).__name__}: {error}")
            yield running.pop(future), result
            future.release()
            if len(running) in (0, window // 2):
                window = top_up()
    finally:
        for future in running:
            future.release()


def _on_worker(function: Callable[[Item], Result], item: Item) -> Result:
    reuse_freed_memory()
    return function(item)


def _wait(client: Any, has_result: Callable[[], bool]) -> None:
    """Wait for the next result. Workers may be queued, so having none is no error."""
    next_look, has_warned = time.monotonic() + _QUIET_SECONDS, False
    while not has_result():
        time.sleep(_POLL_SECONDS)
        if not has_warned and time.monotonic() > next_look and client.status == "running":
            next_look = time.monotonic() + _QUIET_SECONDS
            if has_warned := not client.nthreads():
                warn(
                    f"The Dask scheduler at {client.scheduler.address} has no workers. The study "
                    "waits until one joins. Start some, or stop it: what has finished is saved.",
                    NoWorkersWarning,
                )
