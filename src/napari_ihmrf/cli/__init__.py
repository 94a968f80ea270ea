"""The `ihmrf` command. Heavy imports wait until a command runs, so that `--help` is instant."""

import argparse
import difflib
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from napari_ihmrf import __version__
from napari_ihmrf.cli import segment, study
from napari_ihmrf.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status.

    That is 1 if some of a study's scans failed, 2 for bad input, and 130 if interrupted.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Output that is redirected on Windows has a code page, which cannot spell every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            status = int(options.run(options))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # A reader such as `head` has left. Python would flush to it again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except InputError as error:
        _complain(f"error: {error}")
        return 2
    except MemoryError:
        _complain("error: The memory ran out. Crop or downsample the image, or allow more memory.")
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def _complain(message: str) -> None:
    from napari_ihmrf.io.names import printable

    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ihmrf",
        description="Segment NIfTI and DICOM volumes without being told the number of segments.",
    )
    parser.add_argument("--version", action="version", version=f"napari-ihmrf {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], int], summary: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(run=run)
        return subparser

    segment.add_options(
        command("segment", segment.run, "segment one scan, and write its labels and volumes")
    )
    study.add_options(
        command("study", study.run, "segment many scans, and write one table and one report")
    )
    info = command("info", _info, "list the series and volumes in a file or folder")
    info.add_argument("path", metavar="PATH")
    view = command("view", _view, "open napari with the segmentation dock in place")
    view.add_argument("input", nargs="?", metavar="INPUT", help="A file or DICOM folder to open.")
    review = command("review", _review, "check and correct a study's results in napari")
    review.add_argument("folder", type=Path, metavar="FOLDER", help="What `ihmrf study` wrote.")
    review.add_argument("--scan", metavar="ID", help="The scan to open first, such as sub-01.")
    return parser


def _info(options: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.table import Table

    from napari_ihmrf.io.load import list_volumes

    table = Table("--series", "voxels", "description", box=None)
    for entry in list_volumes(options.path):
        note = " (localiser)" * entry.is_localiser
        table.add_row(entry.key, " × ".join(map(str, entry.shape)), entry.description + note)
    Console(markup=False, emoji=False).print(table)
    return 0


def _require_napari() -> None:
    if not find_spec("napari"):
        raise InputError(
            "napari is not installed. In this project's folder, run: pip install '.[napari]'"
        )


def _review(options: argparse.Namespace) -> int:
    from napari_ihmrf.study.review import Review

    _require_napari()
    study = Review(options.folder.absolute())
    if options.scan and options.scan not in (stems := [scan.stem for scan in study.scans()]):
        like = difflib.get_close_matches(options.scan, stems, cutoff=0)
        raise InputError(f"The study has no scan {options.scan}. The nearest: {', '.join(like)}.")

    from napari_ihmrf.plugin.dock import review

    review(study.folder, options.scan)
    return 0


def _view(options: argparse.Namespace) -> int:
    _require_napari()
    if options.input and not Path(options.input).exists():
        raise InputError(f"{options.input} does not exist. Check the path.")

    from napari_ihmrf.plugin.dock import view

    view(options.input)
    return 0
