"""How much of an error a few strokes mend, on the 1 mm sample: `python -m benchmarks.corrections`.

Each error lies in a ball. The labels of the untouched scan are taken for the truth.
"""

import time
from collections.abc import Iterator

import nibabel as nib
import numpy as np

from napari_ihmrf import Segmentation, refit, segment_volume
from napari_ihmrf.arrays import Array, BoolArray
from napari_ihmrf.samples import sample_path

STROKE_SHARE = 0.05
DEEP_WM_MM, CORTEX_MM, EDGE_MM = (-26, -12, 34), (40, -30, 45), (-58, -25, 20)


def ball(result: Segmentation, centre_mm: tuple[int, ...], radius_mm: float) -> BoolArray:
    """On a result's grid, whose axes are at right angles."""
    centre = nib.affines.apply_affine(np.linalg.inv(result.affine), centre_mm)
    axes = zip(
        np.indices(result.labels.shape, sparse=True),
        centre,
        result.subject.grid.spacing,
        strict=True,
    )
    return sum(((index - middle) * side) ** 2 for index, middle, side in axes) < radius_mm**2


def strokes(error: BoolArray, truth: Array, n_slices: int) -> Array:
    """Known labels for 5% of an error: a band across each of some evenly spaced slices."""
    voxels = np.argwhere(error)
    slices = np.quantile(voxels[:, 2], (np.arange(n_slices) + 0.5) / n_slices, method="nearest")
    known = np.zeros(error.shape, np.int16)
    for index in slices:
        inside = voxels[voxels[:, 2] == index]
        nearest = np.argsort(abs(inside[:, 1] - np.median(inside[:, 1])), kind="stable")
        band = tuple(inside[nearest[: int(STROKE_SHARE * len(voxels) / n_slices)]].T)
        known[band] = np.where(truth[band], truth[band].astype(int), -1)
    return known


def errors(
    image: nib.Nifti1Image, right: Segmentation
) -> Iterator[tuple[str, Segmentation, BoolArray]]:
    """Each one's title, the result that has it, and its voxels."""
    for title, centre, radius, label in [
        ("WM painted as GM", DEEP_WM_MM, 10, 2),
        ("Cortex and WM painted as CSF", CORTEX_MM, 12, 1),
        ("A piece cut out of the mask", EDGE_MM, 12, 0),
    ]:
        region = ball(right, centre, radius) & (right.labels > 0)
        wrong = right.painted(np.where(region, label, right.labels))
        yield title, wrong, wrong.labels != right.labels
    region = ball(right, DEEP_WM_MM, 10) & (right.labels == 3)
    shaded = np.where(region, 0.6, 1) * image.get_fdata()
    wrong = segment_volume(nib.Nifti1Image(shaded, image.affine))
    yield "WM darkened by 40%, and then segmented", wrong, region & (wrong.labels != 3)


def score(
    wrong: Segmentation, mended: Segmentation, error: BoolArray, truth: Array
) -> tuple[float, float]:
    """The share of the error that is mended, and of the other labelled voxels that has changed."""
    changed = (mended.labels != wrong.labels) & ~error
    return np.mean(mended.labels[error] == truth[error]), changed.sum() / np.sum(
        (truth > 0) & ~error
    )


def main() -> None:
    """Print a row for each error and way of drawing."""
    image = nib.load(sample_path())
    right = segment_volume(image)
    print("| Error | mL | Slices drawn on | Mended | Others changed | CPU time |")
    print("|---" * 6 + "|")
    for title, wrong, error in errors(image, right):
        for n_slices in 1, 3:
            known, start = strokes(error, right.labels, n_slices), time.process_time()
            mended = refit(wrong, known)
            seconds = time.process_time() - start
            share, others = score(wrong, mended, error, right.labels)
            ml = error.sum() * right.subject.grid.voxel_ml
            cells = f"{ml:.1f} | {n_slices} | {share:.0%} | {others:.3%} | {seconds:.2f} s"
            print(f"| {title} | {cells} |")
    # The worst case: the stroke's values are just like those of the right labels round it.
    cortex = ball(right, CORTEX_MM, 16) & (right.labels == 2)
    known = -np.sign(strokes(cortex, right.labels, 1))
    erased = np.count_nonzero(refit(right, known).labels != right.labels)
    print(f"\nAn eraser's stroke of {np.count_nonzero(known)} voxels on cortex removes {erased}.")


if __name__ == "__main__":
    main()
