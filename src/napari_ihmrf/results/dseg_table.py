"""The table of segments as a BIDS `dseg.tsv`."""

import math

import numpy as np

from napari_ihmrf.anatomy.tissues import BIDS_LABELS
from napari_ihmrf.io.tsv import decode_rows, encode_rows
from napari_ihmrf.results.colours import with_names
from napari_ihmrf.table import Segment, label_colour


def encode_table(table: list[Segment]) -> bytes:
    """A BIDS `dseg.tsv`, with columns of our own."""
    n_channels = len(table[0].mean)
    channels = [f"_{number}" if number > 1 else "" for number in range(1, n_channels + 1)]
    header = ["index", "name", "color", "mapping", "voxels", "volume_ml", "share"]
    header += [statistic + channel for channel in channels for statistic in ("mean", "sd")]
    header += ["lesion_count"]
    rows = [
        [
            row.label,
            row.name,
            row.colour,
            BIDS_LABELS.get(row.name),
            row.voxels,
            row.volume_ml,
            row.share,
            *np.transpose([row.mean, row.sd]).flat,
            row.lesion_count,
        ]
        for row in table
    ]
    return encode_rows([header, *rows])


def decode_table(contents: bytes) -> list[Segment]:
    """The inverse of `encode_table`. Raises `KeyError` or `ValueError` on any other table."""

    def statistic(row: dict[str, str], name: str) -> tuple[float, ...]:
        cells = (cell for column, cell in row.items() if column.partition("_")[0] == name)
        return tuple(math.nan if cell == "n/a" else float(cell) for cell in cells)

    rows = [
        Segment(
            int(row["index"]),
            row["name"],
            int(row["voxels"]),
            float(row["volume_ml"]),
            float(row["share"]),
            statistic(row, "mean"),
            statistic(row, "sd"),
            label_colour(int(row["index"])),
            None if row.get("lesion_count", "n/a") == "n/a" else int(row["lesion_count"]),
        )
        for row in decode_rows(contents)
    ]
    return with_names(rows, {})
