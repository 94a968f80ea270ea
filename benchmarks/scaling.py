"""How time and memory grow with voxels, classes and threads: `python -m benchmarks.scaling`.

Any arguments choose among the sections voxels, classes and threads.
"""

import sys
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks import datasets
from benchmarks.cases import large_volume
from benchmarks.processes import IHMRF, watch
from napari_ihmrf import load_volume, segment_volume
from napari_ihmrf.phantoms import make_phantom


def seconds(source, repeat: int = 2, **settings) -> float:
    """The best of some runs. Only the first of a process has to load the kernels."""
    return min(timeit.repeat(partial(segment_volume, source, **settings), number=1, repeat=repeat))


def voxels() -> None:
    """Each cube has ten times the voxels of the last, all in the mask. None is a brain."""
    for side in 51, 110, 238, 512:
        image = np.asfortranarray(large_volume(side))
        one, two = (seconds(image, 1 if side > 256 else 2, threads=threads) for threads in (1, 2))
        with tempfile.TemporaryDirectory() as folder:
            nib.save(nib.Nifti1Image(image, np.eye(4)), Path(folder, "in.nii"))
            usage = watch([*IHMRF, "segment", Path(folder, "in.nii"), "-o", folder])
        print(f"{side}³: {two:.2f} s, {one / two:.2f} times one thread's pace; command {usage}")


def classes() -> None:
    """With the count given and few sweeps, since convergence takes a different number each time."""
    images = {k: make_phantom((96,) * 3, k, layout="cells").image for k in (4, 8, 16)}
    for model in "tissue", "ihmrf", "dp-potts":
        with warnings.catch_warnings(action="ignore"):
            times = [
                seconds(image, model=model, priors=None, n_segments=k, max_sweeps=10)
                for k, image in images.items()
            ]
        print(f"{model}, with 4, 8 and 16 segments:", *(f"{each:.2f} s" for each in times))


def threads() -> None:
    """On real scans, which the atlas model labels."""
    brain, lesions = next(datasets.ibsr()).cropped(), datasets.multiple_sclerosis()
    for name, source, spacing in [
        ("A whole head", load_volume(datasets.DATA / "assorted/aomic_T1.nii.gz"), None),
        ("A stripped brain", brain.channels, brain.spacing),
        ("Three channels", lesions.channels, lesions.spacing),
    ]:
        one, two = (seconds(source, spacing=spacing, threads=n) for n in (1, 2))
        print(f"{name}: {one:.2f} s on one thread, {two:.2f} s on two; {one / two:.2f} times")


if __name__ == "__main__":
    sections = {"voxels": voxels, "classes": classes, "threads": threads}
    for section in sys.argv[1:] or sections:
        sections[section]()
