"""The change in volume between one person's visits."""

from typing import TYPE_CHECKING

from napari_ihmrf.anatomy.tissues import LESION, TISSUES

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

MEASURES = ("brain", *TISSUES, LESION)
"""The volumes that `volume_changes` compares."""


def percent_change(before: float, after: float) -> float:
    """Of their mean, so that swapping the two changes only the sign."""
    return 200 * (after - before) / (after + before) if after + before else 0.0


def volume_changes(baseline: "Segmentation", visit: "Segmentation") -> dict[str, float]:
    """In percent, for the volumes that both have. Visits that were fitted alone have none."""
    if baseline is visit or min(baseline.method.n_visits, visit.method.n_visits) < 2:
        return {}
    before, after = (
        {row.name: row.volume_ml for row in each.table} | each.totals_ml
        for each in (baseline, visit)
    )
    if LESION in before | after:
        before, after = {LESION: 0.0} | before, {LESION: 0.0} | after
    shared = [name for name in MEASURES if name in before and name in after]
    return {name: percent_change(before[name], after[name]) for name in shared}
