"""The MRF label update that every model shares (Chatzis and Tsechpenakis, eqs. 40 and 44).

With f_m the class fractions of state m and h_i the weighted sum of the neighbours' fractions,

    log q_i(m) = E log p(y_i | m) + log w_m + β (f_m · h_i + (1 - |f_m|²) Σ_k h_ik / 2) + const.

The β term is -β/2 Σ_j w_ij |f_m - f_j|² up to a constant, and is the Potts term for pure states.
An atlas or other probability maps add f_m · local_i, a log weight for each class at each site.
A state is ruled out wherever one of its classes has a log weight under `RULED_OUT`.
A channel that is NaN at a site is marginalised there, together with all that follow it.
"""

import math
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import BoolArray, FloatArray, IntArray, SiteArray
from napari_ihmrf.model.kernels.compiled import helper, inner, kernel
from napari_ihmrf.model.kernels.simd import (
    LANES,
    add_products,
    aligned_zeros,
    fast_exp,
    fast_log,
    fma,
    larger,
)
from napari_ihmrf.model.partial_volume import States

# Sites handled at a time: every loop runs along them, on arrays that stay in the nearest cache.
_TILE = 512
# A shorter tile is a multiple of this.
_STEP = 64
# Channels whitened in one pass.
_GROUP = 4
_ROOT_HALF = 0.5**0.5
# A state is left out of a tile's sums if its odds against the best never reach this.
_NEGLIGIBLE = 1e-7
_PEAK, _TOTAL, _SCALE, _WORK, _N_SCRATCH = range(5)

RULED_OUT = -20.0
"""See the module's description."""

NOTHING: SiteArray = np.empty((0, 0), np.float32)
"""Stands for an array that `update` is to skip."""


class Gaussians(NamedTuple):
    """E log p(y | m) = max(log_scale[m] - |whitener[m] (y - mean[m])|² / 2, log_floor).

    A value under the floor is an outlier to that state, and is left out of its moments.
    """

    mean: FloatArray
    whitener: FloatArray
    precision: FloatArray
    log_scale: FloatArray
    log_floor: float


class LabelPrior(NamedTuple):
    """The prior over a site's states, given its neighbours."""

    states: States
    log_weights: FloatArray
    beta: float
    local_rows: IntArray
    """The rows of `local` for each state's major class, and below them for its minor class."""


def label_prior(states: States, log_weights: FloatArray, beta: float) -> LabelPrior:
    """The prior for a `local` that has a row for each segment, or none."""
    return LabelPrior(states, log_weights, beta, np.array([states.major, states.minor]))


class Statistics(NamedTuple):
    """Weighted sums over sites, one entry for each state. Moments are about the state's mean."""

    sites: FloatArray
    agreement: FloatArray
    """Of the term that β multiplies."""
    inliers: FloatArray
    first: FloatArray
    second: FloatArray
    log_normaliser: FloatArray
    """One entry: Σ_i log Σ_m exp(the unnormalised log q_i(m))."""


class Beliefs(NamedTuple):
    """Posterior summaries, one row for each segment and one column for each site."""

    fractions: SiteArray
    probabilities: SiteArray
    """That the segment holds the majority."""


class _Tile(NamedTuple):
    """Working arrays, with a column for each site of a tile."""

    values: SiteArray
    centred: SiteArray
    mrf_term: SiteArray
    local: SiteArray
    beliefs: SiteArray
    density: SiteArray
    q: SiteArray
    scratch: SiteArray
    is_possible: BoolArray
    """For each state, and then each row of `local`: whether some site of the tile allows it."""
    length: int
    """Not a constant: the compiler would then unroll each loop, and not vectorise it."""


@helper
def no_statistics(n_states: int, n_channels: int) -> Statistics:
    """Sums over no sites."""
    return Statistics(
        np.zeros(n_states),
        np.zeros(n_states),
        np.zeros(n_states),
        np.zeros((n_states, n_channels)),
        np.zeros((n_states, n_channels, n_channels)),
        np.zeros(1),
    )


def no_beliefs(n_segments: int, n_sites: int) -> Beliefs:
    """Room for the beliefs about some sites."""
    return Beliefs(*np.empty((2, n_segments, n_sites), np.float32))


