"""The public scans and the phantoms that accuracy is measured on, and how each is scored."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_ihmrf import load_volume
from napari_ihmrf.phantoms import Phantom, make_phantom, smooth_field
from napari_ihmrf.samples import sample_path

DATA = Path(os.environ.get("IHMRF_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
"""The scans' licences keep them out of the project."""


@dataclass(frozen=True)
class Scan:
    """Channels, the mask that is scored, and the labels of those who made the data set."""

    name: str
    channels: list[np.ndarray]
    mask: np.ndarray
    spacing: tuple[float, ...]
    truth: np.ndarray | None = None

    def biased(self, seed: int) -> "Scan":
        """Under a smooth field that spans 0.8 to 1.2 inside the mask."""
        field = smooth_field(self.mask, 0.4, np.random.default_rng(seed))
        return replace(self, channels=[channel * field for channel in self.channels])

    def cropped(self) -> "Scan":
        """Cut to the mask's bounding box."""
        box = tuple(slice(axis.min(), axis.max() + 1) for axis in np.nonzero(self.mask))
        truth = None if self.truth is None else self.truth[box]
        channels = [np.ascontiguousarray(channel[box]) for channel in self.channels]
        return replace(self, channels=channels, mask=self.mask[box], truth=truth)


def dice(found: np.ndarray, true: np.ndarray) -> float:
    """The overlap of two masks."""
    return 2 * np.count_nonzero(found & true) / (np.count_nonzero(found) + np.count_nonzero(true))


def numbered_dice(labels: np.ndarray, scan: Scan) -> np.ndarray:
    """Label k against tissue k, with no matching, so a wrong count costs what it should."""
    return np.array([dice(labels[scan.mask] == k, scan.truth[scan.mask] == k) for k in (1, 2, 3)])


def commonest_tissues(labels: np.ndarray, scan: Scan) -> np.ndarray:
    """Give each segment the tissue that it holds most of. What was not drawn counts as CSF."""
    pairs = 4 * labels[scan.mask].astype(int) + np.maximum(scan.truth[scan.mask], 1)
    overlaps = np.bincount(pairs, minlength=4 * (int(labels.max()) + 1)).reshape(-1, 4)
    return overlaps.argmax(axis=1).astype(np.uint8)[labels]


def _array(path: Path | str) -> np.ndarray:
    return load_volume(DATA / path).data


def stripped(path: Path) -> Scan:
    """A brain in a padding of zeros."""
    volume = load_volume(path)
    return Scan(path.name.split(".")[0], [volume.data], volume.data > 0, volume.spacing)


def unlabelled_brains() -> list[Scan]:
    """The sample, and a 3 T scan."""
    return [stripped(sample_path()), stripped(DATA / "heads/philips_t1_brain.nii.gz")]


def ibsr() -> Iterator[Scan]:
    """Brain voxels that the raters left at 0 are the dark rim, and count as CSF."""
    for path in sorted(DATA.glob("ibsr/IBSR_??.nii.gz")):
        scan = stripped(path)
        truth = _array(f"ibsr/{scan.name}_seg.nii.gz")
        yield replace(scan, truth=(np.maximum(truth, 1) * scan.mask).astype(np.uint8))


def miccai() -> Iterator[Scan]:
    """Its raters drew no sulcal CSF, so only GM and WM are scored."""
    for path in sorted(DATA.glob("miccai/*_T1.nii.gz")):
        truth = _array(path.with_name(path.name.replace("_T1", "_tissues")))
        yield replace(stripped(path), truth=truth.astype(np.uint8))


def brainweb() -> Scan:
    """Masked to the three tissues."""
    volume, truth = load_volume(DATA / "brainweb/t1.nii.gz"), _array("brainweb/labels.nii.gz")
    return Scan("BrainWeb", [volume.data], truth > 0, volume.spacing, truth)


def brainweb_volumes_ml() -> np.ndarray:
    """Of CSF, GM and WM, from the fuzzy truth."""
    volume = load_volume(DATA / "brainweb/fractions.nii.gz", series=1)
    sums = [load_volume(volume.path, series=k).data.sum(dtype=float) for k in (1, 2, 3)]
    return np.array(sums) / 255 * volume.voxel_ml


def mrbrains() -> Iterator[Scan]:
    """T1 slices, masked to the three tissues."""
    tissue_of = np.array([0, 0, 3, 2, 1, 3, 0, 2, 1])
    for path in sorted(DATA.glob("mrbrains/*_t1.tif")):
        truth = tissue_of[_array(path.with_name(path.name.replace("_t1", "_gt")))]
        yield Scan(path.stem, [_array(path)], truth > 0, (1.0, 1.0), truth)


