"""The table and the report. They are made from all that the folder holds, whichever run made it."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.names import parse_entities
from napari_ihmrf.io.tsv import Cell, encode_rows
from napari_ihmrf.io.writing import locked
from napari_ihmrf.study import covariates, derivative
from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.cohort import Cohort, Row
from napari_ihmrf.study.decisions import Decision
from napari_ihmrf.study.input_files import stamp
from napari_ihmrf.study.methods import methods_paragraph, review_paragraph
from napari_ihmrf.study.plan import InputsInOutput
from napari_ihmrf.study.recipe import EXTRAS_OF_EDITS, Recipe
from napari_ihmrf.study.records import Record, recorded_results
from napari_ihmrf.study.refresh import refreshed_record, untouched_record
from napari_ihmrf.study.report import render_report
from napari_ihmrf.study.scan import Scan

# In one file at the top, because a scan that fails may have no folder.
_FAILURES = ".failures.json"
# Only a run knows the input and the settings, so a review reads these back from the table's notes.
_HAS_LEFT = "It has left the input. Delete its edited labels to drop this row."
_OTHER_SETTINGS = "It was fitted with other settings, or by another version."
_NO_EXTRAS = "No extra is made again for edits: "


class _KeptFailure(NamedTuple):
    """A failure, kept for the tables of runs that do other scans."""

    scan: str
    subject: str
    cause: str
    dataset: str
    search: str
    labels_stamp: str
    """If the labels change, the failure is over."""


@dataclass(frozen=True)
class Summary:
    """Writes the files that describe a whole study."""

    recipe: Recipe
    scans: list[Scan]
    """All that this run found, chosen or not."""
    inputs: InputsInOutput
    recorded_before: frozenset[str]
    """The stems that had a record before the scans were found. Any other is of a newer scan."""

    def write(self, outcomes: dict[str, Failure | None]) -> list[dict[str, Cell]]:
        """Take this run's outcomes by stem, `None` for a success, and return the table's rows."""
        recipe, found = self.recipe, {scan.stem: scan for scan in self.scans}
        # Reading and writing under one lock, the run that writes last has seen every result.
        with locked(recipe.output, keep_lock_file=True):
            failures = self._failures(found, outcomes)
            recorded = [saved.stem for saved in recorded_results(recipe.output)]
            stems = dict.fromkeys([*found, *sorted({*recorded, *failures})])
            rows = (self._row(stem, found.get(stem), failures.get(stem)) for stem in stems)
            kept = covariates.load_covariates(recipe.output)
            cohort = Cohort([self._described(row, found, kept, outcomes) for row in rows if row])
            texts = cohort_texts(recipe.dataset.name, cohort, methods_paragraph(cohort, recipe)) | {
                _FAILURES: json.dumps({stem: each._asdict() for stem, each in failures.items()}),
                covariates.FILE: json.dumps({r.scan.stem: r.scan.covariates for r in cohort.rows}),
            }
            derivative.write_texts(recipe.output, texts)
        return [cohort.cells(row) for row in cohort.rows]

    def _failures(
        self, found: dict[str, Scan], outcomes: dict[str, Failure | None]
    ) -> dict[str, _KeptFailure]:
        """Those of this run, and those of others that still hold."""
        failures = {
            stem: each
            for stem, each in _kept_failures(self.recipe.output).items()
            if stem not in outcomes
            and each.labels_stamp == self._labels_stamp(stem)
            and each.search == self.recipe.search
            and (stem in found or self._is_another_input(each.dataset))
        }
        for stem, failure in outcomes.items():
            if failure and not self._was_found_otherwise(found[stem]):
                failures[stem] = _KeptFailure(
                    found[stem].name,
                    found[stem].entities["sub"],
                    self.recipe.shareable(failure.cause),
                    str(self.recipe.dataset),
                    self.recipe.search,
                    self._labels_stamp(stem),
                )
        return failures

    def _row(self, stem: str, found: Scan | None, failure: _KeptFailure | None) -> Row | None:
        if failure:
            return Row(
                _named(stem, failure.scan, failure.subject),
                Failure(self.recipe.shareable(failure.cause)),
            )
        scan = found or _named(stem)
        saved = self.recipe.saved(scan)
        try:
            record = untouched_record(saved) or refreshed_record(
                saved, self.inputs.within(saved.folder)
            )
            decision = Decision.load(saved)
        except InputError as error:
            return Row(scan, Failure(self.recipe.shareable(str(error))))
        if record is None:
            return None
        # This run searched the same input in the same way, so the scan has been removed from it.
        has_left = (
            not found
            and stem in self.recorded_before
            and record.dataset == str(self.recipe.dataset)
            and record.search in (None, self.recipe.search)
        )
        if has_left and not record.edited:
            return None
        if self.recipe.regions_digest not in ("", record.regions_digest):
            # Another atlas's volumes must not land in this one's columns.
            record = replace(record, region_cells={})
        row = Row(
            scan,
            record,
            has_other_settings=self._has_other_settings(record, found),
            decision=decision,
        )
        if not found or (record.scan and record.dataset != str(self.recipe.dataset)):
            row.scan = _named(stem, record.scan or "".join(record.sources[:1]), record.subject)
        if has_left:
            row.flags.append(_HAS_LEFT)
        if row.has_other_settings:
            row.flags.append(_OTHER_SETTINGS)
        _add_remarks(row, record)
        if record.edited and (not_written := sorted(set(self.recipe.extras) - EXTRAS_OF_EDITS)):
            row.notes.append(f"{_NO_EXTRAS}{', '.join(not_written)}.")
        return row

    def _described(
        self,
        row: Row,
        found: dict[str, Scan],
        kept: dict[str, covariates.Covariates],
        chosen: Collection[str],
    ) -> Row:
        """With this input's covariates, unless the row is of another input's scan."""
        stem, outcome = row.scan.stem, row.outcome
        is_others = isinstance(outcome, Record) and outcome.dataset != str(self.recipe.dataset)
        if stem in found and (stem in chosen or not is_others):
            return replace(row, scan=replace(row.scan, covariates=found[stem].covariates))
        theirs = kept.get(stem, covariates.Covariates({}))
        return replace(row, scan=replace(row.scan, covariates=theirs))

    def _is_another_input(self, dataset: str) -> bool:
        """Whether it is a different input that still exists, such as another array job's list."""
        return dataset != str(self.recipe.dataset) and Path(dataset).exists()

    def _was_found_otherwise(self, scan: Scan) -> bool:
        """Whether a subject with no image for this run's pattern was finished under another."""
        record = None if scan.sources else Record.load(self.recipe.saved(scan))
        return bool(record and record.search != self.recipe.search)

    def _has_other_settings(self, record: Record, found: Scan | None) -> bool:
        asked = self.recipe.choices(found or _named(""))
        # Only the input tells a scan's own mask and series.
        unknown = () if found else ("mask", "series")
        if record.choices.get("longitudinal", False) != self.recipe.longitudinal:
            return True
        return any(record.choices.get(k, v) != v for k, v in asked.items() if k not in unknown)

    def _labels_stamp(self, stem: str) -> str:
        return stamp([self.recipe.saved(_named(stem)).labels_path])