def infer(
    values: SiteArray,
    weights: SiteArray,
    neighbours: SiteArray,
    gaussians: Gaussians,
    prior: LabelPrior,
    beliefs: Beliefs,
    local: SiteArray = NOTHING,
) -> Statistics:
    """Run `update`, and return its statistics."""
    statistics = no_statistics(*gaussians.mean.shape)
    update(
        values,
        weights,
        neighbours,
        local,
        gaussians,
        prior,
        beliefs,
        statistics,
        np.empty_like(weights),
    )
    return statistics


@kernel
def update(
    values: SiteArray,
    weights: SiteArray,
    neighbours: SiteArray,
    local: SiteArray,
    gaussians: Gaussians,
    prior: LabelPrior,
    beliefs: Beliefs,
    statistics: Statistics,
    log_normalisers: SiteArray,
) -> None:
    """Compute q for each column of `values`, write `beliefs` and add to `statistics`.

    An empty array skips its part: `neighbours` the β term, `local` the spatial prior, `beliefs`
    themselves, and `weights` the statistics and `log_normalisers`.
    """
    n_states, n_channels = gaussians.mean.shape
    n_segments = max(len(neighbours), len(beliefs.fractions), len(beliefs.probabilities))
    length = min(_TILE, -(-values.shape[1] // _STEP) * _STEP)
    tile = _Tile(
        aligned_zeros(n_channels, length),
        aligned_zeros(n_channels, length),
        aligned_zeros(len(neighbours) + 1, length),
        aligned_zeros(max(len(local), 1), length),
        aligned_zeros(n_segments, length),
        aligned_zeros(n_states, length),
        aligned_zeros(n_states, length),
        aligned_zeros(_N_SCRATCH, length),
        np.ones(n_states + len(local), np.bool_),
        length,
    )
    n_summed, n_sums = n_states if len(weights) else 0, 3 + n_channels * (n_channels + 3) // 2
    sums = aligned_zeros(n_summed * n_sums, LANES).reshape(n_summed, n_sums, LANES)
    for start in range(0, values.shape[1], _TILE):
        for c in range(len(values)):
            _load(tile.values[c], values[c, start:])
        if len(local):
            _load_local(tile, local, start, prior)
        _log_densities(tile, gaussians)
        _mrf_terms(tile, neighbours, start, prior.beta)
        _exponentiate(tile, gaussians.log_floor, prior)
        _write_beliefs(tile, prior.states, beliefs.fractions, start, 1.0)
        _write_beliefs(tile, prior.states, beliefs.probabilities, start, 0.0)
        if len(weights):
            statistics.log_normaliser[0] += _weigh(tile, weights[start:], log_normalisers[start:])
            _mrf_terms(tile, neighbours, start, 1.0)
            _add_sums(tile, gaussians, prior.states, sums)
    _add_lanes(sums, statistics)


@inner
def _load(row: SiteArray, source: SiteArray) -> None:
    """The last tile is filled up with zeros, which as weights count for nothing."""
    size = min(len(row), len(source))
    for i in range(size):
        row[i] = source[i]
    for i in range(size, len(row)):
        row[np.uintp(i)] = 0


@inner
def _load_local(tile: _Tile, local: SiteArray, start: int, prior: LabelPrior) -> None:
    """And find the states that can be skipped, which under an atlas are most of them."""
    n_states = len(tile.q)
    for k in range(len(local)):
        row, is_possible = tile.local[k], False
        _load(row, local[k, start:])
        for i in range(tile.length):
            is_possible |= row[i] >= np.float32(RULED_OUT)
        tile.is_possible[n_states + k] = is_possible
    for m in range(n_states):
        first, second = n_states + prior.local_rows[0, m], n_states + prior.local_rows[1, m]
        tile.is_possible[m] = tile.is_possible[first] and tile.is_possible[second]


@inner
def _log_densities(tile: _Tile, gaussians: Gaussians) -> None:
    y, work = tile.values, tile.scratch[_WORK]
    for m in range(len(tile.density)):
        if not tile.is_possible[m]:
            continue
        out, mean, whitener = tile.density[m], gaussians.mean[m], gaussians.whitener[m]
        log_scale, centre = np.float32(gaussians.log_scale[m]), np.float32(mean[0])
        gain = np.float32(whitener[0, 0] * _ROOT_HALF)
        for i in range(tile.length):
            distance = gain * (y[0, i] - centre)
            out[i] = fma(-distance, distance, log_scale)
        for a in range(1, len(mean)):
            # Takes this channel's normalising constant back out of the density.
            missing = np.float32(-math.log(whitener[a, a] / math.sqrt(2 * math.pi)))
            for b in range(0, a + 1, _GROUP):
                (g0, m0), (g1, m1) = _term(whitener, mean, a, b), _term(whitener, mean, a, b + 1)
                (g2, m2), (g3, m3) = (
                    _term(whitener, mean, a, b + 2),
                    _term(whitener, mean, a, b + 3),
                )
                y0, y1, y2, y3 = y[b], y[min(b + 1, a)], y[min(b + 2, a)], y[min(b + 3, a)]
                is_first, is_last = b == 0, b + _GROUP > a
                for i in range(tile.length):
                    distance = np.float32(0) if is_first else work[i]
                    distance = fma(g1, y1[i] - m1, fma(g0, y0[i] - m0, distance))
                    distance = fma(g3, y3[i] - m3, fma(g2, y2[i] - m2, distance))
                    if is_last:
                        term = -distance * distance
                        out[i] += term if term == term else missing
                    else:
                        work[i] = distance


@inner
def _term(whitener: FloatArray, mean: FloatArray, a: int, b: int) -> tuple[np.float32, np.float32]:
    """The gain and the centre of channel b in whitened channel a. Above the diagonal, none."""
    return np.float32(whitener[a, min(b, a)] * _ROOT_HALF * (b <= a)), np.float32(mean[min(b, a)])


@inner
def _mrf_terms(tile: _Tile, neighbours: SiteArray, start: int, beta: float) -> None:
    """β h for each segment, and last their sum."""
    total = tile.mrf_term[-1]
    for i in range(tile.length):
        total[i] = 0
    for k in range(len(neighbours)):
        mrf_term = tile.mrf_term[k]
        _load(mrf_term, neighbours[k, start:])
        for i in range(tile.length):
            mrf_term[i] *= np.float32(beta)
            total[i] += mrf_term[i]


@inner
def _blend(
    tile: _Tile, states: States, m: int
) -> tuple[SiteArray, SiteArray, np.float32, np.float32]:
    """The MRF terms of a state's two segments, the second's share, and the state's impurity."""
    last, share = len(tile.mrf_term) - 1, states.share[m] * (states.major[m] != states.minor[m])
    major, minor = (
        tile.mrf_term[min(states.major[m], last)],
        tile.mrf_term[min(states.minor[m], last)],
    )
    return major, minor, np.float32(share), np.float32(share * (1 - share))


@inner
def _exponentiate(tile: _Tile, log_floor: float, prior: LabelPrior) -> None:
    """q, up to the factor `scratch[_SCALE]`, which is 1 / `scratch[_TOTAL]`."""
    peak, total, scale = tile.scratch[_PEAK], tile.scratch[_TOTAL], tile.scratch[_SCALE]
    floor, mrf_total = np.float32(log_floor), tile.mrf_term[-1]
    for i in range(tile.length):
        peak[i], total[i] = -np.inf, 0
    for m in range(len(tile.q)):
        if not tile.is_possible[m]:
            continue
        q, density, log_weight = tile.q[m], tile.density[m], np.float32(prior.log_weights[m])
        major, minor, share, impurity = _blend(tile, prior.states, m)
        first = tile.local[min(prior.local_rows[0, m], len(tile.local) - 1)]
        second = tile.local[min(prior.local_rows[1, m], len(tile.local) - 1)]
        second_share = np.float32(prior.states.share[m])
        for i in range(tile.length):
            blend = fma(second_share, second[i] - first[i], first[i] + log_weight)
            is_allowed = larger(-first[i], -second[i]) <= np.float32(-RULED_OUT)
            q[i] = blend if is_allowed else np.float32(-1e4)
        for i in range(tile.length):
            logit = fma(impurity, mrf_total[i], larger(density[i], floor) + q[i])
            logit += fma(share, minor[i] - major[i], major[i])
            q[i], peak[i] = logit, larger(logit, peak[i])
    for m in range(len(tile.q)):
        if not tile.is_possible[m]:
            continue
        q = tile.q[m]
        for i in range(tile.length):
            odds = fast_exp(q[i] - peak[i])
            q[i] = odds
            total[i] += odds
    for i in range(tile.length):
        scale[i] = np.float32(1) / total[i]


@inner
def _write_beliefs(tile: _Tile, states: States, out: SiteArray, start: int, mixing: float) -> None:
    """The fractions if `mixing` is 1. If it is 0, a state counts wholly for its major segment."""
    if not len(out):
        return
    for k in range(len(out)):
        for i in range(tile.length):
            tile.beliefs[k, i] = 0
    for m in range(len(tile.q)):
        if not tile.is_possible[m]:
            continue
        q, major, minor = tile.q[m], tile.beliefs[states.major[m]], tile.beliefs[states.minor[m]]
        share = np.float32(mixing * states.share[m] * (states.major[m] != states.minor[m]))
        if share:
            for i in range(tile.length):
                major[i] = fma(np.float32(1) - share, q[i], major[i])
                minor[i] = fma(share, q[i], minor[i])
        else:
            for i in range(tile.length):
                major[i] += q[i]
    scale = tile.scratch[_SCALE]
    for k in range(len(out)):
        target, beliefs = out[k, start:], tile.beliefs[k]
        for i in range(min(tile.length, len(target))):
            target[i] = beliefs[i] * scale[i]


@inner
def _weigh(tile: _Tile, weights: SiteArray, log_normalisers: SiteArray) -> float:
    """Put the weights into the scale, and write the log normalisers and return their sum."""
    peak, total, scale, work = (
        tile.scratch[_PEAK],
        tile.scratch[_TOTAL],
        tile.scratch[_SCALE],
        tile.scratch[_WORK],
    )
    _load(work, weights)
    for i in range(tile.length):
        peak[i] += fast_log(total[i])
        scale[i] *= work[i]
    weighted = 0.0
    for i in range(min(tile.length, len(weights))):
        log_normalisers[i] = peak[i]
        weighted += np.float64(work[i]) * peak[i]
    return weighted


@inner
def _add_sums(tile: _Tile, gaussians: Gaussians, states: States, sums: SiteArray) -> None:
    """In the order that `_add_lanes` reads them."""
    floor, mrf_total, scale = (
        np.float32(gaussians.log_floor),
        tile.mrf_term[-1],
        tile.scratch[_SCALE],
    )
    inlying, work, ones = tile.scratch[_PEAK], tile.scratch[_WORK], tile.scratch[_TOTAL]
    for i in range(tile.length):
        ones[i] = 1
    for m in range(len(tile.q)):
        if not tile.is_possible[m]:
            continue
        mass, density, is_present = tile.q[m], tile.density[m], False
        for i in range(tile.length):
            is_present |= mass[i] > np.float32(_NEGLIGIBLE)
        if not is_present:
            continue
        major, minor, share, impurity = _blend(tile, states, m)
        for i in range(tile.length):
            work[i] = fma(impurity, mrf_total[i], fma(share, minor[i] - major[i], major[i]))
        for i in range(tile.length):
            mass[i] *= scale[i]
            inlying[i] = mass[i] if density[i] > floor else np.float32(0)
        add_products(sums[m, 0], mass, ones)
        add_products(sums[m, 1], mass, work)
        add_products(sums[m, 2], inlying, ones)
        slot = 3
        for a in range(gaussians.mean.shape[1]):
            y, centred, mean = tile.values[a], tile.centred[a], np.float32(gaussians.mean[m, a])
            for i in range(tile.length):
                centred[i] = y[i] - mean if y[i] == y[i] else np.float32(0)
                work[i] = inlying[i] * centred[i]
            add_products(sums[m, slot], work, ones)
            for b in range(a + 1):
                add_products(sums[m, slot + 1 + b], work, tile.centred[b])
            slot += a + 2


@inner
def _add_lanes(sums: SiteArray, statistics: Statistics) -> None:
    for m in range(len(sums)):
        statistics.sites[m] += _total(sums[m, 0])
        statistics.agreement[m] += _total(sums[m, 1])
        statistics.inliers[m] += _total(sums[m, 2])
        slot = 3
        for a in range(statistics.first.shape[1]):
            statistics.first[m, a] += _total(sums[m, slot])
            for b in range(a + 1):
                statistics.second[m, a, b] += _total(sums[m, slot + 1 + b])
                statistics.second[m, b, a] = statistics.second[m, a, b]
            slot += a + 2


@inner
def _total(lanes: SiteArray) -> float:
    total = 0.0
    for lane in range(LANES):
        total += lanes[lane]
    return total
