"""The channels on a lattice, in units that no model needs to think about."""

from collections.abc import Sequence

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, FloatArray, SiteArray
from napari_ihmrf.model.lattice import Lattice

# Quantiles are read from about this many evenly spaced sites.
_PROBE_SITES = 32768
# The middle 98% of each channel spans this much, so that its SD is near 1.
SPREAD = 4.0
# Values are clipped this far from the median: squares of wilder ones would swamp float32 sums.
_LIMIT = 25 * SPREAD
# A channel that the earlier ones predict to this share of its variance adds nothing.
_REDUNDANT = 1e-8
# How far inside a clipped plateau its density is read, and the longest tail that it may become.
_NEAR_PLATEAU = SPREAD / 25
_LONGEST_TAIL = SPREAD / 4


class Image:
    """Standardised channels over a lattice's cells, less those that are constant or redundant."""

    def __init__(self, lattice: Lattice, channels: Sequence[Array]) -> None:
        self.lattice, self.n_input_channels = lattice, len(channels)
        probe_cells = lattice.cells[:: len(lattice) // _PROBE_SITES + 1]
        probe = tuple(lattice.positions(probe_cells))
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
        for channel in self.cells:
            _unclip(channel, channel[probe_cells], lattice.inside)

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


def _unclip(channel: SiteArray, probe: SiteArray, inside: BoolArray) -> None:
    """Spread a plateau at either end of a channel back into a tail, or it would pass for a class.

    The tail continues the density just inside the plateau. A plateau that is far too large for
    that is a class indeed, and stays.
    """
    for outward, end in (1, probe.max()), (-1, probe.min()):
        n_plateau = np.count_nonzero(probe == end)
        distances = np.abs(probe[probe != end] - end)
        (n_near, n_next), _ = np.histogram(distances, 2, (0, 2 * _NEAR_PLATEAU))
        tail = _NEAR_PLATEAU * n_plateau / max(n_near, 1)
        # Only a class that is cut off before its peak, and so is still rising, has a long tail.
        longest = _LONGEST_TAIL if n_near > n_next else _LONGEST_TAIL / 3
        if n_plateau > max(8, len(probe) / 2000) and n_near and tail < longest:
            plateau = np.flatnonzero((channel == end) & inside)
            # A half-normal of this SD starts at the density 1 / tail.
            channel[plateau] += outward * np.abs(
                np.random.default_rng(0).normal(0, 0.8 * tail, len(plateau))
            )
