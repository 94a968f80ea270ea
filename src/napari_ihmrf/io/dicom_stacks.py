"""Sorts the frames of one DICOM series into stacks of slices, one for each volume."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import numpy as np

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.io.dicom_headers import Frame

Stack = list[Frame]

# Slices closer than this, in mm, are at one position.
_SAME_POSITION = 0.005


def group(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[Stack]:
    """The frames that have each value of a key, in the order given."""
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def positions(frames: Stack) -> FloatArray:
    """One row for each frame, in LPS mm."""
    return np.array([np.zeros(3) if f.position is None else f.position for f in frames])


def slice_normal(frame: Frame) -> FloatArray:
    """The unit vector at right angles to a frame."""
    normal = np.cross(*frame.steps)
    return np.asarray(normal / (np.linalg.norm(normal) or 1))


def by_position(frames: Stack) -> list[Stack]:
    """The frames at each position along the normal, in the order given."""
    heights = positions(frames) @ slice_normal(frames[0])
    order = np.argsort(heights)
    gaps = np.flatnonzero(np.diff(heights[order]) > _SAME_POSITION) + 1
    return [[frames[i] for i in sorted(place)] for place in np.split(order, gaps)]


def split_orientations(series: Stack) -> list[Stack]:
    """The frames of each size and orientation.

    Orientations are compared within a tolerance, since rounding could part two that barely differ.
    """
    groups: list[Stack] = []
    for alike in group(series, lambda frame: (frame.shape, frame.steps.tobytes())):
        shape, steps = alike[0].shape, alike[0].steps
        for frames in groups:
            if (
                frames[0].shape == shape
                and np.abs(frames[0].steps - steps).max() < 1e-3 * np.abs(steps).max()
            ):
                frames.extend(alike)
                break
        else:
            groups.append(alike)
    return groups


def split_volumes(parallel: Stack) -> list[Stack]:
    """The volumes among parallel frames. Those that cannot be trusted have a `problem`."""
    volumes = _split(sorted(parallel, key=lambda f: (f.instance_number, f.index)))
    place_of = _place_numbers(by_position([frame for volume in volumes for frame in volume]))
    covered = [frozenset(place_of[frame] for frame in volume) for volume in volumes]
    most = max(covered, key=len)
    problem = (
        f"lacks slices that another volume of its series has, which has {len(most)}. Copy the "
        "series again, or pick a whole volume."
    )
    return [
        _refused(volume, problem) if places < most else volume
        for volume, places in zip(volumes, covered, strict=True)
    ]


def _split(frames: Stack) -> list[Stack]:
    places = by_position(frames)
    n_volumes = max(map(len, places))
    if n_volumes == 1:
        return [frames]
    for name in frames[0].dimensions:
        value_of = {frame: frame.dimensions.get(name, "") for frame in frames}
        parts = group(frames, value_of.__getitem__)
        # An attribute that only counts or times the slices has too many values, or has the same
        # value throughout each position.
        if len(parts) <= n_volumes and any(len({value_of[f] for f in at}) > 1 for at in places):
            parts.sort(key=lambda part: _sort_key(value_of[part[0]]))
            return [volume for part in parts for volume in _split(part)]
    if all(len(place) == n_volumes for place in places) and (
        volumes := _split_by_time(places) or _split_by_instance_number(frames, places)
    ):
        return volumes
    problem = (
        f"has up to {n_volumes} images at one position, and its headers do not say which belong "
        "together. If files are missing or were added, copy the series again. Otherwise convert "
        "it with dcm2niix, which knows the vendors' private tags."
    )
    return [_refused(frames, problem)]


def _split_by_time(places: list[Stack]) -> list[Stack]:
    """Where each slice has a time of its own, the earliest at each position make a volume."""
    clocks: list[Callable[[Frame], str]] = [
        lambda frame: frame.dimensions["TI"],
        lambda frame: frame.dimensions["trigger time"],
        lambda frame: frame.acquired,
    ]
    for clock in clocks:
        timed = [{_sort_key(clock(f)): f for f in place if clock(f)} for place in places]
        if all(len(frames) == len(places[0]) for frames in timed):
            in_order = ([frames[time] for time in sorted(frames)] for frames in timed)
            return [list(volume) for volume in zip(*in_order, strict=True)]
    return []


def _split_by_instance_number(frames: Stack, places: list[Stack]) -> list[Stack]:
    """Numbers can be arbitrary, so they count only if they run through volume after volume."""
    place_of = _place_numbers(places)
    volumes = [frames[start : start + len(places)] for start in range(0, len(frames), len(places))]
    slice_orders = {tuple(place_of[frame] for frame in volume) for volume in volumes}
    numbers = {(frame.instance_number, frame.index, frame.corner) for frame in frames}
    return volumes if len(slice_orders) == 1 and len(numbers) == len(frames) else []


def _place_numbers(places: list[Stack]) -> dict[Frame, int]:
    return {frame: number for number, place in enumerate(places) for frame in place}


def _sort_key(value: str) -> tuple[float, str]:
    """Numbers are compared as numbers."""
    return float(value) if re.fullmatch(r"-?\d+\.?\d*", value) else 0, value


def _refused(frames: Stack, problem: str) -> Stack:
    first, *others = frames
    problem = f"Series {first.series.number} in {first.path.parent} {problem}"
    return [replace(first, problem=first.problem or problem), *others]
