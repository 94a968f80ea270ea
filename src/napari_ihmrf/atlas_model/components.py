"""The Gaussian components of the atlas's classes, their partial volumes and their weights."""

from typing import NamedTuple, Self

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.arrays import BoolArray, FloatArray, IntArray, SiteArray
from napari_ihmrf.model import gaussians, stick_breaking
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.gaussians import Noise, NormalWishart
from napari_ihmrf.model.label_update import Gaussians, LabelPrior, Statistics
from napari_ihmrf.model.partial_volume import (
    States,
    fraction_matrix,
    make_states,
    state_log_weights,
)

ATYPICAL = len(AtlasClass)
"""One class more than the atlas has, for lesions, oedema and tumour."""
MASS = ATYPICAL + 1
"""After the loop, the part of that class which is a mass, such as a tumour, and not a WM lesion."""
N_CLASSES = MASS + 1

CSF, GM, WM = AtlasClass.VENTRICLES, AtlasClass.CORTEX, AtlasClass.WHITE_MATTER

# Each intracranial class has one component, with the class's number. Those outside the brain have
# one for each of these quantiles of their intensities, and stick-breaking weights.
_EXTRACRANIAL = {
    AtlasClass.SKULL: (0.25, 0.8),
    AtlasClass.SOFT_TISSUE: (0.15, 0.5, 0.9),
    AtlasClass.AIR: (0.5,),
}
N_NORMAL = AtlasClass.SKULL + sum(map(len, _EXTRACRANIAL.values()))
"""The atypical components follow this many others."""

