"""The figures of docs/measures.md: `python -m benchmarks.measures [structures|skull|space]`."""

import itertools
import sys
import time
from functools import cache

import nibabel as nib
import numpy as np
from scipy import ndimage

from benchmarks import simulation
from benchmarks.datasets import DATA, dice
from napari_ihmrf import Segmentation, segment_volume

# The constants were chosen on the first six. 1023 and 1025 are rescans of 1003 and 1005.
TUNING = ("1000", "1002", "1003", "1023", "1110", "1128")
HELD_OUT = ("1001", "1005", "1025", "1009", "1104", "1119")
RESCANS = ("1023", "1025")

# Left and right: FreeSurfer's numbers, and those of Neuromorphometrics.
STRUCTURES = {
    "lateral ventricle": ((4, 43), (52, 51)),
    "thalamus": ((10, 49), (60, 59)),
    "caudate": ((11, 50), (37, 36)),
    "putamen": ((12, 51), (58, 57)),
    "hippocampus": ((17, 53), (48, 47)),
    "brainstem": ((16,), (35,)),
}


@cache
def _segmented(scan: str) -> Segmentation:
    return segment_volume(DATA / f"miccai/{scan}_T1.nii.gz")


def _drawn(scan: str, kind: str) -> np.ndarray:
    return np.asarray(nib.load(DATA / f"miccai/{scan}_{kind}.nii.gz").dataobj)


def structure_dice(found: np.ndarray, drawn: np.ndarray) -> list[float]:
    """For each structure, the mean over its sides."""
    return [
        np.mean([dice(found == ours, drawn == theirs) for ours, theirs in zip(*both, strict=True)])
        for both in STRUCTURES.values()
    ]


def structures() -> None:
    """Against the structures that were drawn on the MICCAI scans."""
    print("scan", *STRUCTURES, "mean", "CPU seconds", sep=" | ")
    for title, scans in ("tuning", TUNING), ("held out", HELD_OUT):
        scores = []
        for scan in scans:
            result, start = _segmented(scan), time.process_time()
            found, seconds = result.structures, time.process_time() - start
            scores.append(structure_dice(found, _drawn(scan, "structures")))
            _print(scan, *scores[-1], np.mean(scores[-1]), seconds)
        _print(title, *np.mean(scores, axis=0), np.mean(scores))


def space() -> None:
    """The overlap of different people's drawn WM in MNI space, modulation, and folds."""
    print("scan | modulated GM over GM | least Jacobian | CPU seconds for the first map")
    for title, scans in ("tuning", TUNING), ("held out", HELD_OUT):
        masks = []
        for scan in (each for each in scans if each not in RESCANS):
            result, drawn = _segmented(scan), _drawn(scan, "tissues") == 3
            start = time.process_time()
            masks.append(np.asarray(result.to_mni(drawn).dataobj) > 0)
            seconds, gm = time.process_time() - start, result.names.index("GM")
            modulated = result.to_mni(result.fractions[gm], modulate=True).get_fdata()
            kept = modulated.sum() / 1000 / result.table[gm].volume_ml
            _print(scan, kept, result.anatomy.standard_space.scan_voxels_per_voxel.min(), seconds)
        _print(f"{title}: WM Dice", np.mean([dice(*p) for p in itertools.combinations(masks, 2)]))


def skull() -> None:
    """The intracranial volume of simulated heads, and of the two contrasts of real visits."""
    print("head | true mL | T1 over truth | FLAIR over T1 | shrunk by 2% over T1")
    for subject in "04", "05":
        eighths, affine = simulation.tissue_fractions(subject)
        inside = np.pad(simulation.truth(eighths) > 0, 3)
        ball = np.linalg.norm(np.indices((5, 5, 5)) - 2, axis=0) <= 2
        true_ml = ndimage.binary_fill_holes(ndimage.binary_closing(inside, ball)).sum() / 1000
        t1, flair = (_intracranial(simulation.scan(eighths, affine, c)) for c in ("T1", "FLAIR"))
        shrunk = _intracranial(simulation.scan(_shrunk(eighths, 0.98), affine, "T1", seed=1))
        _print(subject, true_ml, t1 / true_ml, flair / t1, shrunk / t1)
    print("visit | T1 mL | FLAIR over T1 | labelled share on T1 | on FLAIR")
    for t1_path in sorted([*DATA.glob("elderly/*T1.nii.gz"), *DATA.glob("clinical/ms*T1*.nii.gz")]):
        visit = t1_path.name.partition("T1")[0]
        for flair_path in t1_path.parent.glob(f"{visit}FL*.nii.gz"):
            totals = [segment_volume(path).totals_ml for path in (t1_path, flair_path)]
            t1, flair = (each.get("intracranial", np.nan) for each in totals)
            _print(visit, t1, flair / t1, totals[0]["total"] / t1, totals[1]["total"] / flair)


def _intracranial(source: object) -> float:
    return segment_volume(source).totals_ml.get("intracranial", np.nan)


def _shrunk(eighths: np.ndarray, share: float) -> np.ndarray:
    """GM and WM scaled about their centre to this share of their volume. CSF fills the gap."""
    centre, step = np.array(ndimage.center_of_mass(eighths[2:4].sum(axis=0))), share ** (-1 / 3)
    shrunk, room = eighths.astype(np.float32), eighths[1:4].sum(axis=0)
    for tissue in 2, 3:
        shrunk[tissue] = ndimage.affine_transform(
            shrunk[tissue], [step] * 3, centre * (1 - step), order=1
        )
    # Vessels and dura stay where they are.
    shrunk[2:4] *= np.minimum(room / (shrunk[2:4].sum(axis=0) + 1e-6), 1)
    shrunk[1] = room - shrunk[2:4].sum(axis=0)
    return shrunk


def _print(title: str, *figures: float) -> None:
    print(title, *(f"{each:.4g}" for each in figures), sep=" | ", flush=True)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (structures, space, skull)}
    for name in sys.argv[1:] or parts:
        parts[name]()
