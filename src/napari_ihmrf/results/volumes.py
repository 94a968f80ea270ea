"""The volumes that are sums over several segments."""

from napari_ihmrf.anatomy.tissues import brain_volume
from napari_ihmrf.table import Segment


def totals_ml(table: list[Segment]) -> dict[str, float]:
    """The volume of all segments and, if the tissues are named, of the brain: GM and WM."""
    brain = brain_volume({row.name: row.volume_ml for row in table})
    totals = {} if brain is None else {"brain": brain}
    return totals | {"total": sum(row.volume_ml for row in table)}