# The classes that touch, and so share voxels.
_PAIRS = [
    (AtlasClass.OUTER_CSF, GM),
    (GM, WM),
    (CSF, WM),
    (CSF, GM),
    (AtlasClass.THALAMUS, WM),
    (AtlasClass.PUTAMEN, WM),
    (AtlasClass.THALAMUS, CSF),
    (AtlasClass.BRAINSTEM, AtlasClass.OUTER_CSF),
]
# The number of voxels that the priors count as, where the data should decide.
_WEAK = 20.0
_START_VOXELS = 8000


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

    @classmethod
    def from_atlas(cls, values: SiteArray, priors: SiteArray, rounding: FloatArray) -> Self:
        """Start each from the intensities at which the atlas is surest of its class."""

        def quantile(atlas_class: int, share: float, among: BoolArray | bool = True) -> FloatArray:
            return _quantile(values, priors[:, atlas_class] ** 3 * among, share)

        # Small ventricles fill little of the atlas's, so pure CSF lies at one end of what is there.
        low, high = quantile(CSF, hyper.PUREST_CSF), quantile(CSF, 1 - hyper.PUREST_CSF)
        grey, white = quantile(GM, 0.5), quantile(WM, 0.5)
        is_bright = high - np.maximum(grey, white) > np.minimum(grey, white) - low
        # A tumour can brighten the ventricles' place, but not the sulci too.
        csf = np.where(is_bright & (quantile(AtlasClass.OUTER_CSF, 0.8) > grey), high, low)
        # Large ventricles and cavities fill the place of other classes, and must not start them.
        is_solid = np.nansum(np.square(values.T - csf), axis=1) > np.square(grey - csf).sum() / 4

        starts = [(each, 0.5) for each in range(AtlasClass.SKULL)]
        starts += [(each, share) for each, shares in _EXTRACRANIAL.items() for share in shares]
        mean = np.array([quantile(t, share, is_solid | (t >= AtlasClass.SKULL)) for t, share in starts])
        mean[CSF] = csf
        variance = ((quantile(WM, 0.75, is_solid) - quantile(WM, 0.25, is_solid)) / 1.35) ** 2 + 1e-4
        covariance = np.array([np.diag(variance)] * len(mean))
        covariance[AtlasClass.SKULL :] = 0.04 * np.eye(len(values))
        counts = np.full(len(mean), 1000.0)
        log_floor = np.log(hyper.OUTLIER_DENSITY) - np.log(2) * (len(values) - 1)
        return cls(
            np.array([each for each, _ in starts]),
            _with_shared(gaussians.make_classes(mean, covariance, counts)),
            counts,
            counts,
            np.zeros(N_CLASSES),
            np.full(len(_PAIRS), np.log(hyper.MIXTURE_WEIGHT)),
            0.05,
            Noise(np.maximum(rounding, 0.01) ** 2 / 4, float(log_floor)),
            csf,
        )

    @property
    def states(self) -> States:
        """The pure components, and then their mixtures."""
        return make_states(len(self.class_of), _PAIRS)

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
        for each in _EXTRACRANIAL:
            members = np.flatnonzero(self.class_of == each)
            # Stick-breaking expects the large components first.
            members = members[np.argsort(-self.counts[members], kind="stable")]
            sticks = stick_breaking.break_sticks(self.counts[members], 1.0, 0.0)
            weights[members] += sticks.log_weights
        log_weights = state_log_weights(states, np.append(weights, self.pair_log_weights))
        classes = self.class_of[[states.major, states.minor]]
        if segment_of is not None:
            states = states._replace(major=segment_of[states.major], minor=segment_of[states.minor])
        return LabelPrior(states, log_weights, beta, classes)

    def updated(self, likelihood: Gaussians, statistics: Statistics, expected: FloatArray) -> Self:
        """From the statistics of the states, and the count of each that the prior expects."""
        states, n_pure = self.states, len(self.class_of)
        counts = statistics.inliers @ fraction_matrix(states)
        prior = self._prior(counts)
        posterior, ventricles = (NormalWishart(*map(np.copy, self.gaussians)) for _ in range(2))
        gaussians.update_classes(posterior, prior, states, likelihood, statistics, self.noise)
        # CSF is read from the pure voxels of the ventricles alone. Elsewhere it is mostly mixed
        # with cortex, and its Gaussian would drift until it had taken the outer cortex.
        is_pure = np.arange(len(states.major)) == CSF
        pure = Statistics(
            *((each.T * is_pure).T.copy() for each in statistics[:-1]), statistics[-1]
        )
        gaussians.update_classes(ventricles, prior, states, likelihood, pure, self.noise)
        for whole, part in zip(posterior, ventricles, strict=True):
            whole[CSF] = part[CSF]

        # The weights move by iterative scaling, since each voxel's prior is normalised.
        seen, expected = (
            np.bincount(states.component, n) + _WEAK for n in (statistics.sites, expected)
        )
        steps = 1.3 * np.log(seen / expected)
        class_log_weights = self.class_log_weights.copy()
        class_log_weights[atlas.INTRACRANIAL] += steps[atlas.INTRACRANIAL]
        return self._replace(
            gaussians=_with_shared(_constrained(posterior, self.purest_csf)),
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

    def with_masses(self, members: list[int]) -> Self:
        """With a copy of each of these atypical components in the class `MASS`."""
        grown = self.keeping([*range(N_NORMAL, len(self.class_of)), *members])
        return grown._replace(class_of=np.append(self.class_of, np.full(len(members), MASS)))

    def keeping(self, kept: list[int]) -> Self:
        """With only these of the atypical components."""
        kept = [*range(N_NORMAL), *kept]
        return self._replace(
            class_of=self.class_of[kept],
            gaussians=NormalWishart(*(each[kept] for each in self.gaussians)),
            counts=self.counts[kept],
            pure_counts=self.pure_counts[kept],
        )

    def _prior(self, counts: FloatArray) -> NormalWishart:
        """A row for each component. It expects all to be as noisy as GM and WM are."""
        mean = self.gaussians.mean.copy()
        dof = np.full(len(mean), _WEAK + mean.shape[1])
        dof[[GM, WM]] += hyper.SHARED_NOISE * counts[[GM, WM]].mean()
        dof[CSF] += hyper.CSF_NOISE * counts[CSF]
        covariance = np.array([self.noise_covariance] * len(mean))
        dof[N_NORMAL:] += hyper.LES_DOF - _WEAK
        covariance[N_NORMAL:] *= hyper.LES_VAR
        return NormalWishart(mean, np.ones(len(mean)), dof, covariance)


def _quantile(values: SiteArray, weights: SiteArray, share: float) -> FloatArray:
    """Of each channel, among the voxels that have much of the weight."""
    held = np.flatnonzero(weights >= weights.max() / 20)
    held = held[:: len(held) // _START_VOXELS + 1]
    found = np.ones(len(values))
    for c, row in enumerate(values[:, held]):
        if (is_known := np.isfinite(row)).any():
            known = weights[held][is_known] + 1e-9
            found[c] = np.quantile(row[is_known], share, method="inverted_cdf", weights=known)
    return found


def hyperintense_limits(means: FloatArray) -> FloatArray:
    """For each channel, the value above which tissue is hyperintense.

    On T2 so is all that holds fluid. Where there is a FLAIR image as well, that decides.
    """
    limits = np.maximum(hyper.ABOVE_GM * means[GM], hyper.ABOVE_WM * means[WM])
    is_t2 = means[CSF] > limits
    has_flair = np.any(~is_t2 & ~is_t1_weighted(means))
    return np.where(is_t2 & has_flair, np.inf, limits)


def is_t1_weighted(means: FloatArray) -> BoolArray:
    """For each channel, whether GM is clearly darker than WM."""
    return np.asarray(means[GM] < hyper.T1_CONTRAST * means[WM])


def _constrained(posterior: NormalWishart, purest_csf: FloatArray) -> NormalWishart:
    """Keep the small classes near GM and WM, and the atypical components away from them."""
    mean = posterior.mean.copy()
    # Where the ventricles are slits, their Gaussian would drift into the tissue beside them.
    reach = hyper.CSF_REACH * np.maximum(
        np.sqrt(np.diag(posterior.covariance[WM])), 0.1 * purest_csf
    )
    mean[CSF] = mean[CSF].clip(purest_csf - reach, purest_csf + reach)
    darker, brighter = np.sort(mean[[GM, WM]], axis=0)
    # Iron makes the nuclei darker than either tissue on T2, but only disease makes them brighter.
    mean[atlas.NUCLEI] = mean[atlas.NUCLEI].clip(0.6 * darker, 1.05 * brighter)
    mean[AtlasClass.CHOROID_PLEXUS] = mean[AtlasClass.CHOROID_PLEXUS].clip(
        max=np.maximum(brighter, mean[CSF])
    )
    reach = np.abs(mean[GM] - mean[WM]) * hyper.STEM_REACH + 0.02
    mean[AtlasClass.BRAINSTEM] = mean[AtlasClass.BRAINSTEM].clip(mean[WM] - reach, mean[WM] + reach)
    limits = hyperintense_limits(mean)
    for row in mean[N_NORMAL:]:
        brightest = np.argmax(row - limits)
        row[brightest] = max(row[brightest], limits[brightest])
    return posterior._replace(mean=mean)


def _with_shared(posterior: NormalWishart) -> NormalWishart:
    """All CSF has the ventricles' Gaussian, and hypointense WM has that of GM."""
    source = np.arange(len(posterior.mean))
    source[[AtlasClass.OUTER_CSF, AtlasClass.WM_HYPOINTENSITIES]] = CSF, GM
    return NormalWishart(*(each[source] for each in posterior))
