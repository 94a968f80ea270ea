"""A study's report: one page that needs no network, and shows the thumbnails a few at a time."""

import base64
import hashlib
from typing import Any

from jinja2 import Environment, PackageLoader

from napari_ihmrf.results.colours import palette
from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.cohort import STATUSES, Cohort, Row, column_name
from napari_ihmrf.study.records import thumbnail_name

_LESIONS = {"lesion_ml": "Lesions (mL)", "lesion_count": "Lesion count"}
_SKULL = {"intracranial_ml": "Intracranial (mL)", "brain_icv_share": "Brain / intracranial"}
_FIGURES = {
    "total_ml": "Total (mL)",
    "n_segments": "Segments",
    "contrast": "Contrast (SD)",
    "uncertainty": "Uncertainty",
    "bias": "Bias field span",
}


def render_report(name: str, cohort: Cohort, methods: str) -> str:
    """The page, with the failures first and then the scans with the most flags."""
    volumes = {column_name(each): f"{each} (mL)" for each in cohort.segments}
    has_lesions = any(record.lesion_count for _, record in cohort.done)
    has_skulls = any(record.intracranial_ml for _, record in cohort.done)
    figures = (
        volumes | (_LESIONS if has_lesions else {}) | (_SKULL if has_skulls else {}) | _FIGURES
    )
    rows = cohort.problems_first()
    scans = [_entry(row, cohort, list(figures)) for row in rows]
    environment = Environment(loader=PackageLoader(__name__, "."), autoescape=True)
    return environment.get_template("page.html").render(
        name=name,
        methods=methods,
        counts={status: sum(row.status == status for row in rows) for status in STATUSES},
        study={"figures": list(figures.values()), "scans": scans, **_plotted(rows, cohort)},
        script_hash=_script_hash(environment),
    )


def _plotted(rows: list[Row], cohort: Cohort) -> dict[str, Any]:
    """The table's columns that can be plotted, each with a value for every row."""
    left_out = dict.fromkeys(cohort.columns)
    table = [left_out if row.is_rejected else cohort.cells(row) for row in rows]
    columns = {name: [cells[name] for cells in table] for name in cohort.columns}
    variables = [*cohort.carried.values(), "session_id", "participant_id"]
    return {
        "people": columns["participant_id"],
        "variables": [(name, columns[name]) for name in variables if any(columns[name])],
        "measures": [
            (name, list(map(_rounded, values)))
            for name, values in columns.items()
            if any(isinstance(value, int | float) for value in values)
        ],
    }


def _entry(row: Row, cohort: Cohort, columns: list[str]) -> dict[str, Any]:
    scan, record, cells = row.scan, row.outcome, cohort.cells(row)
    entry: dict[str, Any] = {
        "name": scan.name,
        "id": scan.stem,
        "status": row.status,
        "values": [None if row.is_rejected else _rounded(cells[column]) for column in columns],
    }
    if isinstance(record, Failure):
        return entry | {"notes": [record.cause], "segments": []}
    segments = zip(record.labels, record.names, record.volumes_ml, strict=True)
    colours = palette(dict(zip(record.labels, record.names, strict=True)))
    picture = thumbnail_name(scan.stem)
    return entry | {
        "notes": _review(row) + row.flags + row.notes,
        "command": f"ihmrf review . --scan {scan.stem}",
        "picture": (scan.folder / picture).as_posix() if picture in record.files else None,
        "segments": [(name, colours.get(label), _rounded(ml)) for label, name, ml in segments],
    }


def _review(row: Row) -> list[str]:
    if not row.decision:
        return []
    verdict, note, _ = row.decision
    return [f"{verdict.capitalize()} in review{': ' + note if note else '.'}"]


def _rounded(value: Any) -> float | None:
    return None if value is None else float(f"{value:.5g}")


def _script_hash(environment: Environment) -> str:
    """The page's policy lets only its own script run."""
    script = environment.get_template("page.js").render()
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
