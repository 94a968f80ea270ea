"""Normal-Wishart classes with full covariance (Chatzis and Tsechpenakis, eqs. 32-39, 44-46).

A site that holds the fraction f of a class draws a part N(f μ, f Σ) from it, and its value is the
sum of its parts (Van Leemput et al., 2003). The parts are hidden variables, so the updates stay
conjugate, and for pure states they are the paper's.
"""

import math
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.model.kernels.compiled import (
    add_sandwich,
    digamma,
    inner,
    invert,
    kernel,
)
from napari_ihmrf.model.label_update import Gaussians, Statistics
from napari_ihmrf.model.partial_volume import LEVELS, States


class NormalWishart(NamedTuple):
    """One row for each class, or a single row for the prior that all share.

    In the paper's terms these are m, λ, ω and Ψ / ω, the inverse of the expected precision.
    """

    mean: FloatArray
    mean_weight: FloatArray
    dof: FloatArray
    covariance: FloatArray


class Noise(NamedTuple):
    """What limits the classes, apart from their prior."""

    resolution: FloatArray
    """The variance of rounding in each channel, which keeps a class from closing on one value."""
    log_floor: float
    """The log density of outliers."""


def make_classes(mean: FloatArray, covariance: FloatArray, counts: FloatArray) -> NormalWishart:
    """Classes as if each had been estimated from its count of sites."""
    mean = np.array(mean, np.float64, order="C")
    covariance = np.array(covariance, np.float64, order="C")
    return NormalWishart(mean, counts + 1.0, counts + mean.shape[1] + 1.0, covariance)


@inner
def _log_determinant_gap(dof: float, n_channels: int) -> float:
    """E log |R| - log |E R| for a Wishart precision R (eq. 46)."""
    gap = -n_channels * math.log(dof / 2)
    for c in range(n_channels):
        gap += digamma((dof - c) / 2)
    return gap


@inner
def _mismatch_spread(classes: NormalWishart, states: States, m: int, a: int, b: int) -> float:
    """Entry (a, b) of what a unit mismatch adds to state m's covariance: 0 for one channel."""
    j, k, share = states.major[m], states.minor[m], states.share[m]
    steps = (classes.mean[k, a] - classes.mean[j, a]) * (classes.mean[k, b] - classes.mean[j, b])
    return float(share * (1 - share) * steps * ((a == b) - 1 / classes.mean.shape[1]))


@kernel
def expected_gaussians(
    classes: NormalWishart, states: States, noise: Noise, mismatch: float
) -> Gaussians:
    """E log p(y | state) (eqs. 44-46).

    Channels differ in sharpness and alignment, so each sees a different fraction f in a mixed
    voxel, with a variance of about `mismatch` · f (1 - f).
    """
    n_states, n_channels = len(states.major), classes.mean.shape[1]
    mean = np.empty((n_states, n_channels))
    whitener = np.empty((n_states, n_channels, n_channels))
    precision = np.empty((n_states, n_channels, n_channels))
    log_scale = np.empty(n_states)
    covariance = np.empty((n_channels, n_channels))
    gap = np.empty(len(classes.dof))
    for k in range(len(gap)):
        gap[k] = _log_determinant_gap(classes.dof[k], n_channels)
    for m in range(n_states):
        j, k, share = states.major[m], states.minor[m], states.share[m]
        for a in range(n_channels):
            step = classes.mean[k, a] - classes.mean[j, a]
            mean[m, a] = classes.mean[j, a] + share * step
            for b in range(n_channels):
                # The third term is the spread of the fractions that round to this level.
                covariance[a, b] = (
                    (1 - share) * classes.covariance[j, a, b]
                    + share * classes.covariance[k, a, b]
                    + step * (classes.mean[k, b] - classes.mean[j, b]) / (12 * LEVELS**2)
                    + mismatch * _mismatch_spread(classes, states, m, a, b)
                )
        cost = invert(covariance, whitener[m], precision[m]) + n_channels * math.log(2 * math.pi)
        cost += n_channels * (1 - share) / classes.mean_weight[j] - gap[j]
        if share:
            cost += n_channels * share / classes.mean_weight[k] - gap[k]
        for a in range(n_channels):
            cost += precision[m, a, a] * noise.resolution[a]
        log_scale[m] = -cost / 2
    return Gaussians(mean, whitener, precision, log_scale, noise.log_floor)


