"""The default model on every real and simulated brain: `python -m benchmarks.brains [PART ...]`.

Segments are scored by name, and `lesion` counts as WM. With `--overlays FOLDER`, it also saves a
picture of each survey scan's labels. The parts are the functions in `PARTS`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from benchmarks import simulation
from benchmarks.datasets import DATA, dice
from napari_ihmrf import Segmentation, load_volume, segment_volume

# The constants were chosen on these scans' scores, and on BrainWeb. The rest are held out.
TUNED = {
    "miccai": {"1000", "1002", "1003", "1110", "1128"},
    "ibsr": {"IBSR_01", "IBSR_06", "IBSR_13"},
    "elderly": {"1", "3", "5", "7"},
}
DEEP_GREY = [36, 37, 55, 56, 57, 58, 59, 60]
DLMUSE_WM = [35, 40, 41, 61, 62, *range(81, 96)]
GLIOMA = ["glioma/Flair_subtrMeanDivStd", "glioma/T1c_subtrMeanDivStd"]
SURVEY = (
    "clinical/*", "elderly/*_T1", "elderly/*_FLAIR", "ms/T?", "ms/FLAIR", "ms_mild/T1",
    "ms_mild/FLAIR", "ms_thick/*_FLAIR", "assorted/*_T1", "heads/T?w", "heads/*_t1",
    "heads/*_brain", "not_human_brain/*",
)  # fmt: skip


def path(name: str) -> Path:
    """Of a public scan."""
    return DATA / f"{name}.nii.gz"


def read(name: str) -> np.ndarray:
    """Its voxels."""
    return load_volume(path(name)).data


def tissues(result: Segmentation) -> np.ndarray:
    """1 CSF, 2 GM, 3 WM with lesions, and 0 for the rest."""
    numbers = {"CSF": 1, "GM": 2, "WM": 3, "lesion": 3}
    return np.array([0, *(numbers.get(name, 0) for name in result.names)], np.uint8)[result.labels]


def volumes(result: Segmentation, names: tuple[str, ...] = ("CSF", "GM", "WM")) -> np.ndarray:
    """In mL, and 0 for a name that is missing."""
    by_name = {row.name: row.volume_ml for row in result.table}
    return np.array([by_name.get(name, 0.0) for name in names])


def tissue_dice(result: Segmentation, truth: np.ndarray) -> list[float]:
    """Of CSF, GM and WM."""
    found = tissues(result)
    return [dice(found == k, truth == k) for k in (1, 2, 3)]


def joined(figures: object, form: str = ".3f") -> str:
    """For a table's cell."""
    return " / ".join(format(each, form) for each in np.ravel(figures))


def by_half(name: str, rows: dict[str, list[float]]) -> None:
    """Print the mean and the worst of each figure."""
    halves = {"tuned": TUNED[name], "held out": set(rows) - TUNED[name], "all": set(rows)}
    for half, scans in halves.items():
        figures = np.array([rows[scan] for scan in scans])
        print(f"  {half}: mean {joined(figures.mean(0))}; lowest {joined(figures.min(0))}")


def labelled() -> None:
    """Scans that people, or DLMUSE, have labelled."""
    rows, unexpected = {}, []
    print("MICCAI: Dice GM / WM / share of deep grey labelled GM")
    for scan in sorted(each.name[:4] for each in DATA.glob("miccai/*_T1.nii.gz")):
        result = segment_volume(path(f"miccai/{scan}_T1"))
        is_deep = np.isin(read(f"miccai/{scan}_structures"), DEEP_GREY)
        scores = tissue_dice(result, read(f"miccai/{scan}_tissues"))[1:]
        rows[scan] = [*scores, np.mean(tissues(result)[is_deep] == 2)]
        unexpected += [scan] * bool(result.problems or result.n_segments != 3)
    by_half("miccai", rows)
    rows = {}
    print("IBSR: Dice CSF / GM / WM / their mean")
    for scan in sorted(each.name[:7] for each in DATA.glob("ibsr/IBSR_??.nii.gz")):
        result = segment_volume(path(f"ibsr/{scan}"))
        truth = np.maximum(read(f"ibsr/{scan}_seg"), 1) * (read(f"ibsr/{scan}") > 0)
        rows[scan] = [*(scores := tissue_dice(result, truth)), np.mean(scores)]
        unexpected += [scan] * bool(result.problems or result.n_segments != 3)
    by_half("ibsr", rows)
    print("With a problem, or a further segment:", unexpected or "none")
    rows = {}
    print("Elderly, against DLMUSE: Dice of the brain mask / of all labels / WM")
    for scan in "12345678":
        result, truth = segment_volume(path(f"elderly/{scan}_T1")), read(f"elderly/{scan}_dlmuse")
        masks = [dice(each, truth > 0) for each in (result.brain_mask, result.labels > 0)]
        rows[scan] = [*masks, dice(tissues(result) == 3, np.isin(truth, DLMUSE_WM))]
    by_half("elderly", rows)


