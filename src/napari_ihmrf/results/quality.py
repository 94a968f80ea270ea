"""Figures by which to judge a segmentation without looking at it."""

import itertools
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import SiteArray
from napari_ihmrf.table import Segment


class Quality(NamedTuple):
    """Figures by which to judge a result. `None` stands for one that a fit does not have.

    Attributes
    ----------
    count_margin : float or None
        The log evidence, in nats, for this number of segments over the next best. It is negative
        if a fixed number is not the best.
    contrast : float or None
        The distance between the means of the two most alike segments, in pooled SD.
    uncertainty : float
        The share of the labels that the model expects to be wrong.
    bias : float
        The range of the strongest bias field, from its 1st to its 99th percentile. A field from
        0.9 to 1.1 gives 0.2.
    """

    count_margin: float | None
    contrast: float | None
    uncertainty: float
    bias: float


def assess(
    table: list[Segment], evidence: dict[int, float], uncertainty: float, bias_fields: SiteArray
) -> Quality:
    """`bias_fields` has a row for each channel, and a column for each of a sample of voxels."""
    rivals = [nats for count, nats in evidence.items() if count != len(table)]
    own = evidence.get(len(table))
    contrasts = [
        _contrast(a, b) for a, b in itertools.combinations(table, 2) if a.voxels and b.voxels
    ]
    return Quality(
        own - max(rivals) if rivals and own is not None else None,
        min(filter(np.isfinite, contrasts), default=None),
        uncertainty,
        float(np.ptp(np.quantile(bias_fields, [0.01, 0.99], axis=1), axis=0).max()),
    )


def _contrast(a: Segment, b: Segment) -> float:
    with np.errstate(all="ignore"):
        pooled = np.hypot(a.sd, b.sd) / np.sqrt(2)
        return float(np.sqrt(np.nansum(np.square(np.subtract(a.mean, b.mean) / pooled))))
