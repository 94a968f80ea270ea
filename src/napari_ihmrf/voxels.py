"""The voxels of the mask, and the way back to them from what a model saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, SiteArray, slabs
from napari_ihmrf.model.bias.polynomial import BiasField
from napari_ihmrf.model.image import Image
from napari_ihmrf.model.sites.lattice import Lattice

if TYPE_CHECKING:
    from napari_ihmrf.preprocess.features.superpixels import Superpixels


class Slab(NamedTuple):
    """The mask's voxels in one part of its box. The lists have an entry for each input channel."""

    part: tuple[slice, ...]
    inside: BoolArray
    fields: list[Array | float]
    corrected: list[Array]


@dataclass(frozen=True)
class Voxels:
    """In the order of a lattice's sites."""

    image: Image[Lattice]
    values: SiteArray
    """Standardised, and with the bias field taken out."""
    bias: BiasField | None
    superpixels: "Superpixels | None" = None
    """The model's sites, unless the voxels are."""

    def spread(self, at_sites: Array) -> Array:
        """From the model's sites to the voxels."""
        return at_sites[self.superpixels.sites] if self.superpixels else at_sites

    def slabs(self, channels: Sequence[Array]) -> Iterator[Slab]:
        """The input's channels and their bias fields, a little at a time to spare memory."""
        image, lattice = self.image, self.image.graph
        for part in slabs(tuple(lattice.extent)):
            inside = lattice.box(lattice.inside)[part]
            values = [lattice.crop(channel)[part].copy("K")[inside] for channel in channels]
            slab = Slab(part, inside, [1.0] * len(channels), values)
            if self.bias:
                zeros = ((self.bias.zero - image.zero) * image.scale).astype(np.float32)
                for c, field, zero in zip(
                    image.channels, self.bias.in_box(part, inside), zeros, strict=True
                ):
                    slab.fields[c], slab.corrected[c] = field, (values[c] - zero) / field + zero
            yield slab
