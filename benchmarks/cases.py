"""Inputs of every kind and size, on which no speed was tuned, each with its keywords."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import skimage.data
from scipy import ndimage

from benchmarks import datasets
from napari_ihmrf import load_volume
from napari_ihmrf.phantoms import make_phantom


class Case(NamedTuple):
    """Channels, their voxel size, a mask as `segment_volume` takes it, and settings."""

    name: str
    channels: list[np.ndarray]
    spacing: tuple[float, ...]
    mask: Any = "auto"
    settings: Mapping[str, Any] = MappingProxyType({})


def large_volume(side: int) -> np.ndarray:
    """Three classes that fill a cube, made without the memory that `make_phantom` would take."""
    blobs = make_phantom((64,) * 3, layout="blobs").labels
    labels = blobs[np.ix_(*[np.arange(side) * 64 // side] * 3)]
    image = np.random.default_rng(0).standard_normal(labels.shape, np.float32)
    image *= 8
    image += labels * np.uint8(40)
    return image


def cases() -> Iterator[Case]:
    """Made one at a time, since some are large."""
    volume = load_volume(datasets.DATA / "heads/philips_t1_brain.nii.gz")
    brain, spacing = np.ascontiguousarray(volume.data, np.float32), volume.spacing
    yield Case("A 2D slice", [brain[:, :, brain.sum(axis=(0, 1)).argmax()]], spacing[:2])
    yield Case("A 2 mm brain", [brain[::2, ::2, ::2]], tuple(2 * each for each in spacing))
    yield Case("A 1 mm brain", [brain], spacing)
    yield Case("In Fortran order", [np.asfortranarray(brain)], spacing)
    yield Case("As float64", [brain.astype(float)], spacing)
    shell = (brain > 0) & ~ndimage.binary_erosion(brain > 0, iterations=3)
    yield Case("A mask three voxels thick", [brain], spacing, shell)
    scattered = (brain > 0) & (np.random.default_rng(0).random(brain.shape) < 0.05)
    yield Case("A mask of one voxel in 20", [brain], spacing, scattered)
    for model in "ihmrf", "dp-potts":
        yield Case(f"The 1 mm brain by {model}", [brain], spacing, settings={"model": model})
    yield Case("As 20,000 supervoxels", [brain], spacing, settings={"superpixels": 20_000})
    head = load_volume(datasets.DATA / "heads/studyforrest_t1.nii.gz")
    yield Case("A whole head", [head.data], head.spacing)
    yield Case("With its skull and scalp", [head.data], head.spacing, "head")
    lesions = datasets.multiple_sclerosis()
    yield Case("Three channels", lesions.channels, lesions.spacing)
    many = make_phantom((128,) * 3, 20, layout="cells").image
    yield Case("20 classes in 128³", [many], (1, 1, 1), settings={"max_segments": 24})
    slide = list(np.moveaxis(skimage.data.immunohistochemistry(), -1, 0))
    yield Case("Texture in 512²", slide, (1, 1), settings={"features": "color-texture"})
    yield Case("384³", [large_volume(384)], (1, 1, 1))
