"""The work of a longitudinal study: all of one person's visits go to one worker."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from napari_ihmrf.errors import InputError, collecting_warnings
from napari_ihmrf.study import worker
from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.earlier_result import keep_earlier
from napari_ihmrf.study.job import Job, read_scan
from napari_ihmrf.study.recipe import Recipe

if TYPE_CHECKING:
    from napari_ihmrf.preprocess.subject import Subject


class _Visit(NamedTuple):
    """A scan that has been read."""

    job: Job
    digest: str
    subject: "Subject"
    warnings: list[str]


def by_person(jobs: Iterable[Job]) -> list[list[Job]]:
    """The jobs, each with a stamp that changes when a visit is added, removed or changed."""
    people = defaultdict(list)
    for job in jobs:
        people[job.scan.levels[0]].append(job)
    return [
        [job._replace(stamp=job.stamp and _hash(each.stamp for each in person)) for job in person]
        for person in people.values()
    ]


def process_person(recipe: Recipe, jobs: list[Job]) -> dict[str, Failure | None]:
    """Fit the visits together, unless all are up to date, and give each one's outcome by stem.

    A visit that cannot be read fails alone. One whose labels were edited informs the others' fit.
    Each result is written whole, so after a kill the same fit is made again for those that remain.
    """
    worker_failure = worker.check_worker(recipe)
    outcomes: dict[str, Failure | None] = dict.fromkeys(
        (job.scan.stem for job in jobs), worker_failure
    )
    if worker_failure:
        return outcomes

    @contextmanager
    def failing_alone(job: Job) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            outcomes[job.scan.stem] = Failure(str(error))

    visits = []
    for job in jobs:
        with failing_alone(job), collecting_warnings(warnings := list[str]()):
            digest = recipe.digest(job.scan)
            visits.append(_Visit(job, digest, read_scan(job.scan, recipe), warnings))
    joint = _hash(each.digest + json.dumps(recipe.choices(each.job.scan)) for each in visits)
    visits = [visit._replace(job=visit.job._replace(joint_fit=joint)) for visit in visits]

    outdated = []
    for number, visit in enumerate(visits):
        with failing_alone(visit.job):
            if not keep_earlier(visit.job, recipe, visit.digest):
                outdated.append(number)
    if not outdated:
        return outcomes

    # Imported here, so that the command and the scheduler do not load numba.
    from napari_ihmrf.fitting.visits import fit_visits, label_visit
    from napari_ihmrf.model.kernels.executor import start_executor
    from napari_ihmrf.progress import reporting_to
    from napari_ihmrf.results.segmentation import describe

    settings = recipe.settings
    # With a callback, no worker prints that it is compiling.
    with reporting_to(lambda _: None), start_executor(settings.threads) as executor:
        fits = fit_visits([visit.subject for visit in visits], settings, executor)
        for number in outdated:
            job, digest, subject, warnings = visits[number]
            with failing_alone(job):
                with collecting_warnings(warnings):
                    fit = label_visit(subject, fits[number], settings, executor)
                worker.save(job, recipe, digest, describe(subject, settings, fit, None), warnings)
    return outcomes


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(sorted(texts)).encode()).hexdigest()
