"""The brain's tissues. Whatever names, orders or codes them takes them from here."""

from collections.abc import Mapping

CSF, GM, WM, LESION = "CSF", "GM", "WM", "lesion"

TISSUES = (CSF, GM, WM)
"""Those that every brain has, in the order of their labels and of a study's columns."""

BIDS_LABELS = {GM: 1, WM: 2, CSF: 3, LESION: 7}
"""Each tissue's number among BIDS's standard image-derived labels."""


def brain_volume(volumes: Mapping[str, float]) -> float | None:
    """GM, WM and lesions together, from volumes by name, unless GM or WM is missing."""
    if GM not in volumes or WM not in volumes:
        return None
    return volumes[GM] + volumes[WM] + volumes.get(LESION, 0.0)
