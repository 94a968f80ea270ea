"""The table's columns for the change between visits that were fitted together."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from napari_ihmrf.io.tsv import Cell
from napari_ihmrf.results.change import percent_change
from napari_ihmrf.study.scan import Scan

_BASELINE, YEARS = "baseline", "years_from_baseline"
_CHANGE, _RATE = "_change_pct", "_change_pct_per_year"
# Over less time than this, as between rescans, a rate would only magnify the error.
_FEWEST_YEARS = 1 / 13
_FIRST_SESSION = re.compile(r"pre|before|base|bl$|screen|sc$", re.IGNORECASE)


class Visit(NamedTuple):
    """A scan, and the volumes whose change is wanted."""

    scan: Scan
    fit: str
    """The same for all the visits that were fitted together."""
    volumes_ml: Mapping[str, float]
    """By column."""


def change_cells(visits: Iterable[Visit]) -> dict[str, dict[str, Cell]]:
    """By stem, for each visit that has another to be compared with."""
    people = defaultdict(list)
    for visit in visits:
        people[visit.scan.levels[0], visit.fit].append(visit)
    cells = {}
    for person in (each for each in people.values() if len(each) > 1):
        times = _times(person)
        order: list[Any] = times or [_session_order(visit.scan) for visit in person]
        first = order.index(min(order))
        for index, visit in enumerate(person):
            years = times[index] - times[first] if times else None
            cells[visit.scan.stem] = _cells(person[first], visit, years)
    return cells


def describe_change(column: str) -> str | None:
    """For the table's sidecar, if it is one of these columns."""
    if column.endswith(_RATE):
        return f"{column.removesuffix('_per_year')} over {YEARS}."
    if column.endswith(_CHANGE):
        return (
            f"The change in {column.removesuffix(_CHANGE)}_ml since the baseline, in percent of "
            "the mean of the two visits."
        )
    return {
        _BASELINE: "The person's first scan, from which change is measured.",
        YEARS: "From the visits' dates or else their ages. n/a unless every visit has one.",
    }.get(column)


def _cells(baseline: Visit, visit: Visit, years: float | None) -> dict[str, Cell]:
    changes = {
        column.removesuffix("_ml"): percent_change(baseline.volumes_ml[column], volume)
        for column, volume in visit.volumes_ml.items()
        if column in baseline.volumes_ml
    }
    return {
        _BASELINE: baseline.scan.name,
        YEARS: years,
        **{name + _CHANGE: change for name, change in changes.items()},
        **{
            name + _RATE: change / years if years and years >= _FEWEST_YEARS else None
            for name, change in changes.items()
        },
    }


def _times(person: list[Visit]) -> list[float]:
    """In years: every visit's date or else its age, unless one is missing or all are equal."""
    covariates = [visit.scan.covariates for visit in person]
    for times in [each.date for each in covariates], [each.age for each in covariates]:
        known = [time for time in times if time is not None]
        if len(known) == len(person) and len(set(known)) > 1:
            return known
    return []


def _session_order(scan: Scan) -> tuple[bool, list[int]]:
    """Labels such as "pre" come first, and then those with the lowest numbers."""
    label = "".join(scan.levels[1:]).removeprefix("ses-")
    return not _FIRST_SESSION.match(label), list(map(int, re.findall(r"\d+", label)))
