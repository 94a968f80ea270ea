"""The subject: channels, a mask and priors, read, checked and put on one grid."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray
from napari_ihmrf.blas import single_threaded_blas
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.grids import channels_on_grid, mask_on_grid
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.names import output_stem
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.memory import MOST_CHANNELS, check_voxels
from napari_ihmrf.preprocess.coregistration import Registration, align_channels
from napari_ihmrf.preprocess.masking import (
    check_not_empty,
    finite_voxels,
    one_slice,
    unpadded_voxels,
)
from napari_ihmrf.progress import checkpoint
from napari_ihmrf.settings import MASK_WORDS, PRIOR_WORDS

IN_MEMORY = "<in memory>"
"""Stands in a record for an image that came from no file."""


@dataclass(frozen=True, eq=False)
class Subject:
    """Channels and a mask on the grid of the first source."""

    volumes: list[Volume]
    registrations: list[Registration]
    """How each of the volumes was placed on the first."""
    channels: list[Array]
    """NaN where they do not reach."""
    mask: BoolArray
    """What was asked for. On a whole head the atlas model narrows it, unless the user gave it."""
    priors: list[Array]
    """The user's own probability maps."""
    keywords: dict[str, Any]
    """The arguments of `segment_volume` that read them again."""
    stem: str
    """What the names of the outputs start with."""

    @property
    def grid(self) -> Volume:
        """The first source."""
        return self.volumes[0]

    @property
    def channel_sources(self) -> list[Volume]:
        """Each channel's volume as registered, whose spacing and affine show any thick slices."""
        pairs = zip(self.volumes, self.registrations, strict=True)
        return [each.placed(volume) for volume, each in pairs for _ in volume.channels]

    @property
    def problems(self) -> tuple[str, ...]:
        """A sentence, with what to do, for each volume that could not be registered."""
        found = (each.problem(f"Image {n}") for n, each in enumerate(self.registrations, 1))
        return tuple(filter(None, found))

    @property
    def is_rgb(self) -> bool:
        """Three channels in one source are taken for red, green and blue."""
        return len(self.volumes) == 1 and len(self.channels) == 3

    @property
    def paths(self) -> list[str]:
        """The files and folders that were read."""
        priors = self.keywords["priors"]
        return [
            *self.keywords["source"],
            str(self.keywords["mask"]),
            *(priors if isinstance(priors, list) else []),
        ]


@single_threaded_blas()
def read_subject(
    source: Any,
    mask: Any = "auto",
    series: str | int | Sequence[str | int | None] | None = None,
    spacing: float | Sequence[float] | None = None,
    channel_axis: int | None = None,
    only_slice: Sequence[int] | None = None,
    priors: Any = "auto",
    *,
    coregister: bool | Sequence[bool] = True,
) -> Subject:
    """See `segment_volume`.

    `coregister` may also say, for each source after the first, whether to register it.
    """
    sources = list(source) if isinstance(source, list | tuple) else [source]
    choices: list[Any] = (
        list(series) if isinstance(series, list | tuple) else [series] * len(sources)
    )
    if len(sources) == 1:
        sources *= len(choices)
    if not sources or len(choices) != len(sources):
        raise InputError(
            f"There are {len(sources)} images and {len(choices)} series. Give at least one image, "
            "and one series for all or one for each."
        )
    volumes = [
        _read_channel(each, choice, spacing, channel_axis)
        for each, choice in zip(sources, choices, strict=True)
    ]
    if (n_channels := sum(len(volume.channels) for volume in volumes)) > MOST_CHANNELS:
        raise InputError(
            f"There are {n_channels} channels, and the limit is {MOST_CHANNELS}. Check "
            "channel_axis."
        )
    grid = volumes[0]
    registrations, channels = align_channels(volumes, coregister)

    if not any(channel.any() for channel in channels):
        raise InputError(
            f"{grid.name} is 0 everywhere, so there is nothing to segment. Check the image."
        )

    checkpoint()
    inside, mask_record = _mask(mask, channels, grid, spacing)
    if only_slice is not None:
        inside = inside & one_slice(grid.shape, only_slice)
    check_not_empty(inside)
    maps, priors_record = _priors(priors, grid, spacing)
    picked = [volume.series or choice for volume, choice in zip(volumes, choices, strict=True)]
    keywords = {
        "source": [volume.path or IN_MEMORY for volume in volumes],
        "mask": mask_record,
        "priors": priors_record,
        "series": picked if any(picked) else None,
        "spacing": None if spacing is None else list(grid.spacing),
        "channel_axis": None if channel_axis is None else int(channel_axis),
        "only_slice": None if only_slice is None else [int(each) for each in only_slice],
    }
    return Subject(volumes, registrations, channels, inside, maps, keywords, output_stem(volumes))


def _read_channel(source: Any, series: Any, spacing: Any, channel_axis: int | None) -> Volume:
    """A volume that shares nothing with the caller, who may go on to reuse an array."""
    checkpoint()
    volume = as_volume(source, series=series, spacing=spacing, channel_axis=channel_axis)
    if isinstance(source, str | os.PathLike):
        return volume
    check_voxels(volume.shape, volume.data.itemsize * len(volume.channels), volume.name)
    return replace(volume, data=volume.data.copy("K"), header=copy.deepcopy(volume.header))


def _mask(
    mask: Any, channels: list[Array], grid: Volume, spacing: Any
) -> tuple[BoolArray, str | None]:
    """The voxels to segment, and how to ask for them again."""
    finite = finite_voxels(channels[:1])
    if mask is None:
        return finite, None
    if isinstance(mask, str) and mask in MASK_WORDS:
        return finite & unpadded_voxels(channels, is_picture=grid.is_colour_picture), mask
    if isinstance(mask, str) and mask.isalpha() and not os.path.exists(mask):  # noqa: PTH110
        raise InputError(
            f"mask cannot be {mask!r}. Give 'auto', 'brain', 'head', None, an array, an image or "
            "a path."
        )
    volume = as_volume(mask, spacing=spacing)
    return finite & mask_on_grid(volume, grid), volume.path or IN_MEMORY


def _priors(priors: Any, grid: Volume, spacing: Any) -> tuple[list[Array], str | list[str] | None]:
    """Probability maps that sum to at most 1, and how to ask for them again."""
    if priors is None:
        return [], None
    sources = list(priors) if isinstance(priors, list | tuple) else [priors]
    if len(sources) == 1 and isinstance(sources[0], str) and sources[0] in PRIOR_WORDS:
        return [], sources[0]
    if isinstance(priors, np.ndarray) and priors.ndim > len(grid.shape):
        sources = list(priors)
    volumes = [
        as_volume(each, spacing=spacing, channel_axis=None if isinstance(each, np.ndarray) else -1)
        for each in sources
    ]
    maps = [
        np.nan_to_num(channel.astype(np.float32), posinf=0, neginf=0)
        for number, volume in enumerate(volumes, 1)
        for channel in channels_on_grid(volume, grid, f"Prior {number}")
    ]
    # Maps are stored out of 1, 100 or 255, and interpolation can leave them slightly negative.
    highest = np.sum(maps, axis=0).max()
    if not maps or highest <= 0 or min(each.min() for each in maps) < -0.1 * highest:
        raise InputError("priors must be probability maps: not negative, and not 0 everywhere.")
    return [np.maximum(each / highest, 0) for each in maps], [
        each.path or IN_MEMORY for each in volumes
    ]
