"""How time grows with voxels, classes and threads: `python -m benchmarks.scaling`."""

import timeit
import warnings
from functools import partial

from benchmarks import datasets
from napari_ihmrf import segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.samples import sample_path


def seconds(source, **settings) -> float:
    """The best of three warm runs."""
    return min(timeit.repeat(partial(segment_volume, source, **settings), number=1, repeat=3))


def main() -> None:
    """Print each series."""
    for side in 64, 128, 256, 400:
        image = make_phantom((side,) * 3, blur=1, separation=5).image
        print(f"{(image != 0).sum():>11,} voxels: {seconds(image):.2f} s")
    image = make_phantom((96,) * 3, blur=1, separation=5).image
    for most in 4, 8, 16, 32:
        with warnings.catch_warnings(action="ignore"):
            # Equal numbers of sweeps, since convergence takes a different number each time.
            times = {
                m: seconds(image, model=m, max_segments=most, max_sweeps=10)
                for m in ("tissue", "ihmrf", "dp-potts")
            }
        print(
            f"max_segments {most:>2}:", *(f"{model} {time:.2f} s " for model, time in times.items())
        )
    for threads in 1, 2:
        print(
            f"The sample, from its file, on {threads} thread(s): "
            f"{seconds(sample_path(), threads=threads):.2f} s"
        )
    for scan in datasets.glioma(), datasets.multiple_sclerosis():
        print(
            f"{scan.name}, {len(scan.channels)} channels: "
            f"{seconds(scan.channels, mask=scan.mask):.2f} s"
        )


if __name__ == "__main__":
    main()
