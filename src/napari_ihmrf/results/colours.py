"""The colours of segments. A tissue has its own in every scan, whatever its label."""

import itertools
from collections.abc import Mapping

from napari_ihmrf.anatomy.tissues import LESION, TISSUES
from napari_ihmrf.table import COLOURS, Segment

_TISSUE_COLOURS = dict(zip((*TISSUES, LESION), COLOURS, strict=False))


def palette(names: Mapping[int, str]) -> dict[int, str]:
    """The colour of each label from 1 to 255, as #rrggbb.

    Beside a tissue, no other segment has a tissue's colour: a tumour must not pass for a lesion.
    """
    fixed = {n: _TISSUE_COLOURS[name] for n, name in names.items() if name in _TISSUE_COLOURS}
    spare = itertools.cycle(COLOURS[len(_TISSUE_COLOURS) :] if fixed else COLOURS)
    return {label: fixed.get(label) or next(spare) for label in range(1, 256)}


def with_names(table: list[Segment], names: Mapping[int, str]) -> list[Segment]:
    """The rows under these names by label, in the colours that go with them."""
    names = {row.label: names.get(row.label, row.name) for row in table}
    colours = palette(names)
    return [
        row._replace(name=names[row.label], colour=colours.get(row.label, row.colour))
        for row in table
    ]
