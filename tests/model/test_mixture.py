import numpy as np
import pytest
from scipy.special import betaln, gammaln

from napari_ihmrf.model.count.mixture import Mixture, WeightedValues
from napari_ihmrf.model.gaussians import Noise


def fitted(values, n_classes):
    noise = Noise(np.array([1e-6]), -np.inf)
    weights = np.full(len(values), 10, np.float32)
    points = WeightedValues(values[None].astype(np.float32), weights, noise, has_mixtures=False)
    means = np.quantile(values, np.linspace(0.1, 0.9, n_classes))[:, None]
    covariances = np.full((n_classes, 1, 1), 0.01)
    return Mixture.start(points, means, covariances, np.ones(n_classes)).fit(200, 1e-3)


def log_evidence(values, prior):
    """Of one Gaussian under a Normal-Wishart prior, in closed form."""
    n, (mean, weight, dof, variance) = len(values), (each.item() for each in prior)
    scatter = n * values.var() + weight * n / (weight + n) * (values.mean() - mean) ** 2
    total = gammaln((dof + n) / 2) - gammaln(dof / 2) + np.log(weight / (weight + n)) / 2
    total += dof / 2 * np.log(dof * variance) - (dof + n) / 2 * np.log(dof * variance + scatter)
    return total - n / 2 * np.log(np.pi)


def test_the_coarsened_free_energy_of_distant_classes_is_their_exact_evidence():
    rng = np.random.default_rng(0)
    classes = rng.normal(-1, 0.1, 700), rng.normal(1, 0.1, 300)
    mixture = fitted(np.concatenate(classes), 2)
    alphas = np.linspace(0.005, 20, 2000)
    sticks = np.exp(betaln(701, 300 + alphas) - betaln(701, 301)) * alphas * np.exp(-alphas)
    exact = betaln(701, 301) + np.log(np.trapezoid(sticks, alphas))
    exact += sum(log_evidence(values, mixture.prior) for values in classes)
    assert mixture.coarsened_free_energy(1000) == pytest.approx(exact, abs=0.2)


def test_coarsening_forgives_a_slight_departure_from_a_gaussian():
    skewed = np.random.default_rng(0).gamma(150, 0.01, 20_000)
    one, two = fitted(skewed, 1), fitted(skewed, 2)
    assert two.free_energy > one.free_energy
    assert two.coarsened_free_energy(1000) < one.coarsened_free_energy(1000)
