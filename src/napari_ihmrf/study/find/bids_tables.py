"""What the participants, sessions and scans files of a BIDS data set say of each scan."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from napari_ihmrf.errors import InputError, InputWarning, warn
from napari_ihmrf.io.user_tables import SESSION, SUBJECT, key_cell, plain_name, read_table, texts_of
from napari_ihmrf.study.covariates import Covariates
from napari_ihmrf.study.find.times import age_in, date_in
from napari_ihmrf.study.scan import Scan

# BIDS asks that greater ages be written as this one, so it tells no interval.
_CAPPED_AGE = 89
_KEYS = {"participant_id": SUBJECT, "session_id": SESSION, "filename": "filename"}

# The other cells of a table's rows, by the label or the file that they describe. Some data sets
# give a participant a row for each session, which is then the key's second part.
_Rows = dict[tuple[str, str], dict[str, str]]


def with_covariates(root: Path, scans: list[Scan]) -> list[Scan]:
    """A column that is in both kinds of file is kept twice, the sessions' as `session_NAME`."""
    rows_of = cache(_rows)
    participants = rows_of(root / "participants.tsv", "participant_id")
    of_participants = {name for texts in participants.values() for name in texts}
    unlisted = {scan.entities["sub"] for scan in scans} - {sub for sub, _ in participants}
    if of_participants and unlisted:
        warn(
            f"participants.tsv has no row for {len(unlisted):,} subject(s), such as "
            f"sub-{min(unlisted)}, so its columns are n/a for them. Check that no label has lost "
            "its leading zeros.",
            InputWarning,
        )

    def covariates(scan: Scan) -> Covariates:
        sub, ses = scan.entities["sub"], scan.entities.get("ses", "")
        sessions_file = root / f"sub-{sub}" / f"sub-{sub}_sessions.tsv"
        session = rows_of(sessions_file, "session_id").get((ses, ""), {})
        texts = (participants.get((sub, ses)) or participants.get((sub, ""), {})) | {
            f"session_{name}" if name in of_participants else name: text
            for name, text in session.items()
        }
        if (date := date_in(session)) is None and scan.sources:
            folder = scan.sources[0].parent.parent
            scans_file = folder / f"{'_'.join(folder.relative_to(root).parts)}_scans.tsv"
            name = scan.sources[0].relative_to(folder).as_posix()
            date = date_in(rows_of(scans_file, "filename").get((name, ""), {}))
        age = age_in(session, _age_unit(root, sessions_file)) if session else None
        return Covariates(texts, date, None if age == _CAPPED_AGE else age)

    return [replace(scan, covariates=covariates(scan)) for scan in scans]


def _rows(path: Path, key: str) -> _Rows:
    """The scans can be segmented without these files, so a bad one only gives a warning."""
    if not (path.exists() or path.is_symlink()):
        return {}
    try:
        table = read_table(path, _KEYS[key], key)
        column = table.column(plain_name(key))
        column = table.column(_KEYS[key]) if column is None else column
        session = table.column("sessionid") if key == "participant_id" else None
    except (InputError, OSError) as error:
        warn(f"{path.name} is left out of the table. {error}", InputWarning)
        return {}
    grouped, others = defaultdict(list), table.other_columns([column, session])
    for _, row in table.rows:
        if label := key_cell(row, column).removeprefix("sub-").removeprefix("ses-"):
            grouped[label, key_cell(row, session).removeprefix("ses-")].append(row)
    return {label: texts_of(rows, others) for label, rows in grouped.items()}


def _age_unit(root: Path, sessions_file: Path) -> str:
    """From the file's own sidecar, or from the one at the top that it inherits."""
    for sidecar in sessions_file.with_suffix(".json"), root / "sessions.json":
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads(sidecar.read_bytes())["age"]["Units"])
    return "year"
