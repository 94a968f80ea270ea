"""A whole study: find the scans, segment those that need it, and write the table and the report."""

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from napari_ihmrf.errors import Cancelled, InputError
from napari_ihmrf.io.folders import expand_user
from napari_ihmrf.io.load import PathLike
from napari_ihmrf.io.regions import read_regions
from napari_ihmrf.io.tsv import Cell
from napari_ihmrf.results import replaced_edits
from napari_ihmrf.settings import (
    MASK_WORDS,
    PRIOR_WORDS,
    Extra,
    Settings,
    check_extras,
    check_longitudinal,
)
from napari_ihmrf.study import derivative
from napari_ihmrf.study.cluster import Cluster, Failure
from napari_ihmrf.study.find import find_scans, select
from napari_ihmrf.study.find.times import warn_of_unread_dates
from napari_ihmrf.study.job import Job
from napari_ihmrf.study.person import process_person
from napari_ihmrf.study.plan import InputsInOutput, make_plan
from napari_ihmrf.study.recipe import Recipe, RegionsFile
from napari_ihmrf.study.summary import Summary, recorded_stems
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
    """The result of `segment_study`.

    Attributes
    ----------
    rows : list of dict
        The table's rows, by column, as `pandas.DataFrame` takes them. Volumes are in mL.
    table : Path
        The file `volumes.tsv`.
    report : Path
        The file `report.html`.
    n_up_to_date : int
        How many of the chosen scans an earlier run had done.
    failures : dict of str to str
        The cause for each chosen scan that failed.
    """

    rows: list[dict[str, Cell]] = field(repr=False)
    table: Path
    report: Path
    n_up_to_date: int
    failures: dict[str, str]

    @property
    def statuses(self) -> Counter[Cell]:
        """Counter: How many scans are "ok", "flagged", "rejected" and "failed"."""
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
    priors: PathLike | Sequence[PathLike] | None = "auto",
    extras: Collection[Extra] = (),
    regions: PathLike | None = None,
    longitudinal: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    progress: Callable[[StudyProgress], object] | None = None,
    **settings: Any,
) -> Study:
    """Segment every scan of a study that is not up to date. A scan that fails stops no other.

    Parameters
    ----------
    dataset : str or path
        A BIDS data set, a folder of image files or DICOM series, or a CSV or TSV list.
    output : str or path
        The folder of the BIDS derivative, with `volumes.tsv` and `report.html`.
    subjects : collection of str, default ()
        Segments only these subjects, if any are given. Every other finished scan keeps its row.
    sessions : collection of str, default ()
        Likewise, only these sessions.
    contrasts : sequence of str, default ()
        The channels: BIDS suffixes, or the names of a list's columns. In BIDS, none means T1w.
    pattern : str or None, default None
        Takes only the files or DICOM folders whose names match, as in "*_T1.nii.gz".
    series : str, int or None, default None
        Which volume to read where a path holds several.
    mask : "auto", "brain", "head", None or path, default "auto"
        As for `segment_volume`. A scan's own mask in a list takes precedence.
    priors : "auto", "mni", None, path or sequence of paths, default "auto"
        As for `segment_volume`. Files of probability maps must fit every scan.
    extras : collection of str, default ()
        Further outputs, as for `Segmentation.save`.
    regions : str, path or None, default None
        A label image in MNI space. The table gets each tissue's volume in each of its regions.
    longitudinal : bool, default False
        Whether to fit each subject's chosen scans together, as `segment_longitudinal` does. The
        table then has their change since the first.
    workers : int or None, default None
        The processes of a local cluster. `None` takes what the cores and the memory allow.
    scheduler : str, Dask cluster, Dask client or None, default None
        A Dask scheduler, or its address, to use instead of a local cluster.
    overwrite : bool, default False
        Whether to replace edited labels, and the results of another data set's scans of the same
        names. A copy of each edit is kept in the output's folder `replaced_edits`, with a warning.
    progress : callable or None, default None
        Called at the start and as each scan ends, with the numbers `finished` and `total`, that
        `scan` and any `failure`. Returning `False` cancels the rest.
    **settings
        Any field of `Settings`. `n_segments` fixes one number of segments for all scans.

    Returns
    -------
    Study
        The table of volumes, the paths of the table and the report, and the failures.

    Raises
    ------
    InputError
        For anything that the user can put right, and that is not one scan's alone.
    Cancelled
        If `progress` returned `False`. What has finished is kept.

    Examples
    --------
    >>> study = segment_study("bids", "bids/derivatives/ihmrf")  # doctest: +SKIP
    >>> volumes = [row["brain_ml"] for row in study.rows]  # doctest: +SKIP
    """
    check_extras(extras)
    contrasts, chosen_series = _listed(contrasts), None if series is None else str(series)
    recipe = Recipe(
        _dataset_path(dataset),
        _absolute(output),
        None if mask is None else _word_or_file(mask, "mask", MASK_WORDS),
        tuple(_word_or_file(each, "priors", PRIOR_WORDS) for each in _listed(priors)),
        tuple(extras),
        Settings(**settings),
        json.dumps([contrasts, pattern, chosen_series]),
        overwrite,
        regions=None if regions is None else _regions_file(regions),
        longitudinal=bool(longitudinal),
    )
    if longitudinal:
        check_longitudinal(recipe.settings, recipe.priors)
    cluster = Cluster(workers, scheduler)
    derivative.check_output(recipe.output, recipe.dataset)
    recorded_before = recorded_stems(recipe.output)
    scans = find_scans(recipe.dataset, contrasts, pattern, chosen_series, cluster)
    chosen = select(select(scans, "sub", _listed(subjects)), "ses", _listed(sessions))
    if longitudinal:
        warn_of_unread_dates(chosen)

    inputs = InputsInOutput(scans, recipe)
    plan = make_plan(chosen, recipe, inputs, cluster)
    derivative.describe(recipe.output, recipe.dataset.name)
    outcomes, earlier_copies = dict(plan.settled), replaced_edits.list_copies(recipe.output)
    try:
        _run(plan.tasks, recipe, cluster, progress or (lambda _: None), outcomes)
    finally:
        # An interrupted run has changed labels too, and the table must agree with them.
        rows = Summary(recipe, scans, inputs, recorded_before).write(outcomes)
        if overwrite and (copies := replaced_edits.list_copies(recipe.output) - earlier_copies):
            replaced_edits.warn_of_copies(len(copies), recipe.output / replaced_edits.FOLDER)
    return Study(
        rows,
        recipe.output / derivative.TABLE,
        recipe.output / derivative.REPORT,
        n_up_to_date=list(plan.settled.values()).count(None),
        failures={
            scan.name: recipe.shareable(failure.cause)
            for scan in chosen
            if (failure := outcomes[scan.stem])
        },
    )


