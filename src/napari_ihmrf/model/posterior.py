"""The label update that every model shares (Chatzis and Tsechpenakis, eqs. 40 and 44).

With f_m the class fractions of state m and h_i the weighted sum of the neighbours' fractions,

    log q_i(m) = E log p(y_i | m) + log w_m + β (f_m · h_i + (1 - |f_m|²) Σ_k h_ik / 2) + const.

The β term is -β/2 Σ_j w_ij |f_m - f_j|² up to a constant, and is the Potts term for pure states.
Probability maps add f_m · local_i, a log weight for each class at each site.
"""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray, SiteArray
from napari_ihmrf.model.compiled import fast_exp, inline, kernel, larger
from napari_ihmrf.model.states import States

# Sites handled at a time: every loop runs along them, on arrays that stay in the nearest cache.
_TILE = 128
# A sum is kept as this many partial sums, which vectorise without being reordered.
_LANES = 16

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


@kernel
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

    An empty array skips its part: `neighbours` the β term, `local` the place's weights, `beliefs`
    themselves, and `weights` the statistics and `log_normalisers`.
    """
    n_states, n_channels = gaussians.mean.shape
    tile = np.empty((n_channels, _TILE), np.float32)
    centred = np.empty((n_channels, _TILE), np.float32)
    around = np.zeros((max(len(neighbours), len(local)) + 1, _TILE), np.float32)
    density = np.empty((n_states, _TILE), np.float32)
    agreement = np.zeros((n_states, _TILE), np.float32)
    placed = np.zeros((n_states, _TILE), np.float32)
    q = np.empty((n_states, _TILE), np.float32)
    scratch = np.empty((4, _TILE), np.float32)
    peak, total, scale, work = scratch[0], scratch[1], scratch[2], scratch[3]
    n_sums = 3 + n_channels * (n_channels + 3) // 2
    sums = np.zeros((n_states if len(weights) else 0, n_sums, _LANES), np.float32)

    for start in range(0, values.shape[1], _TILE):
        size = min(_TILE, values.shape[1] - start)
        for c in range(n_channels):
            _load(tile[c], values[c, start:])
        _log_densities(tile, gaussians, density, work)
        if len(neighbours):
            _agreements(neighbours, start, prior.states, around, agreement)
        if len(local):
            # Its rows sum to 0, which leaves only the term f · local.
            _agreements(local, start, prior.states, around, placed)
        _exponentiate(density, agreement, placed, gaussians.log_floor, prior, q, peak, total)
        if len(beliefs.fractions):
            _write_beliefs(q, total, start, size, prior.states, beliefs, scale, work)
        if len(weights):
            _load(scale, weights[start:])
            log_normaliser, tile_total = log_normalisers[start:], 0.0
            for i in range(size):
                log_normaliser[i] = peak[i] + np.log(total[i])
                tile_total += np.float64(scale[i]) * log_normaliser[i]
            statistics.log_normaliser[0] += tile_total
            for i in range(_TILE):
                scale[i] /= total[i]
            _add_sums(q, scale, tile, density, agreement, gaussians, sums, centred, work)
    _add_lanes(sums, statistics)


@inline
def _load(tile: SiteArray, source: SiteArray) -> None:
    """The last tile is filled up with zeros, which as weights count for nothing."""
    size = min(_TILE, len(source))
    for i in range(size):
        tile[i] = source[i]
    for i in range(size, _TILE):
        tile[i] = 0


@kernel
def _log_densities(tile: SiteArray, gaussians: Gaussians, out: SiteArray, work: SiteArray) -> None:
    means, whiteners = gaussians.mean, gaussians.whitener
    for m in range(len(out)):
        log_scale = np.float32(gaussians.log_scale[m])
        for a in range(len(tile)):
            for b in range(a + 1):
                mean, gain = np.float32(means[m, b]), np.float32(whiteners[m, a, b])
                if a == 0:
                    for i in range(_TILE):
                        out[m, i] = _less_half_square(log_scale, gain * (tile[0, i] - mean))
                elif b == 0:
                    for i in range(_TILE):
                        work[i] = gain * (tile[0, i] - mean)
                elif b < a:
                    for i in range(_TILE):
                        work[i] += gain * (tile[b, i] - mean)
                else:
                    for i in range(_TILE):
                        out[m, i] = _less_half_square(
                            out[m, i], work[i] + gain * (tile[b, i] - mean)
                        )


@inline
def _less_half_square(total: np.float32, x: np.float32) -> np.float32:
    return total - np.float32(0.5) * x * x


@kernel
def _agreements(
    neighbours: SiteArray, start: int, states: States, around: SiteArray, out: SiteArray
) -> None:
    total = around[-1]
    for i in range(_TILE):
        total[i] = 0
    for k in range(len(neighbours)):
        _load(around[k], neighbours[k, start:])
        for i in range(_TILE):
            total[i] += around[k, i]
    for m in range(len(out)):
        major, minor, share = (
            np.uintp(states.major[m]),
            np.uintp(states.minor[m]),
            np.float32(states.share[m]),
        )
        impurity = np.float32(share * (1 - share) * (major != minor))
        for i in range(_TILE):
            out[m, i] = (
                around[major, i]
                + share * (around[minor, i] - around[major, i])
                + impurity * total[i]
            )


@kernel
def _exponentiate(
    density: SiteArray,
    agreement: SiteArray,
    placed: SiteArray,
    log_floor: float,
    prior: LabelPrior,
    q: SiteArray,
    peak: SiteArray,
    total: SiteArray,
) -> None:
    beta, floor = np.float32(prior.beta), np.float32(log_floor)
    for i in range(_TILE):
        peak[i], total[i] = -np.inf, 0
    for m in range(len(q)):
        log_weight = np.float32(prior.log_weights[m])
        for i in range(_TILE):
            logit = (
                larger(density[m, i], floor) + log_weight + beta * agreement[m, i] + placed[m, i]
            )
            q[m, i], peak[i] = logit, larger(logit, peak[i])
    for m in range(len(q)):
        for i in range(_TILE):
            odds = fast_exp(q[m, i] - peak[i])
            q[m, i] = odds
            total[i] += odds


@kernel
def _write_beliefs(
    q: SiteArray,
    total: SiteArray,
    start: int,
    size: int,
    states: States,
    beliefs: Beliefs,
    majority: SiteArray,
    lent: SiteArray,
) -> None:
    for k in range(len(beliefs.fractions)):
        for i in range(_TILE):
            majority[i] = lent[i] = 0
        for m in range(len(q)):
            share = np.float32(states.share[m] * (states.major[m] != states.minor[m]))
            if states.major[m] == k:
                for i in range(_TILE):
                    majority[i] += q[m, i]
                    lent[i] += share * q[m, i]
            elif states.minor[m] == k:
                for i in range(_TILE):
                    lent[i] -= share * q[m, i]
        fraction, probability = beliefs.fractions[k, start:], beliefs.probabilities[k, start:]
        for i in range(size):
            scale = np.float32(1) / total[i]
            probability[i], fraction[i] = majority[i] * scale, (majority[i] - lent[i]) * scale


@kernel
def _add_sums(
    q: SiteArray,
    scale: SiteArray,
    tile: SiteArray,
    density: SiteArray,
    agreement: SiteArray,
    gaussians: Gaussians,
    sums: SiteArray,
    centred: SiteArray,
    work: SiteArray,
) -> None:
    """In the order that `_add_lanes` reads them."""
    floor, n_lanes = np.float32(gaussians.log_floor), sums.shape[2]
    for m in range(len(q)):
        for lane in range(n_lanes):
            sites = agreed = inliers = np.float32(0)
            for row in range(_TILE // _LANES):
                i = np.uintp(row * _LANES + lane)
                mass = q[m, i] * scale[i]
                work[i] = mass if density[m, i] > floor else np.float32(0)
                sites, agreed, inliers = (
                    sites + mass,
                    agreed + mass * agreement[m, i],
                    inliers + work[i],
                )
            sums[m, 0, lane] += sites
            sums[m, 1, lane] += agreed
            sums[m, 2, lane] += inliers
        slot = 3
        for a in range(len(tile)):
            mean = np.float32(gaussians.mean[m, a])
            for lane in range(n_lanes):
                moment = np.float32(0)
                for row in range(_TILE // _LANES):
                    i = np.uintp(row * _LANES + lane)
                    centred[a, i] = tile[a, i] - mean
                    moment += work[i] * centred[a, i]
                sums[m, slot, lane] += moment
            for b in range(a + 1):
                for lane in range(n_lanes):
                    moment = np.float32(0)
                    for row in range(_TILE // _LANES):
                        i = np.uintp(row * _LANES + lane)
                        moment += work[i] * centred[a, i] * centred[b, i]
                    sums[m, slot + 1 + b, lane] += moment
            slot += a + 2


@kernel
def _add_lanes(sums: SiteArray, statistics: Statistics) -> None:
    totals = np.empty(sums.shape[1])
    for m in range(len(sums)):
        for slot in range(len(totals)):
            total = 0.0
            for lane in range(_LANES):
                total += sums[m, slot, lane]
            totals[slot] = total
        statistics.sites[m] += totals[0]
        statistics.agreement[m] += totals[1]
        statistics.inliers[m] += totals[2]
        slot = 3
        for a in range(statistics.first.shape[1]):
            statistics.first[m, a] += totals[slot]
            for b in range(a + 1):
                statistics.second[m, a, b] += totals[slot + 1 + b]
                statistics.second[m, b, a] = statistics.second[m, a, b]
            slot += a + 2
