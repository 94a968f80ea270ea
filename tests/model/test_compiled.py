import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from napari_ihmrf.model.compiled import add_sandwich, digamma, fast_exp, invert


@given(st.floats(-50, 0, width=32))
def test_fast_exp_is_exp(x):
    assert fast_exp(np.float32(x)) == pytest.approx(np.exp(x), rel=3e-6)


@given(st.floats(1e-6, 1e9))
def test_digamma_is_scipys(x):
    assert digamma(x) == pytest.approx(special.digamma(x), rel=1e-10, abs=1e-10)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_small_matrix_algebra_is_numpys(size):
    a, b = np.random.default_rng(size).normal(size=(2, size, size))
    matrix = a @ a.T + np.eye(size)
    whitener, inverse, total = np.ones((3, size, size))
    assert invert(matrix, whitener, inverse) == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix))
    np.testing.assert_allclose(whitener, np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-12)
    add_sandwich(total, 3.0, a, b)
    np.testing.assert_allclose(total, 1 + 3 * a @ b @ a)
