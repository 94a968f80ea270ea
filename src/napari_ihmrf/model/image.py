"""The channels on a lattice, in units that no model needs to think about."""

from collections.abc import Sequence

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray, SiteArray
from napari_ihmrf.model.lattice import Lattice

# Quantiles are read from about this many evenly spaced sites.
_PROBE_SITES = 32768
# The middle 98% of each channel spans this much, so that its SD is near 1.
SPREAD = 4.0
# Values are clipped this far from the median: squares of wilder ones would swamp float32 sums.
_LIMIT = 25 * SPREAD
# A channel that the earlier ones predict to this share of its variance adds nothing.
_REDUNDANT = 1e-8


class Image:
    """Standardised channels over a lattice's cells, less those that are constant or redundant."""

    def __init__(self, lattice: Lattice, channels: Sequence[Array]) -> None:
        self.lattice, self.n_input_channels = lattice, len(channels)
        probe = tuple(lattice.positions(lattice.cells[:: len(lattice) // _PROBE_SITES + 1]))
        inside = lattice.interior(lattice.inside)
        self.cells: SiteArray = np.zeros((len(channels), len(lattice.inside)), np.float32)
        self.centre, self.scale = np.zeros((2, len(channels)))
        for c, channel in enumerate(map(lattice.crop, channels)):
            low, self.centre[c], high = np.quantile(channel[probe].astype(float), [0.01, 0.5, 0.99])
            self.scale[c] = (high - low or np.ptp(channel[inside].astype(float)) or 1) / SPREAD
            # Float64 may hold more range or precision than float32 can, until it is centred.
            precision = np.result_type(channel.dtype, np.float32).type
            with np.errstate(over="ignore", invalid="ignore"):
                standard = (channel - precision(self.centre[c])) / precision(self.scale[c])
            np.clip(standard, -_LIMIT, _LIMIT, out=standard)
            np.copyto(lattice.interior(self.cells[c]), standard, where=inside)

        mask_has_corner = inside.flat[0] and not any(axis.start for axis in lattice.box)
        outside = [channel.flat[0] if not mask_has_corner else np.nan for channel in channels]
        self.background = (np.array(outside, float) - self.centre) / self.scale
        """The value in the image's first corner, or NaN if that lies in the mask."""
        self.channels = _informative(self.cells)
        """Which of the input's channels these are."""
        if len(self.channels) < len(channels):
            self.cells, self.background = self.cells[self.channels], self.background[self.channels]
            self.centre, self.scale = self.centre[self.channels], self.scale[self.channels]

    def __len__(self) -> int:
        return len(self.channels)

    def site_values(self) -> SiteArray:
        """One row for each channel, and one column for each site."""
        return self.cells.take(self.lattice.cells, axis=1)

    @property
    def zero(self) -> FloatArray:
        """Where an intensity of 0 lies in each standardised channel."""
        return np.asarray(-self.centre / self.scale)


def _informative(cells: SiteArray) -> list[int]:
    """The channels that vary independently of those before them; the first, if none varies."""
    if len(cells) == 1:
        return [0]
    products = np.einsum("an,bn->ab", cells, cells, dtype=np.float64)
    unexplained, kept = products.copy(), []
    for c in range(len(cells)):
        if unexplained[c, c] > _REDUNDANT * products[c, c]:
            kept.append(c)
            unexplained -= np.outer(unexplained[c], unexplained[c]) / unexplained[c, c]
    return kept or [0]
