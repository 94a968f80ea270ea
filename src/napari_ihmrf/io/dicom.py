"""Lists the volumes in DICOM files, and reads each with its affine."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.errors import InputError, InputWarning, warn
from napari_ihmrf.io.contents import Entry
from napari_ihmrf.io.dicom_frames import read_pixels
from napari_ihmrf.io.dicom_headers import Frame
from napari_ihmrf.io.dicom_search import DamagedFile, read_headers
from napari_ihmrf.io.dicom_stacks import (
    Stack,
    by_position,
    group,
    positions,
    slice_normal,
    split_orientations,
    split_volumes,
)
from napari_ihmrf.io.folders import files_under
from napari_ihmrf.io.names import printable
from napari_ihmrf.io.volume import LPS_TO_RAS, Volume
from napari_ihmrf.memory import check_voxels
from napari_ihmrf.progress import checkpoint

# How far a slice may lie from its place in an even stack, in gaps. Positions are stored rounded.
_UNEVEN = 0.06
_LOCALISER = re.compile("locali[sz]er|scout|survey", re.IGNORECASE)


def entries(path: Path, files: Sequence[Path] = ()) -> list[Entry]:
    """The volumes in a DICOM file, or under a folder: anywhere, or in some of its `files`.

    A series is found by its UID, whichever folders hold it. One that is damaged is listed too, and
    raises `InputError` only when it is read.
    """
    frames, damaged = read_headers(files or (files_under(path) if path.is_dir() else [path]))
    if damaged and not frames:
        raise InputError(damaged[0].problem)
    frames = _slices(frames)
    listed = {frame.series.uid for frame in frames}
    if strays := [file for file in damaged if not file.series_uids & listed]:
        warn(
            f"{len(strays)} damaged file(s) could not be matched to a series, and were skipped. If "
            f"they are slices of this scan, it is incomplete. {strays[0].problem}",
            InputWarning,
        )
    numbered = group(sorted(frames, key=lambda f: f.series.number), lambda f: f.series.number)
    return [entry for same in numbered for entry in _numbered_entries(same, damaged, str(path))]


def _slices(frames: list[Frame]) -> list[Frame]:
    """The frames without copies, and without screenshots unless there is nothing else."""
    placed = {(f.series.uid, f.shape, f.steps.tobytes()) for f in frames if f.position is not None}
    kept = {}
    for frame in frames:
        if frame.position is None and placed:
            if (frame.series.uid, frame.shape, frame.steps.tobytes()) not in placed:
                continue
            problem = f"{frame.path} does not give its slice's position. Export the series again."
            frame = replace(frame, problem=problem)
        instance = frame.series, frame.instance_uid, frame.instance_number, frame.acquired
        place = frame.index, frame.corner, str(frame.position), *frame.dimensions.values()
        kept[instance, place] = frame
    return list(kept.values())


def _numbered_entries(frames: Stack, damaged: list[DamagedFile], name: str) -> list[Entry]:
    """The volumes that have one series number."""
    stacks = [
        (stack, _is_localiser(parallel, orientations))
        for series in group(frames, lambda frame: frame.series.uid)
        for orientations in [split_orientations(series)]
        for parallel in orientations
        for stack in split_volumes(parallel)
    ]
    differences = _differences([stack for stack, _ in stacks])
    found = []
    for position, (stack, is_localiser) in enumerate(stacks, 1):
        first = stack[0]
        uid, number, description = first.series
        details = differences[position - 1]
        its_damaged = [file for file in damaged if uid in file.series_uids]
        found.append(
            Entry(
                key=f"{number}:{position}" if len(stacks) > 1 else str(number),
                description=printable(
                    ", ".join(filter(None, [first.public_description, *details]))
                ),
                shape=(*first.shape[::-1], len(stack)),
                read=partial(_read, stack, name, its_damaged),
                aliases=(str(number), uid, description),
                is_localiser=is_localiser,
                files=tuple(sorted({f.path for f in stack} | {f.path for f in its_damaged})),
                series_uid=uid,
            )
        )
    return found


def _is_localiser(parallel: Stack, orientations: list[Stack]) -> bool:
    flagged = parallel[0].is_localiser or _LOCALISER.search(parallel[0].series.description)
    return bool(flagged) or (len(orientations) > 1 and len(parallel) <= 3)


def _differences(stacks: list[Stack]) -> list[list[str]]:
    """For each stack, what sets it apart from the others, such as "TE 2.3"."""
    details: list[tuple[str, ...]] = [()] * len(stacks)
    for name in stacks[0][0].dimensions:
        values = [{frame.dimensions.get(name, "") for frame in stack} for stack in stacks]
        words = [f"{name} {min(each)}" if len(each) == 1 and all(each) else "" for each in values]
        extended = [(*earlier, word) for earlier, word in zip(details, words, strict=True)]
        if len(set(extended)) > len(set(details)):
            details = extended
    return [list(filter(None, each)) for each in details]


def _read(stack: Stack, name: str, damaged: list[DamagedFile]) -> Volume:
    if problems := [each.problem for each in damaged] + [f.problem for f in stack if f.problem]:
        raise InputError(problems[0])
    stack = [frame for place in by_position(stack) for frame in place]
    affine = _affine(stack, name)
    rows, columns = stack[0].shape
    check_voxels((columns, rows, len(stack)), 8, name)
    slices = {}
    for same_file in group(stack, lambda frame: frame.path):
        checkpoint()
        pixels = read_pixels(same_file[0].path)
        for frame in same_file:
            (top, left), (slope, intercept) = frame.corner, frame.rescale
            values = pixels[frame.index, top : top + rows, left : left + columns]
            if frame.rescale != (1, 0):
                values = values * np.float32(slope) + np.float32(intercept)
            slices[frame] = values
    data = np.stack([slices[frame] for frame in stack])
    return Volume(data.swapaxes(0, 2), affine, data.ndim == 4, name, dicom_frames=tuple(stack))


def _affine(stack: Stack, name: str) -> FloatArray:
    """The step between slices is measured, so a tilted gantry gives a sheared affine."""
    first = stack[0]
    if np.isnan(first.steps).any() or (first.position is None and first.index + len(stack) > 1):
        raise InputError(
            f"{name} does not give its pixel spacing and slice positions, so no volume can be "
            "measured. Export the original series, and not a screenshot of it."
        )
    origins, normal = positions(stack), slice_normal(first)
    step = first.thickness * normal
    if len(stack) > 1:
        step = (origins[-1] - origins[0]) / (len(stack) - 1)
        offsets = origins - origins[0] - np.outer(range(len(stack)), step)
        gaps = np.diff(origins @ normal)
        if np.linalg.norm(offsets, axis=1).max() >= _UNEVEN * np.linalg.norm(step):
            raise InputError(
                f"The slices in {name} are not evenly spaced: the gaps run from {gaps.min():.2f} "
                f"to {gaps.max():.2f} mm. If a slice is missing, copy the series again. If it was "
                "acquired so, resample it first, as dcm2niix does."
            )
    affine = np.eye(4)
    affine[:3] = np.column_stack([*first.steps, step, origins[0]])
    return LPS_TO_RAS @ affine
