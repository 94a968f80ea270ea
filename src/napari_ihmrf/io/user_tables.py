"""A table in a CSV or TSV file, as a spreadsheet saves it or a person types it."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_path

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import reading

SUBJECT, SESSION = "(subject|participant|sub)(id)?|id", "(session|ses)(id)?"
"""Patterns for the `plain_name` names of those columns."""

_MOST_BYTES = 200_000_000
_BLANK = ("", "n/a", "na")


class Table(NamedTuple):
    """A header, and the rows below it."""

    path: Path
    header: list[str]
    rows: list[tuple[int, list[str]]]
    """Each with the line on which it starts."""

    def column(self, pattern: str) -> int | None:
        """The one whose `plain_name` name matches."""
        found = [i for i, name in enumerate(self.header) if re.fullmatch(pattern, plain_name(name))]
        if len(found) > 1:
            first, second = (self.header[index] for index in found[:2])
            raise InputError(
                f"{self.path} has both {first!r} and {second!r} columns. Rename one of them."
            )
        return found[0] if found else None

    def other_columns(self, used: Collection[int | None]) -> dict[str, int]:
        """By name. A name that is repeated gets a number, and a column with none is left out."""
        columns: dict[str, int] = {}
        for index, text in enumerate(self.header):
            name = " ".join(text.replace("\ufeff", "").split())
            if name and index not in used:
                columns[f"{name}_{index + 1}" if name in columns else name] = index
        return columns


def texts_of(rows: Sequence[list[str]], columns: dict[str, int]) -> dict[str, str]:
    """The cells of the rows that describe one scan, as typed. Where they differ, all are given."""
    texts = {}
    for name, index in columns.items():
        cells = dict.fromkeys(row[index].strip() for row in rows if index < len(row))
        texts[name] = "; ".join(cell for cell in cells if cell not in ("", "n/a"))
    return texts


def key_cell(row: list[str], column: int | None) -> str:
    """A cell that names something, such as a file or a subject. It is empty if there is none."""
    text = row[column].strip() if column is not None and column < len(row) else ""
    # pandas writes whole numbers so in a column that has gaps.
    return "" if text.lower() in _BLANK else re.sub(r"^(\d+)\.0$", r"\1", text)


def plain_name(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\s_\-#\ufeff]", "", name).casefold()


def read_text(path: Path) -> str:
    """A table's text, in any of the encodings in which spreadsheets save it."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is past the limit of {_MOST_BYTES // 10**6} MB for a table.")
    with reading(path):
        readings = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"])
    # Nearly any bytes are valid Windows-1252, so that reading comes last.
    return str(min(readings, key=lambda each: each.encoding == "cp1252", default=""))


def read_table(path: Path, wanted: str, name: str, remedy: str = "Add a header row.") -> Table:
    """Its header is the first row with a column that matches `wanted`, which users call `name`."""
    text = read_text(path)
    with reading(path):
        tables = []
        for separator in "\t;,|":
            rows = _numbered_rows(text, separator)
            headers = (r for r in rows if any(re.fullmatch(wanted, plain_name(c)) for c in r[1]))
            if first := next(headers, None):
                tables.append((separator, [first, *rows]))
    if not tables:
        raise InputError(f"{path} is not a CSV or TSV list with a column named {name!r}. {remedy}")
    separator, table = max(tables, key=lambda each: len(each[1][0][1]))
    for line, row in table:
        if any(_may_hold_rows(row, column, separator) for column in range(len(row))):
            raise InputError(
                f"A quote on line {line} of {path} is closed on a later line, so the rows between "
                "would be read as part of one cell. Remove the quote, or the line break."
            )
    (_, header), *rows_below = table
    for line, row in rows_below:
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(
                f"Line {line} of {path} has more cells than the header. Put quotes round any path "
                "or text that holds the separator."
            )
    return Table(path, header, rows_below)


def _may_hold_rows(row: list[str], column: int, separator: str) -> bool:
    """Whether a cell of several lines has enough separators to be rows between stray quotes."""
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
