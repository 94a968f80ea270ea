"""Finds the scans in a BIDS data set, a plain folder or a list."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from napari_ihmrf.errors import InputError
from napari_ihmrf.study.cluster import Cluster
from napari_ihmrf.study.find import bids, folder, listing
from napari_ihmrf.study.scan import Scan, with_stems

MOST_SCANS = 1_000_000


def find_scans(
    dataset: Path,
    contrasts: Sequence[str],
    pattern: str | None,
    series: str | None,
    cluster: Cluster,
) -> list[Scan]:
    """See `segment_study` for the arguments."""
    if not os.path.exists(dataset):  # noqa: PTH110  (Path's raises on a name that is too long)
        raise InputError(f"{dataset} does not exist. Check the path.")
    if pattern and dataset.is_file():
        raise InputError("pattern is for a folder. Remove the rows that you do not want.")
    if dataset.is_file():
        scans = listing.find(dataset, contrasts, series)
    elif root := bids.find_root(dataset):
        scans = bids.find(root, contrasts or ["T1w"], pattern or "*")
    elif contrasts:
        raise InputError(
            f"{dataset} is not a BIDS data set, so contrasts cannot be paired. Give a list with a "
            "column for each, or pick one kind of file with pattern."
        )
    else:
        scans = folder.find(dataset, pattern or "*", series, cluster)
    if not scans:
        raise InputError(
            f"No scan was found in {dataset}. Check the path, and any pattern or series."
        )
    if len(scans) > MOST_SCANS:
        raise InputError(
            f"There are {len(scans):,} scans, and the limit is {MOST_SCANS:,}. Split the study."
        )
    return with_stems(scans)


def select(scans: list[Scan], key: str, wanted: Collection[str]) -> list[Scan]:
    """Those whose entity `key` is among the labels wanted, with or without its prefix; or all."""
    if not wanted:
        return scans
    labels = {str(each).removeprefix(f"{key}-") for each in wanted}
    if missing := labels - {scan.entities.get(key) for scan in scans}:
        known = sorted({scan.entities[key] for scan in scans if scan.entities.get(key)})
        raise InputError(
            f"No scan has {key}-{min(missing)}. The labels are: "
            f"{', '.join(known[:10]) or 'none'}{', ...' * (len(known) > 10)}."
        )
    return [scan for scan in scans if scan.entities.get(key) in labels]
