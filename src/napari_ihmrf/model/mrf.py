"""The MRF prior over the labels, a Potts model: its normaliser, and estimates of its strength β.

The update of the labels under it is in `label_update`, and the sweeps are in `mean_field`.
"""

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray, SiteArray
from napari_ihmrf.model.label_update import Gaussians, LabelPrior, infer, no_beliefs
from napari_ihmrf.model.partial_volume import fraction_matrix


def mean_field_beta(
    beliefs: SiteArray, neighbours: SiteArray, weights: FloatArray, beta: float, highest: float
) -> float:
    """The β at which sites agree with their neighbours as often under the prior as under q.

    This is the M-β step of Lu et al. under the mean-field-like approximation: the root of
    Σ_ik h_ik (q_ik - r_ik). With no root from 0 to `highest`, `beta` stays.
    """
    from scipy.optimize import brentq  # slow to import, and not needed by the default model

    def excess(beta: float) -> float:
        expected = conditional_prior(weights, beta, neighbours)[0]
        return float(np.sum(neighbours * (beliefs - expected), dtype=float))

    return brentq(excess, 0, highest, xtol=1e-5) if excess(0) > 0 > excess(highest) else beta


def conditional_prior(
    weights: FloatArray, beta: float, neighbours: SiteArray
) -> tuple[Array, Array]:
    """r_i(k) ∝ weights[k] exp(β h_ik) for each site i, and its log normaliser."""
    log_weights = np.log(np.maximum(weights, 1e-30), dtype=np.float32)
    return _softmax(log_weights[:, None] + np.float32(beta) * neighbours)


def _softmax(logits: Array) -> tuple[Array, Array]:
    """Normalise each column, and give its log normaliser."""
    peak = logits.max(axis=0)
    odds = np.exp(np.maximum(logits - peak, -50))
    total = odds.sum(axis=0)
    return odds / total, peak + np.log(total)


def fit_prior(
    values: SiteArray,
    neighbours: SiteArray,
    local: SiteArray,
    gaussians: Gaussians,
    prior: LabelPrior,
    beta_range: tuple[float, float],
) -> tuple[LabelPrior, float]:
    """One Newton step in the components' weights and β, and the free energy per site before it.

    The weights and the neighbours both reward a large class. Fitting them together, under each
    site's normalised prior, avoids counting that reward twice.
    """
    states, weights = prior.states, np.ones(values.shape[1], np.float32)
    statistics = infer(values, weights, neighbours, gaussians, prior, no_beliefs(0, 0), local)
    fractions = fraction_matrix(states).astype(np.float32)
    fractions += (1 - np.square(fractions).sum(axis=1, keepdims=True)) / 2
    agreement = fractions @ neighbours
    logits = prior.log_weights.astype(np.float32)[:, None] + np.float32(prior.beta) * agreement
    if len(local):
        logits += fractions @ local
    expected, log_normalisers = _softmax(logits)

    components = (states.component == np.arange(states.component.max() + 1)[:, None]).astype(
        np.float32
    )
    agreed = expected * agreement
    moments = np.vstack([components @ expected, agreed.sum(axis=0)]).astype(float)
    totals = moments.sum(axis=1)
    curvature = np.diag(np.append(totals[:-1], np.vdot(agreed, agreement)))
    curvature[-1, :-1] = curvature[:-1, -1] = components @ agreed.sum(axis=1)
    curvature += np.eye(len(totals)) - moments @ moments.T
    gradient = np.append(components @ statistics.sites, statistics.agreement.sum()) - totals

    step = np.linalg.solve(curvature, gradient)
    beta = float(
        np.clip(prior.beta + np.clip(step[-1], -prior.beta / 2, prior.beta / 2), *beta_range)
    )
    gradient -= curvature[-1] * (beta - prior.beta)
    step = np.clip(np.linalg.solve(curvature[:-1, :-1], gradient[:-1]), -2, 2)
    updated = prior._replace(log_weights=prior.log_weights + step[states.component], beta=beta)
    return updated, float(statistics.log_normaliser[0] - log_normalisers.sum(dtype=float)) / len(
        weights
    )
