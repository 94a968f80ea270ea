"""What the package raises and warns of."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class InputError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class Cancelled(Exception):  # noqa: N818
    """The progress callback stopped the fit."""


class ConvergenceWarning(UserWarning):
    """The fit met a limit, of sweeps or of segments, before it had settled."""


class InputWarning(UserWarning):
    """An input was read, but something about its files or its header should be checked."""


class ResampledWarning(UserWarning):
    """A mask or channel was interpolated onto the first channel's grid."""


class WholeHeadWarning(UserWarning):
    """Never raised, since a whole head now gives its brain. Programs for 0.2.0 may filter it."""


class NoWorkersWarning(UserWarning):
    """A study is waiting on a Dask scheduler that has no workers."""


class ReplacedEditsWarning(UserWarning):
    """Overwriting has replaced edited labels, of which a copy was kept."""


def warn(message: str, category: type[UserWarning]) -> None:
    """Issue a warning, unless this thread is collecting them."""
    if (collected := _collected.get()) is None:
        warnings.warn(message, category, stacklevel=3)
    else:
        collected.append(message)


@contextmanager
def collecting_warnings(messages: list[str]) -> Iterator[None]:
    """Append this thread's warnings to a list. `warnings.catch_warnings` is not thread-safe."""
    token = _collected.set(messages)
    try:
        yield
    finally:
        _collected.reset(token)
