"""`ihmrf study`: many scans."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from napari_ihmrf.cli.options import (
    add_mask_options,
    add_output_options,
    add_settings,
    given_settings,
)

if TYPE_CHECKING:
    from rich.console import Console

    from napari_ihmrf.study.run import StudyProgress

_EXAMPLES = """examples:
  ihmrf study bids -o bids/derivatives/ihmrf
  ihmrf study bids -o out --contrasts T1w FLAIR --sessions baseline
  ihmrf study scans.csv -o out --n-segments 3 --scheduler tcp://head-node:8786

Run it again to do only what is missing or has changed. The exit status is 1 if any scan failed.
"""
# A log file gets a line this often, in place of the bar.
_SECONDS_BETWEEN_LINES = 30
# The time remaining follows the pace over this long.
_PACE_SECONDS = 600


def add_options(parser: argparse.ArgumentParser) -> None:
    """Describe the command."""
    parser.usage = "%(prog)s DATASET -o FOLDER [--workers N | --scheduler ADDRESS] [options]"
    parser.epilog = _EXAMPLES
    add = parser.add_argument_group("input").add_argument
    add(
        "dataset",
        metavar="DATASET",
        help="A BIDS data set, a folder of image files or DICOM series, or a CSV or TSV list "
        "with a 'scan' column, and if you like 'mask', 'subject', 'session' and 'series'.",
    )
    add(
        "--subjects",
        "--participant-label",
        "--participant_label",
        nargs="+",
        default=(),
        metavar="LABEL",
        help="Only these.",
    )
    add("--sessions", "--session-label", nargs="+", default=(), metavar="LABEL", help="Only these.")
    add(
        "--contrasts",
        nargs="+",
        default=(),
        metavar="NAME",
        help="The channels: BIDS suffixes, by default T1w, or the names of a list's columns.",
    )
    add("--pattern", metavar="GLOB", help="Only the files or DICOM folders whose names match.")
    add("--series", metavar="KEY", help="Only the DICOM series with this number or description.")
    add(
        "--longitudinal",
        action="store_true",
        help="Fit each subject's visits together, and add their change to the table.",
    )
    add_mask_options(add)
    add = parser.add_argument_group("execution").add_mutually_exclusive_group().add_argument
    add(
        "--workers",
        type=int,
        metavar="N",
        help="Local processes. By default, what the cores and memory allow.",
    )
    add("--scheduler", metavar="ADDRESS", help="Use this Dask scheduler's workers instead.")
    add_output_options(
        parser,
        "Replace edited labels, and another data set's results of the same names. Edits are "
        "copied to FOLDER/replaced_edits first.",
    )
    add_settings(parser)


def run(options: argparse.Namespace) -> int:
    """Run the study, and name the scans that failed."""
    from rich.console import Console

    from napari_ihmrf.io.names import printable
    from napari_ihmrf.study.run import segment_study

    names = (
        "subjects", "sessions", "contrasts", "pattern", "series", "mask", "priors", "extras",
        "regions", "longitudinal", "workers", "scheduler", "overwrite",
    )  # fmt: skip
    keywords = {name: getattr(options, name) for name in names} | given_settings(options)
    errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    reported = set()

    def report_failure(scan: str, cause: str) -> None:
        if cause and scan not in reported:
            reported.add(scan)
            errors.print(printable(f"failed: {scan}: {cause}"))

    with _progress_bar(errors, quiet=options.quiet) as advance:

        def progress(state: "StudyProgress") -> None:
            report_failure(state.scan, state.failure)
            advance(state)

        study = segment_study(options.dataset, options.output, progress=progress, **keywords)
    for failure in study.failures.items():
        report_failure(*failure)
    if not options.quiet:
        counts = ", ".join(
            f"{study.statuses[each]:,} {each}" for each in ("ok", "flagged", "failed")
        )
        if n_rejected := study.statuses["rejected"]:
            counts += f", {n_rejected:,} rejected"
        reused = f" {study.n_up_to_date:,} already up to date." * bool(study.n_up_to_date)
        n_edited = sum(row["edited"] == "yes" for row in study.rows)
        edited = f" {n_edited:,} with edited labels, which were kept." * bool(n_edited)
        print(f"Scans: {counts}.{reused}{edited}")
        for path in study.table, study.report:
            print(printable(f"Wrote {path}"))
    return 1 if study.failures else 0


@contextmanager
def _progress_bar(
    console: "Console", *, quiet: bool
) -> Iterator[Callable[["StudyProgress"], None]]:
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    hidden, last_line = quiet or not console.is_terminal, time.monotonic()
    with progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=hidden,
        speed_estimate_period=_PACE_SECONDS,
    ) as bar:
        task = bar.add_task("Finding scans", total=None)

        def advance(state: "StudyProgress") -> None:
            nonlocal last_line
            stage = "Segmenting" if state.finished else "Starting (a first run also compiles)"
            bar.update(task, description=stage, completed=state.finished, total=state.total)
            if hidden and not quiet and time.monotonic() > last_line + _SECONDS_BETWEEN_LINES:
                last_line, seconds = time.monotonic(), bar.tasks[0].time_remaining
                left = f", {timedelta(seconds=seconds)} left" if seconds else ""
                console.print(f"{state.finished:,} of {state.total:,} scans{left}")

        yield advance
