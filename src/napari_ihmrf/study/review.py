"""A finished study under review. It needs only the study's folder, and not the run's settings."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import reading
from napari_ihmrf.io.folders import with_relative_paths
from napari_ihmrf.io.tsv import decode_rows
from napari_ihmrf.io.writing import locked, write_files
from napari_ihmrf.results.edits import add_files
from napari_ihmrf.results.saved import LABELS, SavedResult
from napari_ihmrf.study import derivative, summary
from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.cohort import Cohort, Row
from napari_ihmrf.study.covariates import Covariates, load_covariates
from napari_ihmrf.study.decisions import Decision, Verdict
from napari_ihmrf.study.records import thumbnail_name
from napari_ihmrf.study.refresh import refreshed_record, untouched_record
from napari_ihmrf.study.scan import Scan

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

_BLANK = "n/a"


class Listed(NamedTuple):
    """One scan, as a reviewer sees it."""

    stem: str
    name: str
    status: str
    reasons: list[str]
    labels_path: Path
    """It need not exist if the scan failed."""
    decision: Decision | None

    @property
    def saved(self) -> SavedResult:
        """Its files, with nothing yet read."""
        return SavedResult(self.labels_path.parent, self.stem)


@dataclass(frozen=True)
class Review:
    """Reads the scans from the study's table, and keeps that and the report up to date."""

    folder: Path

    def __post_init__(self) -> None:
        if not (derivative.is_study(self.folder) and (self.folder / derivative.TABLE).is_file()):
            raise InputError(
                f"{self.folder} is not a finished study. Give the folder that `ihmrf study` wrote, "
                f"which has {derivative.TABLE}."
            )

    def scans(self) -> list[Listed]:
        """With the problems first. Nothing is written, unless labels have changed on disk."""
        return [self._listed(row) for row in self._cohort().problems_first()]

    def decide(self, scan: Listed, verdict: Verdict, note: str, labels_checksum: str) -> Decision:
        """Save a decision on the label file with this checksum. `write_tables` then shows it."""
        decision = Decision(verdict, " ".join(note.split()), labels_checksum)
        decision.save(scan.saved)
        return decision

    def save_correction(self, scan: Listed, result: "Segmentation", replaces: str) -> str:
        """Put edited labels in place of those with this checksum, and return the new one."""
        from napari_ihmrf.io.overlay import encode_thumbnail

        with locked(scan.saved.folder):
            now = scan.saved
            # The dock's own Save… may have written these very labels.
            if (
                now.has_labels
                and now.checksum != replaces
                and not np.array_equal(now.labels.data, result.labels)
            ):
                raise InputError(
                    f"{scan.labels_path} has changed since it was opened here, so the correction "
                    "was not saved. Use Save… to replace that file, or to keep a copy elsewhere."
                )
            result.save(scan.saved.folder, overwrite=True)
            record = refreshed_record(scan.saved, result.subject.paths)
            grid = result.subject.grid
            if record and result.has_scan:
                draw = partial(
                    encode_thumbnail, grid.channels[0], result.labels, grid, result.table
                )
                names = add_files(scan.saved, {thumbnail_name(scan.stem): draw}, ())
                files = replace(record, files=names).as_file(scan.stem)
                write_files(scan.saved.folder, files, (), overwrite=True)
            return scan.saved.checksum

    def write_tables(self) -> list[Listed]:
        """Bring the table, the report and the methods up to date, and return the scans."""
        with locked(self.folder, keep_lock_file=True):
            cohort, methods = self._cohort(), self.folder / derivative.METHODS
            lines = methods.read_text("utf-8", "replace").splitlines() if methods.exists() else []
            name = derivative.input_name(self.folder)
            derivative.write_texts(
                self.folder, summary.cohort_texts(name, cohort, "".join(lines[:1]))
            )
        return [self._listed(row) for row in cohort.problems_first()]

    def _cohort(self) -> Cohort:
        with reading(self.folder / derivative.TABLE):
            table = decode_rows((self.folder / derivative.TABLE).read_bytes())
        if table and not {"participant_id", "scan", "status", "notes", "labels"} <= set(table[0]):
            raise InputError(
                f"{self.folder / derivative.TABLE} has lost columns. Run the study again."
            )
        covariates, failed = load_covariates(self.folder), summary.failed_stems(self.folder)
        rows = []
        for cells in table:
            stem = _stem(cells, failed)
            scan = Scan(
                cells["scan"],
                {"sub": cells.get("subject", "")},
                stem=stem,
                covariates=covariates.get(stem, Covariates({})),
            )
            rows.append(self._row(scan, cells))
        return Cohort(rows)

    def _row(self, scan: Scan, cells: dict[str, str]) -> Row:
        if cells["status"] == "failed":
            return Row(scan, Failure(cells["notes"]))
        saved = SavedResult(self.folder / scan.folder, scan.stem)
        try:
            record = untouched_record(saved) or refreshed_record(saved, saved.sources)
            decision = Decision.load(saved)
        except InputError as error:
            return Row(scan, Failure(with_relative_paths(str(error), [self.folder])))
        if record is None:
            return Row(scan, Failure("Its label file is missing. Run the study again."))
        # The run left out the regions of any other atlas than its own.
        regions = {k: ml for k, ml in record.region_cells.items() if cells.get(k, _BLANK) != _BLANK}
        row = Row(scan, replace(record, region_cells=regions), decision=decision)
        summary.add_earlier_remarks(row, cells["notes"])
        return row

    def _listed(self, row: Row) -> Listed:
        scan = row.scan
        reasons = [row.outcome.cause] if isinstance(row.outcome, Failure) else row.flags
        path = self.folder / scan.folder / (scan.stem + LABELS)
        return Listed(scan.stem, scan.name, row.status, reasons, path, row.decision)


def _stem(cells: dict[str, str], failed: dict[str, str]) -> str:
    """A scan that failed has no label file to be named after."""
    if cells["labels"] != _BLANK:
        return Path(cells["labels"]).name.removesuffix(LABELS)
    levels = cells["participant_id"], cells.get("session_id", _BLANK)
    return failed.get(cells["scan"], "_".join(each for each in levels if each != _BLANK))
