"""Birth, merge and delete moves, fitted by the inference loop on blocks and judged with the MRF."""

import copy
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model import mrf
from napari_ihmrf.model.count import proposals
from napari_ihmrf.model.count.blocks import Blocks, BlockSites
from napari_ihmrf.model.count.histogram import Histogram
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.count.selection import Candidate, ModelSelection, score
from napari_ihmrf.model.gaussians import NormalWishart, update_prior_covariance
from napari_ihmrf.model.inference import TOLERANCE, Classes, Inference, Variant
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import label_prior
from napari_ihmrf.model.partial_volume import state_log_weights
from napari_ihmrf.progress import checkpoint

_TRIAL_ITERATIONS = 5
_ITERATIONS = 30
_evidence = attrgetter("candidate.evidence")


class BlockFit:
    """A mixture under the MRF, on blocks."""

    def __init__(
        self,
        start: Mixture,
        histogram: Histogram,
        blocks: Blocks,
        beta: float,
        *,
        fits_classes: bool = True,
    ) -> None:
        self._histogram, self._blocks, self._mixture = histogram, blocks, copy.deepcopy(start)
        self.fits_classes = fits_classes
        self._sites = BlockSites(blocks, start.states, start.counts)
        noise = start.points.noise

        def share_noise(prior: NormalWishart, classes: NormalWishart) -> None:
            update_prior_covariance(prior, classes, noise.resolution)

        prior = start.tied_prior()
        share_noise(prior, start.classes)
        classes = Classes(self._mixture.classes, prior, start.states, noise, start.mismatch)
        beta_range = 0.0, mrf.LARGEST_TERM / blocks.degree
        variant = Variant(beta_range, True, fits_classes, share_noise)
        log_weights = np.log(start.counts / start.counts.sum() + 1e-3)
        labels = label_prior(start.states, state_log_weights(start.states, log_weights), beta)
        gaussians = classes.gaussians()
        first = self._sites.sweep(gaussians, labels, variant)
        self._inference = Inference(self._sites, classes, gaussians, labels, variant, first)
        self.likelihood = -np.inf
        """The mean log density of a centre given its neighbours: the pseudo-likelihood."""

    def __len__(self) -> int:
        return len(self._mixture)

    @property
    def beta(self) -> float:
        """The strength of the MRF."""
        return self._inference.prior.beta

    def run(self, max_iterations: int = _ITERATIONS) -> Self:
        """Iterate until the likelihood settles."""
        inference = self._inference
        for _ in range(max_iterations):
            checkpoint()
            inference.update()
            (statistics, probe, _), previous = inference.last, self.likelihood
            self.likelihood = statistics.log_normaliser[0] / probe.size
            self.likelihood -= probe.log_normaliser(inference.prior)
            if abs(self.likelihood - previous) < TOLERANCE:
                break
        return self

    @cached_property
    def candidate(self) -> Candidate:
        """The classes once they have been fitted, and their evidence."""
        if self.fits_classes:
            self._mixture.counts = self._inference.counts
            self._mixture.fit(1, 0.0)
        n_blocks = hyper.MRF_SHARE * self._histogram.independent_sites
        candidate = score(self._mixture, self._histogram, n_blocks, self.likelihood)
        return replace(candidate, correlation=self.residuals[0], is_tied=self.fits_classes)

    @cached_property
    def residuals(self) -> tuple[float, int]:
        """Likewise, their `BlockSites.residual_correlation`."""
        mean, probe = self._mixture.classes.mean, self._inference.last.probe
        return self._sites.residual_correlation(mean, probe)

    def best_move(self, starts: list[Mixture], executor: Executor) -> "BlockFit":
        """Try each start briefly, and fit the most promising in full."""
        fits = (BlockFit(start, self._histogram, self._blocks, self.beta) for start in starts)
        trials = executor.map(lambda fit: fit.run(_TRIAL_ITERATIONS), fits)
        return max(trials, key=attrgetter("likelihood")).run()


def _first_fit(mixture: Mixture, histogram: Histogram, blocks: Blocks) -> BlockFit:
    beta = 2 * hyper.MRF_TERM / blocks.degree
    return BlockFit(mixture, histogram, blocks, beta, fits_classes=False).run()


def _birth(fit: BlockFit, executor: Executor) -> BlockFit:
    """Split the class whose neighbours are most alike, or start afresh with one class more."""
    mixture = fit.candidate.mixture
    starts = [
        proposals.split(mixture, fit.residuals[1]),
        proposals.equal_classes(mixture.points, len(mixture) + 1),
    ]
    return fit.best_move(starts, executor)


def _grow(first: BlockFit, max_classes: int, executor: Executor) -> list[BlockFit]:
    """Add classes until the residuals are independent, or the evidence stops rising."""
    fits = [first]
    while (
        len(fits[-1]) < min(max_classes, len(max(fits, key=_evidence)) + hyper.PATIENCE)
        and fits[-1].candidate.correlation > hyper.WHITE_CORRELATION
    ):
        fits.append(_birth(fits[-1], executor))
    return fits


def search_under_mrf(
    selection: ModelSelection, blocks: Blocks, max_classes: int, executor: Executor
) -> list[Candidate]:
    """A histogram's mixtures and those that moves lead to, all judged with the MRF.

    There are none if every set of classes leaves neighbours' residuals correlated. The values then
    vary smoothly, and the MRF would reward cutting each class into ever finer bands.
    """
    histogram = selection.histogram
    first = _first_fit(selection.best.mixture, histogram, blocks)
    fits = [first]
    if first.candidate.correlation > hyper.WHITE_CORRELATION:
        # Mixtures would absorb the classes that noise hides, so the moves do without them.
        start, points = first.candidate.mixture, histogram.points._replace(has_mixtures=False)
        pure = Mixture.start(points, start.classes.mean, start.classes.covariance, start.sizes)
        fits += _grow(first.best_move([pure], executor), max_classes, executor)
    if min(fit.candidate.correlation for fit in fits) > hyper.MOST_CORRELATION:
        return []

    # A late birth may only have mended a poor early one.
    best = max(fits, key=_evidence)
    while len(best) > len(first):
        fits.append(best.best_move(proposals.deaths(best.candidate.mixture), executor))
        if _evidence(fits[-1]) < _evidence(best):
            break
        best = fits[-1]
    others = [each.mixture for each in selection.candidates if each is not selection.best]
    fits += executor.map(lambda mixture: _first_fit(mixture, histogram, blocks), others)
    return [fit.candidate for fit in fits]


def spatial_classes(
    histogram: Histogram, blocks: Blocks, max_classes: int, executor: Executor
) -> FloatArray:
    """The means of as many classes as the evidence favours under the MRF, bands included."""
    first = _first_fit(proposals.single_class(histogram.points).fit(2, 0.0), histogram, blocks)
    return max(_grow(first, max_classes, executor), key=_evidence).candidate.mixture.classes.mean
