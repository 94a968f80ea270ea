"""Slow, obvious versions of the kernels. Equation numbers are Chatzis and Tsechpenakis's."""

import itertools

import numba
import numpy as np
from scipy import stats
from scipy.special import digamma, softmax


def neighbour_sums(field, mask, spacing, connectivity):
    """For a field of shape (classes, *mask.shape)."""
    reach = {4: 1, 8: 2, 6: 1, 18: 2, 26: 3}[connectivity]
    sums = np.zeros_like(field)
    for site in np.argwhere(mask):
        for step in map(np.array, itertools.product((-1, 0, 1), repeat=mask.ndim)):
            other = site + step
            if 0 < np.count_nonzero(step) <= reach and np.all((other >= 0) & (other < mask.shape)):
                weight = np.linalg.norm(step) / np.linalg.norm(step * spacing) * min(spacing)
                sums[:, *site] += weight * mask[*other] * field[:, *other]
    return sums


def normal_wishart(y, q, prior):
    """Eqs. 33-39, for y of shape (sites, channels) and q of shape (classes, sites)."""
    m, weight, dof, psi = (
        prior.mean[0],
        prior.mean_weight[0],
        prior.dof[0],
        prior.covariance[0] * prior.dof[0],
    )
    posterior = []
    for own in q:
        count = own.sum()
        mean = own @ y / count
        scatter = (y - mean).T * own @ (y - mean)
        shrinkage = weight * count / (weight + count) * np.outer(m - mean, m - mean)
        posterior.append(
            (
                (weight * m + count * mean) / (weight + count),
                weight + count,
                dof + count,
                psi + scatter + shrinkage,
            )
        )
    return posterior


def expected_log_likelihood(y, posterior):
    """Eqs. 44-46."""
    d, rows = y.shape[1], []
    for m, weight, dof, psi in posterior:
        distance = d / weight + dof * np.sum((y - m) @ np.linalg.inv(psi) * (y - m), axis=1)
        log_determinant = -np.log(np.linalg.det(psi / 2)) + sum(
            digamma((dof + 1 - k) / 2) for k in range(1, d + 1)
        )
        rows.append(-d / 2 * np.log(2 * np.pi) + log_determinant / 2 - distance / 2)
    return np.array(rows)


def sticks(counts, alpha):
    """Eqs. 27-31 and 41-43, under Gamma(1, 1): E log π, and the new E α."""
    first = 1 + counts[:-1]
    second = alpha + np.array([counts[c + 1 :].sum() for c in range(len(counts) - 1)])
    log_v, log_rest = (
        digamma(first) - digamma(first + second),
        digamma(second) - digamma(first + second),
    )
    log_weights = [log_rest[:c].sum() + np.append(log_v, 0)[c] for c in range(len(counts))]
    return np.array(log_weights), len(counts) / (1 - log_rest.sum())


def ihmrf_iteration(image, mask, q, alpha, prior, beta, spacing, connectivity):
    """One round of eqs. 26-47, for an image of shape (channels, *mask.shape)."""
    y = image[:, mask].T
    labels = np.zeros((len(q), *mask.shape))
    labels[:, mask] = q.argmax(axis=0) == np.arange(len(q))[:, None]
    potts = softmax(beta * neighbour_sums(labels, mask, spacing, connectivity)[:, mask], axis=0)
    log_weights, alpha = sticks(q.sum(axis=1), alpha)
    log_likelihood = expected_log_likelihood(y, normal_wishart(y, q, prior))
    return softmax(np.log(potts) + log_weights[:, None] + log_likelihood, axis=0), alpha


def state_densities(values, classes, fractions, resolution, mismatch):
    """E log p(y | state) and each state's mean, from the classes' Normal-Wishart posteriors."""
    d, densities, means = len(values), [], fractions @ classes.mean
    for f, mean in zip(fractions, means, strict=True):
        present = np.flatnonzero(f)
        step = classes.mean[present[-1]] - classes.mean[present[0]]
        covariance = np.tensordot(f, classes.covariance, 1)
        # A mixed state stands for fractions that are uniform over a sixth of their range.
        covariance += np.outer(step, step) * stats.uniform(0, 1 / 6).var()
        covariance += mismatch * f[present].prod() * (np.diag(step**2) - np.outer(step, step) / d)
        density = np.atleast_1d(stats.multivariate_normal(mean, covariance).logpdf(values.T))
        density -= np.trace(np.linalg.solve(covariance, np.diag(resolution))) / 2
        for k in present:
            dof = classes.dof[k]
            density -= d * f[k] / classes.mean_weight[k] / 2
            density += (digamma((dof - np.arange(d)) / 2) - np.log(dof / 2)).sum() / 2
        densities.append(density)
    return np.array(densities), means


def state_posterior(density, log_floor, neighbours, prior, fractions):
    """The unnormalised log q of each state, with the pair term as a sum of squared differences."""
    corners = np.eye(fractions.shape[1])
    agreement = (1 - np.square(fractions[:, None] - corners).sum(axis=2) / 2) @ neighbours
    logits = np.maximum(density, log_floor) + prior.log_weights[:, None]
    return logits + prior.beta * agreement, agreement


def from_python(function):
    """A callable for a kernel that only other kernels can call."""
    return numba.njit(lambda *arguments: function(*arguments))


def all_cells(graph):
    return graph.cells_of(np.arange(len(graph)))
