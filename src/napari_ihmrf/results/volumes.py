"""The figures that sum up a table of segments."""

from collections.abc import Mapping
from typing import NamedTuple

from napari_ihmrf.anatomy.tissues import LESION, TISSUES, brain_volume
from napari_ihmrf.results.lesions import SMALLEST_LESION_MM3
from napari_ihmrf.table import Segment


def totals_ml(table: list[Segment], intracranial_ml: float | None) -> dict[str, float]:
    """The volume of all segments and, where they are known, the brain's and the intracranial."""
    brain = brain_volume({row.name: row.volume_ml for row in table})
    total = sum(row.volume_ml for row in table)
    totals = {"brain": brain, "total": total, "intracranial": intracranial_ml}
    return {name: ml for name, ml in totals.items() if ml is not None}


def intracranial_shares(
    volumes_ml: Mapping[str, float], intracranial_ml: float | None
) -> dict[str, float]:
    """Of each named tissue and of the "brain", from volumes by name."""
    volumes = {name: volumes_ml.get(name) for name in (*TISSUES, LESION)}
    volumes["brain"] = brain_volume(volumes_ml)
    if not intracranial_ml:
        return {}
    return {name: ml / intracranial_ml for name, ml in volumes.items() if ml is not None}


class LesionLoad(NamedTuple):
    """Both are `None` where lesions were not looked for."""

    volume_ml: float | None
    number: int | None


def lesion_load(volumes_ml: Mapping[str, float], count: int | None) -> LesionLoad:
    """From volumes by name. A brain that has no segment "lesion" gives 0."""
    if LESION in volumes_ml:
        return LesionLoad(volumes_ml[LESION], count)
    return LesionLoad(None, None) if brain_volume(volumes_ml) is None else LesionLoad(0.0, 0)


def table_lesion_load(table: list[Segment]) -> LesionLoad:
    """Likewise, from a table."""
    count = next((row.lesion_count for row in table if row.name == LESION), None)
    return lesion_load({row.name: row.volume_ml for row in table}, count)


def sidecar_figures(table: list[Segment], intracranial_ml: float | None) -> dict[str, object]:
    """The keys of a sidecar that follow from its table, and so from any edit."""
    volume_ml, count = table_lesion_load(table)
    volumes_ml = {row.name: row.volume_ml for row in table}
    lesions = {"VolumeMl": volume_ml, "Count": count, "SmallestMm3": SMALLEST_LESION_MM3}
    return {
        "NumberOfSegments": len(table),
        "VolumesMl": totals_ml(table, intracranial_ml),
        "IntracranialShares": intracranial_shares(volumes_ml, intracranial_ml) or None,
        "Lesions": None if volume_ml is None else lesions,
    }
