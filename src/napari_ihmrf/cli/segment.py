"""`ihmrf segment`: one scan, or one person's visits."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_ihmrf import progress
from napari_ihmrf.cli.options import (
    add_mask_options,
    add_output_options,
    add_settings,
    given_settings,
)
from napari_ihmrf.errors import InputError
from napari_ihmrf.settings import MASK_WORDS, Settings, check_longitudinal

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

_EXAMPLES = """examples:
  ihmrf segment sub-01_T1w.nii.gz -o out
  ihmrf segment t1.nii.gz t2.nii.gz flair.nii.gz --mask mask.nii.gz -o out
  ihmrf segment dicom_folder --extras qc fractions -o out
  ihmrf segment 2024_t1.nii.gz 2026_t1.nii.gz --longitudinal -o out
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    """Describe the command."""
    parser.usage, parser.epilog = "%(prog)s INPUT [INPUT ...] -o FOLDER [options]", _EXAMPLES
    add = parser.add_argument_group("input").add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="A NIfTI, MGZ, NRRD or MetaImage file, a picture, or a DICOM file or folder. "
        "Several are the channels of one scan.",
    )
    add(
        "--longitudinal",
        action="store_true",
        help="The inputs are one person's visits, the baseline first. Fit them together, write "
        "each to FOLDER/visit-N, and print the change in their volumes.",
    )
    add_mask_options(add)
    add(
        "--series",
        action="append",
        metavar="KEY",
        help="Which volume to read where there are several, as `ihmrf info` lists them. Repeat "
        "it for channels or visits.",
    )
    add(
        "--spacing",
        nargs="+",
        type=float,
        metavar="MM",
        help="The voxel size, in place of the file's.",
    )
    add("--channel-axis", type=int, metavar="AXIS", help="-1 treats a file's volumes as channels.")
    add(
        "--only-slice",
        nargs=2,
        type=int,
        metavar=("AXIS", "INDEX"),
        help="Segment one slice, in 2D. Both count from 0.",
    )
    add_output_options(
        parser,
        "Replace an earlier result. Edited labels are copied to FOLDER/replaced_edits first.",
    )
    add_settings(parser)


def run(options: argparse.Namespace) -> int:
    """Segment, save and print the table."""
    settings = Settings(**given_settings(options))
    scans = _visits(options, settings) if options.longitudinal else [_one_scan(options)]

    from napari_ihmrf.io.regions import read_regions
    from napari_ihmrf.preprocess.subject import read_subject
    from napari_ihmrf.results.files import check_folder
    from napari_ihmrf.results.replaced_edits import copy_edits, may_be_edited, warn_of_copies
    from napari_ihmrf.results.saved import SavedResult
    from napari_ihmrf.segment import segment_subject

    regions = None if options.regions is None else read_regions(options.regions)
    subjects = []
    with _progress_bar(quiet=options.quiet) as report:
        for source, series, folder in scans:
            subject = read_subject(
                source,
                options.mask,
                series,
                options.spacing,
                options.channel_axis,
                options.only_slice,
                options.priors,
                coregister=settings.coregister,
            )
            check_folder(subject, folder, options.extras, regions, overwrite=options.overwrite)
            subjects.append(subject)
        if options.longitudinal:
            from napari_ihmrf.longitudinal import segment_visits

            results = segment_visits(subjects, settings, report)
        else:
            results = [segment_subject(subjects[0], settings, report)]
    for result, (_, _, folder) in zip(results, scans, strict=True):
        earlier = SavedResult(folder, result.subject.stem)
        if options.overwrite and may_be_edited(earlier):
            warn_of_copies(1, copy_edits(earlier, options.output))
        paths = result.save(
            folder, extras=options.extras, regions=regions, overwrite=options.overwrite
        )
        if not options.quiet:
            _print_result(result, paths)
        for problem in result.problems:
            visit = f"{folder.name}: " * options.longitudinal
            print(f"problem: {visit}{problem}", file=sys.stderr)
    if options.longitudinal and not options.quiet:
        _print_changes(results)
    return 0


def _one_scan(options: argparse.Namespace) -> tuple[Any, Any, Path]:
    """Its channels, their series, and the folder for its result."""
    series = options.series[0] if len(options.series or ()) == 1 else options.series
    return options.inputs, series, options.output


def _visits(options: argparse.Namespace, settings: Settings) -> list[tuple[Any, Any, Path]]:
    """Likewise for each visit. Each has a folder, since their files often have the same name."""
    check_longitudinal(settings, [options.priors])
    inputs, series = options.inputs, options.series or [None]
    if len(inputs) < 2 or len(series) not in (1, len(inputs)):
        raise InputError(
            "--longitudinal needs an INPUT for each of two or more visits, and one --series for "
            "all of them or one for each."
        )
    if options.only_slice or options.mask not in (*MASK_WORDS, None):
        raise InputError(
            "Visits are fitted as whole volumes, and a mask file suits only one of them. Leave out "
            "--only-slice and the file."
        )
    return [
        (source, series[n % len(series)], options.output / f"visit-{n + 1}")
        for n, source in enumerate(inputs)
    ]


@contextmanager
def _progress_bar(*, quiet: bool) -> Iterator[progress.ProgressCallback]:
    from rich.console import Console
    from rich.progress import Progress

    console, has_explained = Console(stderr=True), quiet
    with Progress(console=console, transient=True, disable=quiet or not console.is_terminal) as bar:
        task = bar.add_task("Reading and masking", total=1)

        def show(state: progress.Progress) -> None:
            nonlocal has_explained
            bar.update(task, completed=state.fraction, description=state.stage)
            # Without the bar, nothing else would explain the wait.
            if state.stage == progress.COMPILING and bar.disable and not has_explained:
                console.print(f"{state.stage}.")
                has_explained = True

        yield show


def _print_result(result: "Segmentation", paths: list[Path]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from napari_ihmrf.io.names import printable
    from napari_ihmrf.results.lesions import SMALLEST_LESION_MM3
    from napari_ihmrf.table import count_in_words, shares_in_words, volume_in_words

    numbers = (Column(title, justify="right") for title in ("volume", "share", "mean", "SD"))
    table = Table("label", "name", *numbers, box=None)
    for row in result.table:
        table.add_row(
            Text(str(row.label), style=f"bold {row.colour}"),
            row.name,
            volume_in_words(row.volume_ml),
            f"{row.share:.1%}",
            *(", ".join(f"{value:.4g}" for value in values) for values in (row.mean, row.sd)),
        )
    for name, volume in result.totals_ml.items():
        table.add_row("", name, volume_in_words(volume), style="bold")
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(count_in_words(result.n_segments), style="bold")
    console.print(table)
    if result.intracranial_shares:
        console.print(shares_in_words(result.intracranial_shares))
    if result.lesion_ml:
        console.print(f"Lesions of {SMALLEST_LESION_MM3:g} mm³ or more: {result.lesion_count}")
    console.print(*(printable(f"Wrote {path}") for path in paths), sep="\n", soft_wrap=True)


def _print_changes(visits: list["Segmentation"]) -> None:
    from napari_ihmrf.results.change import volume_changes

    for number, visit in enumerate(visits[1:], 2):
        changes = volume_changes(visits[0], visit)
        listed = ", ".join(f"{name} {change:+.2f}%" for name, change in changes.items())
        print(f"Change from visit-1 to visit-{number}: {listed or 'n/a'}")
