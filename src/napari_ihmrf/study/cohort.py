"""Puts every scan's segments in columns that mean the same for all, and flags the doubtful."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from napari_ihmrf.anatomy.tissues import LESION, TISSUES, brain_volume
from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.io.tsv import Cell
from napari_ihmrf.results.volumes import intracranial_shares, lesion_load
from napari_ihmrf.study.change import YEARS, Visit, change_cells
from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.covariates import column_names
from napari_ihmrf.study.decisions import Decision
from napari_ihmrf.study.derivative import COLUMNS
from napari_ihmrf.study.records import Record
from napari_ihmrf.study.scan import Scan
from napari_ihmrf.table import count_in_words, volume_in_words

STATUSES = "failed", "flagged", "ok", "rejected"
"""In the order in which the report and a review list them."""

# A scan's segment matches one of the cohort's if their means differ by less than this share of the
# distance from that one to its nearest neighbour.
_MATCH_TOLERANCE = 0.25
# An outlier lies this many SD from the median. The SD is read from the quartiles.
_OUTLIER_SD = 3.5
_FEWEST_FOR_OUTLIERS = 5
# For each quality figure: the direction that is bad, and the least SD that it is taken to have.
_QUALITY = {"contrast": (-1, 0.25), "uncertainty": (1, 0.01), "bias": (1, 0.08)}
_LEAST_SD_OF_SHARE, _LEAST_SD_OF_LOG_TOTAL = 0.015, 0.05
# A brain with named tissues has had its own checks. Head size, age and atrophy must not flag it, so
# it is an outlier only beyond 1.7 times the median volume, or 33 points from a median share.
_BRAINS_LEAST_SD_OF_SHARE, _BRAINS_LEAST_SD_OF_LOG_TOTAL = 0.095, 0.15


@dataclass
class Row:
    """One scan in the table."""

    scan: Scan
    outcome: Record | Failure
    volumes_ml: dict[str, float] = field(default_factory=dict)
    """By the name of the column's segment."""
    others: dict[str, float] = field(default_factory=dict)
    """The segments that belong in no column."""
    flags: list[str] = field(default_factory=list)
    """Why it needs a look."""
    notes: list[str] = field(default_factory=list)
    """What else a reader should know."""
    has_other_settings: bool = False
    """Whether it was fitted with other settings than those of the last run."""
    decision: Decision | None = None

    @property
    def is_reviewed(self) -> bool:
        """Whether a reviewer has judged the labels as they are now."""
        return (
            isinstance(self.outcome, Record)
            and self.decision is not None
            and self.decision.labels_checksum == self.outcome.labels_checksum
        )

    @property
    def is_rejected(self) -> bool:
        """A rejection may be of the scan itself, so it holds for any new labels too."""
        return self.decision is not None and self.decision.verdict == "rejected"

    @property
    def status(self) -> str:
        """One of `STATUSES`. A reviewer's decision overrides the flags."""
        if isinstance(self.outcome, Failure):
            return "failed"
        if self.is_rejected:
            return "rejected"
        return "flagged" if self.flags and not self.is_reviewed else "ok"


