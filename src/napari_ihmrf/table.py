"""The table of segments: one row each, with a colour that depends only on the label."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray

TISSUES = ("CSF", "GM", "WM")

# The colour-blind-safe sets of Okabe and Ito, then of Paul Tol.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#56b4e9", "#d55e00", "#332288",
    "#999933", "#882255", "#44aa99", "#dddddd", "#117733", "#aa4499", "#ddcc77", "#cc6677",
)  # fmt: skip


class Segment(NamedTuple):
    """One row of the table."""

    label: int
    name: str
    voxels: int
    """That carry the label."""
    volume_ml: float
    """From the partial-volume fractions. A 2D array counts as 1 mm thick."""
    share: float
    """Of the volume of all segments."""
    mean: tuple[float, ...]
    """Of the labelled voxels in each channel, after bias correction."""
    sd: tuple[float, ...]

    @property
    def colour(self) -> str:
        """As #rrggbb."""
        return label_colour(self.label)


def label_colour(label: int) -> str:
    """The colour of a label, from 1, as #rrggbb."""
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
        )
        for k, label in enumerate(numbers)
    ]


def totals_ml(table: list[Segment]) -> dict[str, float]:
    """The volume of all segments and, if the tissues are named, of the brain: GM and WM."""
    volumes = {row.name: row.volume_ml for row in table}
    brain = {"brain": volumes["GM"] + volumes["WM"]} if {"GM", "WM"} <= set(volumes) else {}
    return brain | {"total": sum(row.volume_ml for row in table)}


def volume_in_words(ml: float) -> str:
    """For example, "640.2 mL"."""
    return f"{ml:.1f} mL" if ml >= 1 else f"{ml:.3g} mL"
