"""Which voxels are segmented when the user gives no mask."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from napari_ihmrf.arrays import Array, BoolArray
from napari_ihmrf.errors import InputError

# Padding comes in long runs: at least this share of its voxels are followed by another along a
# line. Noise that was clipped to the same value does not.
_SOLID = 0.85


def finite_voxels(channels: Sequence[Array]) -> BoolArray:
    """The voxels that are finite in every channel."""
    finite = np.ones_like(channels[0], np.bool_)
    for channel in channels:
        if channel.dtype.kind == "f":
            finite &= np.isfinite(channel)
    return finite


def check_not_empty(mask: BoolArray) -> None:
    """Refuse a mask that leaves nothing to segment."""
    if (n_voxels := np.count_nonzero(mask)) < 2:
        raise InputError(
            f"{'Only one voxel is' if n_voxels else 'No voxel is'} finite and inside the mask, so "
            "there is nothing to segment. Check the image and the mask."
        )


def one_slice(shape: tuple[int, ...], place: Sequence[int]) -> BoolArray:
    """The voxels at one (axis, index), in a form that broadcasts to the shape."""
    if (
        len(shape) != 3
        or np.shape(place) != (2,)
        or place[0] not in range(3)
        or place[1] not in range(shape[place[0]])
    ):
        raise InputError(
            f"only_slice must be an axis and an index of a 3D image, from 0. {place} is not, for "
            f"shape {shape}."
        )
    return np.asarray(np.indices(shape, sparse=True)[place[0]] == place[1])


def unpadded_voxels(channels: Sequence[Array], *, is_picture: bool) -> BoolArray:
    """The voxels that differ from the value, if any, that solidly fills the corners."""
    corners = list(itertools.product(*({0, length - 1} for length in channels[0].shape)))
    # A channel that registration has moved may no longer reach the corners.
    channels = [
        channel for channel in channels if all(np.isfinite(channel[each]) for each in corners)
    ] or channels
    values = Counter(tuple(channel[corner] for channel in channels) for corner in corners)
    (padding, count), *others = values.most_common(2)
    # In a colour picture, a white sky fills two corners.
    fewest = 4 if is_picture else 2
    if count < fewest or any(count == rival for _, rival in others):
        return np.ones_like(channels[0], np.bool_)
    content = channels[0] != padding[0]
    for channel, value in zip(channels[1:], padding[1:], strict=True):
        content |= channel != value
    if not content.any() or not _is_solid(content):
        return np.ones_like(channels[0], np.bool_)
    return np.asarray(content)


def _is_solid(content: BoolArray) -> bool:
    """Whether the padding, seen on every few lines of the longest axis, comes in long stretches."""
    lines = np.moveaxis(content, np.argmax(content.shape), 0)
    every_few = tuple(slice(None, None, length // 32 + 1) for length in lines.shape[1:])
    lines = ~lines[(slice(None), *every_few)]
    # Measured from each end inwards, so that a thin frame counts as solid too.
    edges = np.count_nonzero(lines[1:] != lines[:-1]) - 2 * lines[0].sum()
    return bool(edges / 2 <= (1 - _SOLID) * np.count_nonzero(lines))