@kernel
def update_classes(
    classes: NormalWishart,
    prior: NormalWishart,
    states: States,
    gaussians: Gaussians,
    statistics: Statistics,
    noise: Noise,
) -> None:
    """Replace `classes`, which gave `gaussians`, by their new posterior (eqs. 36-39)."""
    n_classes, n_channels = classes.mean.shape
    # The gradients of the log-likelihood in each class's mean and, doubled, its covariance.
    mean_gradient = np.zeros((n_classes, n_channels))
    covariance_gradient = np.zeros((n_classes, n_channels, n_channels))
    volume, parts = np.zeros(n_classes), np.zeros(n_classes)
    square = np.empty((n_channels, n_channels))
    for m in range(len(states.major)):
        count, precision = statistics.inliers[m], gaussians.precision[m]
        for a in range(n_channels):
            for b in range(n_channels):
                square[a, b] = statistics.second[m, a, b] + (a == b) * count * noise.resolution[a]
        for k, share in (states.major[m], 1 - states.share[m]), (states.minor[m], states.share[m]):
            if share:
                volume[k] += share * count
                parts[k] += count
                add_sandwich(covariance_gradient[k], share, precision, square)
                for a in range(n_channels):
                    for b in range(n_channels):
                        covariance_gradient[k, a, b] -= share * count * precision[a, b]
                        mean_gradient[k, a] += share * precision[a, b] * statistics.first[m, b]

    step, to_prior = np.empty(n_channels), np.empty(n_channels)
    for k in range(n_classes):
        covariance, row = classes.covariance[k], min(k, len(prior.dof) - 1)
        classes.mean_weight[k] = prior.mean_weight[row] + volume[k]
        classes.dof[k] = prior.dof[row] + parts[k]
        for a in range(n_channels):
            to_prior[a] = prior.mean[row, a] - classes.mean[k, a]
            step[a] = prior.mean_weight[row] * to_prior[a]
            for b in range(n_channels):
                step[a] += covariance[a, b] * mean_gradient[k, b]
            step[a] /= classes.mean_weight[k]
            classes.mean[k, a] += step[a]
        for a in range(n_channels):
            for b in range(n_channels):
                square[a, b] = (
                    prior.dof[row] * prior.covariance[row, a, b]
                    + parts[k] * covariance[a, b]
                    + prior.mean_weight[row] * to_prior[a] * to_prior[b]
                    - classes.mean_weight[k] * step[a] * step[b]
                )
        add_sandwich(square, 1.0, covariance, covariance_gradient[k])
        for a in range(n_channels):
            for b in range(n_channels):
                covariance[a, b] = (square[a, b] + square[b, a]) / (2 * classes.dof[k])


@kernel
def update_mismatch(
    mismatch: float,
    classes: NormalWishart,
    states: States,
    gaussians: Gaussians,
    statistics: Statistics,
) -> float:
    """Scale the mismatch by the ratio of the scatter seen along it to the scatter expected."""
    n_channels = classes.mean.shape[1]
    scatter = np.empty((n_channels, n_channels))
    seen = expected = 1e-9
    for m in range(len(classes.mean), len(states.major) if n_channels > 1 else 0):
        scatter.fill(0.0)
        add_sandwich(scatter, 1.0, gaussians.precision[m], statistics.second[m])
        for a in range(n_channels):
            for b in range(n_channels):
                spread = _mismatch_spread(classes, states, m, a, b)
                seen += spread * scatter[a, b]
                expected += spread * statistics.inliers[m] * gaussians.precision[m, a, b]
    return min(max(mismatch * seen / expected, 1e-4), 1.0)


