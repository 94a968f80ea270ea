"""The table of segments: one row each."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray

# The colour-blind-safe sets of Okabe and Ito, then of Paul Tol.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#56b4e9", "#d55e00", "#332288",
    "#999933", "#882255", "#44aa99", "#dddddd", "#117733", "#aa4499", "#ddcc77", "#cc6677",
)  # fmt: skip


class Segment(NamedTuple):
    """One row of a result's table.

    Attributes
    ----------
    label : int
        The segment's number in the label image, from 1.
    name : str
        A tissue's name, or "segment 1" and so on.
    voxels : int
        How many voxels carry the label.
    volume_ml : float
        The sum of its partial-volume fractions, in mL. A 2D array counts as 1 mm thick.
    share : float
        Its part of the volume of all segments, from 0 to 1.
    mean : tuple of float
        The mean of its voxels in each channel, after bias correction, in the input's units.
    sd : tuple of float
        Their standard deviation, likewise.
    colour : str
        As #rrggbb. Each tissue has its own, whatever its label.
    lesion_count : int or None
        In the row of the segment "lesion", how many separate lesions it has.
    """

    label: int
    name: str
    voxels: int
    volume_ml: float
    share: float
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    colour: str
    lesion_count: int | None = None


def label_colour(label: int) -> str:
    """The colour of a label, from 1, as #rrggbb, where no segment is a tissue."""
    return COLOURS[(label - 1) % len(COLOURS)]


def count_in_words(n_segments: int) -> str:
    """For example, "3 segments"."""
    return f"{n_segments} segment{'s' * (n_segments != 1)}"


def neutral_name(label: int) -> str:
    """The name of a segment that is not known to be any tissue."""
    return f"segment {label}"


def tabulate(
    parts: Iterable[tuple[Array, list[Array]]], numbers: list[int], volumes_ml: FloatArray
) -> list[Segment]:
    """The rows for the labels `numbers`. Each part is some voxels' labels, and their channels."""
    counts, sums, centres = np.zeros(256, int), np.zeros(1), None
    with np.errstate(invalid="ignore", over="ignore"):
        for labels, channels in parts:
            if not len(labels):
                continue
            indices, values = labels.astype(np.intp), np.array(channels, float)
            # Squares about a typical value lose no digits.
            centres = values[:, [len(labels) // 2]] if centres is None else centres
            values -= centres
            counts += np.bincount(indices, minlength=256)
            sums = sums + [
                [np.bincount(indices, row, 256) for row in each] for each in (values, values**2)
            ]
        first, second = sums[..., numbers] / counts[numbers]
        means, sds = (first + centres).T, np.sqrt(np.maximum(second - first**2, 0)).T
    shares = volumes_ml / (volumes_ml.sum() or 1)
    return [
        Segment(
            label,
            neutral_name(label),
            int(counts[label]),
            float(volumes_ml[k]),
            float(shares[k]),
            tuple(means[k].tolist()),
            tuple(sds[k].tolist()),
            label_colour(label),
        )
        for k, label in enumerate(numbers)
    ]


def shares_in_words(shares: dict[str, float]) -> str:
    """For example, "Of the intracranial volume: CSF 17.2%, GM 47.5%"."""
    listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
    return f"Of the intracranial volume: {listed}"


class VolumeUnit(NamedTuple):
    """For showing volumes. Files always have mL."""

    name: str
    ml: float


_UNITS = VolumeUnit("mL", 1.0), VolumeUnit("mm³", 1e-3), VolumeUnit("µm³", 1e-12)


def volume_unit(total_ml: float) -> VolumeUnit:
    """One that suits a whole image: mL for a human brain, and mm³ for a mouse's."""
    return _UNITS[0] if total_ml >= 1 or not total_ml else _UNITS[1 if total_ml >= 1e-5 else 2]


def volume_in_words(ml: float, unit: VolumeUnit | None = None) -> str:
    """For example, "640.2 mL". With no unit, it is in mL down to 0.001."""
    unit = unit or (_UNITS[0] if ml >= 1e-3 else volume_unit(ml))
    value = ml / unit.ml
    return f"{value:.1f} {unit.name}" if value >= 1 else f"{value:.3g} {unit.name}"
