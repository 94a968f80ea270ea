"""Decides which scans a run has to do, and refuses to replace another data set's results."""

import itertools
import os
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_ihmrf.errors import InputError
from napari_ihmrf.study.cluster import Cluster, Failure
from napari_ihmrf.study.earlier_result import OtherDatasetError, check_same_dataset, has_same_path
from napari_ihmrf.study.job import Job
from napari_ihmrf.study.person import by_person
from napari_ihmrf.study.recipe import Recipe
from napari_ihmrf.study.records import Record
from napari_ihmrf.study.refresh import refreshed_record, untouched_record
from napari_ihmrf.study.scan import Scan


class InputsInOutput:
    """The inputs that lie among a study's results, as when it is run on its corrected images."""

    def __init__(self, scans: list[Scan], recipe: Recipe) -> None:
        self._by_folder: dict[Path, list[str]] = defaultdict(list)
        for path in {path for scan in scans for path in recipe.input_paths(scan)}:
            if os.path.isfile(path):  # noqa: PTH113  (Path's raises on a name that is too long)
                # If the input is a link, neither it nor its target may be replaced.
                for folder in {path.parent.resolve(), path.resolve().parent}:
                    if folder.is_relative_to(recipe.output):
                        self._by_folder[folder].append(str(path))

    def within(self, folder: Path) -> list[str]:
        """Those in one folder."""
        return self._by_folder.get(folder, [])


class Plan(NamedTuple):
    """What is to become of the chosen scans."""

    tasks: list[list[Job]]
    """Each goes to one worker: a scan or, in a longitudinal study, all of one person's visits."""
    settled: dict[str, Failure | None]
    """The scans that need no work, by stem: `None` for one that is up to date."""


def make_plan(chosen: list[Scan], recipe: Recipe, inputs: InputsInOutput, cluster: Cluster) -> Plan:
    """Raises `InputError` before any scan is done, if one would replace another data set's."""
    settled: dict[str, Failure | None] = {s.stem: Failure(s.problem) for s in chosen if s.problem}
    candidates = [
        Job(scan, recipe.stamp(scan), inputs.within(recipe.saved(scan).folder))
        for scan in chosen
        if not scan.problem
    ]
    records = _current_records(candidates, recipe, cluster)
    tasks = by_person(candidates) if recipe.longitudinal else [[job] for job in candidates]
    elsewhere = []
    for job in itertools.chain.from_iterable(tasks):
        scan, record = job.scan, records[job.scan.stem]
        if record and job.stamp and record.stamp == job.stamp and recipe.is_met_by(record, scan):
            settled[scan.stem] = None
            continue
        if record and not recipe.overwrite and not has_same_path(record, scan, recipe):
            elsewhere.append((scan, record))
    for _, refusal in cluster.map_if_many(partial(_refusal, recipe), elsewhere):
        if isinstance(refusal, InputError):
            raise refusal
    return Plan([t for t in tasks if any(job.scan.stem not in settled for job in t)], settled)


def _current_records(jobs: list[Job], recipe: Recipe, cluster: Cluster) -> dict[str, Record | None]:
    """By stem. After a study has been copied, every label file has to be read."""
    records = {job.scan.stem: untouched_record(recipe.saved(job.scan)) for job in jobs}
    touched = [j for j in jobs if not records[j.scan.stem] and recipe.saved(j.scan).has_labels]
    for job, record in cluster.map_if_many(partial(_refreshed, recipe), touched):
        records[job.scan.stem] = record if isinstance(record, Record) else None
    return records


def _refreshed(recipe: Recipe, job: Job) -> Record | None:
    try:
        return refreshed_record(recipe.saved(job.scan), job.protected)
    except InputError:
        # The scan's job reports it or, with `overwrite`, replaces the labels.
        return None


def _refusal(recipe: Recipe, item: tuple[Scan, Record]) -> InputError | None:
    scan, record = item
    try:
        check_same_dataset(record, scan, recipe)
    except OtherDatasetError as error:
        return error
    except InputError:
        # A scan that cannot be read fails alone, and replaces nothing.
        pass
    return None
