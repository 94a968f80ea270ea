"""Paths as users type them and as messages show them, and the files under a folder."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path


def expand_user(path: str | os.PathLike[str]) -> Path:
    """As `Path.expanduser`, which however raises on a name such as "~backup" that is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def with_relative_paths(message: str, folders: Iterable[Path]) -> str:
    """The message with each path made relative to the deepest of these folders that holds it."""
    prefixes = sorted((f"{each}{os.sep}" for each in folders if each.name), key=len, reverse=True)
    return re.sub(rf"(?<![\w.])(?:{'|'.join(map(re.escape, prefixes))})", "", message)


def files_under(folder: Path) -> Iterator[Path]:
    """Every file below a folder, also through links, unless they lead back up.

    Before Python 3.13, `Path.rglob` cannot follow links to folders.
    """
    seen = set(folder.resolve().parents)
    for top, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(top).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(top, name) for name in sorted(names))
