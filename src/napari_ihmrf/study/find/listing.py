"""A list of scans in a CSV or TSV file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.folders import expand_user
from napari_ihmrf.io.names import series_label, without_extension
from napari_ihmrf.io.user_tables import SESSION, SUBJECT, key_cell, plain_name, read_table, texts_of
from napari_ihmrf.study.covariates import Covariates
from napari_ihmrf.study.find.times import age_in, date_in
from napari_ihmrf.study.scan import Scan

_SCAN = "scan|image|path|file|filename|t1|t1w|(scan|image|file)(path|file)"
_ROLES = {
    "mask": "(brain)?masks?(path|file)?",
    "subject": SUBJECT,
    "session": SESSION,
    "series": "series",
}


def find(path: Path, contrasts: Sequence[str], series: str | None) -> list[Scan]:
    """One scan for each row. `contrasts` name the columns that are its channels."""
    channels = [re.escape(plain_name(contrast)) for contrast in contrasts] or [_SCAN]
    remedy = "Add a header row, or for a single scan use `ihmrf segment`."
    table = read_table(path, channels[0], contrasts[0] if contrasts else "scan", remedy)
    sources = [table.column(pattern) for pattern in channels]
    if None in sources:
        raise InputError(f"{path} has no column {contrasts[sources.index(None)]!r}. Add it.")
    roles = {role: table.column(pattern) for role, pattern in _ROLES.items()}
    if roles["mask"] is None and (like := [n for n in table.header if "mask" in n.lower()]):
        raise InputError(f"{path} has a column {like[0]!r}. If it holds the masks, name it 'mask'.")
    used = [*sources, *roles.values()]
    others = table.other_columns(used)

    # Rows that name the same files and subject are one scan.
    rows_of = defaultdict(list)
    for line, row in table.rows:
        if any(cells := tuple(key_cell(row, column) for column in used)):
            rows_of[cells].append((line, row))
    scans: dict[str, Scan] = {}
    for (*files, mask, subject, session, chosen), rows in rows_of.items():
        line, texts = rows[0][0], texts_of([row for _, row in rows], others)
        name = files[0] + (f" (series {chosen})" if chosen else "")
        name = f"{name} (line {line})".strip() if name in scans or not name else name
        scans[name] = Scan(
            name,
            {
                "sub": subject.removeprefix("sub-") or without_extension(files[0]) or name,
                "ses": session.removeprefix("ses-"),
                "desc": series_label(chosen),
            },
            tuple(path.parent / expand_user(file) for file in files),
            path.parent / expand_user(mask) if mask else None,
            chosen or series,
            problem="" if all(files) else f"Line {line} of the list gives no path.",
            covariates=Covariates(texts, date_in(texts), age_in(texts)),
        )
    return list(scans.values())
