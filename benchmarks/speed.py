"""Brains of each kind through the function, once warm: `python -m benchmarks.speed`."""

import timeit

import nibabel as nib
import numpy as np

from benchmarks.brains import path
from napari_ihmrf import load_volume, segment_volume


def seconds(source: object, repeat: int = 3, **keywords: object) -> float:
    """The least of some runs, from images in memory to the table of volumes."""
    return min(
        timeit.repeat(lambda: segment_volume(source, **keywords).table, number=1, repeat=repeat)
    )


def main() -> None:
    """Print a row for each case."""
    brain, head = load_volume(path("heads/philips_t1_brain")), load_volume(path("brainweb_1mm/T1"))
    t1, flair = (load_volume(path(f"clinical/ms03_visit2_{each}")) for each in ("T1", "FLAIR"))
    finer = head.data[np.ix_(*(np.arange(2 * length) // 2 for length in head.shape))]
    half_mm = nib.Nifti1Image(np.asfortranarray(finer), head.affine @ np.diag([0.5, 0.5, 0.5, 1]))
    cases = [
        ("A stripped brain at 1 mm", brain, {}),
        ("With `priors=None`", brain, {"priors": None}),
        ('By `"ihmrf"`', brain, {"model": "ihmrf", "repeat": 2}),
        ('By `"dp-potts"`', brain, {"model": "dp-potts", "repeat": 2}),
        ("A whole head at 1 mm", head, {}),
        ("On one thread", head, {"threads": 1}),
        ("At 0.5 mm", half_mm, {"repeat": 1}),
        ("A clinical T1", t1, {}),
        ("With its FLAIR, co-registered", [t1, flair], {}),
    ]
    for name, source, keywords in cases:
        print(f"| {name} | {seconds(source, **keywords):.2f} s |", flush=True)


if __name__ == "__main__":
    main()
