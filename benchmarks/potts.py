"""The estimate of β on fields drawn from a Potts model: `python -m benchmarks.potts`."""

import itertools

import numpy as np
from scipy import ndimage

from napari_ihmrf import segment_volume


def potts_image(beta: float, seed: int, side: int = 128, n_sweeps: int = 150) -> np.ndarray:
    """Three classes 6 SD apart, Gibbs-sampled with 4 neighbours. The critical β is 1.005."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=(side, side))
    cross = np.array([[[0, 1, 0], [1, 0, 1], [0, 1, 0]]], float)
    colour = np.indices(labels.shape).sum(axis=0) % 2
    for _, parity in itertools.product(range(n_sweeps), (0, 1)):
        one_hot = (labels == np.arange(3)[:, None, None]).astype(float)
        logits = beta * ndimage.convolve(one_hot, cross, mode="constant")
        labels = np.where(
            colour == parity, (logits + rng.gumbel(size=logits.shape)).argmax(axis=0), labels
        )
    return 50 + 30 * labels + rng.normal(0, 5, labels.shape)


def estimate(image: np.ndarray, model: str) -> float:
    """β as a model estimates it, told the count and the neighbourhood."""
    return segment_volume(image, model=model, n_segments=3, connectivity=4).parameters.beta


if __name__ == "__main__":
    models = ("tissue", "dp-potts")
    print("| True β |", " | ".join(models), "|\n|---|---|---|")
    for beta in 0.2, 0.4, 0.6, 0.8, 0.9:
        images = [potts_image(beta, seed) for seed in range(4)]
        means = [np.mean([estimate(image, model) for image in images]) for model in models]
        print(f"| {beta} |", " | ".join(f"{mean:.2f} ({mean - beta:+.2f})" for mean in means), "|")
