import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln

from napari_ihmrf.model import stick_breaking
from tests import naive


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=12), st.floats(0.01, 10))
def test_dirichlet_sticks_follow_the_paper(counts, alpha):
    broken = stick_breaking.break_sticks(np.array(counts), alpha, 0.0)
    log_weights, new_alpha = naive.sticks(np.array(counts), alpha)
    np.testing.assert_allclose(broken.log_weights, log_weights, rtol=1e-6, atol=1e-6)
    assert stick_breaking.dirichlet_concentration(broken).alpha == pytest.approx(
        new_alpha, rel=1e-5
    )
    assert broken.mean_weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("pitman_yor", [False, True])
def test_concentration_matches_importance_sampling(pitman_yor):
    counts, k = np.array([50.0, 20, 9, 3, 1]), np.arange(1, 5)
    broken = stick_breaking.break_sticks(counts, 0.8, 0.2 * pitman_yor)
    rng = np.random.default_rng(0)
    discount = rng.random((200_000, 1)) * pitman_yor
    alpha = rng.exponential(size=discount.shape) - discount
    left = alpha + k * discount
    weight = np.exp(
        np.sum(
            (left - 1) * broken.log_left - discount * broken.log_taken - betaln(1 - discount, left),
            axis=1,
        )
    )
    later = counts[::-1].cumsum()[-2::-1]
    entropy = (
        stats.beta(1 - 0.2 * pitman_yor + counts[:-1], 0.8 + 0.2 * pitman_yor * k + later)
        .entropy()
        .sum()
    )

    found = (
        stick_breaking.pitman_yor_concentration
        if pitman_yor
        else stick_breaking.dirichlet_concentration
    )(broken)

    means = [np.average(each[:, 0], weights=weight) for each in (alpha, discount)]
    assert found == pytest.approx((*means, np.log(weight.mean()) + entropy), abs=0.02)
