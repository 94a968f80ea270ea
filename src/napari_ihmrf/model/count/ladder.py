"""The number of segments: a ladder of ever larger mixtures, and the evidence for each."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_ihmrf.arrays import IntArray
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.count.proposals import best_of, births, deaths, single_class
from napari_ihmrf.model.count.views import View
from napari_ihmrf.model.kernels.run import SERIAL, Run

# The search ends after this many rungs that have not raised the evidence.
_PATIENCE = 2
# Two classes are interleaved if the log density between them dips by less than this, and their
# sites' neighbours differ by less than this share of what the sites themselves do.
_VALLEY = 1.0
_INTERLEAVED = 0.2
# Classes whose means are closer than this many SD of a voxel's noise are not told apart.
_RESOLVED = 0.8


@dataclass
class Candidate:
    """A mixture of a view, and its evidence in nats."""

    mixture: Mixture
    view: View
    evidence: float

    @cached_property
    def segment_of(self) -> IntArray:
        """The segment of each class. Most candidates are never asked."""
        return _join_indistinct(self.mixture, self.view)

    @property
    def n_segments(self) -> int:
        """How many segments the classes make."""
        return int(self.segment_of.max()) + 1


class Ladder:
    """The best mixture found for one view with each number of classes, from one up."""

    def __init__(self, view: View, seed: int) -> None:
        self.view, self._seed = view, seed
        self._rungs = [self._judge(best_of([single_class(view.points)], SERIAL))]

    def __len__(self) -> int:
        return len(self._rungs)

    @property
    def idle_rungs(self) -> int:
        """How many rungs lie above the best."""
        return int(np.argmax([rung.evidence for rung in reversed(self._rungs)]))

    @property
    def best(self) -> Candidate:
        """The rung with the most evidence."""
        return self._rungs[-1 - self.idle_rungs]

    @property
    def best_count(self) -> int:
        """The count of segments with the most evidence."""
        return self.best.n_segments

    def evidence(self) -> dict[int, float]:
        """The evidence for each count of segments tried, relative to the best."""
        top = self.best.evidence
        return {count: self.candidate(count).evidence - top for count in range(1, len(self) + 1)}

    def candidate(self, n_segments: int) -> Candidate:
        """The best mixture that has this many segments, which are at most the rungs."""
        matches = [rung for rung in self._rungs if rung.n_segments == n_segments]
        if matches:
            return max(matches, key=lambda rung: rung.evidence)
        unjoined = replace(self._rungs[n_segments - 1])
        unjoined.segment_of = np.arange(n_segments)
        return unjoined

    def add_rung(self, run: Run) -> None:
        """Try one class more."""
        rng = np.random.default_rng([self._seed, len(self)])
        self._rungs.append(self._judge(best_of(births(self._rungs[-1].mixture, rng), run)))

    def descend(self, run: Run) -> None:
        """Refit rungs from those above them, in case an early birth was a poor one."""
        best = len(self) - 1 - self.idle_rungs
        for rung in reversed(range(1, min(best + 2, len(self) - 1))):
            smaller = self._judge(best_of(deaths(self._rungs[rung + 1].mixture), run))
            if smaller.evidence > self._rungs[rung].evidence:
                self._rungs[rung] = smaller
            elif rung <= best:
                break

    def _judge(self, mixture: Mixture) -> Candidate:
        """Coarsen the free energy to the view's independent sites, and charge for each class."""
        n_sites, (values, weights, *_) = self.view.independent_sites, mixture.points
        # As in BIC: a class has a mean, a spread, a weight and a weight of mixtures.
        price = len(mixture) * (len(values) + 3) / 2 * np.log1p(n_sites)
        evidence = mixture.free_energy * n_sites / weights.sum() - price
        return Candidate(mixture, self.view, float(evidence))


def climb(ladders: list[Ladder], max_segments: int, run: Run) -> Iterator[None]:
    """Grow the ladders side by side until their evidence stops rising, pausing at each rung."""
    tallest = max_segments + _PATIENCE
    while growing := [
        each for each in ladders if each.idle_rungs < _PATIENCE and len(each) < tallest
    ]:
        run.map(lambda ladder: ladder.add_rung(run), growing)
        yield
    run.map(lambda ladder: ladder.descend(run), ladders)


def _join_indistinct(mixture: Mixture, view: View) -> IntArray:
    """Give one segment to classes that the image cannot tell apart.

    Skewed, heavy-tailed or clipped noise takes several Gaussians to describe, but which of them a
    voxel falls in says nothing about its neighbours.
    """
    values, weights, *_ = view.points
    mass = mixture.pure_responsibilities(values) * weights + 1e-12
    mass /= mass.sum(axis=1, keepdims=True)
    mean, covariance = mixture.classes.mean, mixture.classes.covariance
    features = np.stack([mass @ values.T, mass @ view.surroundings.T], axis=-1)
    midpoints = ((mean[:, None] + mean) / 2).reshape(-1, len(values)).T.astype(np.float32)
    height = mixture.log_density(midpoints).reshape(len(mean), -1)
    segment_of = np.arange(len(mixture))
    for a, b in itertools.combinations(range(len(mixture)), 2):
        difference, spread = features[a] - features[b], covariance[a] + covariance[b]
        own, neighbours = np.sqrt(np.sum(difference * np.linalg.solve(spread, difference), axis=0))
        valley = min(height[a, a], height[b, b]) - height[a, b]
        interleaved = valley < _VALLEY and neighbours < _INTERLEAVED * max(own, 1)
        unresolved = np.all(np.abs(mean[a] - mean[b]) < _RESOLVED * view.hidden_noise)
        if interleaved or unresolved:
            segment_of[segment_of == segment_of[b]] = segment_of[a]
    return np.unique(segment_of, return_inverse=True)[1]
