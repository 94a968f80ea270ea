"""The table of segments: one row each, with a colour that depends only on the label."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray

# The colour-blind-safe sets of Okabe and Ito, then of Paul Tol.
_COLOURS = (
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
    return _COLOURS[(label - 1) % len(_COLOURS)]


def count_in_words(n_segments: int) -> str:
    """For example, "3 segments"."""
    return f"{n_segments} segment{'s' * (n_segments != 1)}"


def tabulate(
    labels: Array, channels: Array, volumes_ml: FloatArray, names: list[str]
) -> list[Segment]:
    """The table for some voxels' labels, from 1, and their values in each channel."""
    statistics = np.array(
        [label_statistics(labels, channel, len(names) + 1) for channel in channels]
    )
    counts, means, sds = statistics[..., 1:].transpose(1, 2, 0).tolist()
    shares = volumes_ml / (volumes_ml.sum() or 1)
    return [
        Segment(
            k + 1,
            name,
            int(counts[k][0]),
            float(volumes_ml[k]),
            float(shares[k]),
            tuple(means[k]),
            tuple(sds[k]),
        )
        for k, name in enumerate(names)
    ]


def label_statistics(labels: Array, values: Array, n_labels: int) -> tuple[Array, Array, Array]:
    """The count, mean and SD of the values under each label. An unused label's are 0, NaN and NaN."""
    labels = labels.astype(np.intp)
    counts = np.bincount(labels, minlength=n_labels)
    with np.errstate(invalid="ignore"):
        means = np.bincount(labels, values, n_labels) / counts
        return (
            counts,
            means,
            np.sqrt(np.bincount(labels, np.square(values - means[labels]), n_labels) / counts),
        )
