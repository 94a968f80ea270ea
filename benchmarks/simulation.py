"""Heads of any contrast, simulated from BrainWeb's anatomical models, with their truth."""

from functools import cache

import nibabel as nib
import numpy as np

from benchmarks.datasets import DATA

# Air, CSF, GM, WM, fat, muscle, skin, skull, vessels, round fat, dura, marrow; and last, lesion.
INTENSITIES = {
    "T1": [0, 25, 65, 100, 150, 55, 60, 10, 45, 90, 50, 95, 70],
    "T2": [0, 220, 100, 70, 110, 45, 55, 10, 30, 80, 50, 70, 150],
    "FLAIR": [0, 15, 100, 80, 120, 55, 60, 10, 30, 80, 70, 80, 140],
}
LESION = 12
NOISE = 3


def anatomical_model(subject: str) -> tuple[np.ndarray, np.ndarray]:
    """The labels at 0.5 mm, and their affine."""
    model = nib.load(DATA / f"brainweb_models/subject{subject}.mnc.gz")
    model = nib.Nifti1Image(np.rint(model.get_fdata(dtype="f4")).astype("u1"), model.affine)
    model = nib.as_closest_canonical(model)
    return np.asarray(model.dataobj), model.affine


def eighths_of(labels: np.ndarray) -> np.ndarray:
    """Eighths of each 1 mm voxel for each of a model's labels and for lesion."""
    corners = [labels[x::2, y::2, z::2].copy() for x, y, z in np.ndindex(2, 2, 2)]
    return np.array([sum((each == k).view("u1") for each in corners) for k in range(LESION + 1)])


@cache
def tissue_fractions(subject: str) -> tuple[np.ndarray, np.ndarray]:
    """A subject's eighths, and their affine."""
    labels, affine = anatomical_model(subject)
    return eighths_of(labels), affine @ np.diag([2, 2, 2, 1])


def with_lesions(eighths: np.ndarray, ml: float, seed: int = 0) -> np.ndarray:
    """Turn balls of WM, 3 to 8 mm in radius and centred deep in it, into this much lesion."""
    from scipy import ndimage

    rng, eighths = np.random.default_rng(seed), eighths.copy()
    deep = np.argwhere(ndimage.distance_transform_edt(eighths[3] == 8) > 4)
    while (left := 1000 * ml - eighths[LESION].sum() / 8) > 30:
        radius, centre = min(rng.uniform(3, 8), (left / 4.2) ** (1 / 3)), rng.choice(deep)
        box = tuple(slice(each - 9, each + 10) for each in centre)
        ball = np.clip(radius + 0.5 - np.linalg.norm(np.indices((19,) * 3) - 9, axis=0), 0, 1)
        moved = np.rint(eighths[3][box] * ball).astype("u1")
        eighths[3][box] -= moved
        eighths[LESION][box] += moved
    return eighths


def scan(
    eighths: np.ndarray,
    affine: np.ndarray,
    contrast: str,
    seed: int = 0,
    gain: np.ndarray | float = 1.0,
) -> nib.Nifti1Image:
    """With Rician noise of 3% of T1's WM, and a bias field that spans about 25% in the brain."""
    rng = np.random.default_rng([seed, list(INTENSITIES).index(contrast)])
    image = sum(np.float32(v / 8) * e for v, e in zip(INTENSITIES[contrast], eighths, strict=True))
    y, z = (np.linspace(-1, 1, length, dtype="f4") for length in image.shape[1:])
    image *= gain * (1 + 0.12 * y[:, None] + 0.08 * z**2)
    real, imaginary = NOISE * rng.standard_normal((2, *image.shape), "f4")
    return nib.Nifti1Image(np.hypot(image + real, imaginary), affine)


def truth(eighths: np.ndarray) -> np.ndarray:
    """1 CSF, 2 GM, 3 WM with lesions, or 0: whichever fills most of each voxel."""
    tissues = [eighths[1], eighths[2], eighths[3] + eighths[LESION]]
    return np.argmax([8 - sum(tissues), *tissues], axis=0).astype("u1")
