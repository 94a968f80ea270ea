import numpy as np
import pytest
from scipy import ndimage

from napari_ihmrf.model.count import sampling
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.standardise import voxel_image


def samples(data, mask, spacing):
    image, rng = voxel_image(Lattice(mask, spacing, None), [data]), np.random.default_rng(0)
    voxels = sampling.sample_sites(image, rng)
    return image, voxels, sampling.sample_patches(image, voxels, rng)


@pytest.mark.parametrize(
    ("spacing", "patch"), [((1, 1), (5, 5)), ((1, 1, 1.5), (3, 3, 3)), ((1, 5, 1), (5, 1, 5))]
)
def test_patch_means_are_means_inside_the_mask(spacing, patch):
    rng, shape = np.random.default_rng(0), (12, 9, 8)[: len(spacing)]
    mask = rng.random(shape) < 0.8
    image, _, patches = samples(rng.normal(size=shape), mask, spacing)
    standard = image.graph.to_image(image.at_sites()[0])
    total, count = (
        ndimage.uniform_filter(each, patch, float, "constant") for each in (standard, mask)
    )
    np.testing.assert_allclose(
        patches.values[0], image.graph.to_sites(total / np.maximum(count, 1e-9)), atol=1e-5
    )


def test_a_ramp_is_discounted_and_a_ridge_is_not():
    data = np.random.default_rng(0).normal(size=(40, 40))
    data[10] += 30
    data[25:] += 30
    data[24] += 15
    image, voxels, _ = samples(data, np.ones(data.shape, bool), (1, 1))
    weights = image.graph.to_image(voxels.weights).mean(axis=1)
    assert weights[24] < 0.01
    assert weights[10] > 0.8
