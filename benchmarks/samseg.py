"""Whole heads beside SAMSEG, on all cores: `python -m benchmarks.samseg [SCAN ...]`.

Our atlas is derived from SAMSEG's, so this compares two ways of fitting nearly the same one.
SAMSEG takes minutes a scan.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.brains import joined, path, read, tissues
from benchmarks.datasets import dice
from benchmarks.peers import peer_python
from benchmarks.processes import IHMRF, watch
from napari_ihmrf import load_volume, segment_volume
from napari_ihmrf.io.grids import labels_on_grid
from napari_ihmrf.resources import usable_cores

# Each scan's truth, and the tissue of each of its labels.
TRUTHS = {
    "brainweb/t1": ("brainweb/labels", [0, 1, 2, 3]),
    "brainweb_1mm/T1": ("brainweb_1mm/truth", [0, 1, 2, 3, 0, 0, 0, 0, 2, 0]),
}
# FreeSurfer's labels for CSF, GM and WM, grouped as our atlas groups them.
ASEG = (
    [4, 5, 14, 15, 24, 30, 31, 43, 44, 62, 63, 72],
    [3, 8, 10, 11, 12, 13, 17, 18, 26, 42, 47, 49, 50, 51, 52, 53, 54, 58, 80],
    [2, 7, 16, 28, 41, 46, 60, 77, 85],
)


def ours_in_full(name: str) -> tuple[np.ndarray, float]:
    """From the file to tissues, structures and intracranial volume; and the seconds taken."""
    start = time.perf_counter()
    result = segment_volume(path(name))
    assert result.structures_ml
    assert result.totals_ml["intracranial"]
    return tissues(result), time.perf_counter() - start


def main(names: list[str]) -> None:
    """Print Dice, time and memory for each scan."""
    program = peer_python("samseg").with_name("run_samseg")
    for name in names:
        truth = np.array(TRUTHS[name][1])[read(TRUTHS[name][0])]
        with tempfile.TemporaryDirectory() as folder:
            arguments = ["-i", path(name), "-o", folder, "--threads", str(usable_cores())]
            theirs = watch([program, *arguments])
            aseg = labels_on_grid(load_volume(Path(folder, "seg.mgz")), load_volume(path(name)))
            labels, times = zip(*(ours_in_full(name) for _ in range(4)), strict=True)
            command = watch([*IHMRF, "segment", path(name), "-o", folder, "--extras", "structures"])
        warm = float(np.median(times[1:]))
        scores = [
            (dice(np.isin(aseg, members), truth == k), dice(labels[0] == k, truth == k))
            for k, members in enumerate(ASEG, 1)
        ]
        print(
            f"{name}: SAMSEG {joined([s[0] for s in scores])} in {theirs.seconds:.0f} s and "
            f"{theirs.own_mb:.0f} MB; ours {joined([s[1] for s in scores])} in {warm:.2f} s warm "
            f"({theirs.seconds / warm:.0f} times), and as a command in {command.seconds:.1f} s and "
            f"{command.own_mb:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(TRUTHS))
