"""What each part and constant is worth: `python -m benchmarks.ablations [parts] [constants]`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numba
import numpy as np

from benchmarks import datasets
from benchmarks.accuracy import segment
from benchmarks.datasets import Scan, numbered_dice
from napari_ihmrf import Settings
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model import observations, stick_breaking
from napari_ihmrf.model.count import mixture
from napari_ihmrf.model.kernels.executor import SERIAL
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.standardise import voxel_image
from napari_ihmrf.model.stick_breaking import Concentration, Sticks
from napari_ihmrf.model.tissue import search_classes
from napari_ihmrf.phantoms import make_phantom

# These act only on other inputs, or only once the count has been chosen.
_AFTER_THE_COUNT = {
    *("MOST_AXES", "MAP_FLOOR"),
    *("MRF_TERM", "PUBLISHED_MRF_TERM", "REACH", "CONTACT"),
}


@numba.njit
def _proportions(counts, alpha, discount):
    weights = (counts + 1e-9) / counts.sum()
    return Sticks(np.log(weights), weights, np.empty(0), np.empty(0), 0.0)


@numba.njit
def _no_concentration(sticks):
    return Concentration(1.0, 0.0, 0.0)


@contextmanager
def without_sticks() -> Iterator[None]:
    """Plain proportions for weights. The compiled fit to the histogram is compiled again."""
    plain = {"break_sticks": _proportions, "dirichlet_concentration": _no_concentration}
    iterate = numba.njit(mixture._iterate.py_func, error_model="numpy")
    with (
        patch.multiple(stick_breaking, **plain),
        patch.multiple(mixture, _iterate=iterate, **plain),
    ):
        yield


@contextmanager
def without_partial_volume() -> Iterator[None]:
    """Pure classes only."""
    sample_sites = observations.sample_sites
    with patch.object(
        observations,
        "sample_sites",
        lambda *given: sample_sites(*given)._replace(has_mixtures=False),
    ):
        yield


def _varied_phantoms(count: int) -> list[Scan]:
    """Some phantoms that have one channel."""
    recipes = map(datasets.phantom_recipe, range(1000, 1240))
    made = [make_phantom(**each) for each in [r for r in recipes if r["n_channels"] == 1][:count]]
    return [Scan("", p.channels, p.labels > 0, (1.0,) * p.labels.ndim, p.labels) for p in made]


def _counted(scans: list[Scan], settings: dict) -> str:
    right = sum(segment(scan, **settings).n_segments == scan.truth.max() for scan in scans)
    return f"{right} of {len(scans)}"


def _scored(scans: list[Scan], settings: dict) -> str:
    results = [segment(scan, **settings) for scan in scans]
    dice = np.mean(
        [numbered_dice(r.labels, s) for r, s in zip(results, scans, strict=True)], axis=0
    )
    return f"{dice[1]:.3f} / {dice[2]:.3f} ({sum(r.n_segments == 3 for r in results)})"


def parts() -> None:
    """Print exact counts on phantoms, and Dice for GM / WM with the scans that get 3 segments."""
    fine = [datasets.fine_phantom(**datasets.fine_recipe(seed)) for seed in range(1000, 1020)]
    brainweb, varied = datasets.brainweb(), _varied_phantoms(24)
    brains = [brainweb], [brainweb.biased(0)], [s.cropped() for s in datasets.miccai()]
    print("| | Fine phantoms | Varied phantoms | BrainWeb | Under a 40% field | MICCAI |")
    for name, context, settings in (
        ("All, without the atlas", nullcontext, {}),
        ("No MRF", nullcontext, {"beta": 0}),
        ("No sticks", without_sticks, {}),
        ("No partial volume", without_partial_volume, {}),
        ("No bias field", nullcontext, {"bias_field": False}),
    ):
        with context():
            cells = [_counted(scans, settings) for scans in (fine, varied)]
            cells += [_scored(scans, settings) for scans in brains]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    cells = [_scored(scans, {"priors": "auto"}) for scans in brains]
    print(f"| With the atlas | | | {' | '.join(cells)} |")


def constants() -> None:
    """Print the counts on MICCAI wherever halving or doubling a constant changes them."""
    images = [
        voxel_image(Lattice(scan.mask, scan.spacing, None, hyper.FALLOFF), scan.channels)
        for scan in datasets.miccai()
    ]

    def counts() -> list[int]:
        observed = (observations.observe(image, Settings(), SERIAL) for image in images)
        return [search_classes(each, Settings(), SERIAL).selection.best_count for each in observed]

    usual = counts()
    print("As they are:", *usual)
    for name in sorted(set(filter(str.isupper, vars(hyper))) - _AFTER_THE_COUNT - {"FALLOFF"}):
        value = getattr(hyper, name)
        for changed in type(value)(value / 2), 2 * value:
            with patch.object(hyper, name, changed):
                found = counts()
            print(f"{name} = {changed}:", *(["same"] if found == usual else found), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["parts"]:
        {"parts": parts, "constants": constants}[part]()
