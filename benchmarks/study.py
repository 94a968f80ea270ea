"""The pace of `ihmrf study`: `python -m benchmarks.study [heads] [growth] [--scans N]`."""

import argparse
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.datasets import DATA
from benchmarks.processes import IHMRF, watch
from napari_ihmrf.io.tsv import decode_rows
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.resources import usable_cores

HEADS = "assorted/aomic_T1", "assorted/swm_T1", "brainweb_1mm/T1"
"""Whole heads at 1 mm. The first two have 256³ voxels."""
LARGE_STUDY = 50_000


def heads(folder: Path, n_scans: int = 42) -> None:
    """Scans an hour on all cores, from file to file, with the start of the workers included."""
    (folder / "in").mkdir()
    for number, name in zip(range(n_scans), itertools.cycle(HEADS)):
        shutil.copy(DATA / f"{name}.nii.gz", folder / f"in/{number}.nii.gz")
    # Compiling is no part of the pace.
    watch([*IHMRF, "segment", folder / "in/0.nii.gz", "-o", folder / "warm"])

    before = _cpu_seconds_of_children()
    usage = watch([*IHMRF, "study", folder / "in", "-o", folder / "out"], with_children=True)
    cores, cpu_seconds = usable_cores(), _cpu_seconds_of_children() - before
    rows = decode_rows((folder / "out/volumes.tsv").read_bytes())
    assert all(row["mask"] == "brain" and row["intracranial_ml"] != "n/a" for row in rows)

    per_hour = n_scans * 3600 / usage.seconds
    written = sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file())
    print(f"{n_scans} whole heads on {cores} cores: {usage.seconds:.0f} s, {per_hour:,.0f} an hour")
    print(f"CPU kept busy: {cpu_seconds / (cores * usage.seconds):.0%}")
    print(f"Peak memory: {usage.own_mb:.0f} MB, and {usage.largest_child_mb:.0f} MB for a worker")
    print(
        f"Estimate for {LARGE_STUDY:,}: {LARGE_STUDY / per_hour:.1f} hours here, or "
        f"{LARGE_STUDY / per_hour * cores:.0f} core-hours; "
        f"{LARGE_STUDY * written / n_scans / 1e9:.0f} GB of results"
    )


def growth(folder: Path, n_scans: int = 600) -> None:
    """Time and memory against the number of small scans, and a rerun with nothing to do."""
    (folder / "in").mkdir()
    for start, count in itertools.pairwise([0, max(n_scans // 4, 1), n_scans]):
        for seed in range(start, count):
            image = make_phantom((32, 32, 32), seed=seed).image
            nib.save(nib.Nifti1Image(image, np.eye(4)), folder / f"in/{seed}.nii.gz")
        command = [*IHMRF, "study", folder / "in", "-o", folder / f"out{count}"]
        print(
            f"{count} phantoms: {watch(command, with_children=True)}; again: "
            f"{watch(command).seconds:.1f} s",
            flush=True,
        )


def _cpu_seconds_of_children() -> float:
    """Of the processes that have ended, with the workers that they waited for."""
    times = os.times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    sections = {"heads": heads, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--scans", type=int, help="In place of 42 heads and 600 phantoms.")
    options = parser.parse_args()
    for section in options.sections:
        with tempfile.TemporaryDirectory() as scratch:
            sections[section](Path(scratch), *filter(None, [options.scans]))
