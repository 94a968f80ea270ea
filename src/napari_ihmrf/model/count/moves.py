"""Birth, merge and delete moves, fitted by the inference loop on blocks and judged with the MRF."""

import copy
from dataclasses import replace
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
from napari_ihmrf.model.count.selection import Candidate, ModelSelection, penalty, score
from napari_ihmrf.model.gaussians import NormalWishart, update_prior_covariance
from napari_ihmrf.model.inference import TOLERANCE, Classes, Inference, Variant
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import label_prior
from napari_ihmrf.model.partial_volume import state_log_weights
from napari_ihmrf.progress import checkpoint

_TRIAL_ITERATIONS = 5
_ITERATIONS = 30
_likelihood = attrgetter("likelihood")


class BlockFit:
    """A mixture under the MRF, on blocks."""

    def __init__(
        self, start: Mixture, blocks: Blocks, beta: float, *, fits_classes: bool = True
    ) -> None:
        self.blocks, self._mixture = blocks, copy.deepcopy(start)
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

    def mixture(self) -> Mixture:
        """The present classes and their sizes, with their free energy on the histogram."""
        if self.fits_classes:
            self._mixture.counts = self._inference.counts
            self._mixture.fit(1, 0.0)
        return self._mixture

    def residual_correlation(self) -> tuple[float, int]:
        """See `BlockSites`."""
        mean, probe = self._mixture.classes.mean, self._inference.last.probe
        return self._sites.residual_correlation(mean, probe)

    def best_move(self, starts: list[Mixture], executor: Executor) -> "BlockFit":
        """Try each start briefly, and fit the most promising in full."""
        trials = executor.map(
            lambda start: BlockFit(start, self.blocks, self.beta).run(_TRIAL_ITERATIONS), starts
        )
        return max(trials, key=_likelihood).run()


def _first_fit(mixture: Mixture, blocks: Blocks) -> BlockFit:
    return BlockFit(mixture, blocks, 2 * hyper.MRF_TERM / blocks.degree, fits_classes=False).run()


def _birth(fit: BlockFit, executor: Executor) -> BlockFit:
    """Split the class whose neighbours are most alike, or start afresh with one class more."""
    mixture = fit.mixture()
    starts = [
        proposals.split(mixture, fit.residual_correlation()[1]),
        proposals.equal_classes(mixture.points, len(mixture) + 1),
    ]
    return fit.best_move(starts, executor)


def _grow(
    first: BlockFit, histogram: Histogram, max_classes: int, executor: Executor
) -> list[BlockFit]:
    """Add classes until the residuals are independent, or the likelihood stops paying for them."""
    fits = [first]
    while (
        len(fits[-1]) < min(max_classes, len(_best(fits, histogram)) + hyper.PATIENCE)
        and fits[-1].residual_correlation()[0] > hyper.WHITE_CORRELATION
    ):
        fits.append(_birth(fits[-1], executor))
    return fits


def _best(fits: list[BlockFit], histogram: Histogram) -> BlockFit:
    """By the blocks alone."""
    n_blocks = hyper.MRF_SHARE * histogram.independent_sites
    return max(fits, key=lambda fit: n_blocks * fit.likelihood - penalty(len(fit), histogram))


def search_under_mrf(
    selection: ModelSelection, blocks: Blocks, max_classes: int, executor: Executor
) -> list[Candidate]:
    """A histogram's mixtures and those that moves lead to, all judged with the MRF.

    There are none if every set of classes leaves neighbours' residuals correlated. The values then
    vary smoothly, and the MRF would reward cutting each class into ever finer bands.
    """
    histogram, first = selection.histogram, _first_fit(selection.best.mixture, blocks)
    fits = [first]
    if first.residual_correlation()[0] > hyper.WHITE_CORRELATION:
        # Mixtures would absorb the classes that noise hides, so the moves do without them.
        start, points = first.mixture(), histogram.points._replace(has_mixtures=False)
        pure = Mixture.start(points, start.classes.mean, start.classes.covariance, start.sizes)
        fits += _grow(first.best_move([pure], executor), histogram, max_classes, executor)
    if min(fit.residual_correlation()[0] for fit in fits) > hyper.MOST_CORRELATION:
        return []

    def judged(fit: BlockFit) -> Candidate:
        n_blocks = hyper.MRF_SHARE * histogram.independent_sites
        candidate = score(fit.mixture(), histogram, n_blocks, fit.likelihood)
        correlation = fit.residual_correlation()[0]
        return replace(candidate, correlation=correlation, is_tied=fit.fits_classes)

    # A late birth may only have mended a poor early one.
    best = max(fits, key=lambda fit: judged(fit).evidence)
    while len(best) > len(first):
        fits.append(best.best_move(proposals.deaths(best.mixture()), executor))
        if judged(fits[-1]).evidence < judged(best).evidence:
            break
        best = fits[-1]
    others = [each.mixture for each in selection.candidates if each is not selection.best]
    fits += executor.map(lambda mixture: _first_fit(mixture, blocks), others)
    return list(map(judged, fits))


def spatial_classes(
    histogram: Histogram, blocks: Blocks, max_classes: int, executor: Executor
) -> FloatArray:
    """The means of as many classes as help the neighbours to predict a site, bands included."""
    first = _first_fit(proposals.single_class(histogram.points).fit(2, 0.0), blocks)
    return _best(_grow(first, histogram, max_classes, executor), histogram).mixture().classes.mean
