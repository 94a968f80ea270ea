"""Starting points for a mixture with one class more or one fewer, and the choice among them."""

from operator import attrgetter

import numpy as np

from napari_ihmrf.arrays import IntArray
from napari_ihmrf.model.count.kmeans import kmeans
from napari_ihmrf.model.count.mixture import Mixture, WeightedValues, adjacent_pairs
from napari_ihmrf.model.kernels.executor import SERIAL, Executor

# Places tried for a new class.
_SEEDS = 32
_TRIAL_ITERATIONS = 20
_FINALISTS = 2
_ITERATIONS = 200
# In nats, over all the points.
_TOLERANCE = 0.1
_free_energy = attrgetter("free_energy")


def best_of(proposals: list[Mixture], executor: Executor) -> Mixture:
    """Try each proposal briefly, and fit the most promising in full."""
    # One channel's fits are over before another thread could wake.
    executor = executor if len(proposals[0].points.values) > 1 else SERIAL
    tried = executor.map(lambda mixture: mixture.fit(_TRIAL_ITERATIONS, _TOLERANCE), proposals)
    finalists = sorted(tried, key=_free_energy, reverse=True)[:_FINALISTS]
    best = max(
        executor.map(lambda each: each.fit(_ITERATIONS, _TOLERANCE), finalists), key=_free_energy
    )
    # The means have moved, so other pairs may now be adjacent.
    if best.pairs and adjacent_pairs(best.classes.mean) != best.pairs:
        again = best.restarted(best.classes.mean, best.classes.covariance, best.sizes)
        return max(best, again.fit(_ITERATIONS, _TOLERANCE), key=_free_energy)
    return best


def single_class(points: WeightedValues) -> Mixture:
    """One class round all the points."""
    return equal_classes(points, 1)


def births(mixture: Mixture, rng: np.random.Generator) -> list[Mixture]:
    """Split the broadest classes, seed one where the fit is worst, or start afresh."""
    return [
        *(split(mixture, k) for k in broadest(mixture)[:2]),
        *_seeded(mixture, rng),
        equal_classes(mixture.points, len(mixture) + 1),
    ]


def deaths(mixture: Mixture) -> list[Mixture]:
    """Merge the closest two classes, or delete the smallest."""
    return [_merged(mixture), _without(mixture, int(mixture.sizes.argmin()))]


def _without(mixture: Mixture, k: int) -> Mixture:
    parts = mixture.classes.mean, mixture.classes.covariance, mixture.sizes
    return mixture.restarted(*(np.delete(part, k, axis=0) for part in parts))


def _merged(mixture: Mixture) -> Mixture:
    mean, covariance, sizes = mixture.classes.mean, mixture.classes.covariance, mixture.sizes
    distance = np.linalg.norm(mean[:, None] - mean, axis=2) + np.diag(np.full(len(mean), np.inf))
    pair = list(np.unravel_index(distance.argmin(), distance.shape))
    shares, others = sizes[pair] / sizes[pair].sum(), np.delete(np.arange(len(mean)), pair)
    return mixture.restarted(
        np.vstack([mean[others], shares @ mean[pair]]),
        np.concatenate([covariance[others], [np.tensordot(shares, covariance[pair], 1)]]),
        np.append(sizes[others], sizes[pair].sum()),
    )


def broadest(mixture: Mixture) -> IntArray:
    """The classes, by falling scatter along their longest axis."""
    return np.argsort(-np.linalg.eigvalsh(mixture.classes.covariance)[:, -1] * mixture.sizes)


def split(mixture: Mixture, k: int) -> Mixture:
    """Cut class k in two across its longest axis."""
    twice = np.append(np.arange(len(mixture)), k)
    mean, covariance = mixture.classes.mean[twice], mixture.classes.covariance[twice]
    sizes = mixture.sizes[twice]
    variances, axes = np.linalg.eigh(covariance[k])
    shift = 0.8 * np.sqrt(variances[-1]) * axes[:, -1]
    mean[[k, -1]] += [shift, -shift]
    covariance[[k, -1]] -= np.outer(shift, shift)
    sizes[[k, -1]] /= 2
    return mixture.restarted(mean, covariance, sizes)


def _seeded(mixture: Mixture, rng: np.random.Generator) -> list[Mixture]:
    """A rare class and a common one, each put where it would raise the likelihood most."""
    values, weights, *_ = mixture.points
    mean, covariance, sizes = mixture.classes.mean, mixture.classes.covariance, mixture.sizes
    # Favour sparse regions: a rare, distant class is otherwise never drawn.
    odds = weights * np.exp(-0.5 * mixture.log_densities, dtype=float)
    seeds = rng.choice(len(odds), _SEEDS, p=odds / odds.sum())
    shape = 0.5 * covariance[np.linalg.det(covariance).argmin()]
    factor = np.linalg.cholesky(shape)
    whitened = np.linalg.solve(factor, values).astype(np.float32)
    distance = np.square(whitened[:, seeds, None] - whitened[:, None]).sum(axis=0)
    log_peak = -float(np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum())
    ratio = np.exp(np.clip(log_peak - distance / 2 - mixture.log_densities, -40, 40))
    proposals = []
    for share in (0.004, 0.04):
        seed = seeds[np.argmax(np.log1p(share * (ratio - 1)) @ weights)]
        proposals.append(
            mixture.restarted(
                np.vstack([mean, values[:, seed]]),
                np.concatenate([covariance, [shape]]),
                np.append(sizes, 2 * share * sizes.sum()),
            )
        )
    return proposals


def equal_classes(points: WeightedValues, n_classes: int) -> Mixture:
    """Classes of one covariance, from k-means."""
    values, weights, noise, _ = points
    mean, labels = kmeans(values, weights, n_classes, max_iterations=6)
    residual = values - mean[labels].T
    covariance = (residual * weights) @ residual.T / weights.sum() + np.diag(noise.resolution)
    sizes = np.bincount(labels, weights, n_classes).astype(float) + 1e-3
    return Mixture.start(points, mean, np.array([covariance] * n_classes), sizes)
