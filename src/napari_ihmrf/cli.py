"""The `ihmrf` command. Heavy imports wait until a command runs, so that `--help` is instant."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from napari_ihmrf import __version__
from napari_ihmrf.errors import InputError
from napari_ihmrf.progress import ProgressCallback
from napari_ihmrf.settings import EXTRAS, Settings, parse_setting
from napari_ihmrf.table import Segment, count_in_words, volume_in_words

_EXAMPLES = """examples:
  ihmrf segment sub-01_T1w.nii.gz -o out
  ihmrf segment t1.nii.gz t2.nii.gz flair.nii.gz --mask mask.nii.gz -o out
  ihmrf segment dicom_folder --mask brain --extras qc fractions -o out
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 2 for bad input, 130 if interrupted."""
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"warning: {message}", file=sys.stderr
            )
            options.run(options)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ihmrf",
        description="Segment NIfTI and DICOM volumes without being told the number of segments.",
    )
    parser.add_argument("--version", action="version", version=f"napari-ihmrf {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(
        run: Callable[[argparse.Namespace], None], **keywords: Any
    ) -> argparse.ArgumentParser:
        summary = keywords["help"][0].upper() + keywords["help"][1:] + "."
        subparser = commands.add_parser(run.__name__.strip("_"), description=summary, **keywords)
        subparser.set_defaults(run=run)
        return subparser

    segment = command(
        _segment,
        help="segment one scan, and write its labels and a table of volumes",
        usage="%(prog)s INPUT [INPUT ...] -o FOLDER [options]",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_file_options(segment)
    _add_settings(segment)
    info = command(_info, help="list the series and volumes in a file or folder")
    info.add_argument("path", metavar="PATH")
    view = command(_view, help="open napari with the segmentation dock in place")
    view.add_argument("input", nargs="?", metavar="INPUT", help="A file or DICOM folder to open.")
    return parser


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="A NIfTI, MGZ, NRRD or MetaImage file, a picture, or a DICOM file or folder. "
        "Several are the channels of one scan.",
    )
    add(
        "--mask",
        default="auto",
        metavar="{auto,brain,none,FILE}",
        help="'auto', the default, leaves out the padding, and the air round a head. 'brain' "
        "extracts the brain. A file keeps the voxels where it is not 0.",
    )
    add(
        "--priors",
        nargs="+",
        metavar="{mni,FILE}",
        help="'mni' registers the ICBM152 tissue maps. Or give probability maps of your own.",
    )
    add(
        "--series",
        action="append",
        metavar="KEY",
        help="Which volume to read where there are several, as `ihmrf info` lists them. Repeat "
        "it for channels.",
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
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, type=Path, metavar="FOLDER", help="Is made if need be.")
    add(
        "--extras",
        nargs="+",
        action="extend",
        default=[],
        choices=EXTRAS,
        metavar="NAME",
        help="Also write: " + "; ".join(f"'{name}', {text}" for name, text in EXTRAS.items()) + ".",
    )
    add("--overwrite", action="store_true", help="Replace earlier outputs. Inputs never are.")
    add("-q", "--quiet", action="store_true", help="Print only warnings and errors.")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    """One option for each setting. `Settings` checks the values."""
    group = parser.add_argument_group("model")
    for setting in fields(Settings):
        choices = [str(c).lower() for c in setting.metadata.get("choices", ()) if c is not None]
        default = "" if setting.default is None else f" Default: {setting.default}."
        group.add_argument(
            "--" + setting.name.replace("_", "-"),
            type=partial(parse_setting, setting.name),
            default=setting.default,
            metavar="{" + ",".join(choices) + "}" if choices else "N",
            help=setting.metadata["help"] + default,
        )


def _segment(options: argparse.Namespace) -> None:
    settings = Settings(**{each.name: getattr(options, each.name) for each in fields(Settings)})

    from napari_ihmrf.derivatives import check_folder
    from napari_ihmrf.inputs import read_inputs
    from napari_ihmrf.segment import segment_inputs

    mask = None if options.mask.lower() == "none" else options.mask
    series = options.series[0] if len(options.series or ()) == 1 else options.series
    folder = options.output.expanduser()
    with _progress_bar(quiet=options.quiet) as progress:
        inputs = read_inputs(
            options.inputs,
            mask,
            series,
            options.spacing,
            options.channel_axis,
            options.only_slice,
            options.priors,
        )
        check_folder(inputs, folder, options.extras, overwrite=options.overwrite)
        result = segment_inputs(inputs, settings, progress)
    paths = result.save(folder, extras=options.extras, overwrite=options.overwrite)
    if not options.quiet:
        _print_result(result.table, result.totals_ml, paths)


def _info(options: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.table import Table

    from napari_ihmrf.io.load import list_volumes

    table = Table("--series", "voxels", "description", box=None)
    for entry in list_volumes(options.path):
        note = " (localiser)" * entry.is_localiser
        table.add_row(entry.key, " × ".join(map(str, entry.shape)), entry.description + note)
    Console(markup=False, emoji=False).print(table)


def _view(options: argparse.Namespace) -> None:
    if not find_spec("napari"):
        raise InputError(
            "napari is not installed. In this project's folder, run: pip install '.[napari]'"
        )
    if options.input and not Path(options.input).exists():
        raise InputError(f"{options.input} does not exist. Check the path.")

    from napari_ihmrf.plugin.dock import view

    view(options.input)


@contextmanager
def _progress_bar(*, quiet: bool) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=quiet or not console.is_terminal) as bar:
        task = bar.add_task("Reading and masking", total=1)
        yield lambda state: bar.update(task, completed=state.fraction, description=state.stage)


def _print_result(segments: list[Segment], totals_ml: dict[str, float], paths: list[Path]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    numbers = (Column(title, justify="right") for title in ("volume", "share", "mean", "SD"))
    table = Table("label", "name", *numbers, box=None)
    for row in segments:
        table.add_row(
            Text(str(row.label), style=f"bold {row.colour}"),
            row.name,
            volume_in_words(row.volume_ml),
            f"{row.share:.1%}",
            *(", ".join(f"{value:.4g}" for value in values) for values in (row.mean, row.sd)),
        )
    for name, volume in totals_ml.items():
        table.add_row("", name, volume_in_words(volume), style="bold")
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(count_in_words(len(segments)), style="bold")
    console.print(table)
    console.print(*(f"Wrote {path}" for path in paths), sep="\n", soft_wrap=True)