def cohort_texts(name: str, cohort: Cohort, methods_of_fit: str) -> dict[str, str]:
    """The table, the report and the methods, by the names of their files."""
    rows = (cohort.cells(row).values() for row in cohort.rows)
    methods = "\n".join(filter(None, [methods_of_fit, review_paragraph(cohort)]))
    return {
        derivative.TABLE: encode_rows([cohort.columns, *rows]).decode(),
        "volumes.json": derivative.describe_columns(cohort.columns, cohort.carried),
        derivative.METHODS: methods + "\n",
        derivative.REPORT: render_report(name, cohort, methods),
    }


def add_earlier_remarks(row: Row, notes: str) -> None:
    """Give a row what the last run said of it in these notes, and what its record says now."""
    assert isinstance(row.outcome, Record)
    row.flags += [flag for flag in (_HAS_LEFT, _OTHER_SETTINGS) if flag in notes]
    _add_remarks(row, row.outcome)
    row.notes += re.findall(f"{_NO_EXTRAS}[^.]*[.]", notes)


def _add_remarks(row: Row, record: Record) -> None:
    if record.input_changed:
        row.flags.append("Its input has changed since the fit that was edited.")
    if record.edited:
        row.notes.append("Its labels were edited, and its volumes are those of the edit.")
    if row.decision and not row.is_reviewed:
        row.flags.append(f"Its labels have changed since it was {row.decision.verdict}.")


def failed_stems(output: Path) -> dict[str, str]:
    """The stem of each scan that failed, by its name."""
    return {each.scan: stem for stem, each in _kept_failures(output).items()}


def _kept_failures(output: Path) -> dict[str, _KeptFailure]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        stored = json.loads((output / _FAILURES).read_bytes())
        return {stem: _KeptFailure(**each) for stem, each in stored.items()}
    return {}


def recorded_stems(output: Path) -> frozenset[str]:
    """The stems that have a record now."""
    return frozenset(saved.stem for saved in recorded_results(output))


def _named(stem: str, name: str = "", subject: str = "") -> Scan:
    """A scan that is known only from the output folder."""
    subject = subject or parse_entities(f"{stem}_dseg").get("sub", "")
    return Scan(name or stem, {"sub": subject}, stem=stem)
