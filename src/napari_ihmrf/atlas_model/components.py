"""The Gaussian components of the atlas's classes, their partial volumes and their weights."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.arrays import BoolArray, FloatArray, IntArray
from napari_ihmrf.atlas_model import contrasts
from napari_ihmrf.atlas_model.classes import ATYPICAL, CSF, GM, MASS, N_NORMAL, PAIRS, WM
from napari_ihmrf.model import gaussians
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.gaussians import Noise, NormalWishart
from napari_ihmrf.model.label_update import Gaussians, LabelPrior, Statistics
from napari_ihmrf.model.partial_volume import (
    States,
    fraction_matrix,
    make_states,
    state_log_weights,
)
from napari_ihmrf.model.stick_breaking import break_sticks

# The number of voxels that a prior counts as, where the data should decide.
_WEAK = 20.0


class Components(NamedTuple):
    """The posterior over the components, and the weights of the classes and their mixtures."""

    class_of: IntArray
    gaussians: NormalWishart
    counts: FloatArray
    """The volume of each, in the sample's voxels."""
    pure_counts: FloatArray
    """The number of those that hold nothing else."""
    class_log_weights: FloatArray
    pair_log_weights: FloatArray
    mismatch: float
    """Between the channels: see `expected_gaussians`."""
    noise: Noise
    purest_csf: FloatArray
    """For each channel, about the most extreme value in the ventricles."""

    @property
    def states(self) -> States:
        """The pure components, and then their mixtures."""
        return _states(len(self.class_of))

    @property
    def noise_covariance(self) -> FloatArray:
        """That of GM and WM together."""
        tissues = [GM, WM]
        return np.asarray(
            np.average(self.gaussians.covariance[tissues], 0, self.counts[tissues] + 1)
        )

    @property
    def air(self) -> FloatArray:
        """The mean of the air."""
        return np.asarray(self.gaussians.mean[N_NORMAL - 1])

    def likelihood(self) -> Gaussians:
        """Of each state."""
        return gaussians.expected_gaussians(self.gaussians, self.states, self.noise, self.mismatch)

    def label_prior(self, segment_of: IntArray | None = None, beta: float = 0.0) -> LabelPrior:
        """For the label update, whose results then have a row for each segment, or component."""
        states, weights = self.states, self.class_log_weights[self.class_of]
        for each in np.flatnonzero(np.bincount(self.class_of) > 1):
            members = np.flatnonzero(self.class_of == each)
            # Stick-breaking expects the large components first.
            members = members[np.argsort(-self.counts[members], kind="stable")]
            sticks = break_sticks(self.counts[members], 1.0, 0.0)
            weights[members] += sticks.log_weights
        log_weights = state_log_weights(states, np.append(weights, self.pair_log_weights))
        classes = self.class_of[[states.major, states.minor]]
        if segment_of is not None:
            states = states._replace(major=segment_of[states.major], minor=segment_of[states.minor])
        return LabelPrior(states, log_weights, beta, classes)

    def updated(self, statistics: Statistics, expected: FloatArray) -> Self:
        """From the statistics of the states, and the count of each that the prior expects."""
        states, likelihood, n_pure = self.states, self.likelihood(), len(self.class_of)
        counts = statistics.inliers @ fraction_matrix(states)
        # The weights move by iterative scaling, since each voxel's prior is normalised.
        seen, foreseen = (np.bincount(states.component, n) for n in (statistics.sites, expected))
        steps = np.log((seen + _WEAK) / (foreseen + _WEAK))
        class_log_weights = self.class_log_weights.copy()
        class_log_weights[atlas.INTRACRANIAL] += steps[atlas.INTRACRANIAL]
        return self._replace(
            gaussians=self._updated_gaussians(likelihood, statistics, counts),
            counts=counts,
            pure_counts=statistics.inliers[:n_pure],
            class_log_weights=hyper.WEIGHT_FREEDOM * class_log_weights,
            pair_log_weights=self.pair_log_weights + steps[n_pure:],
            mismatch=gaussians.update_mismatch(
                self.mismatch, self.gaussians, states, likelihood, statistics
            ),
        )

    def with_atypical(self, mean: FloatArray, count: float) -> Self:
        """With one component more, of about this many voxels."""
        born = gaussians.make_classes(
            mean[None], 2 * self.noise_covariance[None], np.array([count + _WEAK])
        )
        return self._replace(
            class_of=np.append(self.class_of, ATYPICAL),
            gaussians=NormalWishart(*map(np.concatenate, zip(self.gaussians, born, strict=True))),
            counts=np.append(self.counts, count),
            pure_counts=np.append(self.pure_counts, count),
        )

    def with_masses(self) -> Self:
        """With a copy of each atypical component in the class `MASS`."""
        atypical = list(range(N_NORMAL, len(self.class_of)))
        class_of = np.append(self.class_of, np.full(len(atypical), MASS))
        return self.keeping(2 * atypical)._replace(class_of=class_of)

    def keeping(self, kept: list[int]) -> Self:
        """With only these of the atypical components."""
        kept = [*range(N_NORMAL), *kept]
        return self._replace(
            class_of=self.class_of[kept],
            gaussians=NormalWishart(*(each[kept] for each in self.gaussians)),
            counts=self.counts[kept],
            pure_counts=self.pure_counts[kept],
        )

    def _updated_gaussians(
        self, likelihood: Gaussians, statistics: Statistics, counts: FloatArray
    ) -> NormalWishart:
        # The prior expects every component to be as noisy as GM and WM are.
        means, n = self.gaussians.mean, len(self.class_of)
        dof = np.full(n, _WEAK + means.shape[1])
        dof[[GM, WM]] += hyper.SHARED_NOISE * counts[[GM, WM]].mean()
        dof[CSF] += hyper.SHARED_NOISE * counts[CSF]
        covariances = np.array([self.noise_covariance] * n)
        t1_range = (means[WM] - means[CSF]) * contrasts.is_t1_weighted(means)
        covariances[N_NORMAL:] += np.diag(np.square(hyper.LESION_T1_SPREAD * t1_range))
        prior = NormalWishart(means, np.ones(n), dof, covariances)

        def given(is_used: BoolArray) -> NormalWishart:
            posterior = NormalWishart(*map(np.copy, self.gaussians))
            used = statistics._replace(
                inliers=statistics.inliers * is_used,
                first=statistics.first * is_used[:, None],
                second=statistics.second * is_used[:, None, None],
            )
            gaussians.update_classes(posterior, prior, self.states, likelihood, used, self.noise)
            return posterior

        # CSF is read from the pure voxels of the ventricles alone. Elsewhere it is mostly mixed
        # with cortex, and its Gaussian would drift until it had taken the outer cortex.
        is_pure_csf = np.arange(len(statistics.inliers)) == CSF
        posterior = given(np.ones_like(is_pure_csf))
        for whole, of_ventricles in zip(posterior, given(is_pure_csf), strict=True):
            whole[CSF] = of_ventricles[CSF]
        noise_sd = np.sqrt(np.diag(posterior.covariance[WM]))
        means = contrasts.constrained(posterior.mean, self.purest_csf, noise_sd)
        return with_shared_gaussians(posterior._replace(mean=means))


@cache
def _states(n_components: int) -> States:
    return make_states(n_components, PAIRS)


def with_shared_gaussians(posterior: NormalWishart) -> NormalWishart:
    """All CSF has the ventricles' Gaussian, and hypointense WM has that of GM.

    Beside a T1, the other channels are often blurred, so that their sulci are never pure CSF. The
    outer CSF then has its own Gaussian in those, and they cannot overrule the T1.
    """
    source = np.arange(len(posterior.mean))
    source[[AtlasClass.OUTER_CSF, AtlasClass.WM_HYPOINTENSITIES]] = CSF, GM
    shared = NormalWishart(*(each[source] for each in posterior))
    is_t1 = contrasts.is_t1_weighted(posterior.mean)
    if is_t1.any():
        outer, free = AtlasClass.OUTER_CSF, np.flatnonzero(~is_t1)
        shared.mean[outer, free] = posterior.mean[outer, free]
        shared.covariance[outer] *= np.outer(is_t1, is_t1)
        shared.covariance[outer, free, free] = posterior.covariance[outer, free, free]
    return shared
