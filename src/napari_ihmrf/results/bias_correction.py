"""Takes a fit's bias field out of the channels, a slab of voxels at a time to spare memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, SiteArray, slabs
from napari_ihmrf.results.fit import Fit


class Slab(NamedTuple):
    """The fitted voxels in one block of the image. The arrays have a row for each channel."""

    block: tuple[slice, ...]
    inside: BoolArray
    bias_fields: SiteArray
    corrected: list[Array]

    def take(self, image: Array) -> Array:
        """An image's values at these voxels."""
        return _take(image[self.block], self.inside)

    def put(self, image: Array, values: Array) -> None:
        """Write values at these voxels of an image."""
        image[self.block].T[self.inside.T] = values


def corrected_slabs(fit: Fit, mask: BoolArray, channels: Sequence[Array]) -> Iterator[Slab]:
    """All the voxels of a mask that lies within the fit's lattice."""
    for block in _blocks(fit.lattice.bounds):
        inside = mask[block]
        values = [_take(channel[block], inside) for channel in channels]
        if fit.bias is None:
            fields = np.broadcast_to(np.float32(1), (len(values), len(values[0])))
        else:
            fields = np.array([_take(field, inside) for field in fit.bias.at(block)])
            values = [
                (row - zero) / field + zero
                for row, field, zero in zip(values, fields, fit.bias.zero, strict=True)
            ]
        yield Slab(block, inside, fields, values)


def _blocks(bounds: tuple[slice, ...]) -> Iterator[tuple[slice, ...]]:
    spans = [range(each.start, each.stop) for each in bounds]
    for slab in slabs(tuple(map(len, spans))):
        parts = [span[part] for span, part in zip(spans, slab, strict=False)] + spans[len(slab) :]
        yield tuple(slice(part.start, part.stop) for part in parts)


def _take(block: Array, inside: BoolArray) -> Array:
    # Labels are stored with the first axis fastest, as in NIfTI, so that order is the quickest.
    return np.asarray(block.copy("K").T[inside.T])
