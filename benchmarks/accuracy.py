"""Accuracy without the atlas: `python -m benchmarks.accuracy [SECTION ...]`."""

import argparse
import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
from scipy import ndimage

from benchmarks import datasets
from benchmarks.datasets import Scan, lesion_dice, numbered_dice
from napari_ihmrf import Segmentation, segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.resources import usable_cores

N_PHANTOMS = 240
N_FINE = 100


def segment(scan: Scan, **settings) -> Segmentation:
    """Segment a scan inside its mask, without the atlas unless `priors` asks for it."""
    settings = {"priors": None} | settings
    return segment_volume(scan.channels, mask=scan.mask, spacing=scan.spacing, **settings)


def calibration(result: Segmentation, truth: np.ndarray) -> np.ndarray:
    """Of the voxels whose label has probability 0.85 to 0.95: how many are right, and how many."""
    chosen = (np.abs(result.uncertainty - 0.1) < 0.05) & (result.labels > 0)
    return np.array([np.count_nonzero(result.labels[chosen] == truth[chosen]), chosen.sum()])


def tissues() -> None:
    """Dice for CSF, GM and WM, with and without an added field."""
    ibsr, brainweb = [scan.cropped() for scan in datasets.ibsr()], datasets.brainweb()
    sets = {
        "IBSR": ibsr,
        "IBSR, 40% field": [scan.biased(seed) for seed, scan in enumerate(ibsr)],
        "MICCAI": [scan.cropped() for scan in datasets.miccai()],
        "BrainWeb": [brainweb],
        "BrainWeb, 40% field": [brainweb.biased(seed) for seed in range(8)],
        "MRBrainS": list(datasets.mrbrains()),
    }
    scores = {}
    for name, scans in sets.items():
        results = [segment(scan) for scan in scans]
        scores[name] = np.array(
            [numbered_dice(r.labels, s) for r, s in zip(results, scans, strict=True)]
        )
        line = f"{name:20} Dice {scores[name].mean(axis=0).round(3)} mean {scores[name].mean():.3f}"
        line += f" counts {''.join(str(result.n_segments) for result in results)}"
        if "field" in name:
            line += (
                f" worst change {(scores[name] - scores[name.split(',')[0]]).min(axis=0).round(3)}"
            )
        print(line)
    result = segment(brainweb)
    error = [row.volume_ml for row in result.table] / datasets.brainweb_volumes_ml() - 1
    right, total = calibration(result, brainweb.truth)
    print(
        f"BrainWeb volume error {(100 * error).round(1)}%; right at probability 0.9: "
        f"{right / total:.3f}"
    )


def lesions() -> None:
    """Whether lesions get segments of their own."""
    for scan in datasets.multiple_sclerosis(), datasets.glioma():
        for seed in range(10):
            result = segment(scan, seed=seed)
            print(
                f"{scan.name}, seed {seed}: {result.n_segments} segments, Dice "
                f"{lesion_dice(result.labels, scan):.3f}"
            )


def doubled(scan: Scan) -> Scan:
    """Linearly resampled to twice the voxels."""
    zoom = 2 ** (1 / 3)
    channels = [
        ndimage.zoom(channel.astype(np.float32), zoom, order=1) for channel in scan.channels
    ]
    spacing = tuple(size / zoom for size in scan.spacing)
    return Scan(scan.name, channels, ndimage.zoom(scan.mask, zoom, order=0), spacing)


def stability() -> None:
    """The count under changes that should not matter, and the evidence against 2 and 4."""
    print("scan               seeds max_segments rescaled z-scored doubled  least margin over 2, 4")
    for scan in (*datasets.ibsr(), datasets.brainweb(), *datasets.unlabelled_brains()):
        scan = scan.cropped()
        image = scan.channels[0].astype(float)
        z_scored = (image - image[scan.mask].mean()) / image[scan.mask].std()
        results = [
            *(segment(scan, seed=seed) for seed in range(4)),
            segment(scan, max_segments=32),
            segment(replace(scan, channels=[image * 0.0137])),
            segment(replace(scan, channels=[z_scored])),
            segment(doubled(scan)),
        ]
        counts = "{}{}{}{}  {:<12} {:<8} {:<8} {:<8}".format(*(r.n_segments for r in results))
        margins = np.min([[r.evidence[3] - r.evidence[k] for k in (2, 4)] for r in results], axis=0)
        print(f"{scan.name:18} {counts} {margins.round(1)}")


def seeds() -> None:
    """The count of each brain under ten seeds."""
    brains = (
        *datasets.miccai(),
        *datasets.ibsr(),
        datasets.brainweb(),
        *datasets.unlabelled_brains(),
    )
    for scan in map(Scan.cropped, brains):
        counts = [segment(scan, seed=seed).n_segments for seed in range(10)]
        print(f"{scan.name:18}", *counts, flush=True)