def simulated() -> None:
    """Heads whose truth is known."""
    truth = read("brainweb/labels")
    result = segment_volume(path("brainweb/t1"), mask=truth > 0)
    print("BrainWeb at 2 mm, in its tissues' mask:", joined(tissue_dice(result, truth)))
    truth = np.array([0, 1, 2, 3, 0, 0, 0, 0, 2, 0], np.uint8)[read("brainweb_1mm/truth")]
    heads = [("BrainWeb at 1 mm", path("brainweb_1mm/T1"), truth, np.bincount(truth.ravel())[1:])]
    for subject in "04", "05":
        eighths, affine = simulation.tissue_fractions(subject)
        truth, mm3 = simulation.truth(eighths), eighths[1:4].sum(axis=(1, 2, 3)) / 8
        for contrasts in ["T1"], ["T2"], ["FLAIR"], ["T1", "FLAIR"]:
            scans = [simulation.scan(eighths, affine, each) for each in contrasts]
            heads.append((f"Model {subject}, {' and '.join(contrasts)}", scans, truth, mm3))
    for name, source, truth, mm3 in heads:
        result = segment_volume(source)
        print(
            f"{name}: Dice {joined(tissue_dice(result, truth))}; volumes "
            f"{joined(1000 * volumes(result) / mm3 - 1, '+.1%')}; further: {result.names[3:]}"
        )


def variants(image: nib.Nifti1Image, clean: Segmentation) -> Iterator[tuple[str, Segmentation]]:
    """The same scan, changed in ways that should not matter."""
    data, affine = image.get_fdata(dtype="f4"), image.affine

    def changed(data: np.ndarray, affine: np.ndarray = affine) -> Segmentation:
        return segment_volume(nib.Nifti1Image(data.astype("f4"), affine))

    for seed in 1, 2:
        yield f"seed {seed}", segment_volume(image, seed=seed)
    yield "axis order", segment_volume(image.as_reoriented([[2, -1], [0, 1], [1, 1]]))
    turn = nib.affines.from_matvec(euler2mat(0.1, 0.1, 0.1))
    yield "header turned by 10°", changed(data, turn @ affine)
    noise = np.random.default_rng(0).normal(0, np.median(data[clean.labels == 3]) / 100, data.shape)
    yield "1% noise", changed(data + noise * (data != 0))
    places = nib.affines.apply_affine(affine, np.moveaxis(np.indices(data.shape), 0, -1))
    coil = nib.affines.apply_affine(affine, ndimage.center_of_mass(clean.labels > 0)) - [0, 115, 0]
    field = 0.25 + 2 / (1 + np.square((places - coil) / 70).sum(axis=-1)) ** 1.5
    yield "4:1 coil field", changed(data * field)
    if "intracranial" not in clean.totals_ml:
        yield "30,000 added", changed(data + 30_000 * (data != 0))


def stability() -> None:
    """How far GM and WM move when they should not."""
    both = ("GM", "WM")
    pairs = ["clinical/rescan_supine_T1", "clinical/rescan_prone_T1"]
    pairs += ["miccai/1003_T1", "miccai/1023_T1", "miccai/1005_T1", "miccai/1025_T1"]
    for first, second in zip(pairs[::2], pairs[1::2], strict=True):
        a, b = (volumes(segment_volume(path(each)), both) for each in (first, second))
        print(f"{first} against {second}: {joined(b / a - 1, '+.1%')}")
    scans = "clinical/ms01_visit2_T1", "clinical/ms03_visit2_T1", "clinical/ms19_visit2_T1"
    for name in *scans, "heads/philips_t1_brain":
        image = nib.load(path(name))
        clean = segment_volume(image)
        changes = (
            f"{change} {joined(volumes(result, both) / volumes(clean, both) - 1, '+.1%')}"
            for change, result in variants(image, clean)
        )
        print(f"{name}: {'; '.join(changes)}")


def stripping() -> None:
    """Whole heads that are stripped with a margin, against their labels when whole."""
    heads = (
        "heads/T1w", "heads/T2w", "heads/studyforrest_t1", "clinical/ms03_visit2_T1",
        "clinical/ms19_visit2_FLAIR", "elderly/2_T1", "elderly/6_T1", "elderly/8_T1",
        "assorted/ixi048_T1", "brainweb_1mm/T1",
    )  # fmt: skip
    margins_mm, both, rows = (0, 2, 4, 6, 9, 12), ("GM", "WM"), []
    print(f"Change in GM / WM with margins of {margins_mm} mm")
    for name in heads:
        scan = load_volume(path(name))
        whole = segment_volume(scan)
        distances = ndimage.distance_transform_edt(~whole.brain_mask, scan.spacing)
        images = (nib.Nifti1Image(scan.data * (distances <= mm), scan.affine) for mm in margins_mm)
        rows.append([volumes(segment_volume(each), both) / volumes(whole, both) for each in images])
        print(f"  {name}:", "; ".join(joined(each - 1, "+.1%") for each in rows[-1]))
    for statistic in np.median, np.max:
        sizes = statistic(np.abs(np.array(rows) - 1), axis=0)
        print(f"{statistic.__name__}:", "; ".join(joined(each, ".1%") for each in sizes))


