import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from napari_ihmrf.anatomy.fields import (
    N_MAPS,
    Field,
    grid_points,
    grid_shape,
    nearest_voxels,
    sum_at_nodes,
    transform,
)
from napari_ihmrf.arrays import at_voxels

seeds = st.integers(0, 2**31)


def interpolated(field, points):
    indices = points.T.astype(float) / field.spacing
    maps = np.moveaxis(field.values.astype(float), -1, 0)
    return np.transpose(
        [ndimage.map_coordinates(m, indices, order=1, mode="nearest") for m in maps]
    )


@given(
    seeds,
    st.sampled_from(
        [(1, np.float32), (3, np.float32), (N_MAPS, np.float32), (2, np.uint8), (N_MAPS, np.uint8)]
    ),
)
def test_a_field_is_trilinear_and_level_beyond_its_edges(seed, kind):
    rng = np.random.default_rng(seed)
    field = Field(rng.uniform(0, 255, (*rng.integers(2, 7, 3), kind[0])).astype(kind[1]), 2.5)
    points = rng.uniform(-5, 20, (50, 3)).astype(np.float32)
    np.testing.assert_allclose(field.at(points), interpolated(field, points), atol=0.8)


@given(seeds, st.sampled_from([2, N_MAPS]))
def test_the_weighted_gradient_is_that_of_finite_differences(seed, n_maps):
    rng = np.random.default_rng(seed)
    field = Field(rng.integers(0, 256, (4, 5, 6, n_maps), np.uint8), 2.0)
    points = (2 * (rng.integers(0, 3, (30, 3)) + rng.uniform(0.1, 0.9, (30, 3)))).astype(np.float32)
    weights = rng.normal(0, 3, (30, n_maps)).astype(np.float32)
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


@given(seeds)
def test_points_are_transformed_and_rounded_to_the_voxels_in_view(seed):
    rng = np.random.default_rng(seed)
    to_atlas = from_matvec(np.eye(3) + rng.normal(0, 0.2, (3, 3)), rng.normal(0, 5, 3))
    voxels = rng.integers(-3, 9, (60, 3))
    positions = voxels + rng.uniform(-0.45, 0.45, voxels.shape)
    points = transform(to_atlas, positions)
    np.testing.assert_allclose(points, apply_affine(to_atlas, positions), atol=1e-5)
    indices, in_view = nearest_voxels(points, to_atlas, (5, 6, 7))
    np.testing.assert_array_equal(in_view, ((voxels >= 0) & (voxels < (5, 6, 7))).all(axis=1))
    np.testing.assert_array_equal(indices, voxels[in_view])


@given(seeds, st.permutations(range(3)), st.sampled_from([1, -1, 2]))
def test_voxels_are_read_alike_from_any_layout(seed, axes, step):
    rng = np.random.default_rng(seed)
    image = rng.random(rng.integers(1, 6, 3)).transpose(axes)[::step]
    indices = rng.integers(0, image.shape, (20, 3))
    np.testing.assert_array_equal(at_voxels(image, indices), image[*indices.T])


def test_a_point_that_is_not_a_number_reads_nothing_outside_the_field():
    field = Field(np.full((3, 3, 3, N_MAPS), 7, np.uint8), 2.0)
    points = np.array([[np.nan, np.inf, -np.inf]], np.float32)
    np.testing.assert_array_equal(field.at(points), 7)
