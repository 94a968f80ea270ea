"""The files under a folder. Before Python 3.13, `Path.rglob` cannot follow links to folders."""

import os
from collections.abc import Iterator
from pathlib import Path


def files_under(folder: Path) -> Iterator[Path]:
    """Every file below a folder, also through links, unless they lead back up."""
    seen = set(folder.resolve().parents)
    for top, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(top).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(top, name) for name in sorted(names))
