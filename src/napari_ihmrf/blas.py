"""Keeps BLAS on one thread.

Our matrices are small, so its own threads would only spin on the cores that the kernels need, and
could make a sum depend on the machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from napari_ihmrf.shared_context import SharedContext

_limit = SharedContext()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """For a block, or as a decorator."""
    with _limit.using(_one_thread()):
        yield


@contextmanager
def _one_thread() -> Iterator[None]:
    # `limit` takes effect as soon as it is called.
    with _controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
