"""Truncated stick-breaking (Chatzis and Tsechpenakis, eqs. 26-31 and 41-43).

Stick k, from 1, has the prior Beta(1 - σ, α + kσ), with α + σ ~ Gamma(1, 1). The Dirichlet process
has σ = 0, and the Pitman-Yor process σ ~ U(0, 1).
"""

import math
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.model.kernels.compiled import digamma, kernel

GAMMA_SHAPE = GAMMA_RATE = 1.0


class Sticks(NamedTuple):
    """Summaries of q(v) = Π_k Beta(v_k). The last class takes what remains, and has no stick."""

    log_weights: FloatArray
    """E log π_k."""
    mean_weights: FloatArray
    """π_k at the mean sticks."""
    log_taken: FloatArray
    """E log v_k."""
    log_left: FloatArray
    """E log (1 - v_k)."""
    entropy: float


class Concentration(NamedTuple):
    """Summaries of the best q(α, σ) for given sticks."""

    alpha: float
    discount: float
    free_energy: float
    """E log p(v, α, σ) - E log q(v, α, σ)."""


@kernel
def break_sticks(counts: FloatArray, alpha: float, discount: float) -> Sticks:
    """q(v) given the expected number of sites in each class, and E α and E σ."""
    n_sticks = len(counts) - 1
    log_weights, mean_weights = np.zeros(n_sticks + 1), np.zeros(n_sticks + 1)
    log_taken, log_left = np.zeros(n_sticks), np.zeros(n_sticks)
    later, entropy = 0.0, 0.0
    for count in counts:
        later += count
    mean_weights[0] = 1.0
    for k in range(n_sticks):
        later = max(later - counts[k], 0.0)
        taken, left = 1 - discount + counts[k], alpha + (k + 1) * discount + later
        log_taken[k] = digamma(taken) - digamma(taken + left)
        log_left[k] = digamma(left) - digamma(taken + left)
        entropy += math.lgamma(taken) + math.lgamma(left) - math.lgamma(taken + left)
        entropy -= (taken - 1) * log_taken[k] + (left - 1) * log_left[k]
        log_weights[k + 1] = log_weights[k] + log_left[k]
        log_weights[k] += log_taken[k]
        mean_weights[k + 1] = mean_weights[k] * left / (taken + left)
        mean_weights[k] *= taken / (taken + left)
    return Sticks(log_weights, mean_weights, log_taken, log_left, entropy)


@kernel
def dirichlet_concentration(sticks: Sticks) -> Concentration:
    """q(α) = Gamma(η₁ + K - 1, η₂ - Σ E log(1 - v_k)) (eqs. 29-31)."""
    log_left = 0.0
    for each in sticks.log_left:
        log_left += each
    shape, rate = GAMMA_SHAPE + len(sticks.log_left), GAMMA_RATE - log_left
    log_integral = math.lgamma(shape) - shape * math.log(rate) - log_left
    log_integral -= math.lgamma(GAMMA_SHAPE) - GAMMA_SHAPE * math.log(GAMMA_RATE)
    return Concentration(shape / rate, 0.0, log_integral + sticks.entropy)


def pitman_yor_concentration(sticks: Sticks) -> Concentration:
    """q(α, σ), which has no closed form, on a grid in log(α + σ) and logit σ."""
    from scipy.special import betaln, expit, logsumexp  # slow to import, and seldom needed

    log_sum, log_sum_step = np.linspace(-12, 6, 73, retstep=True)
    logit, logit_step = np.linspace(-12, 12, 61, retstep=True)
    total, discount = np.meshgrid(np.exp(log_sum), expit(logit))
    alpha = total - discount
    log_mass = (
        GAMMA_SHAPE * np.log(GAMMA_RATE * total)
        - GAMMA_RATE * total
        - math.lgamma(GAMMA_SHAPE)
        + np.log(discount * (1 - discount) * log_sum_step * logit_step)
    )
    for k, (log_taken, log_left) in enumerate(
        zip(sticks.log_taken, sticks.log_left, strict=True), 1
    ):
        left = alpha + k * discount
        log_mass += (left - 1) * log_left - discount * log_taken - betaln(1 - discount, left)
    log_integral = float(logsumexp(log_mass))
    q = np.exp(log_mass - log_integral)
    return Concentration(np.sum(q * alpha), np.sum(q * discount), log_integral + sticks.entropy)
