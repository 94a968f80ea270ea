import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_ihmrf.anatomy.fields import N_MAPS, Field, grid_points, grid_shape, sum_at_nodes

seeds = st.integers(0, 2**31)


def interpolated(field, points):
    indices = points.T.astype(float) / field.spacing
    maps = np.moveaxis(field.values.astype(float), -1, 0)
    return np.transpose(
        [ndimage.map_coordinates(m, indices, order=1, mode="nearest") for m in maps]
    )


@given(seeds, st.sampled_from([(1, np.float32), (3, np.float32), (N_MAPS, np.uint8)]))
def test_a_field_is_trilinear_and_level_beyond_its_edges(seed, kind):
    rng = np.random.default_rng(seed)
    field = Field(rng.uniform(0, 255, (*rng.integers(2, 7, 3), kind[0])).astype(kind[1]), 2.5)
    points = rng.uniform(-5, 20, (50, 3)).astype(np.float32)
    np.testing.assert_allclose(field.at(points), interpolated(field, points), atol=0.8)


@given(seeds)
def test_the_weighted_gradient_is_that_of_finite_differences(seed):
    rng = np.random.default_rng(seed)
    field = Field(rng.integers(0, 256, (4, 5, 6, N_MAPS), np.uint8), 2.0)
    points = (2 * (rng.integers(0, 3, (30, 3)) + rng.uniform(0.1, 0.9, (30, 3)))).astype(np.float32)
    weights = rng.normal(0, 3, (30, N_MAPS)).astype(np.float32)
    steps = [
        interpolated(field, points + h) - interpolated(field, points - h) for h in np.eye(3) / 10
    ]
    expected = np.einsum("aik,ik->ia", steps, weights) * 5
    np.testing.assert_allclose(field.weighted_gradient(points, weights), expected, atol=0.1)


@given(seeds)
def test_values_are_summed_at_their_nearest_node(seed):
    rng = np.random.default_rng(seed)
    points, values = rng.uniform(-30, 260, (40, 3)), rng.normal(size=(40, 2))
    nearest = np.square(points[:, None] - grid_points(48.0)).sum(axis=-1).argmin(axis=1)
    expected = np.zeros((np.prod(grid_shape(48.0)), 2))
    np.add.at(expected, nearest, values)
    found = sum_at_nodes(points.astype(np.float32), values.astype(np.float32), 48.0)
    np.testing.assert_allclose(found.reshape(-1, 2), expected, atol=1e-5)
