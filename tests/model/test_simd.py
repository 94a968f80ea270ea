import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_ihmrf.model.kernels import simd
from tests.naive import from_python

fast_exp, fast_log, add_products = map(
    from_python, (simd.fast_exp, simd.fast_log, simd.add_products)
)


@given(st.floats(-50, 0, width=32))
def test_fast_exp_is_exp(x):
    assert fast_exp(np.float32(x)) == pytest.approx(np.exp(x), rel=3e-6)


@given(st.floats(2**-20, 2**20, width=32))
def test_fast_log_is_log(x):
    assert fast_log(np.float32(x)) == pytest.approx(np.log(x), rel=3e-7, abs=1e-7)


@given(st.integers(0, 9))
def test_products_are_summed_lane_by_lane(n_steps):
    a, b = np.random.default_rng(n_steps).random((2, 2 * simd.LANES * n_steps), np.float32)
    lanes = np.ones(simd.LANES, np.float32)
    add_products(lanes, a, b)
    np.testing.assert_allclose(lanes, 1 + (a * b).reshape(-1, simd.LANES).sum(axis=0), rtol=1e-6)


@given(st.integers(1, 9), st.integers(1, 99))
def test_aligned_rows_start_on_a_cache_line(n_rows, length):
    rows = simd.aligned_zeros(n_rows, length)
    assert (rows.shape, rows.ctypes.data % 64, rows.any()) == ((n_rows, length), 0, False)
