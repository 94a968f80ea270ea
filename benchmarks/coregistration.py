"""Co-registration of channels: `python -m benchmarks.coregistration [FOLDER_FOR_OVERLAYS]`."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage.feature import canny

from benchmarks.datasets import DATA
from napari_ihmrf import Volume, load_volume
from napari_ihmrf.errors import collecting_warnings
from napari_ihmrf.io.orientation import Orientation
from napari_ihmrf.preprocess.coregistration import align_channels, register_channel

VISITS = "ms01_visit1", "ms01_visit2", "ms03_visit2", "ms19_visit2", "tumour"
AS_ACQUIRED = [
    *((f"clinical/{visit}_T1", f"clinical/{visit}_FLAIR") for visit in VISITS),
    ("clinical/ms01_visit1_T1", "clinical/ms01_visit2_FLAIR"),
    ("clinical/ms03_visit2_T1", "clinical/ms03_visit1_T2"),
    ("clinical/rescan_supine_T1", "clinical/rescan_left_T1"),
    ("clinical/rescan_supine_T1", "clinical/rescan_prone_T1"),
    ("clinical/rescan_left_T1", "clinical/rescan_prone_T1"),
    *((f"elderly/{n}_T1", f"elderly/{n}_FLAIR") for n in range(1, 9)),
]
ALIGNED = [
    ("ms/T1", "ms/FLAIR"),
    ("ms/T1", "ms/T2"),
    ("ms_mild/T1", "ms_mild/FLAIR"),
    ("glioma/T1c_subtrMeanDivStd", "glioma/Flair_subtrMeanDivStd"),
    ("brainweb_1mm/T1", "brainweb_1mm/T2"),
]
STRANGERS = [
    *((f"elderly/{n}_T1", f"elderly/{n % 8 + 1}_FLAIR") for n in range(1, 9)),
    ("ms/T1", "ms_mild/T1"),
    ("clinical/ms01_visit2_T1", "clinical/ms19_visit2_FLAIR"),
    ("clinical/ms03_visit2_T1", "clinical/ms19_visit2_T1"),
    ("elderly/1_T1", "not_human_brain/abdomen_CT"),
]
MOTIONS = [(10, 8), (10, 8), (20, 16), (20, 16)]
"""In mm and degrees, each in its own random direction."""


def central_points(volume: Volume) -> np.ndarray:
    """Positions of bright voxels within 80 mm of their centre, which stand for the brain."""
    sample = volume.data[::3, ::3, ::3]
    points = apply_affine(volume.affine, 3 * np.argwhere(sample > sample.mean()))
    return points[np.linalg.norm(points - points.mean(axis=0), axis=1) < 80]


def motion(volume: Volume, mm: float, degrees: float, seed: int) -> np.ndarray:
    """A shift, and a rotation about the head's centre, in random directions."""
    directions = np.random.default_rng(seed).normal(size=(2, 3))
    along, about = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    rotation = Rotation.from_rotvec(degrees * about, degrees=True).as_matrix()
    centre = central_points(volume).mean(axis=0)
    return from_matvec(rotation, centre - rotation @ centre + mm * along)


def moved(volume: Volume, transform: np.ndarray) -> Volume:
    """The same values under a header that has been moved."""
    return replace(volume, affine=transform @ volume.affine)


def thickened(volume: Volume, n_slices: int) -> Volume:
    """With each `n_slices` of the last axis averaged into one."""
    whole = volume.data[:, :, : volume.shape[2] // n_slices * n_slices]
    to_thin = from_matvec(np.diag([1.0, 1, n_slices]), [0, 0, (n_slices - 1) / 2])
    values = whole.reshape(*volume.shape[:2], -1, n_slices).mean(axis=-1)
    return Volume(values, volume.affine @ to_thin)


def distance_mm(one: np.ndarray, other: np.ndarray, volume: Volume) -> float:
    """The root mean square, over the brain, of the distance between two transforms."""
    points = central_points(volume)
    gaps = apply_affine(one, points) - apply_affine(other, points)
    return float(np.sqrt(np.square(gaps).sum(axis=1).mean()))


def overlay(grid: Volume, channel: np.ndarray) -> Image.Image:
    """Three planes of a registered channel, under the first channel's edges in red."""
    upright = Orientation.upright(grid)
    first, second = (upright.show(np.nan_to_num(each)) for each in (grid.data, channel))
    first, second = (each / np.percentile(each, 99) for each in (first, second))
    sides_mm = np.take(grid.spacing, upright.axes) * first.shape
    picture = Image.new("RGB", (1500, 500))
    for axis, share in enumerate((0.42, 0.5, 0.44)):
        size = np.rint(np.delete(sides_mm, axis)[::-1] * 500 / sides_mm.max()).astype(int)
        planes = (each.take(int(share * each.shape[axis]), axis) for each in (first, second))
        edges, grey = (
            np.asarray(Image.fromarray(each.astype(np.float32)).resize(tuple(size)))
            for each in planes
        )
        colours = np.repeat(255 * grey.clip(0, 1)[..., None], 3, axis=-1).astype(np.uint8)
        colours[canny(edges, sigma=3, low_threshold=0.08, high_threshold=0.15)] = 255, 0, 0
        picture.paste(Image.fromarray(colours), (500 * axis, 0))
    return picture


def measure(first: str, second: str, folder: Path | None) -> None:
    """Print a pair's row. The time is the CPU's, and includes the resampling."""
    grid, volume = (load_volume(DATA / f"{name}.nii.gz") for name in (first, second))
    started = time.process_time()
    with collecting_warnings([]):
        (_, found), (_, channel) = align_channels([grid, volume], coregister=True)
    seconds = time.process_time() - started
    errors = []
    for seed, size in enumerate(MOTIONS if found.outcome != "failed" else []):
        extra = motion(volume, *size, seed)
        again = register_channel(moved(volume, extra), grid, second)
        errors.append(distance_mm(again.transform, extra @ found.transform, grid))
    worst = f"{max(errors):.2f}" if errors else ""
    print(
        f"| {first} | {second} | {found.outcome} | {found.motion_mm:.1f} "
        f"| {found.edge_agreement:.2f} | {worst} | {seconds:.2f} |",
        flush=True,
    )
    if folder:
        overlay(grid, channel).save(folder / f"{first}+{second}.png".replace("/", "_"))


if __name__ == "__main__":
    print("| First | Second | Outcome | Motion, mm | Edge agreement | Worst error, mm | Seconds |")
    for pair in *AS_ACQUIRED, *ALIGNED, *STRANGERS:
        measure(*pair, Path(sys.argv[1]) if sys.argv[1:] else None)
