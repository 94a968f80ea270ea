"""Refuses a job that is too large before it takes the memory."""

import math
from collections.abc import Sequence

from napari_ihmrf.errors import InputError
from napari_ihmrf.resources import free_memory

MOST_VOXELS = 2**31
MOST_CHANNELS = 32
# Of volumes in a file. It is also the most that NIfTI-1 can hold along one axis.
MOST_VOLUMES = 2**15 - 1
BEST_DEFLATE_RATIO = 1032
"""DEFLATE cannot shrink anything further, so a smaller file than this allows is truncated."""


def check_count(count: int, things: str, name: str) -> None:
    """Refuse a header's count of volumes or frames before anything is made for each."""
    if count > MOST_VOLUMES:
        raise InputError(
            f"{name} holds {count:,} {things}, past the limit of {MOST_VOLUMES:,}. If its header "
            "is right, save those that you need in a file of their own."
        )


def check_voxels(shape: Sequence[int], bytes_per_voxel: int, name: str) -> None:
    """Refuse an image that is past the limit, or that cannot be held."""
    n_voxels = math.prod(map(int, shape))
    if n_voxels > MOST_VOXELS:
        raise InputError(
            f"{name} has {' × '.join(map(str, shape))} voxels, past the limit of {MOST_VOXELS:,}. "
            "If its header is right, crop or downsample it."
        )
    check_memory(n_voxels * bytes_per_voxel, f"Reading {name}", "Crop or downsample it.")


def check_memory(n_bytes: int, job: str, remedy: str) -> None:
    """Refuse a job that needs more memory than is free."""
    free = free_memory()
    if n_bytes > free:
        raise InputError(
            f"{job} needs about {n_bytes / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free. "
            + remedy
        )
