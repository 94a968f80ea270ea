"""Runs one tool on one scan, in a process of its own: `python tools.py TOOL IN.npz OUT.npz`.

It imports nothing of ours at the top, because the peers' environment does not have it.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np


def ours(image, mask, spacing):
    """With every default, so told neither mask nor count. It gives names and volumes too."""
    from napari_ihmrf import segment_volume

    result = segment_volume(image, spacing=spacing)
    assert result.table
    return result.labels


def ours_without_atlas(image, mask, spacing):
    """By intensity alone, which like the peers below gives no names."""
    from napari_ihmrf import segment_volume

    return segment_volume(image, spacing=spacing, priors=None).labels


def nipy(image, mask, spacing):
    """`BrainT1Segmentation` with its defaults."""
    from nipy.algorithms.segmentation import BrainT1Segmentation

    return BrainT1Segmentation(image.astype(float), mask=mask).label


def dipy(image, mask, spacing):
    """`TissueClassifierHMRF`, with β 0.1 and 10 iterations."""
    from dipy.segment.tissue import TissueClassifierHMRF

    return TissueClassifierHMRF(verbose=False).classify(image.astype(float), 3, 0.1, max_iter=10)[1]


def atropos(image, mask, spacing, *, n4=False):
    """Atropos from k-means with three classes, after N4 if asked."""
    import ants

    image, mask = (
        ants.from_numpy(each.astype(np.float32), spacing=spacing) for each in (image, mask)
    )
    if n4:
        image = ants.n4_bias_field_correction(image, mask)
    return ants.atropos(image, mask, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")[
        "segmentation"
    ].numpy()


TOOLS = {
    "napari-ihmrf": ours,
    "napari-ihmrf, priors=None": ours_without_atlas,
    "nipy": nipy,
    "DIPY": dipy,
    "Atropos": atropos,
    "N4 + Atropos": partial(atropos, n4=True),
}


def peak_memory_mb(pid: int | str = "self") -> float:
    """Of a process, on Linux. `ru_maxrss` would include its parent's."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max(
        (int(line.split()[1]) / 1e3 for line in lines if line.startswith("VmHWM")), default=0
    )


if __name__ == "__main__":
    tool, scan = TOOLS[sys.argv[1]], np.load(sys.argv[2])
    image, mask, spacing = scan["image"], scan["mask"], tuple(scan["spacing"].tolist())
    # A coarse copy warms every tool alike, so that imports and compiled code are not timed.
    tool(image[::3, ::3, ::3].copy(), mask[::3, ::3, ::3].copy(), tuple(3 * s for s in spacing))
    start = time.perf_counter()
    labels = tool(image, mask, spacing)
    np.savez(
        sys.argv[3], labels=labels, seconds=time.perf_counter() - start, peak_mb=peak_memory_mb()
    )
