"""A Dask cluster on this machine that leaves the calling program as it was."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

import dask
from distributed import LocalCluster, Nanny

from napari_ihmrf.shared_context import SharedContext

_LOOPBACK = "127.0.0.1"
# Ctrl-C reaches every process, and the command closes its workers itself.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"

# Several workers start at once.
_starting_workers = SharedContext()


@contextmanager
def local_cluster(n_workers: int) -> Iterator[Any]:
    """Workers of one thread each, which only this process can reach."""
    lean = {
        "distributed.worker.profile.enabled": False,
        "distributed.scheduler.work-stealing": False,
    }
    # In a thread, which Ctrl-C does not interrupt: Dask cannot close a cluster that is half made.
    with dask.config.set(lean), ThreadPoolExecutor(1, initializer=_block_interrupts) as starter:
        starting = starter.submit(
            LocalCluster,
            n_workers=n_workers,
            threads_per_worker=1,
            worker_class=_TidyNanny,
            # A scan that is too large is refused with its reason. Dask would kill it without one.
            memory_limit=0,
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            # Other users of this machine can reach loopback too, and a scheduler runs any code.
            security=True,
            preload=[_IGNORE_INTERRUPTS],
            silence_logs=logging.CRITICAL,
        )
        try:
            wait([starting])
        except KeyboardInterrupt:
            starting.result().close()
            raise
        with starting.result() as cluster:
            yield cluster


class _TidyNanny(Nanny):
    """Changes this process only while it starts a worker, at first or after a death."""

    async def instantiate(self) -> Any:
        variables = [*self.pre_spawn_env, "__DASK_PARENT_PID"]
        with _starting_workers.using(_restoring_environment(variables), _main_not_imported()):
            return await super().instantiate()


def _block_interrupts() -> None:
    """The cluster's threads and workers inherit this, so Ctrl-C cannot break a worker's imports."""
    if sys.platform != "win32":
        # Starting the tracker unblocks the signal, so it has to be running already.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


@contextmanager
def _restoring_environment(variables: list[str]) -> Iterator[None]:
    """Dask sets these in this process for a worker to inherit, and never takes them back."""
    before = {name: os.environ.get(name) for name in variables}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _main_not_imported() -> Iterator[None]:
    """A spawned worker would import the caller's script, and start the study again.

    `multiprocessing` skips that import if the script's spec is named "__main__".
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
