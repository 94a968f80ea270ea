"""A whole study: find the scans, segment those that need it, and write the table and the report."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from napari_ihmrf.errors import Cancelled, InputError
from napari_ihmrf.io.load import PathLike
from napari_ihmrf.io.tsv import Cell, encode_rows
from napari_ihmrf.io.writing import locked
from napari_ihmrf.settings import Extra, Settings, check_extras
from napari_ihmrf.study import dataset as top
from napari_ihmrf.study.cluster import Cluster, Failure
from napari_ihmrf.study.cohort import Cohort
from napari_ihmrf.study.find import find_scans, select
from napari_ihmrf.study.methods import methods_paragraph
from napari_ihmrf.study.records import Recipe, Record
from napari_ihmrf.study.report import render_report
from napari_ihmrf.study.scan import Scan
from napari_ihmrf.study.worker import process


class StudyProgress(NamedTuple):
    """How far a study has come, among the scans that were not up to date."""

    finished: int
    total: int
    scan: str = ""
    """The one that has just finished."""
    failure: str = ""
    """Its cause, if that one failed."""


@dataclass(frozen=True)
class Study:
    """The result of `segment_study`."""

    rows: list[dict[str, Cell]] = field(repr=False)
    """Those of the table, by column, as `pandas.DataFrame` takes them."""
    table: Path
    report: Path
    n_up_to_date: int
    """The scans that an earlier run had done."""

    @property
    def failures(self) -> dict[str, str]:
        """The cause for each scan that failed."""
        return {str(r["scan"]): str(r["notes"]) for r in self.rows if r["status"] == "failed"}

    @property
    def statuses(self) -> Counter[Cell]:
        """How many scans are "ok", "flagged" and "failed"."""
        return Counter(row["status"] for row in self.rows)


def segment_study(
    dataset: PathLike,
    output: PathLike,
    *,
    subjects: Collection[str] = (),
    sessions: Collection[str] = (),
    contrasts: Sequence[str] = (),
    pattern: str | None = None,
    series: str | int | None = None,
    mask: PathLike | None = "auto",
    priors: PathLike | Sequence[PathLike] | None = None,
    extras: Collection[Extra] = (),
    workers: int | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    progress: Callable[[StudyProgress], object] | None = None,
    **settings: Any,
) -> Study:
    """Segment every scan of a study that is not up to date. A scan that fails stops no other.

    Args:
        dataset: A BIDS data set, a folder of image files or DICOM series, or a CSV or TSV list.
        output: The folder of the BIDS derivative, with `volumes.tsv` and `report.html`.
        subjects, sessions: Segment only these. Others that are up to date keep their rows.
        contrasts: The channels: BIDS suffixes, by default T1w, or the names of a list's columns.
        pattern: Take only the files or DICOM folders whose names match, as in "*_T1.nii.gz".
        series: Which volume to read where a path holds several.
        mask: As for `segment_volume`, but "auto" also extracts the brain from a whole head. A mask
            in a list comes first.
        priors: "mni", or the files of probability maps that fit every scan.
        extras: Further outputs, as for `Segmentation.save`.
        workers: The processes of a local cluster. By default, what the cores and memory allow.
        scheduler: Instead, the address of a Dask scheduler, or a Dask cluster or client.
        overwrite: Whether to replace the results of another data set's scans of the same names.
        progress: Called at the start and as each scan ends. Returning `False` cancels the rest.
        **settings: The model's keywords of `segment_volume`. `n_segments` fixes one count for all.

    Raises:
        InputError: For anything that the user can put right, and that is not one scan's alone.
        Cancelled: If `progress` returned `False`. What has finished is kept.
    """
    check_extras(extras)
    recipe = Recipe(
        _absolute(dataset),
        _absolute(output),
        None if mask is None else _word_or_file(mask, "mask", ("auto", "brain")),
        tuple(_word_or_file(each, "priors", ("mni",)) for each in _listed(priors)),
        tuple(extras),
        Settings(**settings),
    )
    cluster = Cluster(workers, scheduler)
    top.check_output(recipe.output)
    chosen_series = None if series is None else str(series)
    scans = find_scans(recipe.dataset, _listed(contrasts), pattern, chosen_series, cluster)
    chosen = select(select(scans, "sub", _listed(subjects)), "ses", _listed(sessions))

    outcomes, jobs = _plan(scans, {scan.stem for scan in chosen}, recipe, overwrite=overwrite)
    n_up_to_date = sum(isinstance(outcome, Record) for outcome in outcomes.values())
    top.describe(recipe.output, recipe.dataset.name)
    outcomes |= _run(jobs, recipe, cluster, progress or (lambda _: None))

    cohort = Cohort([(scan, outcomes[scan.stem]) for scan in scans if scan.stem in outcomes])
    rows = _write_summary(cohort, recipe)
    return Study(rows, recipe.output / top.TABLE, recipe.output / top.REPORT, n_up_to_date)


def _plan(
    scans: list[Scan], chosen: set[str], recipe: Recipe, *, overwrite: bool
) -> tuple[dict[str, Record | Failure], list[tuple[Scan, str]]]:
    """The outcomes that are known already, by stem; and the scans to do, with their stamps."""
    outcomes: dict[str, Record | Failure] = {}
    jobs = []
    for scan in scans:
        if scan.problem:
            outcomes |= {scan.stem: Failure(scan.problem)} if scan.stem in chosen else {}
            continue
        record, stamp = Record.load(scan, recipe.output), recipe.stamp(scan)
        if record and stamp and record.stamp == stamp and record.follows(recipe, scan):
            outcomes[scan.stem] = record
        elif scan.stem in chosen:
            if record and not overwrite:
                _check_same_input(record, scan, recipe)
            jobs.append((scan, stamp))
    return outcomes, jobs


def _check_same_input(record: Record, scan: Scan, recipe: Recipe) -> None:
    """A data set may be moved, and a list corrected, but another must not take its place."""
    earlier = Path(record.sources[0])
    if (
        record.dataset != str(recipe.dataset)
        and earlier.exists()
        and scan.sources[0].exists()
        and not earlier.samefile(scan.sources[0])
    ):
        raise InputError(
            f"{scan.stem} in {recipe.output} was made from {earlier}, of another data set. Choose "
            "another folder, or replace it with overwrite=True (--overwrite)."
        )


def _run(
    jobs: list[tuple[Scan, str]],
    recipe: Recipe,
    cluster: Cluster,
    progress: Callable[[StudyProgress], object],
) -> dict[str, Record | Failure]:
    def report(*state: Any) -> None:
        if progress(StudyProgress(len(outcomes), len(jobs), *state)) is False:
            raise Cancelled("The study was cancelled. What has finished is kept.")

    outcomes: dict[str, Record | Failure] = {}
    if not jobs:
        return outcomes
    threads = recipe.settings.threads or cluster.threads_for_each(len(jobs))
    recipe = replace(recipe, settings=replace(recipe.settings, threads=threads))
    report()
    with closing(cluster.map(partial(process, recipe), jobs)) as results:
        for (scan, _), outcome in results:
            outcomes[scan.stem] = outcome
            report(scan.name, outcome.cause if isinstance(outcome, Failure) else "")
    for folder in {scan.folder for scan, _ in jobs}:
        with locked(recipe.output / folder):
            pass
    return outcomes


def _write_summary(cohort: Cohort, recipe: Recipe) -> list[dict[str, Cell]]:
    rows = [cohort.cells(row) for row in cohort.rows]
    methods = methods_paragraph(cohort, recipe)
    texts = {
        top.TABLE: encode_rows([cohort.columns, *(row.values() for row in rows)]).decode(),
        "volumes.json": top.describe_columns(cohort.columns),
        top.METHODS: methods + "\n",
        top.REPORT: render_report(recipe.dataset.name, cohort, methods),
    }
    top.write_texts(recipe.output, texts)
    return rows


def _listed(value: Any) -> list[Any]:
    """One item, where several are allowed, is a list of one."""
    return [value] if isinstance(value, str | Path) else list(value or ())


def _absolute(path: PathLike) -> Path:
    """Workers have a working folder of their own."""
    return Path(path).expanduser().resolve()


def _word_or_file(path: Any, role: str, words: tuple[str, ...]) -> str | Path:
    if not isinstance(path, str | Path):
        raise InputError(f"A study's {role} must be a file, which each worker reads for itself.")
    if path in words:
        return path
    if not _absolute(path).exists():
        raise InputError(f"{role} cannot be '{path}': there is no such file. Check the path.")
    return Path(path).expanduser().absolute()
