"""The brain's tissues. Whatever names, orders or codes them takes them from here."""

from collections.abc import Mapping

CSF, GM, WM = "CSF", "GM", "WM"

TISSUES = (CSF, GM, WM)
"""In the order of the atlas's maps, and of a study's columns."""

BIDS_LABELS = {GM: 1, WM: 2, CSF: 3}
"""Each tissue's number among BIDS's standard image-derived labels."""


def brain_volume(volumes: Mapping[str, float]) -> float | None:
    """GM and WM together, from volumes by name, unless either is missing."""
    return volumes[GM] + volumes[WM] if GM in volumes and WM in volumes else None
