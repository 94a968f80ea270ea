"""Brain extraction, names and priors: `python -m benchmarks.anatomy [FOLDER_FOR_OVERLAYS]`."""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from benchmarks import accuracy, datasets
from benchmarks.datasets import DATA, dice, tissue_dice
from napari_ihmrf import InputError, Volume, load_volume, segment_volume
from napari_ihmrf.io.grids import mask_on_grid
from napari_ihmrf.phantoms import smooth_field

PHILIPS = "dicom/philips_t1_mprage_sag"
HEADS = (PHILIPS, "heads/T1w.nii.gz", "heads/T2w.nii.gz", "heads/studyforrest_t1.nii.gz")


def variants(volume: Volume) -> Iterator[tuple[str, Volume]]:
    """A head as it is, turned by 20°, under a 40% field, and amid full-range noise."""
    rng, data = np.random.default_rng(0), volume.data.astype(np.float32)
    top = np.quantile(data, 0.995)
    bright = np.pad(ndimage.gaussian_filter(data, 1) > 0.1 * top, 6, mode="edge")
    head = ndimage.binary_fill_holes(ndimage.binary_closing(bright, iterations=5))[6:-6, 6:-6, 6:-6]
    yield "plain", volume
    yield "turned", Volume(data, from_matvec(euler2mat(0.2, 0.2, 0.2)) @ volume.affine)
    yield "field", Volume(data * smooth_field(head, 0.4, rng), volume.affine)
    yield "noise", Volume(np.where(head, data, rng.uniform(0, top, data.shape)), volume.affine)


def extraction(folder: Path | None) -> None:
    """Each mask against HD-BET's for the Philips scan, and else against the plain scan's."""
    for name in HEADS:
        volume, reference = load_volume(DATA / name), None
        if name == PHILIPS:
            reference = mask_on_grid(
                load_volume(DATA / "heads/philips_t1_brainmask.nii.gz"), volume
            )
        for variant, changed in variants(volume):
            start = time.perf_counter()
            try:
                result = segment_volume(changed, mask="brain")
            except InputError as error:
                print(f"{name:30} {variant:7} {error}")
                continue
            seconds, mask = time.perf_counter() - start, result.labels > 0
            reference = mask if reference is None else reference
            print(
                f"{name:30} {variant:7} Dice {dice(mask, reference):.3f} {seconds:.1f} s",
                result.names,
            )
            if folder:
                result.save(folder / f"{Path(name).name}-{variant}", extras=["qc"], overwrite=True)
    scan = datasets.brainweb()
    for title, mask in ("its true mask", scan.mask), ("mask='brain'", "brain"):
        labels = segment_volume(DATA / "brainweb/t1.nii.gz", mask=mask).labels
        print(
            f"BrainWeb's head, {title}: Dice",
            np.round([dice(labels == k, scan.truth == k) for k in (1, 2, 3)], 3),
        )


def names() -> None:
    """The names given in every set that has a mask."""
    ms = datasets.multiple_sclerosis()
    singles = [
        replace(ms, name=f"MS {name}", channels=[each])
        for name, each in zip(("T1", "T2", "FLAIR"), ms.channels, strict=True)
    ]
    brains = (*datasets.ibsr(), datasets.brainweb(), *datasets.unlabelled_brains())
    for scan in (*brains, ms, *singles, datasets.glioma(), next(datasets.mrbrains())):
        print(f"{scan.name:18}", accuracy.segment(scan).names)


def priors() -> None:
    """Dice with the atlas."""
    scans = list(datasets.ibsr())
    paths = [DATA / f"ibsr/{scan.name}.nii.gz" for scan in scans]
    scores = [
        tissue_dice(segment_volume(path, priors="mni").labels, scan)
        for path, scan in zip(paths, scans, strict=True)
    ]
    print("IBSR with priors: Dice", np.mean(scores, axis=0).round(3), f"mean {np.mean(scores):.3f}")
    scan = datasets.brainweb()
    for each in None, "mni":
        labels = segment_volume(DATA / "brainweb/t1.nii.gz", mask=scan.mask, priors=each).labels
        print(f"BrainWeb, priors={each}: Dice", tissue_dice(labels, scan).round(3))


if __name__ == "__main__":
    extraction(Path(sys.argv[1]) if sys.argv[1:] else None)
    names()
    priors()