@kernel
def divergence(classes: NormalWishart, prior: NormalWishart) -> float:
    """Σ_k KL(q(μ_k, R_k) || prior)."""
    n_classes, n_channels = classes.mean.shape
    whitener, precision = np.empty((n_channels, n_channels)), np.empty((n_channels, n_channels))
    prior_dof, prior_weight = prior.dof[0], prior.mean_weight[0]
    prior_log_determinant = invert(prior.covariance[0], whitener, precision)
    total = 0.0
    for k in range(n_classes):
        dof, ratio = classes.dof[k], prior_weight / classes.mean_weight[k]
        log_determinant = invert(classes.covariance[k], whitener, precision)
        total += n_channels * (ratio - math.log(ratio) - 1 - dof)
        total += prior_dof * (log_determinant - prior_log_determinant)
        total += prior_dof * n_channels * math.log(dof / prior_dof)
        for a in range(n_channels):
            total += (dof - prior_dof) * digamma((dof - a) / 2)
            total += 2 * (math.lgamma((prior_dof - a) / 2) - math.lgamma((dof - a) / 2))
            for b in range(n_channels):
                offset = (classes.mean[k, a] - prior.mean[0, a]) * (
                    classes.mean[k, b] - prior.mean[0, b]
                )
                total += precision[a, b] * (
                    prior_dof * prior.covariance[0, a, b] + prior_weight * offset
                )
    return total / 2


@kernel
def update_prior_covariance(
    prior: NormalWishart, classes: NormalWishart, resolution: FloatArray
) -> None:
    """Maximise the free energy over the prior's covariance: the classes' harmonic mean.

    A class that is no wider than the `resolution`, such as padding, says nothing about noise.
    """
    n_classes, n_channels = classes.mean.shape
    whitener, precision = np.empty((n_channels, n_channels)), np.empty((n_channels, n_channels))
    sum_of_precisions, total = np.zeros((n_channels, n_channels)), 0.0
    for k in range(n_classes):
        invert(classes.covariance[k], whitener, precision)
        weight = 1.0
        for a in range(n_channels):
            weight = max(min(weight, 1 - 3 * precision[a, a] * resolution[a]), 1e-9)
        total += weight
        for a in range(n_channels):
            for b in range(n_channels):
                sum_of_precisions[a, b] += weight * precision[a, b]
    invert(sum_of_precisions, whitener, precision)
    for a in range(n_channels):
        for b in range(n_channels):
            prior.covariance[0, a, b] = total * precision[a, b]


def update_prior(prior: NormalWishart, classes: NormalWishart) -> None:
    """Maximise the free energy over all four hyperparameters (Lu et al., the M step)."""
    from scipy.optimize import minimize_scalar  # slow to import, and needed by one model only

    n_channels = classes.mean.shape[1]
    precision = np.linalg.inv(classes.covariance)
    weighted_means = np.einsum("kab,kb->a", precision, classes.mean)
    prior.mean[0] = np.linalg.solve(precision.sum(axis=0), weighted_means)
    offset = classes.mean - prior.mean
    distance = np.einsum("ka,kab,kb->k", offset, precision, offset)
    prior.mean_weight[0] = 1 / np.mean(distance / n_channels + 1 / classes.mean_weight)
    update_prior_covariance(prior, classes, np.zeros(n_channels))

    def cost(log_dof: float) -> float:
        return divergence(classes, prior._replace(dof=np.exp([log_dof])))

    # Classes of equal covariance would send the degrees of freedom to infinity.
    bounds = np.log([n_channels, 1000 * n_channels])
    prior.dof[0] = np.exp(minimize_scalar(cost, bounds=tuple(bounds), method="bounded").x)
