"""Tables as BIDS writes them, which are also safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable

Cell = str | float | None

# A spreadsheet would run a cell that starts so as a formula.
_FORMULA_STARTS = tuple("=+-@")
# A signed number is no formula, and a leading quote would make statistics programs read it as text.
_SIGNED_NUMBER = re.compile(r"[+-][0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")


def encode_rows(rows: Iterable[Iterable[Cell]]) -> bytes:
    """A TSV file. `None`, NaN and empty text are "n/a"."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(_in_words, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def decode_rows(contents: bytes) -> list[dict[str, str]]:
    """The rows of a TSV file by column, with their text as it was before `encode_rows`."""
    text = io.StringIO(contents.decode("utf-8-sig", errors="replace"), newline="")
    return [
        {column: _unescaped(cell) for column, cell in row.items() if column}
        for row in csv.DictReader(text, delimiter="\t", restval="n/a")
    ]


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _in_words(cell: Cell) -> str:
    if isinstance(cell, str):
        line = " ".join(cell.split()) or "n/a"
        is_formula = line.startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(line)
        return f"'{line}" if is_formula else line
    if cell is None or math.isnan(cell):
        return "n/a"
    return str(cell) if isinstance(cell, int) else f"{cell:.8g}"
