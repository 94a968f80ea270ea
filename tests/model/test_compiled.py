import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from napari_ihmrf.model.kernels import compiled
from tests.naive import from_python

add_sandwich, digamma, invert = map(
    from_python, (compiled.add_sandwich, compiled.digamma, compiled.invert)
)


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
