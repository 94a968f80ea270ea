"""The settings of a fit. Keywords, command options and widget fields all draw on this one class."""

import contextlib
import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from napari_ihmrf.errors import InputError

MOST_SEGMENTS = 100

MASK_WORDS = ("auto", "brain", "head")
PRIOR_WORDS = ("auto", "mni")
"""The values of `mask` and `priors` that are keywords, and not names of files."""

Model = Literal["tissue", "ihmrf", "dp-potts"]
Features = Literal["color-texture"]
Process = Literal["dirichlet", "pitman-yor"]
Extra = Literal[
    "probabilities", "fractions", "uncertainty", "bias-field", "corrected", "lesion-filled",
    "structures", "brain-mask", "mni", "transforms", "5tt", "qc", "dicom-seg",
]  # fmt: skip

EXTRAS: dict[Extra, str] = {
    "probabilities": "each segment's posterior probability",
    "fractions": "each segment's partial-volume fractions",
    "uncertainty": "the probability that a label is wrong",
    "bias-field": "the bias field",
    "corrected": "the bias-corrected image",
    "lesion-filled": "the first channel with normal WM in place of the lesions",
    "structures": "the structures of FreeSurfer's aseg, with their volumes",
    "brain-mask": "the brain with its sulci and ventricles",
    "mni": "the tissue maps in MNI152NLin2009aSym, plain and modulated",
    "transforms": "the transforms to that space and back, for ANTs and SimpleITK",
    "5tt": "MRtrix's five-tissue image",
    "qc": "a picture of the labels on the image",
    "dicom-seg": "a DICOM Segmentation, which unlike every other output identifies the patient",
}
"""The outputs that are written on request."""


