"""The masks and priors that an image yields by itself."""

from functools import cached_property

import numpy as np

from napari_ihmrf.anatomy.head import Head
from napari_ihmrf.arrays import Array, BoolArray, SiteArray
from napari_ihmrf.errors import InputError, WholeHeadWarning, warn
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.preprocess.masking import finite_voxels, unpadded_voxels

# Less content than the first is no whole head, and more than the second is no scan of one.
_SMALLEST_HEAD_ML, _LARGEST_VIEW_ML = 2000, 50_000


class Regions:
    """Searches for the brain only if asked, and thoroughly at most once."""

    def __init__(self, channels: list[Array], grid: Volume, threads: int | None) -> None:
        self._channels, self.grid, self._threads = channels, grid, threads
        self.finite = finite_voxels(channels)

    def automatic(self) -> tuple[BoolArray, bool]:
        """All but the padding and, round a head, the air; and whether it is a whole head."""
        if self._has_room_for_a_head():
            head = Head.find(self._channels, self._content, self.grid, thorough=False)
            if head and not head.is_stripped:
                message = (
                    "This is a whole head, so its segments mix brain with scalp and neck. For CSF, "
                    "GM and WM, use mask='brain' (--mask brain)."
                )
                warn(message, WholeHeadWarning)
                return self._content & head.head_mask(), True
        return self._content, False

    def needs_stripping(self) -> bool:
        """Whether the image is a whole head."""
        return self._has_room_for_a_head() and bool(self._found and not self._found.is_stripped)

    def brain(self) -> BoolArray:
        """The brain. A scan that is already stripped keeps its own mask."""
        if self._head.is_stripped:
            return self._content
        return self.finite & self._head.brain_mask(self._threads)

    def tissue_priors(self) -> list[SiteArray]:
        """The atlas's maps of CSF, GM and WM."""
        return self._head.tissue_priors(self._threads)

    def _has_room_for_a_head(self) -> bool:
        return (
            _SMALLEST_HEAD_ML
            < int(np.count_nonzero(self._content)) * self.grid.voxel_ml
            < _LARGEST_VIEW_ML
        )

    @cached_property
    def _content(self) -> BoolArray:
        is_picture = self.grid.is_colour_picture
        return self.finite & unpadded_voxels(self._channels, is_picture=is_picture)

    @cached_property
    def _found(self) -> Head | None:
        return Head.find(self._channels, self._content, self.grid, thorough=True)

    @property
    def _head(self) -> Head:
        if self._found is None:
            raise InputError(
                f"No brain was found in {self.grid.path or 'the image'}. It must be a 3D T1, T2 or "
                "FLAIR scan of most of a human brain, with its true voxel size. Otherwise give a "
                "mask and priors of your own."
            )
        return self._found