def multiple_sclerosis() -> Scan:
    """T1, T2 and FLAIR. The truth is the lesions."""
    channels = [_array(f"ms/{name}.nii.gz") for name in ("T1", "T2", "FLAIR")]
    lesions = load_volume(DATA / "ms/GOLD_STANDARD.nii.gz")
    return Scan("MS", channels, np.any(channels, axis=0), lesions.spacing, lesions.data > 0)


def glioma() -> Scan:
    """FLAIR and T1 with contrast. The truth is the whole tumour."""
    channels = [_array(f"glioma/{name}_subtrMeanDivStd.nii.gz") for name in ("Flair", "T1c")]
    brain = load_volume(DATA / "glioma/brainmask.nii.gz")
    return Scan(
        "glioma", channels, brain.data > 0, brain.spacing, _array("glioma/OTMultiClass.nii.gz") > 0
    )


def lesion_dice(labels: np.ndarray, scan: Scan) -> float:
    """Of the segments that lie mostly in the lesions."""
    inside = np.bincount(labels.ravel(), scan.truth.ravel()) > np.bincount(labels.ravel()) / 2
    return dice(inside[labels], scan.truth)


def phantom_recipe(seed: int) -> dict:
    """The arguments of `make_phantom` for one of an endless, varied series."""
    rng = np.random.default_rng([seed, 1])
    n_classes, n_axes = 1 + seed % 8, 2 + seed // 8 % 2
    layout = str(rng.choice(["shells", "blobs", "cells"]))
    side = 128 if n_axes == 2 else 48
    if layout == "shells":
        # Keeps the shells about five voxels thick, or more.
        side = max(side, (20 if n_axes == 2 else 14) * n_classes)
    return {
        "shape": tuple(rng.integers(side, 1.25 * side, n_axes).tolist()),
        "n_classes": n_classes,
        "layout": layout,
        "n_channels": int(rng.integers(1, 4)),
        "separation": float(1.5 * (10 / 1.5) ** rng.random()),
        "blur": float(rng.choice([0, 0, 0.6, 1])),
        "bias": float(rng.choice([0, 0, 0.2, 0.4])),
        "inequality": 1.0,
        "seed": seed,
    }


def rare_class_phantom(shape: tuple[int, ...], seed: int) -> Phantom:
    """Three classes, and a ball of 0.5% of the voxels that is 10 SD brighter than any."""
    phantom = make_phantom(shape, 3, layout="blobs", separation=5, seed=seed)
    centre = np.random.default_rng(seed).uniform(0.3, 0.7, len(shape)) * shape
    distance = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1)
    ball = distance < np.quantile(distance, 0.005)
    phantom.image[ball] += phantom.means.max() + 50 - phantom.means[phantom.labels[ball] - 1, 0]
    phantom.labels[ball] = 4
    return phantom


def fine_recipe(seed: int) -> dict:
    """The arguments of `fine_phantom` for one of an endless series."""
    rng = np.random.default_rng([seed, 2])
    return {
        "shape": [(128, 128), (40, 40, 40)][seed // 5 % 2],
        "n_classes": 2 + seed % 5,
        "layout": ["blobs", "layers"][seed // 10 % 2],
        "width": float(rng.uniform(2, 6)),
        "separation": float(1.5 * 4 ** rng.random()),
        "seed": seed,
    }


def fine_phantom(
    shape: tuple[int, ...], n_classes: int, layout: str, width: float, separation: float, seed: int
) -> Scan:
    """Blobs or wavy layers that are `width` voxels across, with means `separation` SD apart."""
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((n_classes, *shape))
    if layout == "blobs":
        # A line then stays in one blob for about `width` voxels.
        labels = ndimage.gaussian_filter(noise, (0, *[0.4 * width] * len(shape))).argmax(axis=0)
    else:
        normal, waves = rng.standard_normal(len(shape)), ndimage.gaussian_filter(noise[0], 8)
        depth = np.tensordot(normal / np.linalg.norm(normal), np.indices(shape), 1)
        layers = np.floor((depth + 2 * waves / waves.std()) / width).astype(int)
        labels = rng.permutation(n_classes)[layers % n_classes]
    image = 50 + 5 * (separation * labels + rng.standard_normal(shape))
    mask, spacing = np.ones(shape, bool), (1.0,) * len(shape)
    return Scan(f"fine {seed}", [image.astype(np.float32)], mask, spacing, labels + 1)
