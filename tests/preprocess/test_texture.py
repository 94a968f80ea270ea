import numpy as np
import pytest
from scipy import ndimage

from napari_ihmrf import InputError, segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.preprocess.features import texture
from napari_ihmrf.results.repeat import as_python

COLOURS = np.array([[200, 60, 60], [60, 180, 80], [70, 70, 200]])


@pytest.fixture(scope="module")
def stripes():
    """A disc that differs from its ground only in the direction of its stripes; and the disc."""
    y, x = np.indices((128, 144))
    disc = np.hypot(y - 64, x - 72) < 40
    noise = np.random.default_rng(0).normal(0, 8, disc.shape)
    return (128 + 50 * np.sin(1.1 * np.where(disc, x, y)) + noise).astype(np.uint8), disc


@pytest.fixture(scope="module")
def blobs():
    truth = make_phantom((128, 128), layout="blobs").labels
    noise = np.random.default_rng(0).normal(0, 8, (*truth.shape, 3))
    return (COLOURS[truth - 1] + noise).astype(np.uint8), truth


def agreement(labels, truth):
    """With each segment given its commonest true label."""
    return sum(np.bincount(truth[labels == k]).max() for k in np.unique(labels)) / truth.size


@pytest.mark.parametrize("frequency", texture._FREQUENCIES)
def test_energies_match_a_direct_convolution(frequency):
    plane = np.random.default_rng(0).random((37, 45), np.float32)
    found = texture.gabor_energies(plane[None], frequency)[:, 0]
    kernels = [texture.zero_mean_kernel(frequency, angle) for angle in texture._ANGLES]
    np.testing.assert_allclose(found, [abs(ndimage.convolve(plane, k)) for k in kernels], atol=1e-5)
    assert texture.gabor_energies(np.full((1, 9, 9), 100, np.float32), frequency).max() < 1e-3


def test_texture_parts_what_brightness_cannot(stripes):
    image, disc = stripes
    result = segment_volume(image, features="color-texture")
    assert result.n_segments == 2
    assert agreement(result.labels, disc) > 0.97
    assert agreement(segment_volume(image).labels, disc) < 0.8


def test_a_volume_is_read_in_its_finest_planes(stripes):
    image, disc = (np.stack([each] * 4, axis=1) for each in stripes)
    result = segment_volume(image, features="color-texture", spacing=(1, 5, 1))
    assert agreement(result.labels, disc) > 0.97


@pytest.mark.parametrize("model", ["tissue", "ihmrf", "dp-potts"])
def test_edges_make_no_segments(blobs, model):
    image, truth = blobs
    result = segment_volume(image, channel_axis=-1, features="color-texture", model=model)
    assert result.n_segments <= (3 if model == "tissue" else 4)
    assert agreement(result.labels, truth) > 0.99


def test_the_result_describes_the_image_and_not_its_features(blobs):
    result = segment_volume(blobs[0], channel_axis=-1, features="color-texture")
    np.testing.assert_allclose([row.mean for row in result.table], COLOURS[[1, 2, 0]], atol=1.5)
    same = segment_volume(blobs[0] / 255, channel_axis=-1, features="color-texture")
    np.testing.assert_array_equal(same.labels, result.labels)


@pytest.mark.parametrize("superpixels", [None, 100])
def test_what_lies_outside_the_mask_does_not_matter(blobs, superpixels):
    mask = np.hypot(*np.indices((128, 128)) - 64) < 55
    one, other = (
        segment_volume(
            np.where(mask[..., None], blobs[0], outside),
            channel_axis=-1,
            mask=mask,
            features="color-texture",
            superpixels=superpixels,
        ).labels
        for outside in (np.nan, 255.0)
    )
    np.testing.assert_array_equal(one, other)
    np.testing.assert_array_equal(one > 0, mask)


@pytest.mark.parametrize("superpixels", [None, 2, 500])
@pytest.mark.parametrize("shape", [(1, 9), (3, 4), (20, 20), (3, 4, 5)])
def test_a_tiny_plain_image_is_one_segment(shape, superpixels):
    result = segment_volume(np.ones(shape), features="color-texture", superpixels=superpixels)
    assert (result.labels == 1).all()


def test_a_white_sky_is_no_padding(blobs):
    image = blobs[0].copy()
    image[:20] = 255
    assert segment_volume(image, channel_axis=-1, features="color-texture").labels.all()


def test_features_have_no_bias_field(stripes):
    with pytest.raises(InputError, match="bias field"):
        segment_volume(stripes[0], features="color-texture", bias_field=True)


@pytest.mark.parametrize("features", [None, "color-texture"])
def test_the_copied_python_repeats_a_run_on_a_picture_in_memory(blobs, features):
    image = blobs[0] / 255
    image[:20] = 1
    first, again = segment_volume(image, channel_axis=-1, features=features), {}
    exec(as_python(first), again)
    np.testing.assert_array_equal(again["result"].labels.squeeze(), first.labels)
    np.testing.assert_array_equal(again["result"].parameters.means, first.parameters.means)
