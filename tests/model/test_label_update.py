import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from napari_ihmrf.model import label_update
from napari_ihmrf.model.gaussians import Noise, expected_gaussians, make_classes
from napari_ihmrf.model.label_update import NOTHING
from napari_ihmrf.model.partial_volume import fraction_matrix, make_states
from tests import naive


@given(st.integers(1, 9), st.integers(1, 1200), st.floats(0, 2), st.integers(0, 99))
def test_update_matches_numpy(n_channels, n_sites, beta, seed):
    rng = np.random.default_rng(seed)
    states = make_states(3, [(0, 1), (0, 2)])
    roots = rng.normal(size=(3, n_channels, n_channels))
    covariance = 0.2 * (roots @ roots.transpose(0, 2, 1) + np.eye(n_channels))
    classes = make_classes(rng.normal(size=(3, n_channels)), covariance, np.array([8, 20, 50]))
    noise = Noise(0.05 * rng.random(n_channels), -6.0 - 3 * n_channels)
    gaussians = expected_gaussians(classes, states, noise, 0.1)
    prior = label_update.label_prior(states, rng.normal(size=len(states.component)), beta)
    values = rng.normal(0, 1.5, (n_channels, n_sites)).astype(np.float32)
    weights, neighbours = rng.random(n_sites, np.float32), 3 * rng.random((3, n_sites), np.float32)
    beliefs = label_update.no_beliefs(3, n_sites)

    local = rng.normal(size=(3, n_sites)).astype(np.float32)
    local -= local.mean(axis=0)

    statistics = label_update.infer(values, weights, neighbours, gaussians, prior, beliefs, local)

    fractions = fraction_matrix(states)
    density, means = naive.state_densities(values, classes, fractions, noise.resolution, 0.1)
    logits, agreement = naive.state_posterior(
        density, noise.log_floor, neighbours, prior, fractions
    )
    logits += fractions @ local
    q = softmax(logits, axis=0)
    np.testing.assert_allclose(beliefs.fractions, fractions.T @ q, atol=1e-5)
    np.testing.assert_allclose(beliefs.probabilities, (fractions.T > 0.5) @ q, atol=1e-5)
    inliers, centred = q * weights * (density > noise.log_floor), values - means[..., None]
    expected = (
        q @ weights,
        (q * agreement) @ weights,
        inliers.sum(axis=1),
        np.einsum("mn,man->ma", inliers, centred),
        np.einsum("mn,man,mbn->mab", inliers, centred, centred),
        [logsumexp(logits, axis=0) @ weights],
    )
    for found, true in zip(statistics, expected, strict=True):
        assert found == pytest.approx(np.array(true), rel=1e-4, abs=1e-3)


def two_classes(rng, n_channels):
    roots = rng.normal(size=(2, n_channels, n_channels))
    covariance = 0.2 * (roots @ roots.transpose(0, 2, 1) + np.eye(n_channels))
    # So many sites that the classes are certain, and the expected density is a Gaussian's.
    return make_classes(rng.normal(size=(2, n_channels)), covariance, np.full(2, 1e9))


@given(st.integers(2, 6), st.integers(0, 99))
def test_a_missing_channel_is_marginalised_with_those_after_it(n_channels, seed):
    rng, states = np.random.default_rng(seed), make_states(2)
    classes = two_classes(rng, n_channels)
    gaussians = expected_gaussians(classes, states, Noise(np.zeros(n_channels), -np.inf), 0.0)
    values, n_seen = rng.normal(size=(n_channels, 20)), rng.integers(1, n_channels + 1, 20)
    holed = np.where(np.arange(n_channels)[:, None] == n_seen, np.nan, values).astype(np.float32)
    beliefs, prior = (
        label_update.no_beliefs(2, 20),
        label_update.label_prior(states, np.zeros(2), 0.0),
    )

    statistics = label_update.infer(
        holed, np.ones(20, np.float32), NOTHING, gaussians, prior, beliefs
    )

    logits = [
        [
            multivariate_normal(mean[:n], spread[:n, :n]).logpdf(y[:n])
            for y, n in zip(values.T, n_seen, strict=True)
        ]
        for mean, spread in zip(classes.mean, classes.covariance, strict=True)
    ]
    np.testing.assert_allclose(beliefs.probabilities, softmax(logits, axis=0), atol=1e-4)
    assert statistics.log_normaliser[0] == pytest.approx(logsumexp(logits, axis=0).sum(), rel=1e-4)


@given(st.integers(0, 99))
def test_each_state_reads_the_rows_of_the_spatial_prior_that_it_names(seed):
    rng, states = np.random.default_rng(seed), make_states(2, [(0, 1)])
    classes, fractions = two_classes(rng, 1), fraction_matrix(states)
    gaussians = expected_gaussians(classes, states, Noise(np.zeros(1), -np.inf), 0.0)
    rows = rng.integers(5, size=(2, len(fractions)))
    prior = label_update.LabelPrior(states, np.zeros(len(fractions)), 0.0, rows)
    values, local = (rng.normal(size=(n, 70)).astype(np.float32) for n in (1, 5))
    beliefs = label_update.no_beliefs(2, 70)

    label_update.infer(values, np.ones(70, np.float32), NOTHING, gaussians, prior, beliefs, local)

    logits = naive.state_densities(values, classes, fractions, [0], 0)[0]
    share = states.share[:, None]
    logits += (1 - share) * local[rows[0]] + share * local[rows[1]]
    np.testing.assert_allclose(beliefs.fractions, fractions.T @ softmax(logits, axis=0), atol=1e-5)
