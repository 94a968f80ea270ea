"""Replaces a set of files together, even if the process is killed or another writes beside it."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock

from napari_ihmrf.errors import InputError

Files = Mapping[str, Callable[[], bytes]]
"""The name of each file, and what makes its contents."""

_LOCK, _STAGING_PREFIX, _JOURNAL = ".ihmrf.lock", ".ihmrf-", "journal.json"
_held: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())


@contextmanager
def locked(folder: Path, *, keep_lock_file: bool = False) -> Iterator[None]:
    """Make a folder, wait until no other process writes in it, and finish or undo a killed write.

    The lock can be nested, and the system releases it if the process dies. Pass `keep_lock_file`
    where many machines compete: on NFS, a waiter may not notice that the file has been deleted.
    """
    with _reporting_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if folder.resolve() in _held.get():
            yield
            return
        with FileLock(folder / _LOCK):
            token = _held.set(_held.get() | {folder.resolve()})
            try:
                for staging in _staging_folders(folder):
                    _settle(staging)
                yield
            finally:
                _held.reset(token)
                if not keep_lock_file:
                    # Windows cannot delete an open file. There, filelock does so on release.
                    with suppress(OSError):
                        (folder / _LOCK).unlink()


def has_unfinished_write(folder: Path) -> bool:
    """Whether a write is under way in the folder, or was killed."""
    return any(folder.glob(".ihmrf[-.]*"))


def check_destination(
    folder: Path, names: Iterable[str], inputs: Iterable[str], *, overwrite: bool
) -> None:
    """Make the folder, and refuse it if these files cannot or must not be written there."""
    sources = _existing(inputs)
    with locked(folder):
        for path in filter(Path.exists, (folder / name for name in names)):
            if any(map(path.samefile, sources)):
                raise InputError(
                    f"{path} is an input, and is never overwritten. Choose another folder."
                )
            if not overwrite:
                raise InputError(
                    f"{path} already exists. Choose another folder, or replace it with "
                    "overwrite=True (--overwrite)."
                )


def write_files(
    folder: Path,
    files: Files,
    inputs: Iterable[str],
    *,
    overwrite: bool,
    remove: Iterable[str] = (),
) -> list[Path]:
    """Write some files and remove others, all or none. No input is replaced or removed.

    The files are staged in a hidden folder. Moving the first into place commits the write: after
    a kill, the next writer finishes it if that move was made, and otherwise discards it.
    """
    if not files:
        return []
    inputs = list(inputs)
    with locked(folder):
        check_destination(folder, files, inputs, overwrite=overwrite)
        sources = _existing(inputs)
        outdated = [
            path.name
            for path in _existing(folder / name for name in remove if name not in files)
            if not any(map(path.samefile, sources))
        ]
        staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=folder))
        try:
            for number, contents in enumerate(files.values()):
                _write_durably(_staged(staging, number), contents())
            journal = {"write": list(files), "remove": outdated}
            _write_durably(staging / _JOURNAL, json.dumps(journal).encode())
            _staged(staging, 0).replace(folder / next(iter(files)))
        finally:
            _settle(staging)
    return [folder / name for name in files]


def _settle(staging: Path) -> None:
    """Finish a write that was committed, and discard any other."""
    folder, journal = staging.parent, staging / _JOURNAL
    if journal.exists() and not _staged(staging, 0).exists():
        steps = json.loads(journal.read_bytes())
        for name in steps["remove"]:
            (folder / Path(name).name).unlink(missing_ok=True)
        for number, name in enumerate(steps["write"]):
            if _staged(staging, number).exists():
                _staged(staging, number).replace(folder / Path(name).name)
    # The journal goes first: without the first staged file, it would look committed.
    journal.unlink(missing_ok=True)
    shutil.rmtree(staging, ignore_errors=True)


def _staging_folders(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, folder.glob(f"{_STAGING_PREFIX}*")))


def _staged(staging: Path, number: int) -> Path:
    return staging / f"{number}.part"


def _write_durably(path: Path, contents: bytes) -> None:
    with path.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def _existing(paths: Iterable[str | Path]) -> list[Path]:
    # Unlike Path.exists, this does not raise on a name that is too long.
    return [Path(path) for path in paths if os.path.exists(path)]  # noqa: PTH110


@contextmanager
def _reporting_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror or error}. Choose another folder."
        ) from error
