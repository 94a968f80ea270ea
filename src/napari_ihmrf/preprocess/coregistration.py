"""Co-registration of channels to the first: whether to move one, and whether that has worked."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray
from napari_ihmrf.io.grids import channels_on_grid, check_overlap, same_lattice
from napari_ihmrf.io.volume import Volume

if TYPE_CHECKING:
    from napari_ihmrf.preprocess.rigid import Pair

# Fewer slices do not determine a rotation out of their plane.
_FEWEST_SLICES = 5
# A motion is negligible below these shares of the search's resolution (2 mm in a head). The first
# is its precision. The second is for a channel that already shares the first one's voxels, which
# any move would blur, and is about what two registration programs disagree by.
_PRECISION, _NOT_WORTH_INTERPOLATING = 0.125, 0.5
# Nor can thick slices be placed more closely than this share of their thickness.
_SHARE_OF_SLICE = 0.1
# A symmetrical object can be turned far, and gain less than this share of mutual information.
_LEAST_GAIN = 0.005
# benchmarks/coregistration.py measures the agreement of one person's scans, and of two people's.
LEAST_EDGE_AGREEMENT = 0.62


@dataclass(frozen=True, eq=False)
class Registration:
    """How one source was placed on the first."""

    outcome: Literal["not tried", "already aligned", "moved", "failed"] = "not tried"
    transform: FloatArray = field(default_factory=lambda: np.eye(4))
    """4 × 4, from a point of the first source to the same anatomy in this one, in RAS mm."""
    motion_mm: float = 0.0
    """The root mean square of the distance by which the transform moves the head's interior."""
    edge_agreement: float | None = None
    """At the best position found: see `Pair.edge_agreement`."""

    def placed(self, volume: Volume) -> Volume:
        """The source, with the affine that puts it on the first one."""
        if self.outcome != "moved":
            return volume
        return replace(volume, affine=np.linalg.solve(self.transform, volume.affine).astype(float))

    def problem(self, role: str) -> str | None:
        """What to tell the user of a failure."""
        if self.outcome != "failed":
            return None
        return (
            f"{role} could not be registered to the first image, and was left where its header "
            "puts it. Check that both show the same person's head. Then leave it out, or align it "
            "yourself and use coregister=False (--no-coregister)."
        )


def align_channels(
    volumes: Sequence[Volume], coregister: bool | Sequence[bool]
) -> tuple[list[Registration], list[Array]]:
    """Each volume's registration, and all their channels on the first one's grid.

    `coregister` is one answer for all the volumes after the first, or one for each.
    """
    grid, *others = volumes
    registrations, channels = [Registration()], grid.channels
    wanted = np.broadcast_to(coregister, len(others))
    for number, (volume, is_wanted) in enumerate(zip(others, wanted, strict=True), 2):
        role = f"Image {number}"
        registration = register_channel(volume, grid, role) if is_wanted else Registration()
        is_confirmed = registration.outcome in ("already aligned", "moved")
        channels += channels_on_grid(registration.placed(volume), grid, role, quiet=is_confirmed)
        registrations.append(registration)
    return registrations, channels


def register_channel(volume: Volume, grid: Volume, role: str) -> Registration:
    """Find the rigid motion of the subject between the first source, `grid`, and another.

    Raises
    ------
    InputError
        If their headers put them in different places altogether.
    """
    if not _may_have_moved(volume, grid):
        return Registration()
    check_overlap(volume, grid, role)

    from napari_ihmrf.preprocess.rigid import Pair  # slow to import

    if (pair := Pair.of(grid, volume)) is None:
        return Registration()
    best_agreement = 0.0
    for start in pair.starts():
        if (transform := pair.register(start)) is None:
            continue
        motion, agreement = pair.displacement(transform), pair.edge_agreement(transform)
        # A search that comes back to the headers' position has confirmed it, even with faint edges.
        if motion < _negligible_mm(volume, grid, pair.resolution):
            return Registration("already aligned", edge_agreement=agreement)
        if agreement >= LEAST_EDGE_AGREEMENT:
            if _improves_on_headers(pair, transform):
                return Registration("moved", transform, motion, agreement)
            return Registration("already aligned", edge_agreement=agreement)
        best_agreement = max(best_agreement, agreement)
    return Registration("failed", edge_agreement=best_agreement)


def _may_have_moved(volume: Volume, grid: Volume) -> bool:
    """Whether both are 3D scans with a place in the scanner, and were acquired apart."""
    # The path of a DICOM series is a folder, which may hold a whole visit.
    in_one_file = volume.path is not None and volume.path == grid.path and not grid.dicom_frames
    return not in_one_file and all(
        each.oriented and len(each.shape) == 3 and min(each.shape) >= _FEWEST_SLICES
        for each in (volume, grid)
    )


def _negligible_mm(volume: Volume, grid: Volume, resolution: float) -> float:
    share = _NOT_WORTH_INTERPOLATING if same_lattice(volume, grid) else _PRECISION
    return max(share * resolution, _SHARE_OF_SLICE * max(*volume.spacing, *grid.spacing))


def _improves_on_headers(pair: "Pair", transform: FloatArray) -> bool:
    found, by_headers = pair.mutual_information(transform), pair.mutual_information(np.eye(4))
    return found > (1 + _LEAST_GAIN) * by_headers
