import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_ihmrf.anatomy.fields import Field, grid_points, grid_shape
from napari_ihmrf.anatomy.folds import LEAST_JACOBIAN, inverse, jacobians, unfolded
from napari_ihmrf.anatomy.resampling import resample


def random_displacement(seed, mm, shape=(6, 7, 5), spacing=4.0):
    values = np.random.default_rng(seed).normal(0, mm, (*shape, 3))
    return Field(values.astype(np.float32), spacing)


def corner_jacobians(displacement):
    """By cell and corner, from the cell's three edges that meet there."""
    u, spacing = displacement
    found = np.empty((*np.subtract(u.shape[:3], 1), 2, 2, 2))
    for x, y, z, i, j, k in np.ndindex(found.shape):
        cell = u[x : x + 2, y : y + 2, z : z + 2]
        edges = [np.diff(each, axis=0)[0] for each in (cell[:, j, k], cell[i, :, k], cell[i, j, :])]
        found[x, y, z, i, j, k] = np.linalg.det(np.eye(3) + np.array(edges) / spacing)
    return found


def test_jacobians_are_the_means_over_each_cells_corners():
    displacement = random_displacement(0, 2)
    expected = corner_jacobians(displacement).mean(axis=(3, 4, 5))
    np.testing.assert_allclose(jacobians(displacement), expected, atol=1e-5)


@given(st.integers(0, 1000), st.floats(1, 30))
def test_no_fold_survives(seed, mm):
    assert corner_jacobians(unfolded(random_displacement(seed, mm))).min() > LEAST_JACOBIAN - 1e-4


def test_unfolding_leaves_the_rest_alone():
    displacement = random_displacement(0, 0.1, (12, 12, 12))
    displacement.values[2, 2, 2, 0] = 9
    changed = np.argwhere(unfolded(displacement).values != displacement.values)[:, :3]
    assert 0 < np.abs(changed - 2).max() <= 2


def test_the_inverse_undoes_a_large_displacement():
    displacement = unfolded(random_displacement(0, 6, grid_shape(24.0), 24.0))
    targets = grid_points(8.0)
    sources = targets + inverse(displacement, 8.0).values.reshape(-1, 3)
    assert np.abs(sources + displacement.at(sources) - targets).max() < 0.05


@pytest.mark.parametrize(("dtype", "order"), [(float, 1), (np.int16, 0)])
def test_resampling_agrees_with_scipy(dtype, order):
    image = np.random.default_rng(0).uniform(1, 99, (7, 8, 9)).astype(dtype)
    matrix, offset = (
        np.array([[0.93, 0.21, 0], [0, 0.1, 1.13], [0.3, -1.07, 0]]),
        [-2.12, -3.3, 9.1],
    )
    found = resample(image, lambda v: (v @ matrix.T + offset).astype(np.float32), (12, 13, 11))
    expected = ndimage.affine_transform(
        image, matrix, offset, found.shape, order=order, mode="grid-constant"
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)