def _run(
    tasks: list[list[Job]],
    recipe: Recipe,
    cluster: Cluster,
    progress: Callable[[StudyProgress], object],
    outcomes: dict[str, Failure | None],
) -> None:
    """Add each job's outcome by its stem as it ends, so that an interruption loses none."""
    settled = set(outcomes)
    total = sum(job.scan.stem not in settled for task in tasks for job in task)

    def report(scan: str = "", failure: str = "") -> None:
        if progress(StudyProgress(len(outcomes) - len(settled), total, scan, failure)) is False:
            raise Cancelled("The study was cancelled. What has finished is kept.")

    if not tasks:
        return
    threads = recipe.settings.threads or cluster.threads_for_each(len(tasks))
    recipe = replace(recipe, settings=replace(recipe.settings, threads=threads))
    work = process_person if recipe.longitudinal else _process_each
    report()
    with closing(cluster.map(partial(work, recipe), tasks)) as results:
        for task, result in results:
            for scan in (job.scan for job in task if job.scan.stem not in settled):
                failure = result if isinstance(result, Failure) else result[scan.stem]
                outcomes[scan.stem] = failure
                report(scan.name, recipe.shareable(failure.cause) if failure else "")


def _process_each(recipe: Recipe, jobs: list[Job]) -> dict[str, Failure | None]:
    return {job.scan.stem: process(recipe, job) for job in jobs}


def _listed(value: Any) -> list[Any]:
    """One item, where several are allowed, is a list of one."""
    return [value] if isinstance(value, str | Path) else list(value or ())


def _absolute(path: PathLike) -> Path:
    """Workers have a working folder of their own. `Path.resolve` would raise on a loop of links."""
    return Path(os.path.realpath(expand_user(path)))


def _dataset_path(dataset: PathLike) -> Path:
    """If a list is a link, as in git-annex, its paths are relative to the link, so keep that."""
    path = Path(dataset)
    is_list = os.path.isfile(_absolute(path))  # noqa: PTH113
    return _absolute(path.parent) / path.name if is_list else _absolute(path)


def _regions_file(path: PathLike) -> RegionsFile:
    file = Path(_word_or_file(path, "regions", ()))
    regions = read_regions(file)
    return RegionsFile(file, regions.title, regions.digest())


def _word_or_file(path: Any, role: str, words: tuple[str, ...]) -> str | Path:
    if not isinstance(path, str | Path):
        raise InputError(f"A study's {role} must be a file, which each worker reads for itself.")
    if path in words:
        return path
    if not _absolute(path).exists():
        raise InputError(f"{role} cannot be '{path}': there is no such file. Check the path.")
    return expand_user(path).absolute()
