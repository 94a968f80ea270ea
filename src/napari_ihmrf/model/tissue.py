"""The tissue model: find the classes and their count, then the labels.

docs/model.md gives the mathematics and the reasons.
"""

import copy
import itertools
from collections.abc import Iterator

import numpy as np

from napari_ihmrf.arrays import IntArray, SiteArray
from napari_ihmrf.model import posterior, potts
from napari_ihmrf.model.count.ladder import Ladder, climb
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.count.proposals import broadest, split
from napari_ihmrf.model.count.views import condense
from napari_ihmrf.model.emissions import NormalWishart, expected_gaussians
from napari_ihmrf.model.field import Field
from napari_ihmrf.model.fit import Fit
from napari_ihmrf.model.kernels.run import Run
from napari_ihmrf.model.posterior import LabelPrior
from napari_ihmrf.model.scene import Scene
from napari_ihmrf.model.spatial_prior import local_log_weights
from napari_ihmrf.model.states import Pair, make_states, state_log_weights
from napari_ihmrf.settings import Settings

FALLOFF = 2.0
"""Near neighbours predict a mixture better than diagonal ones: see `neighbour_weights`."""

# The classes' shared prior weighs as this share of the sites, once their count is settled.
_TIE = 0.02
# The most, in nats, that a full neighbourhood may count for. Mean field hears each site's own
# evidence echoed by its neighbours, and the β that this inflates would erase thin structures.
_MAX_PULL = 6.0
# Values are labelled as if no further than this many SD outside the extreme classes.
_REACH = 2.5
# Two segments touch if they share this much of the smaller one's neighbourhoods.
_CONTACT = 0.003
# The first mixing weight of such a pair, if the values alone have not shown it.
_NEW_PAIR = 0.03
# Converged: the free energy has moved by less than this many nats a site.
_TOLERANCE = 1e-3


class TissueModel:
    """An image's classes at each count, any of which can be labelled."""

    def __init__(self, scene: Scene, maps: SiteArray, settings: Settings, run: Run) -> None:
        """`maps` has a row for each probability map, if there are any."""
        self._scene, self._maps, self._settings = scene, maps, settings
        self._values, self._patches = scene.values, scene.patches
        is_noisy = not (scene.singles.is_noiseless or scene.image.is_pooled)
        samples = [scene.singles, scene.patches] if is_noisy else [scene.singles]
        ladders = [Ladder(condense(sample), settings.seed) for sample in samples]
        for _ in climb(ladders, settings.truncation, run):
            run.report("Counting segments", 0.6, max(each.best_count for each in ladders))
        # A class that either view shows is real, since each is blind to some.
        self._ladder = max(ladders, key=lambda each: (each.best_count, _margin(each)))
        self._by_patches = self._ladder is not ladders[0]
        self._noise = ladders[0].view.points.noise
        self.evidence = self._ladder.evidence()

    @property
    def best_count(self) -> int:
        """The count with the most evidence, which may lie past the truncation."""
        return self._ladder.best_count

    def label(self, n_segments: int, run: Run) -> Fit:
        """Label with this many segments, trying other mixtures until each segment has a voxel."""
        for mixture, segment_of, max_pull in self._attempts(n_segments):
            fit = self._label(mixture, segment_of, max_pull, run)
            if (
                n_segments <= self.best_count
                or np.bincount(fit.field.rows, minlength=n_segments).all()
            ):
                break
        return fit

    def _attempts(self, n_segments: int) -> Iterator[tuple[Mixture, IntArray, float]]:
        if n_segments <= len(self._ladder):
            candidate = self._ladder.candidate(n_segments)
            yield _tie_covariances(candidate.mixture), candidate.segment_of, _MAX_PULL
        # Classes past the best count may only reshape the others' noise, and own no voxel. Whoever
        # asks for them gets the broadest cut in two instead, unsmoothed if nothing else keeps them.
        mixture = _tie_covariances(self._ladder.best.mixture)
        while len(mixture) < n_segments:
            mixture = split(mixture, broadest(mixture)[0])
        if len(mixture) == n_segments:
            yield mixture, np.arange(n_segments), _MAX_PULL
            yield mixture, np.arange(n_segments), 0.0

    def _label(self, mixture: Mixture, segment_of: IntArray, max_pull: float, run: Run) -> Fit:
        """Hold the classes fixed, and fit the hidden field, β and the mixing weights."""
        n_segments = int(segment_of.max()) + 1
        classes, row_of = self._voxel_classes(mixture), _rank_segments(mixture, segment_of)
        graph, settings = self._scene.image.graph, self._settings
        limits = _reach(classes)
        field = Field(graph, self._values, n_segments, limits)
        probe = graph.cells_of(self._patches.sites)
        probe_values = self._values.take(self._patches.sites, axis=1).clip(*limits.T[..., None])

        def model(pairs: list[Pair], beta: float) -> tuple[posterior.Gaussians, LabelPrior]:
            states = make_states(len(mixture), mixture.pairs + pairs)
            weights = np.append(
                mixture.counts / mixture.counts.sum() + 1e-3, [_NEW_PAIR] * len(pairs)
            )
            rows = states._replace(major=row_of[states.major], minor=row_of[states.minor])
            prior = LabelPrior(rows, state_log_weights(states, np.log(weights)), beta)
            return expected_gaussians(classes, states, self._noise, mixture.mismatch), prior

        field.sweep(*model([], 0.0), run)
        probe_local = posterior.NOTHING
        if len(self._maps):
            local = local_log_weights(self._maps, self._patches.sites, field.shown(probe))
            field.weigh_by_place(local)
            probe_local = local.take(self._patches.sites, axis=1)
        touching = _touching(field.around(probe, run), row_of)
        highest = max_pull / graph.degree
        beta_range = (0.0, highest) if settings.beta == "auto" else (settings.beta,) * 2
        new_pairs = [pair for pair in touching if pair not in mixture.pairs]
        gaussians, prior = model(new_pairs * mixture.points.has_mixtures, beta_range[1])

        trace: list[float] = []
        converged = False
        while not converged and len(trace) < settings.max_sweeps:
            run.report("Labelling", 1, n_segments, field.preview)
            neighbours = field.around(probe, run)
            prior, free_energy = potts.fit_prior(
                probe_values, neighbours, probe_local, gaussians, prior, beta_range
            )
            # On a few sites the updates can cycle, so the last few values are all compared.
            converged = any(abs(free_energy - earlier) < _TOLERANCE for earlier in trace[-4:])
            trace.append(free_energy)
            if not converged and len(trace) < settings.max_sweeps:
                field.sweep(gaussians, prior, run)
        field.settle(gaussians, prior, run)
        return Fit(
            self._scene,
            field,
            classes,
            mixture.sizes,
            mixture.counts[: len(mixture)],
            row_of,
            prior.beta,
            self.evidence,
            trace,
            converged,
        )

    def _voxel_classes(self, mixture: Mixture) -> NormalWishart:
        """The mixture's classes, with the noise put back that patches have averaged away."""
        if not self._by_patches:
            return mixture.classes
        patches = self._patches
        residual = self._values.take(patches.sites, axis=1) - patches.values
        mass = mixture.pure_responsibilities(patches.values) * patches.weights + 1e-9
        within = np.array([(residual * row) @ residual.T / row.sum() for row in mass])
        return mixture.classes._replace(covariance=mixture.classes.covariance + within)