def _setting(default: Any, description: str, **limits: Any) -> Any:
    return field(default=default, metadata={"help": description, **limits})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of a fit, checked. `Segmentation.settings` holds those that made a result.

    `segment_volume` describes the fields, which are its keywords from `coregister` to `seed`.

    Raises
    ------
    InputError
        If a value is out of range, or if two settings contradict each other.

    Notes
    -----
    The command and the dock are built from each field's metadata: its `help`, its `choices` or its
    whole-number `range`, and in `unset` the word for `None`, if that is not "auto".

    Examples
    --------
    >>> Settings(model="ihmrf").truncation
    9
    """

    coregister: bool = _setting(
        True,
        "Whether to register further channels rigidly to the first. One that is already aligned "
        "is not moved.",
        choices=(True, False),
    )
    model: Model = _setting(
        "tissue",
        "'tissue' models partial volume and a bias field. 'ihmrf' and 'dp-potts' are the "
        "published models, which have neither, and split a tissue into several segments.",
        choices=("tissue", "ihmrf", "dp-potts"),
    )
    n_segments: int | None = _setting(
        None, "Fix the number of segments. By default it is inferred.", range=(1, MOST_SEGMENTS)
    )
    max_segments: int | None = _setting(
        None,
        "The most segments to consider. By default 16 for 'tissue', and otherwise 9.",
        range=(1, MOST_SEGMENTS),
    )
    connectivity: int | None = _setting(
        None,
        "Neighbours of a voxel: 4 or 8 in 2D; 6, 18 or 26 in 3D. By default 8 or 26.",
        choices=(None, 4, 8, 6, 18, 26),
    )
    beta: float | Literal["auto"] = _setting(
        "auto",
        "The strength of the MRF: how much neighbours favour the same segment, from 0 up. "
        "With the atlas, 'auto' is a constant. Otherwise it is estimated, up to a limit. For "
        "'ihmrf' in 2D it is 1.",
    )
    bias_field: bool | Literal["auto"] = _setting(
        "auto",
        "Whether to fit a smooth multiplicative bias field. 'auto' does so with the atlas, and "
        "otherwise for 'tissue' where the scan gives evidence of one.",
        choices=("auto", True, False),
    )
    features: Features | None = _setting(
        None,
        "'color-texture' segments by colour and Gabor texture, for photographs and histology. By "
        "default the values themselves are used.",
        choices=(None, "color-texture"),
        unset="off",
    )
    superpixels: int | None = _setting(
        None,
        "Label about this many SLIC superpixels or supervoxels. By default each voxel is labelled.",
        range=(2, 10_000_000),
        unset="off",
    )
    sticks: Process = _setting(
        "dirichlet",
        "The stick-breaking prior of 'dp-potts'.",
        choices=("dirichlet", "pitman-yor"),
    )
    max_sweeps: int = _setting(300, "The limit on mean-field sweeps.", range=(1, 1_000_000))
    threads: int | None = _setting(
        None, "By default, all allowed cores. The result does not depend on it.", range=(1, 1024)
    )
    seed: int = _setting(0, "Seeds the sampling of voxels.", range=(0, 2**63 - 1))

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, limits = getattr(self, setting.name), setting.metadata
            if "choices" in limits:
                object.__setattr__(
                    self, setting.name, _choice(setting.name, value, limits["choices"])
                )
            elif "range" in limits and value is not setting.default:
                object.__setattr__(
                    self, setting.name, _whole(setting.name, value, *limits["range"])
                )
        if not (isinstance(self.beta, str) and self.beta == "auto"):
            object.__setattr__(self, "beta", _strength(self.beta))
        if self.n_segments and self.max_segments and self.n_segments > self.max_segments:
            raise InputError(
                f"n_segments ({self.n_segments}) is above max_segments ({self.max_segments}). "
                "Raise max_segments, or leave it out."
            )
        if self.sticks != "dirichlet" and self.model != "dp-potts":
            raise InputError(f"sticks={self.sticks!r} needs model='dp-potts'.")
        if self.features and self.bias_field is True:
            raise InputError("A bias field cannot be fitted to features. Leave out one of the two.")

    @property
    def truncation(self) -> int:
        """int: `max_segments`, with its default filled in."""
        return self.max_segments or max(16 if self.model == "tissue" else 9, self.n_segments or 0)


def parse_setting(name: str, text: str) -> Any:
    """The value that a user means by some text. `Settings` checks it."""
    text = text.strip().lower()
    if text in ("", "auto", Settings.__dataclass_fields__[name].metadata.get("unset")):
        return getattr(Settings, name)
    for number in int, float:
        with contextlib.suppress(ValueError):
            return number(text)
    return {"true": True, "on": True, "false": False, "off": False}.get(text, text)


def check_extras(extras: Collection[Extra]) -> None:
    """Refuse a name that is not in `EXTRAS`."""
    if unknown := set(extras) - set(EXTRAS):
        raise InputError(
            f"extras cannot hold {sorted(unknown)}. Give a list from: {', '.join(EXTRAS)}."
        )


def _is_single(value: Any) -> bool:
    """An array of values cannot be compared with a limit or a choice."""
    return not getattr(value, "ndim", 0)


def _choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if not _is_single(value) or value not in choices:
        raise InputError(
            f"{name} cannot be {value!r}. Choose from {', '.join(map(repr, choices))}."
        )
    return choices[choices.index(value)]


def _whole(name: str, value: Any, lowest: int, highest: int) -> int:
    if not _is_single(value) or not hasattr(value, "__index__") or not lowest <= value <= highest:
        raise InputError(
            f"{name} must be a whole number from {lowest} to {highest}, not {value!r}."
        )
    return operator.index(value)


def _strength(beta: Any) -> float:
    is_number = _is_single(beta) and hasattr(beta, "__float__") and not isinstance(beta, str)
    if not is_number or not 0 <= beta < math.inf:
        raise InputError(f"beta must be 'auto' or a number from 0 up, not {beta!r}.")
    return float(beta)


def check_longitudinal(settings: Settings, priors: Sequence[object]) -> None:
    """Visits are fitted together by the atlas model alone, so refuse what would replace it."""
    by_atlas = len(priors) == 1 and isinstance(priors[0], str) and priors[0] in PRIOR_WORDS
    if not by_atlas or settings.model != "tissue" or settings.features or settings.superpixels:
        raise InputError(
            "Visits are fitted together through the atlas. Leave priors, model, features and "
            "superpixels at their defaults, or segment each visit alone."
        )
