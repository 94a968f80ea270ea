"""Figures by which to judge a segmentation without looking at it."""

import itertools
from typing import NamedTuple

import numpy as np

from napari_ihmrf.model.bias.polynomial import BiasField
from napari_ihmrf.model.fit import Fit
from napari_ihmrf.table import Segment

# The field is read at this many sites.
_SITES = 4096


class Quality(NamedTuple):
    """`None` stands for a figure that a fit does not have."""

    count_margin: float | None
    """The evidence in nats for this count over the best other. Negative if a fixed one is worse."""
    contrast: float | None
    """Between the two most alike segments: the distance of their means, in pooled SD."""
    uncertainty: float
    """The share of the labels that the model expects to be wrong."""
    bias: float
    """The span of the strongest bias field, from its 1st to its 99th percentile, as a share."""


def assess(fit: Fit, bias: BiasField | None, table: list[Segment]) -> Quality:
    """The quality of a fit, whose segments are those of the table."""
    rivals = [evidence for count, evidence in fit.evidence.items() if count != len(table)]
    own = fit.evidence.get(len(table))
    contrasts = [
        _contrast(a, b) for a, b in itertools.combinations(table, 2) if a.voxels and b.voxels
    ]
    fields = np.ones((1, 1), np.float32)
    if bias:
        fields = bias.from_basis(
            bias.basis(np.arange(0, len(bias.lattice), len(bias.lattice) // _SITES + 1))
        )
    return Quality(
        own - max(rivals) if rivals and own is not None else None,
        min(filter(np.isfinite, contrasts), default=None),
        fit.field.uncertainty,
        float(np.ptp(np.quantile(fields, [0.01, 0.99], axis=1), axis=0).max()),
    )


def _contrast(a: Segment, b: Segment) -> float:
    with np.errstate(all="ignore"):
        pooled = np.hypot(a.sd, b.sd) / np.sqrt(2)
        return float(np.sqrt(np.nansum(np.square(np.subtract(a.mean, b.mean) / pooled))))
