"""The MRF prior over the labels, a Potts model: its normaliser, and estimates of its strength β.

The update of the labels under it is in `label_update`, and the sweeps are in `mean_field`.
"""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray, SiteArray
from napari_ihmrf.model.label_update import (
    NOTHING,
    Gaussians,
    LabelPrior,
    Statistics,
    infer,
    no_beliefs,
)
from napari_ihmrf.model.partial_volume import fraction_matrix

LARGEST_TERM = 40.0
"""The nats that a whole neighbourhood counts for at the largest β that is ever searched."""


class Probe(NamedTuple):
    """Some sites, with their neighbours held still. Arrays have a column for each site."""

    values: SiteArray
    weights: SiteArray
    fractions: SiteArray
    """The expected fraction f of each segment."""
    neighbours: SiteArray
    """h, the weighted sum of the neighbours' fractions."""
    local: SiteArray = NOTHING

    @property
    def size(self) -> float:
        """The total weight of the sites."""
        return float(self.weights.sum(dtype=float))

    @property
    def agreement(self) -> float:
        """The mean of f · h."""
        return (
            float(np.sum(self.fractions * self.neighbours * self.weights, dtype=float)) / self.size
        )

    def statistics(self, gaussians: Gaussians, prior: LabelPrior) -> Statistics:
        """Of the posterior at these sites."""
        arguments = self.neighbours, gaussians, prior, no_beliefs(0, 0), self.local
        return infer(self.values, self.weights, *arguments)

    def log_normaliser(self, prior: LabelPrior) -> float:
        """The mean log normaliser of a site's prior, given its neighbours."""
        zeros = np.zeros((len(prior.log_weights), 1, 1))
        flat = Gaussians(zeros[:, 0], zeros, zeros, zeros.ravel(), -np.inf)
        statistics = self._replace(values=self.values[:1]).statistics(flat, prior)
        return float(statistics.log_normaliser[0]) / self.size

    def log_partition(self, prior: LabelPrior) -> float:
        """The mean-field-like approximation of the Potts log partition function, per site."""
        return self.log_normaliser(prior) - prior.beta * self.agreement / 2


def mean_field_beta(probe: Probe, weights: FloatArray, beta: float, highest: float) -> float:
    """The β at which sites agree with their neighbours as often under the prior as under q.

    This is the M-β step of Lu et al. under the mean-field-like approximation: the root of
    Σ_ik h_ik (q_ik - r_ik), where r_ik ∝ weights[k] exp(β h_ik). With no root from 0 to `highest`,
    `beta` stays.
    """
    from scipy.optimize import brentq  # slow to import, and not needed by the default model

    log_weights = np.log(np.maximum(weights, 1e-30), dtype=np.float32)[:, None]

    def excess(beta: float) -> float:
        expected = _softmax(log_weights + np.float32(beta) * probe.neighbours)
        return float(np.sum(probe.neighbours * (probe.fractions - expected), dtype=float))

    return brentq(excess, 0, highest, xtol=1e-5) if excess(0) > 0 > excess(highest) else beta


def _softmax(logits: Array) -> Array:
    """Normalise each column, in place."""
    logits -= logits.max(axis=0)
    odds = np.exp(np.maximum(logits, -50, out=logits), out=logits)
    odds /= odds.sum(axis=0)
    return odds


def fit_prior(
    probe: Probe, statistics: Statistics, prior: LabelPrior, beta_range: tuple[float, float]
) -> tuple[FloatArray, float]:
    """The components' shares and β after one Newton step up the pseudo-likelihood.

    `statistics` are those of the posterior at the probe, under `prior`.
    """
    states = prior.states
    fractions = fraction_matrix(states).astype(np.float32)
    fractions += (1 - np.square(fractions).sum(axis=1, keepdims=True)) / 2
    agreement = fractions @ probe.neighbours
    logits = prior.log_weights.astype(np.float32)[:, None] + np.float32(prior.beta) * agreement
    if len(probe.local):
        logits += fractions @ probe.local
    expected = _softmax(logits)

    components = np.eye(states.component.max() + 1, dtype=np.float32)[:, states.component]
    agreed = expected * agreement
    moments = np.vstack([components @ expected, agreed.sum(axis=0)]).astype(float)
    totals = moments @ probe.weights
    curvature = np.diag(np.append(totals[:-1], np.sum((agreed * agreement) @ probe.weights)))
    curvature[-1, :-1] = curvature[:-1, -1] = components @ (agreed @ probe.weights)
    curvature += np.eye(len(totals)) - (moments * probe.weights) @ moments.T
    gradient = np.append(components @ statistics.sites, statistics.agreement.sum()) - totals

    step = np.linalg.solve(curvature, gradient)
    beta = np.clip(prior.beta + np.clip(step[-1], -prior.beta / 2, prior.beta / 2), *beta_range)
    gradient -= curvature[-1] * (beta - prior.beta)
    step = np.clip(np.linalg.solve(curvature[:-1, :-1], gradient[:-1]), -2, 2)
    shares = np.bincount(states.component, np.exp(prior.log_weights)) * np.exp(step)
    return shares / shares.sum(), float(beta)
