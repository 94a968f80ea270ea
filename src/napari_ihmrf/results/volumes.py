"""The figures that sum up a table of segments."""

from collections.abc import Mapping
from typing import NamedTuple

from napari_ihmrf.anatomy.tissues import LESION, brain_volume
from napari_ihmrf.results.lesions import SMALLEST_LESION_MM3
from napari_ihmrf.table import Segment


def totals_ml(table: list[Segment]) -> dict[str, float]:
    """The volume of all segments and, if the tissues are named, of the brain."""
    brain = brain_volume({row.name: row.volume_ml for row in table})
    totals = {} if brain is None else {"brain": brain}
    return totals | {"total": sum(row.volume_ml for row in table)}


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


def sidecar_figures(table: list[Segment]) -> dict[str, object]:
    """The keys of a sidecar that follow from its table, and so from any edit."""
    volume_ml, count = table_lesion_load(table)
    lesions = {"VolumeMl": volume_ml, "Count": count, "SmallestMm3": SMALLEST_LESION_MM3}
    return {
        "NumberOfSegments": len(table),
        "VolumesMl": totals_ml(table),
        "Lesions": None if volume_ml is None else lesions,
    }
