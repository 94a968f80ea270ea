"""The iHMRF paper's experiment on MSRC: `python -m benchmarks.chatzis_tsechpenakis [PART ...]`."""

import sys
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import skimage.data
from matplotlib.colors import ListedColormap
from sklearn.cluster import KMeans
from sklearn.mixture import BayesianGaussianMixture

from benchmarks import photographs
from benchmarks.photographs import HELD_OUT, MSRC_CLASSES
from napari_ihmrf import segment_volume
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.preprocess.features.describe import Description
from napari_ihmrf.table import COLOURS

COMMON = {"channel_axis": -1, "features": "color-texture"}
MODELS = {
    "iHMRF": {"model": "ihmrf", "connectivity": 8, "max_segments": 9},
    "tissue": {"connectivity": 8, "max_segments": 9},
}


def features(rgb: np.ndarray) -> np.ndarray:
    """What our models see, with a row for each pixel."""
    lattice = Lattice(np.ones(rgb.shape[:2], bool), (1, 1), None)
    description = Description(lattice, list(np.moveaxis(rgb, -1, 0)), Executor(), is_rgb=True)
    return description.at_voxels().T.reshape(len(lattice), -1)


def table() -> None:
    """Print the accuracy by class on the held-out half, each model beside k-means with as many."""
    wanted = list(MSRC_CLASSES.values())
    images = [each for each in photographs.msrc(HELD_OUT) if np.isin(each.truths[0], wanted).any()]
    print(f"{len(images)} images\n| | {' | '.join(MSRC_CLASSES)} | Mean | Segments |")
    for name, settings in MODELS.items():
        ours = [segment_volume(each.rgb, **COMMON, **settings).labels for each in images]
        k_means = [
            KMeans(labels.max(), random_state=0)
            .fit_predict(features(each.rgb))
            .reshape(labels.shape)
            + 1
            for each, labels in zip(images, ours, strict=True)
        ]
        for method, found in (name, ours), ("k-means", k_means):
            pairs = zip(found, (each.truths[0] for each in images), strict=True)
            *right, totals = np.sum([photographs.correct_pixels(*pair) for pair in pairs], axis=0)
            count = np.mean([labels.max() for labels in found])
            for rule, shares in zip(
                ("majority", "one to one"), 100 * (right / totals), strict=True
            ):
                cells = " | ".join(f"{share:.0f}" for share in shares)
                print(
                    f"| {method}, {rule} | {cells} | {shares.mean():.1f} | {count:.1f} |",
                    flush=True,
                )


def speed() -> None:
    """Median seconds for 320 × 213 pixels. Ours include making the features, and theirs do not."""
    images = [each.rgb for each in photographs.msrc(HELD_OUT) if each.rgb.size == 320 * 213 * 3][
        ::5
    ]
    seconds = {name: [] for name in [*MODELS, "scikit-learn"]}
    segment_volume(images[0], **COMMON)
    for rgb in images:
        rows = features(rgb).astype(float)
        for name, times in seconds.items():
            start = time.perf_counter()
            if name in MODELS:
                segment_volume(rgb, **COMMON, **MODELS[name])
            else:
                BayesianGaussianMixture(n_components=9, random_state=0).fit_predict(rows)
            times.append(time.perf_counter() - start)
    for name, times in seconds.items():
        ratio = np.median(seconds["scikit-learn"]) / np.median(times)
        print(f"{name}: {np.median(times):.2f} s, or {ratio:.1f} times as fast, on {len(images)}")


def figures() -> None:
    """Draw examples. The data sets' licences bar their pictures, so these are scikit-image's."""
    pictures = [skimage.data.coffee(), skimage.data.rocket(), skimage.data.immunohistochemistry()]
    columns = {
        "ihmrf, pixels": MODELS["iHMRF"],
        "tissue, pixels": {},
        "dp-potts, superpixels": {"model": "dp-potts", "superpixels": 500, "max_segments": 50},
        "tissue, superpixels": {"superpixels": 500},
    }
    figure, rows = plt.subplots(3, 5, figsize=(12, 5.6), layout="constrained")
    for (first, *others), picture in zip(rows, pictures, strict=True):
        picture = picture[: picture.shape[1] * 2 // 3]
        first.imshow(picture)
        for axes, (title, settings) in zip(others, columns.items(), strict=True):
            result = segment_volume(picture, **COMMON, **settings)
            colours = ListedColormap(COLOURS * 4)
            axes.imshow(colours(result.labels - 1), interpolation="nearest")
            axes.set_title(f"{title}: {result.n_segments}", fontsize=11)
    for axes in rows.flat:
        axes.axis("off")
    figure.savefig(Path(__file__).parents[1] / "docs/photographs.jpg", dpi=100)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["table", "speed", "figures"]:
        {"table": table, "speed": speed, "figures": figures}[part]()