class Cohort:
    """The rows of a study, and the segments that most of its scans have."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.done = [(row, row.outcome) for row in self.rows if isinstance(row.outcome, Record)]
        records = [_without_lesions(record) for _, record in self.done]
        kept = [r for r, (row, _) in zip(records, self.done, strict=True) if not row.is_rejected]
        fitted = [record for record in kept if not record.edited] or kept or records
        brains = list(filter(_is_brain, fitted))
        typical = _typical(brains or fitted)
        self.names = typical[0].names if typical else []
        """Of the usual segments, apart from lesions."""
        self.segments = [*TISSUES, *(name for name in self.names if name not in (*TISSUES, LESION))]
        """Those that have a column."""
        self.columns = list(COLUMNS)
        place = self.columns.index("other_ml")
        self.columns[place:place] = map(column_name, self.segments[len(TISSUES) :])
        for cells in [r.structure_cells for r in records], [r.region_cells for r in records]:
            self.columns += dict.fromkeys(itertools.chain(*cells))
        if typical:
            means = np.nan_to_num([record.means for record in typical])
            self._means = np.median(means, axis=0)
            self._pattern = np.median([_standardised(each, each) for each in means], axis=0)
        for row, record in self.done:
            self._assign_columns(row, record)
        self._flag_outliers(are_brains=bool(brains))
        self._changes = self._measure_change()
        self.columns += dict.fromkeys(itertools.chain(*self._changes.values()))
        self.carried = column_names((row.scan.covariates for row in rows), self.columns)
        """The column for each of the input's own. They come last."""
        self.columns += self.carried.values()

    def problems_first(self) -> list[Row]:
        """The failures, and then the scans with the most flags."""
        return sorted(self.rows, key=lambda row: (STATUSES.index(row.status), -len(row.flags)))

    def cells(self, row: Row) -> dict[str, Cell]:
        """A row of `volumes.tsv`, by column."""
        scan, record, volumes = row.scan, row.outcome, row.volumes_ml
        cells: dict[str, Cell] = dict.fromkeys(self.columns) | {
            "participant_id": scan.levels[0],
            "session_id": "".join(scan.levels[1:]) or None,
            "subject": scan.entities["sub"],
            "scan": scan.name,
            "status": row.status,
            "review": row.decision.verdict if row.decision else None,
            "review_note": (row.decision.note or None) if row.decision else None,
            **{self.carried[name]: text or None for name, text in scan.covariates.texts.items()},
        }
        if isinstance(record, Failure):
            return cells | {"notes": record.cause}
        others = "; ".join(f"{name}: {ml:.6g} mL" for name, ml in row.others.items())
        return (
            cells
            | {
                "n_segments": len(record.names),
                **{column_name(name): volume for name, volume in volumes.items()},
                "other_ml": float(sum(row.others.values())),
                "brain_ml": brain_volume(volumes),
                "total_ml": sum(record.volumes_ml),
                **{name: value for name, value in record.quality.items() if name in cells},
                "mask": record.mask or None,
                "other_segments": others or None,
                "notes": " ".join(row.flags + row.notes) or None,
                "labels": (scan.folder / record.files[0]).as_posix(),
                "edited": "yes" if record.edited else "no",
            }
            | _lesion_cells(record)
            | _intracranial_cells(record)
            | record.structure_cells
            | record.region_cells
            | self._changes.get(scan.stem, {})
        )

    def _measure_change(self) -> dict[str, dict[str, Cell]]:
        """By stem, for the visits that were fitted together and that no reviewer has rejected."""
        joint = [
            (row, record)
            for row, record in self.done
            if (record.n_visits > 1 or record.predates_joint_fit) and row.status != "rejected"
        ]
        changes = change_cells(
            Visit(row.scan, record.joint_fit, _changing_volumes(row, record))
            for row, record in joint
        )
        for row, record in joint:
            if not (cells := changes.get(row.scan.stem)):
                continue
            if cells[YEARS] is None:
                row.notes.append(
                    "Its visits lack dates (as 2024-03-14) or ages that differ, so there is no "
                    "change per year, and the baseline was chosen by the sessions' labels."
                )
            if record.predates_joint_fit:
                row.flags.append(
                    "Its edited labels are from an earlier fit than its other visits', which makes "
                    "the change between them less precise."
                )
        return changes

    def _assign_columns(self, row: Row, record: Record) -> None:
        """Tissues are matched by name and other segments by intensity, never by label number."""
        if LESION in record.names:
            row.volumes_ml[LESION] = record.volumes_ml[record.names.index(LESION)]
        record = _without_lesions(record)
        column_of = {name: name for name in record.names if name in TISSUES}
        for name, index in zip(self.names, self._match(record), strict=False):
            if name not in TISSUES and record.names[index] not in TISSUES:
                column_of[record.names[index]] = name
        for name, volume in zip(record.names, record.volumes_ml, strict=True):
            if name in column_of:
                row.volumes_ml[column_of[name]] = volume
            else:
                row.others[name] = volume
        row.flags += record.problems + self._differences(row, record) + record.warnings

    def _differences(self, row: Row, record: Record) -> list[str]:
        """What keeps a scan's volumes from meaning the same as the others'."""
        if _is_brain(record):
            return [
                f"Its {name} ({volume_in_words(ml)}) is no known tissue, and is not in brain_ml."
                for name, ml in row.others.items()
            ]
        flags = []
        if len(record.names) != len(self.names):
            flags.append(
                f"It has {count_in_words(len(record.names))}, and most scans have "
                f"{len(self.names)}."
            )
        if missing := [name for name in self.names if name not in row.volumes_ml]:
            flags.append(
                f"None of its segments clearly matches the cohort's {' or '.join(missing)}."
            )
        elif row.others and not flags:
            flags.append("Its segments differ from the cohort's.")
        return flags

    def _match(self, record: Record) -> list[int]:
        """The scan's segment for each of the cohort's, or nothing if any is in doubt."""
        # A segment that an edit has added has no mean, and is none of the cohort's.
        fitted = np.flatnonzero(np.isfinite(record.means).any(axis=1) | (not record.edited))
        means = np.nan_to_num(record.means)[fitted]
        if not len(means) or means.shape[1] != self._means.shape[1]:
            return []
        if len(means) == len(self._means):
            # MRI has no fixed scale, so only the pattern of the means is compared.
            matches = _match_one_to_one(_standardised(means, means), self._pattern)
        else:
            matches = _match_one_to_one(
                *(_standardised(m, self._means) for m in (means, self._means))
            )
        return [int(fitted[index]) for index in matches]

    def _flag_outliers(self, *, are_brains: bool) -> None:
        kept = [(row, record) for row, record in self.done if not row.is_rejected]
        rows, records = [row for row, _ in kept], [record for _, record in kept]
        totals = np.array([sum(record.volumes_ml) or np.nan for record in records])
        least_sd = _BRAINS_LEAST_SD_OF_LOG_TOTAL if are_brains else _LEAST_SD_OF_LOG_TOTAL
        _flag(rows, "total volume", np.log(totals), 0, least_sd)
        least_sd = _BRAINS_LEAST_SD_OF_SHARE if are_brains else _LEAST_SD_OF_SHARE
        for name in self.segments:
            volumes = np.array([row.volumes_ml.get(name) for row in rows], float)
            _flag(rows, f"share of {name}", volumes / totals, 0, least_sd)
        if are_brains:
            return
        for name, limits in _QUALITY.items():
            _flag(
                rows, name, np.array([each.quality.get(name) for each in records], float), *limits
            )


