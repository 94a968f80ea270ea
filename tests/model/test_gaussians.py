import numpy as np
import pytest
from scipy import stats

from napari_ihmrf.model.count.mixture import Mixture, WeightedValues, adjacent_pairs
from napari_ihmrf.model.gaussians import Noise, divergence, make_classes, update_prior
from napari_ihmrf.model.published import vague_prior

NO_NOISE = Noise(np.zeros(2), -np.inf)


def test_divergence_matches_monte_carlo():
    rng = np.random.default_rng(0)
    posterior = make_classes([[1, -1]], [[[1, 0.3], [0.3, 0.5]]], np.array([6]))
    prior = make_classes([[0, 0]], [np.eye(2)], np.array([1]))

    def wishart(each):
        return stats.wishart(each.dof[0], np.linalg.inv(each.covariance[0]) / each.dof[0])

    def log_density(each, means, precisions):
        offset, weight = means - each.mean, each.mean_weight[0]
        normal = np.linalg.slogdet(weight * precisions)[1] - weight * np.einsum(
            "na,nab,nb->n", offset, precisions, offset
        )
        return normal / 2 + wishart(each).logpdf(precisions.T)

    precisions = wishart(posterior).rvs(8000, rng)
    factors = np.linalg.cholesky(np.linalg.inv(posterior.mean_weight * precisions))
    means = posterior.mean + np.einsum("nab,nb->na", factors, rng.normal(size=(8000, 2)))
    sampled = np.mean(
        log_density(posterior, means, precisions) - log_density(prior, means, precisions)
    )
    assert divergence(posterior, prior) == pytest.approx(sampled, rel=0.03)


def test_estimated_hyperparameters_minimise_the_divergence():
    rng = np.random.default_rng(0)
    covariances = [np.diag(sizes) for sizes in rng.uniform(0.1, 2, (5, 2))]
    classes, prior = (
        make_classes(rng.normal(size=(5, 2)), covariances, np.full(5, 40)),
        vague_prior(2),
    )
    update_prior(prior, classes)
    least = divergence(classes, prior)
    for name, value in prior._asdict().items():
        for factor in 0.9, 1.1:
            assert divergence(classes, prior._replace(**{name: factor * value})) > least


def test_classes_are_recovered_from_mostly_mixed_sites():
    rng = np.random.default_rng(0)
    means, variances = np.array([[-2, 0], [2, 1]]), np.array([[0.04, 0.09], [0.16, 0.04]])
    fraction = np.clip(rng.uniform(-0.25, 1.25, 20000), 0, 1)
    shares = np.transpose([1 - fraction, fraction])
    values = rng.normal(shares @ means, np.sqrt(shares @ variances)).T
    points = WeightedValues(
        np.ascontiguousarray(values, np.float32), np.ones(20000, np.float32), NO_NOISE
    )

    mixture = Mixture.start(points, 0.7 * means, np.array([np.eye(2)] * 2), np.ones(2)).fit(
        300, 1e-3
    )

    np.testing.assert_allclose(mixture.classes.mean, means, atol=0.05)
    np.testing.assert_allclose(
        np.diagonal(mixture.classes.covariance, 0, 1, 2), variances, rtol=0.2
    )
    assert mixture.counts[-1] / 20000 == pytest.approx(2 / 3, abs=0.03)
    assert mixture.mismatch < 0.01


def test_pairs_with_a_class_between_them_are_not_adjacent():
    assert adjacent_pairs(np.array([[0.0], [5], [2]])) == [(0, 2), (1, 2)]
    assert adjacent_pairs(np.array([[0.0, 0], [5, 0], [2, 3]])) == [(0, 1), (0, 2), (1, 2)]
