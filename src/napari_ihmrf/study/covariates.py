"""What the input says of a scan besides its files, such as age and group, for the statistics."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

FILE = ".covariates.json"
"""Keeps them for the rows of scans that a later run, of another list, does not find."""


class Covariates(NamedTuple):
    """From a scan's rows in a list, or in the tables of a BIDS data set."""

    texts: Mapping[str, str]
    """By the input's name for the column, as they were typed."""
    date: float | None = None
    """In years."""
    age: float | None = None
    """In years, at this scan."""


def column_names(covariates: Iterable[Covariates], ours: Collection[str]) -> dict[str, str]:
    """The table's name for each of the input's columns, which gains "input_" if it is one of ours.

    Some statistics programs ignore case, so no two names differ in that alone.
    """
    theirs = dict.fromkeys(name for each in covariates for name in each.texts)
    taken, reserved = {name.casefold() for name in ours}, {name.casefold() for name in theirs}
    names = {}
    for name in theirs:
        column = name
        while column.casefold() in taken or (column != name and column.casefold() in reserved):
            column = f"input_{column}"
        taken.add(column.casefold())
        names[name] = column
    return names


def load_covariates(output: Path) -> dict[str, Covariates]:
    """Those that earlier runs kept, by stem."""
    try:
        stored = json.loads((output / FILE).read_bytes())
        return {stem: Covariates(dict(texts), *times) for stem, (texts, *times) in stored.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
