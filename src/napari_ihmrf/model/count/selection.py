"""Model selection: candidate mixtures with ever more classes, and the evidence for each."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_ihmrf.arrays import IntArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model.count.histogram import Histogram
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.count.proposals import best_of, births, deaths, single_class
from napari_ihmrf.model.kernels.executor import SERIAL, Executor


@dataclass
class Candidate:
    """A mixture of a histogram, and its evidence in nats."""

    mixture: Mixture
    histogram: Histogram
    evidence: float
    correlation: float = 1.0
    """Of neighbours' residuals, if it was judged with the MRF."""
    is_tied: bool = False
    """Whether the classes were fitted under the MRF, and so under `Mixture.tied_prior`."""

    @cached_property
    def segment_of(self) -> IntArray:
        """The segment of each class. It is needed for few of the candidates."""
        return _join_indistinct(self.mixture, self.histogram)

    @property
    def n_segments(self) -> int:
        """How many segments the classes make."""
        return int(self.segment_of.max()) + 1


class ModelSelection:
    """The best mixture found for one histogram with each number of classes, from one up."""

    def __init__(self, histogram: Histogram, seed: int) -> None:
        self.histogram, self._seed = histogram, seed
        self.candidates = [self._score(best_of([single_class(histogram.points)], SERIAL))]

    def __len__(self) -> int:
        return len(self.candidates)

    @property
    def n_past_best(self) -> int:
        """How many candidates have more classes than the best."""
        return int(np.argmax([candidate.evidence for candidate in reversed(self.candidates)]))

    @property
    def best(self) -> Candidate:
        """The candidate with the most evidence."""
        return self.candidates[-1 - self.n_past_best]

    @property
    def best_count(self) -> int:
        """The count of segments with the most evidence."""
        return self.best.n_segments

    def evidence(self) -> dict[int, float]:
        """The evidence for each count of segments tried, relative to the best."""
        top = self.best.evidence
        return {count: self.candidate(count).evidence - top for count in range(1, len(self) + 1)}

    def candidate(self, n_segments: int) -> Candidate:
        """The best mixture that has this many segments, up to the number of candidates."""
        matches = [candidate for candidate in self.candidates if candidate.n_segments == n_segments]
        if matches:
            return max(matches, key=lambda candidate: candidate.evidence)
        unjoined = replace(self.candidates[n_segments - 1])
        unjoined.segment_of = np.arange(n_segments)
        return unjoined

    def add_component(self, executor: Executor) -> None:
        """Try one class more."""
        rng = np.random.default_rng([self._seed, len(self)])
        self.candidates.append(
            self._score(best_of(births(self.candidates[-1].mixture, rng), executor))
        )

    def try_deletions(self, executor: Executor) -> None:
        """Refit each candidate from the next larger one, in case an early birth was a poor one."""
        best = len(self) - 1 - self.n_past_best
        for index in reversed(range(1, min(best + 2, len(self) - 1))):
            smaller = self._score(best_of(deaths(self.candidates[index + 1].mixture), executor))
            if smaller.evidence > self.candidates[index].evidence:
                self.candidates[index] = smaller
            elif index <= best:
                break

    def replace_candidates(self, candidates: list[Candidate]) -> None:
        """Keep the best of these for each number of classes."""
        ranked = sorted(candidates, key=lambda each: (len(each.mixture), each.evidence))
        self.candidates = list({len(each.mixture): each for each in ranked}.values())

    def _score(self, mixture: Mixture) -> Candidate:
        return score(mixture, self.histogram)


def score(
    mixture: Mixture, histogram: Histogram, n_blocks: float = 0.0, block_likelihood: float = 0.0
) -> Candidate:
    """The coarsened free energy, with what their neighbours add for `n_blocks` of its sites."""
    evidence = mixture.coarsened_free_energy(histogram.independent_sites)
    evidence += n_blocks * (block_likelihood - mixture.log_likelihood)
    return Candidate(mixture, histogram, evidence)


def select_models(
    selections: list[ModelSelection], max_segments: int, executor: Executor
) -> Iterator[None]:
    """Add a class to each in turn until its evidence stops rising. It yields after each round."""
    largest = max_segments + hyper.PATIENCE
    while growing := [
        each for each in selections if each.n_past_best < hyper.PATIENCE and len(each) < largest
    ]:
        executor.map(lambda selection: selection.add_component(executor), growing)
        yield
    executor.map(lambda selection: selection.try_deletions(executor), selections)


def _join_indistinct(mixture: Mixture, histogram: Histogram) -> IntArray:
    """Give one segment to classes that the image cannot tell apart.

    Skewed, heavy-tailed or clipped noise takes several Gaussians to describe, but which of them a
    voxel falls in says nothing about its neighbours.
    """
    values, weights, *_ = histogram.points
    mass = mixture.pure_responsibilities(values) * weights + 1e-12
    mass /= mass.sum(axis=1, keepdims=True)
    mean, covariance = mixture.classes.mean, mixture.classes.covariance
    features = np.stack([mass @ values.T, mass @ histogram.surroundings.T], axis=-1)
    midpoints = ((mean[:, None] + mean) / 2).reshape(-1, len(values)).T.astype(np.float32)
    height = mixture.log_density(midpoints).reshape(len(mean), -1)
    segment_of = np.arange(len(mixture))
    for a, b in itertools.combinations(range(len(mixture)), 2):
        difference, spread = features[a] - features[b], covariance[a] + covariance[b]
        own, neighbours = np.sqrt(np.sum(difference * np.linalg.solve(spread, difference), axis=0))
        valley = min(height[a, a], height[b, b]) - height[a, b]
        interleaved = valley < hyper.VALLEY and neighbours < hyper.INTERLEAVED * max(own, 1)
        unresolved = np.all(np.abs(mean[a] - mean[b]) < hyper.RESOLVED * histogram.hidden_noise)
        if interleaved or unresolved:
            segment_of[segment_of == segment_of[b]] = segment_of[a]
    return np.unique(segment_of, return_inverse=True)[1]