def lesions() -> None:
    """Dice and volume under ten seeds, and simulated lesions of known size."""
    cases = [
        (["ms/T1", "ms/FLAIR"], "ms/GOLD_STANDARD"),
        (["ms/T1", "ms/T2", "ms/FLAIR"], "ms/GOLD_STANDARD"),
        (["ms_mild/T1", "ms_mild/FLAIR"], "ms_mild/lesions"),
        *(([f"ms_thick/{n}_FLAIR"], f"ms_thick/{n}_lesions") for n in (104252, 105074)),
        (GLIOMA, "glioma/OTMultiClass"),
    ]
    for names, truth_name in cases:
        channels, truth = [load_volume(path(each)) for each in names], read(truth_name) > 0
        linings = truth_name.replace("_lesions", "_normal")
        is_scored = truth | (read(linings) == 0) if linings != truth_name else True
        rows = []
        for seed in range(10):
            result = segment_volume(channels, seed=seed)
            if names is GLIOMA:
                flat = result.labels.ravel()
                is_found = np.bincount(flat, truth.ravel()) > np.bincount(flat) / 2
            else:
                is_found = np.array(["", *result.names]) == "lesion"
            found_ml = sum(row.volume_ml for row in result.table if is_found[row.label])
            rows.append(
                [dice(is_found[result.labels] & is_scored, truth), found_ml, len(is_found) - 1]
            )
        print(
            f"{' + '.join(names)}, {truth.sum() * channels[0].voxel_ml:.1f} mL: "
            f"Dice / mL / segments {joined(rows[0], '.2f')}; "
            f"from {joined(np.min(rows, 0), '.2f')} to {joined(np.max(rows, 0), '.2f')}"
        )
    healthy, affine = simulation.tissue_fractions("05")
    for ml in 0, 0.5, 5, 40:
        eighths = simulation.with_lesions(healthy, ml)
        for contrasts in ["T1", "FLAIR"], ["T1"]:
            result = segment_volume([simulation.scan(eighths, affine, each) for each in contrasts])
            found = joined(volumes(result, ("lesion", "GM")), ".1f")
            print(f"Model 05 with {ml} mL, {' and '.join(contrasts)}: lesion / GM {found} mL")


def pairs() -> None:
    """T1 and FLAIR as acquired, and with the FLAIR's header moved by 10 mm and 8°."""
    move = nib.affines.from_matvec(euler2mat(0.08, 0.08, 0.08), [6, -6, 5.3])
    for flair_path in sorted([*DATA.glob("clinical/*_FLAIR*"), *DATA.glob("elderly/*_FLAIR*")]):
        t1, flair = nib.load(str(flair_path).replace("FLAIR", "T1")), nib.load(flair_path)
        result = segment_volume([t1, flair])
        moved = segment_volume([t1, nib.Nifti1Image(flair.get_fdata(), move @ flair.affine)])
        inside = result.labels > 0
        stay = np.mean((moved.labels == result.labels)[inside])
        alone = volumes(segment_volume(t1), ("GM",))[0]
        print(
            f"{flair_path.name}: {summary(result)}; {stay:.1%} of labels stay; GM against T1 alone "
            f"{volumes(result)[1] / alone - 1:+.1%}"
        )


def summary(result: Segmentation) -> str:
    """Its volumes, and the start of each problem."""
    sizes = ", ".join(f"{row.name} {row.volume_ml:.1f}" for row in result.table)
    return "; ".join([sizes, *(each.split(",")[0] for each in result.problems)])


def survey(overlays: Path | None = None) -> None:
    """Every scan without a truth, one channel at a time."""
    for each in (each for pattern in SURVEY for each in sorted(DATA.glob(f"{pattern}.nii.gz"))):
        result = segment_volume(each)
        print(f"{each.relative_to(DATA)}: {summary(result)}")
        if overlays:
            result.save(overlays / each.parent.name, extras=["qc"], overwrite=True)


PARTS = {
    part.__name__: part
    for part in (labelled, simulated, stability, stripping, lesions, pairs, survey)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parser.add_argument("--overlays", type=Path)
    options = parser.parse_args()
    for name in options.parts:
        print(f"## {name}")
        survey(options.overlays) if name == "survey" else PARTS[name]()