def _changing_volumes(row: Row, record: Record) -> dict[str, float]:
    """Those whose change is measured, by column."""
    volumes = {name: row.volumes_ml.get(name) for name in ("brain", *TISSUES)}
    volumes |= {"brain": brain_volume(row.volumes_ml), LESION: row.volumes_ml.get(LESION, 0.0)}
    known = {column_name(name): ml for name, ml in volumes.items() if ml is not None}
    return known | record.structure_cells


def _intracranial_cells(record: Record) -> dict[str, Cell]:
    volumes_ml = dict(zip(record.names, record.volumes_ml, strict=True))
    shares = intracranial_shares({LESION: 0.0} | volumes_ml, record.intracranial_ml)
    cells = {f"{name.lower()}_icv_share": share for name, share in shares.items()}
    return {"intracranial_ml": record.intracranial_ml, **cells}


def column_name(segment: str) -> str:
    """For example, "gm_ml" or "segment_2_ml"."""
    return f"{segment.lower().replace(' ', '_')}_ml"


def _is_brain(record: Record) -> bool:
    return set(TISSUES) <= set(record.names)


def _without_lesions(record: Record) -> Record:
    """Some people have lesions and some have none, so scans are compared without them."""
    kept = [index for index, name in enumerate(record.names) if name != LESION]
    if not kept:
        return record
    return replace(
        record,
        names=[record.names[index] for index in kept],
        volumes_ml=[record.volumes_ml[index] for index in kept],
        means=[record.means[index] for index in kept],
    )


def _lesion_cells(record: Record) -> dict[str, Cell]:
    volumes_ml = dict(zip(record.names, record.volumes_ml, strict=True))
    volume_ml, count = lesion_load(volumes_ml, record.lesion_count)
    return {"lesion_ml": volume_ml, "lesion_count": count}


def _typical(records: list[Record]) -> list[Record]:
    """Those with the commonest count and, among them, the commonest names and channels."""
    counts = Counter(len(record.names) for record in records)
    count = min(counts, key=lambda each: (-counts[each], each), default=0)
    records = [record for record in records if len(record.names) == count]
    kinds = [(tuple(record.names), len(record.means[0])) for record in records]
    commonest = Counter(kinds).most_common(1)
    return [record for record, kind in zip(records, kinds, strict=True) if kind == commonest[0][0]]


def _standardised(means: FloatArray, reference: FloatArray) -> FloatArray:
    spread = reference.std(axis=0)
    return np.asarray((means - reference.mean(axis=0)) / np.where(spread > 0, spread, np.inf))


def _match_one_to_one(means: FloatArray, reference: FloatArray) -> list[int]:
    gaps = np.linalg.norm(reference[:, None] - reference, axis=2)
    np.fill_diagonal(gaps, np.inf)
    tolerances = _MATCH_TOLERANCE * gaps.min(axis=1)
    near = np.linalg.norm(reference[:, None] - means, axis=2) < tolerances[:, None]
    return list(near.argmax(axis=1)) if (near.sum(axis=1) == 1).all() else []


def _flag(rows: list[Row], what: str, values: FloatArray, bad: int, least_sd: float) -> None:
    """Flag the outliers in the direction `bad`, or with 0 in both."""
    if np.isfinite(values).sum() < _FEWEST_FOR_OUTLIERS:
        return
    low, median, high = np.nanquantile(values, [0.25, 0.5, 0.75])
    scores = (values - median) / max((high - low) / 1.349, least_sd)
    for index in np.flatnonzero((bad * scores if bad else np.abs(scores)) > _OUTLIER_SD):
        side = "above" if scores[index] > 0 else "below"
        rows[index].flags.append(f"Its {what} is {abs(scores[index]):.1f} SD {side} the median.")
