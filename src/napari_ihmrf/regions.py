"""The masks and priors that an image yields by itself."""

import warnings
from functools import cached_property

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray, SiteArray
from napari_ihmrf.brain.head import Head
from napari_ihmrf.errors import InputError, WholeHeadWarning
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.masking import finite_voxels, unpadded_voxels

# Less content than this is no whole head, and is not worth the search.
_SMALLEST_HEAD_ML = 2000


class Regions:
    """Searches for the brain at most once, and only if asked."""

    def __init__(self, channels: list[Array], grid: Volume) -> None:
        self._channels, self.grid = channels, grid
        self.finite = finite_voxels(channels)
        self.is_whole_head = False

    def automatic(self) -> BoolArray:
        """All but the padding and, round a head, the air."""
        if np.count_nonzero(self._content) * self.grid.voxel_ml > _SMALLEST_HEAD_ML:
            head = Head.find(self._channels, self._content, self.grid, thorough=False)
            if head and not head.is_stripped:
                self.is_whole_head = True
                message = (
                    "This is a whole head, so its segments mix brain with scalp and neck. For CSF, "
                    "GM and WM, use mask='brain' (--mask brain)."
                )
                warnings.warn(message, WholeHeadWarning, stacklevel=2)
                return self._content & head.head_mask()
        return self._content

    def brain(self) -> BoolArray:
        """The brain. A scan that is already stripped keeps its own mask."""
        return self._content if self._head.is_stripped else self.finite & self._head.brain_mask()

    def tissue_priors(self) -> list[SiteArray]:
        """The atlas's maps of CSF, GM and WM."""
        return self._head.tissue_priors()

    @cached_property
    def _content(self) -> BoolArray:
        return self.finite & unpadded_voxels(self._channels)

    @cached_property
    def _head(self) -> Head:
        head = Head.find(self._channels, self._content, self.grid, thorough=True)
        if head is None:
            raise InputError(
                f"No brain was found in {self.grid.path or 'the image'}. It must be a 3D T1, T2 or "
                "FLAIR scan of most of a human brain, with its true voxel size. Otherwise give a "
                "mask "
                "and priors of your own."
            )
        return head