def published() -> None:
    """The published models on brains. Each segment takes its commonest tissue."""
    scans = [scan.cropped() for scan in (datasets.brainweb(), *datasets.miccai())]
    for model, scan in itertools.product(("ihmrf", "dp-potts"), scans):
        result = segment(scan, model=model)
        dice = numbered_dice(datasets.commonest_tissues(result.labels, scan), scan)
        print(
            f"{model:9}{scan.name:10} {result.n_segments} segments, Dice {dice.round(3)}, "
            f"{len(result.trace)} sweeps, converged: {result.converged}",
            flush=True,
        )


def _fine_count(seed: int) -> int:
    return segment(datasets.fine_phantom(**datasets.fine_recipe(seed)), threads=1).n_segments


def fine(first_seed: int = 0) -> None:
    """The count on phantoms whose blobs and layers are 2 to 6 voxels across."""
    recipes = [datasets.fine_recipe(first_seed + i) for i in range(N_FINE)]
    with ProcessPoolExecutor(usable_cores()) as pool:
        counts = list(pool.map(_fine_count, [recipe["seed"] for recipe in recipes]))
    wrong = [
        (n, recipe) for n, recipe in zip(counts, recipes, strict=True) if n != recipe["n_classes"]
    ]
    for count, recipe in wrong:
        print(f"  {count} segments: {recipe}")
    print(f"Exact count on {N_FINE - len(wrong)} of {N_FINE}")


def fine_held_out() -> None:
    """The same, on phantoms that no setting was chosen on."""
    fine(3000)


def _phantom(seed: int) -> tuple[dict, int, float, np.ndarray]:
    recipe = datasets.phantom_recipe(seed)
    phantom = make_phantom(**recipe)
    result, inside = segment_volume(phantom.channels, priors=None, threads=1), phantom.labels > 0
    right = np.mean(result.labels[inside] == phantom.labels[inside])
    return recipe, result.n_segments, right, calibration(result, phantom.labels)


def phantoms(first_seed: int = 0) -> None:
    """The count and the labels on phantoms."""
    with ProcessPoolExecutor(usable_cores()) as pool:
        rows = list(pool.map(_phantom, range(first_seed, first_seed + N_PHANTOMS)))
    exact = [row for row in rows if row[1] == row[0]["n_classes"]]
    sharp = [row for row in rows if row[0]["separation"] >= 2 and not row[0]["blur"]]
    for recipe, count, right, _ in rows:
        if count != recipe["n_classes"] or (
            right < 0.97 and any(row[0] is recipe for row in sharp)
        ):
            print(f"  {count} segments, {right:.1%} right: {recipe}")
    print(f"Exact count on {len(exact)} of {len(rows)} ({len(exact) / len(rows):.1%})")
    right = np.array([row[2] for row in sharp])
    print(
        f"2 SD or more, no blur: {right.mean():.1%} of voxels right; 97% or more on "
        f"{np.sum(right >= 0.97)} of {len(sharp)}"
    )
    correct, total = np.sum([row[3] for row in exact], axis=0)
    print(f"Right at probability 0.9, where the count is: {correct / total:.3f}")


def held_out() -> None:
    """The same, on phantoms that no setting was chosen on."""
    phantoms(3000)


def rare() -> None:
    """A distant class of 0.5%."""
    found = []
    for seed in range(20):
        phantom = datasets.rare_class_phantom([(160, 160), (56, 56, 56)][seed % 2], seed)
        result = segment_volume(phantom.image, priors=None)
        found.append(
            result.n_segments == 4 and datasets.dice(result.labels == 4, phantom.labels == 4) > 0.9
        )
    print(f"Found in {sum(found)} of {len(found)}")


def _scikit_learn_counts(seed: int) -> tuple[bool, bool]:
    from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
    from threadpoolctl import threadpool_limits

    recipe = datasets.phantom_recipe(seed)
    phantom = make_phantom(**recipe)
    values = np.transpose([channel[phantom.labels > 0] for channel in phantom.channels])
    values = np.random.default_rng(seed).choice(values, 3000, replace=False).astype(float)
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        process = BayesianGaussianMixture(n_components=12, max_iter=500, random_state=0).fit(values)
        bic = [GaussianMixture(k, random_state=0).fit(values).bic(values) for k in range(1, 13)]
    counts = np.sum(process.weights_ > 0.01), np.argmin(bic) + 1
    return tuple(count == recipe["n_classes"] for count in counts)


def scikit_learn() -> None:
    """The same phantoms, counted by scikit-learn from 3,000 of their voxels."""
    with ProcessPoolExecutor(usable_cores()) as pool:
        exact = np.mean(list(pool.map(_scikit_learn_counts, range(N_PHANTOMS))), axis=0)
    print(f"Exact count: DP mixture (weights over 1%) {exact[0]:.1%}, BIC {exact[1]:.1%}")


SECTIONS = {
    section.__name__: section
    for section in (
        *(tissues, lesions, stability, seeds, published),
        *(phantoms, held_out, fine, fine_held_out, rare, scikit_learn),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    for name in parser.parse_args().sections or SECTIONS:
        print(f"\n## {SECTIONS[name].__doc__}")
        SECTIONS[name]()
