"""Change between two visits, each segmented alone and both together. See docs/longitudinal.md.

python -m benchmarks.longitudinal [04] [05] [real]
"""

import sys
from collections.abc import Iterator

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks import simulation
from benchmarks.datasets import DATA
from napari_ihmrf import Segmentation, segment_longitudinal, segment_volume
from napari_ihmrf.phantoms import smooth_field
from napari_ihmrf.results.change import percent_change

CSF, GM, WM = 1, 2, 3
LOSS = 0.01


def thinned(labels: np.ndarray) -> np.ndarray:
    """Turn as many of the brain's voxels that touch CSF into CSF as make up the loss."""
    brain = (labels == GM) | (labels == WM)
    surface = np.flatnonzero(brain & ndimage.binary_dilation(labels == CSF))
    labels = labels.copy()
    labels.flat[np.random.default_rng(0).choice(surface, int(LOSS * brain.sum()), False)] = CSF
    return labels


def visit(labels: np.ndarray, seed: int, shrunk: float = 0.0) -> tuple[nib.Nifti1Image, float]:
    """A T1 scan at 1 mm with its own position, bias field and noise, and its brain's true mL.

    The brain may have `shrunk` by this share of its volume, within a skull that has not.
    """
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_euler("xyz", rng.uniform(-5, 5, 3), degrees=True).as_matrix()
    centre = np.divide(labels.shape, 2)
    moved_centre = centre + rng.uniform(-6, 6, 3)

    def placed(matrix: np.ndarray) -> np.ndarray:
        return ndimage.affine_transform(labels, matrix, centre - matrix @ moved_centre, order=0)

    head = placed(rotation)
    if shrunk:
        smaller = placed(rotation / np.cbrt(1 - shrunk))
        head[(head == GM) | (head == WM)] = CSF
        np.copyto(head, smaller, where=(smaller == GM) | (smaller == WM))
    eighths = simulation.eighths_of(head)
    gain = rng.uniform(0.9, 1.1) * smooth_field(eighths[CSF : WM + 1].any(axis=0), 0.2, rng)
    image = simulation.scan(eighths, np.eye(4), "T1", seed, gain.clip(0.6, 1.4))
    return image, eighths[GM : WM + 1].sum() / 8000


def simulated(subject: str) -> Iterator[tuple[str, list[nib.Nifti1Image], float]]:
    """Pairs of visits, each with its true change in percent."""
    labels = simulation.anatomical_model(subject)[0]
    first, first_ml = visit(labels, 1)
    cases = {
        "no loss": (labels, 2),
        "no loss, again": (labels, 3),
        "thinned": (thinned(labels), 4),
        "shrunk": (labels, 5, LOSS),
    }
    for name, arguments in cases.items():
        second, second_ml = visit(*arguments)
        yield f"{subject}, {name}", [first, second], percent_change(first_ml, second_ml)


def real() -> Iterator[tuple[str, list, float]]:
    """Two rescans, and a patient's visits, whose true change is unknown."""
    for pair in (1003, 1023), (1005, 1025):
        yield f"MICCAI {pair[0]}, {pair[1]}", [DATA / f"miccai/{n}_T1.nii.gz" for n in pair], 0.0
    for contrasts in ["T1"], ["T1", "FLAIR"]:
        paths = [[DATA / f"clinical/ms01_visit{n}_{c}.nii.gz" for c in contrasts] for n in (1, 2)]
        yield f"ms01, {' and '.join(contrasts)}", paths, np.nan


def changes(results: list[Segmentation]) -> list[float]:
    """Of the brain, GM and WM with its lesions, in percent."""
    volumes = []
    for result in results:
        brain, grey = result.totals_ml["brain"], result.table[result.names.index("GM")].volume_ml
        volumes.append([brain, grey, brain - grey])
    return list(map(percent_change, *volumes))


def main() -> None:
    """Print a row of a Markdown table for each pair."""
    print("| Visits | True | Together: brain, GM, WM | Swapped | Alone: brain, GM, WM |")
    for name in sys.argv[1:] or ["04", "05", "real"]:
        for title, sources, true in real() if name == "real" else simulated(name):
            together = segment_longitudinal(sources)
            swapped = changes(segment_longitudinal(sources[::-1]))[:1]
            cells = [true], changes(together), swapped, changes(list(map(segment_volume, sources)))
            texts = [", ".join(f"{each:+.2f}" for each in cell) for cell in cells]
            print("|", " | ".join([title, *texts]), "|", *together[1].problems, flush=True)


if __name__ == "__main__":
    main()