def _margin(ladder: Ladder) -> float:
    """What the ladder's last segment gained."""
    return -ladder.evidence().get(ladder.best_count - 1, 0.0)


def _tie_covariances(mixture: Mixture) -> Mixture:
    """Refit with a firm prior that the classes are equally noisy.

    The likelihood barely tells a broad class from a narrow one with more mixtures beside it, so
    the mean of a class with few pure sites would otherwise wander.
    """
    tied = copy.deepcopy(mixture)
    tied.prior.dof[0] += _TIE * tied.counts.sum()
    return tied.fit(2000 if len(tied.points.values) == 1 else 100, 0.002)


def _rank_segments(mixture: Mixture, segment_of: IntArray) -> IntArray:
    """Number the segments by their mean in the first channel."""
    sums = np.bincount(segment_of, mixture.sizes * mixture.classes.mean[:, 0])
    return np.argsort(np.argsort(sums / np.bincount(segment_of, mixture.sizes)))[segment_of]


def _reach(classes: NormalWishart) -> SiteArray:
    """Limits for each channel. Values beyond the extreme classes would go to the broadest."""
    reach = _REACH * np.sqrt(np.diagonal(classes.covariance, axis1=1, axis2=2))
    low, high = (classes.mean - reach).min(axis=0), (classes.mean + reach).max(axis=0)
    return np.column_stack([low, high]).astype(np.float32)


def _touching(neighbours: SiteArray, row_of: IntArray) -> list[Pair]:
    """The pairs of classes whose segments most often share a neighbourhood, up to three each."""
    contact = neighbours @ neighbours.T
    share = contact / (contact.sum(axis=0) + 1e-9)
    np.fill_diagonal(share, 0)
    share = np.maximum(share, share.T)[np.ix_(row_of, row_of)]
    pairs = sorted(itertools.combinations(range(len(row_of)), 2), key=lambda pair: -share[pair])
    return sorted(pair for pair in pairs[: 3 * len(row_of)] if share[pair] > _CONTACT)
