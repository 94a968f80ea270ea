"""A list of scans in a CSV or TSV file, as a spreadsheet saves it or a person types it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from os.path import expanduser  # unlike Path's, it passes an unknown "~name" by
from pathlib import Path

from charset_normalizer import from_path

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import reading
from napari_ihmrf.io.names import series_label, without_extension
from napari_ihmrf.study.scan import Scan

_MOST_BYTES = 200_000_000
_SCAN = "scan|image|path|file|filename|t1|t1w|(scan|image|file)(path|file)"
_ROLES = {
    "mask": "(brain)?masks?(path|file)?",
    "subject": "(subject|participant|sub)(id)?|id",
    "session": "(session|ses)(id)?",
    "series": "series",
}
_BLANK = ("", "n/a", "na")


def find(path: Path, contrasts: Sequence[str], series: str | None) -> list[Scan]:
    """One scan for each row. `contrasts` name the columns that are its channels."""
    channels = [re.escape(_plain(contrast)) for contrast in contrasts] or [_SCAN]
    header, rows = _table(path, channels[0], contrasts[0] if contrasts else "scan")
    sources = [_column(path, header, pattern) for pattern in channels]
    if None in sources:
        raise InputError(f"{path} has no column {contrasts[sources.index(None)]!r}. Add it.")
    roles = {role: _column(path, header, pattern) for role, pattern in _ROLES.items()}
    if roles["mask"] is None and (like := [name for name in header if "mask" in name.lower()]):
        raise InputError(f"{path} has a column {like[0]!r}. If it holds the masks, name it 'mask'.")

    scans: dict[tuple[str, ...], Scan] = {}
    names = set()
    for line, row in rows:
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(
                f"Line {line} of {path} has more cells than the header. Put quotes round any path "
                "that holds the separator."
            )
        cells = [_cell(row, column) for column in (*sources, *roles.values())]
        # A row that is repeated whole is one scan.
        if any(cells) and tuple(cells) not in scans:
            *files, mask, subject, session, chosen = cells
            name = files[0] + (f" (series {chosen})" if chosen else "")
            name = f"{name} (line {line})".strip() if name in names or not name else name
            names.add(name)
            scans[tuple(cells)] = Scan(
                name,
                {
                    "sub": subject.removeprefix("sub-") or without_extension(files[0]) or name,
                    "ses": session.removeprefix("ses-"),
                    "desc": series_label(chosen),
                },
                tuple(path.parent / expanduser(file) for file in files),
                path.parent / expanduser(mask) if mask else None,
                chosen or series,
                problem="" if all(files) else f"Line {line} of the list gives no path.",
            )
    return list(scans.values())


def _table(path: Path, wanted: str, name: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The first row that names the column wanted, and the numbered rows below it."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(
            f"{path} is past the limit of {_MOST_BYTES // 10**6} MB for a list of scans."
        )
    with reading(path):
        text = str(from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
        tables = []
        for separator in "\t;,|":
            rows = _numbered_rows(text, separator)
            headers = (r for r in rows if any(re.fullmatch(wanted, _plain(c)) for c in r[1]))
            if header := next(headers, None):
                tables.append((separator, [header, *rows]))
    if not tables:
        raise InputError(
            f"{path} is not a CSV or TSV list with a column named {name!r}. Add a header row, or "
            "for a single scan use `ihmrf segment`."
        )
    separator, table = max(tables, key=lambda each: len(each[1][0][1]))
    for line, row in table:
        if any(_may_hold_rows(row, column, separator) for column in range(len(row))):
            raise InputError(
                f"A quote on line {line} of {path} is closed on a later line, so the rows between "
                "would be read as part of one cell. Remove the quote, or the line break."
            )
    return table[0][1], table[1:]


def _may_hold_rows(row: list[str], column: int, separator: str) -> bool:
    """A note may span lines. Between two stray quotes are also the next row's first cells."""
    return "\n" in row[column] and row[column].count(separator) >= max(column, len(row) > 1)


def _numbered_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the line on which it starts. A quote that is never closed is part of its cell."""
    lines = io.StringIO(text + "\n", newline=None).readlines()
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    start = 0
    while start < len(lines):
        reader = read((lines[index] for index in range(start, len(lines))), strict=True)
        try:
            row, n_lines = next(reader), reader.line_num
        except csv.Error:
            row, n_lines = next(read([lines[start]])), 1
            if row[-1].endswith("\n"):
                row = next(read([lines[start]], quoting=csv.QUOTE_NONE))
        yield start + 1, row
        start += n_lines


def _column(path: Path, header: list[str], pattern: str) -> int | None:
    found = [index for index, name in enumerate(header) if re.fullmatch(pattern, _plain(name))]
    if len(found) > 1:
        first, second = (header[index] for index in found[:2])
        raise InputError(f"{path} has both {first!r} and {second!r} columns. Rename one of them.")
    return found[0] if found else None


def _cell(row: list[str], column: int | None) -> str:
    text = row[column].strip() if column is not None and column < len(row) else ""
    # pandas writes whole numbers so in a column that has gaps.
    return "" if text.lower() in _BLANK else re.sub(r"^(\d+)\.0$", r"\1", text)


def _plain(name: str) -> str:
    return re.sub(r"[\s_\-#\ufeff]", "", name).casefold()
