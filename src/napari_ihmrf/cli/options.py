"""The options that `ihmrf segment` and `ihmrf study` share."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

from napari_ihmrf.io.folders import expand_user
from napari_ihmrf.settings import EXTRAS, Settings, parse_setting

AddArgument = Callable[..., Any]


def add_mask_options(add: AddArgument) -> None:
    """The mask and the priors."""
    add(
        "--mask",
        default="auto",
        type=_none_or_text,
        metavar="{auto,brain,head,none,FILE}",
        help="'auto', the default, extracts the brain from a whole head, and otherwise leaves out "
        "the padding. 'brain' fails if there is no brain. 'head' keeps the skull and the scalp. A "
        "file keeps the voxels where it is not 0.",
    )
    add(
        "--priors",
        nargs="+",
        default="auto",
        action=_StorePriors,
        metavar="{auto,mni,none,FILE}",
        help="'auto', the default, uses the atlas if there is a human brain. 'mni' fails if there "
        "is none. 'none' goes by intensity alone, and names no tissues. Or give probability maps "
        "of your own.",
    )


def add_output_options(parser: argparse.ArgumentParser, overwrite: str) -> None:
    """`overwrite` is the help for that option."""
    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        required=True,
        type=expand_user,
        metavar="FOLDER",
        help="Where the results go.",
    )
    add(
        "--extras",
        nargs="+",
        action="extend",
        default=[],
        choices=EXTRAS,
        metavar="NAME",
        help="Also write: " + "; ".join(f"'{name}', {text}" for name, text in EXTRAS.items()) + ".",
    )
    add(
        "--regions",
        metavar="ATLAS",
        help="Also measure the tissues in each region of this label image in MNI space.",
    )
    add("--overwrite", action="store_true", help=overwrite)
    add("-q", "--quiet", action="store_true", help="Print only problems, warnings and errors.")


def add_settings(parser: argparse.ArgumentParser) -> None:
    """One option for each setting. `Settings` checks the values."""
    group = parser.add_argument_group("model")
    for setting in fields(Settings):
        choices = [str(c).lower() for c in setting.metadata.get("choices", ()) if c is not None]
        default = "" if setting.default is None else f" Default: {setting.default}."
        parsing: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction}
            if setting.type is bool
            else {
                "type": partial(parse_setting, setting.name),
                "metavar": "{" + ",".join(choices) + "}" if choices else "N",
            }
        )
        group.add_argument(
            "--" + setting.name.replace("_", "-"),
            default=setting.default,
            help=setting.metadata["help"] + default,
            **parsing,
        )


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The values of the options that `add_settings` made."""
    return {setting.name: getattr(options, setting.name) for setting in fields(Settings)}


class _StorePriors(argparse.Action):
    """Stores one word or file as it is, and several files as a list."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        namespace.priors = _none_or_text(values[0]) if len(values) == 1 else values


def _none_or_text(text: str) -> str | None:
    return None if text.lower() == "none" else text
