import itertools

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score

from benchmarks import photographs
from napari_ihmrf import InputError, segment_volume
from napari_ihmrf.cli import main
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.preprocess.features.layout import eigenmap
from napari_ihmrf.preprocess.features.superpixels import Superpixels


def superpixels_of(mask, count):
    lattice = Lattice(mask, (1,) * mask.ndim, None)
    colours = np.random.default_rng(0).normal(0, 5, (1, *lattice.extent)).astype(np.float32)
    return Superpixels(lattice, colours, count)


@given(st.lists(st.integers(2, 5), min_size=2, max_size=3), st.integers(2, 40))
def test_neighbours_are_those_that_share_a_face(shape, count):
    mask = np.random.default_rng(count).random(shape) < 0.8
    mask.flat[[0, -1]] = True
    superpixels = superpixels_of(mask, count)
    image = superpixels.to_image(np.arange(len(superpixels)), outside=-1)
    expected = np.zeros((len(superpixels),) * 2)
    for one, other in itertools.permutations(np.argwhere(mask), 2):
        expected[image[*one], image[*other]] += np.abs(one - other).sum() == 1
    np.fill_diagonal(expected, 0)
    np.testing.assert_array_equal(image >= 0, mask)
    np.testing.assert_array_equal(superpixels.borders.toarray(), expected)
    np.testing.assert_array_equal(superpixels.adjacency.toarray(), expected > 0)


@pytest.mark.parametrize("inner", [0, 0.9])
def test_there_are_about_as_many_as_asked_for_in_any_mask(inner):
    radius = np.linalg.norm(np.indices((200, 200)) - 100, axis=0) / 100
    assert 150 < len(superpixels_of((inner <= radius) & (radius < 1), 200)) < 260


def test_the_layout_follows_a_border_through_a_ramp():
    # Each half is a ramp that spans more than the step between them.
    appearance = (np.arange(40) * 0.3 + 5 * (np.arange(40) >= 20))[None]
    chain = csr_array(np.eye(40, k=1) + np.eye(40, k=-1))
    first = eigenmap(appearance, np.arange(40)[None] / 40, chain, np.ones(40))[0]
    assert abs(first[20] - first[19]) > 10 * max(np.ptp(first[:20]), np.ptp(first[20:]))


@pytest.mark.parametrize(("shape", "count"), [((160, 160), 600), ((48, 48, 48), 2000)])
def test_superpixels_find_the_classes_under_a_bias_field(shape, count):
    phantom = make_phantom(shape, 4, layout="cells", separation=5, bias=0.2)
    result = segment_volume(phantom.image, superpixels=count)
    assert result.n_segments == 4
    assert np.mean(result.labels == phantom.labels) > 0.965
    np.testing.assert_array_equal(result.probabilities.argmax(axis=0) + 1, result.labels)
    assert result.totals_ml["total"] == pytest.approx(phantom.labels.size / 1000)
    np.testing.assert_allclose(result.parameters.means, phantom.means, rtol=0.05)
    assert result.with_n_segments(2).n_segments == 2


def test_the_command_takes_both_options(scan, tmp_path):
    options = ["--features", "color-texture", "--superpixels", "300"]
    assert main(["segment", str(scan), "-qo", str(tmp_path), *options]) == 0
    expected = segment_volume(scan, features="color-texture", superpixels=300)
    labels = nib.load(tmp_path / "sub-01_dseg.nii.gz").get_fdata()
    np.testing.assert_array_equal(labels, expected.labels)


def test_priors_reach_the_superpixels_that_they_lie_on():
    # Superpixels of about four pixels are too noisy to be told apart by their values alone.
    phantom = make_phantom((90, 90), 2, layout="cells", separation=2)
    settings = {"superpixels": 2000, "n_segments": 2, "beta": 0}
    without, with_priors = (
        np.mean(segment_volume(phantom.image, priors=priors, **settings).labels != phantom.labels)
        for priors in (None, phantom.fractions)
    )
    assert with_priors < 0.6 * without


def test_more_segments_than_superpixels_are_refused(phantom):
    with pytest.raises(InputError, match="cannot make 50 segments"):
        segment_volume(phantom.image, superpixels=5, n_segments=50)


@given(st.integers(0, 99))
def test_the_scores_agree_with_other_libraries(seed):
    labels, *truths = np.random.default_rng(seed).integers(1, 5, (3, 7, 9))
    rand = np.mean([rand_score(truth.ravel(), labels.ravel()) for truth in truths])
    variation = np.mean([variation_of_information(truth, labels).sum() for truth in truths])
    assert photographs.probabilistic_rand_index(labels, truths) == pytest.approx(rand)
    assert photographs.variation_of_information(labels, truths) == pytest.approx(variation)


def test_photographs_get_regions_like_peoples(data):
    scores = []
    for rgb, truths in photographs.bsds(slice(0, 16, 2)):
        result = segment_volume(rgb, channel_axis=-1, features="color-texture", superpixels=500)
        scores.append(photographs.probabilistic_rand_index(result.labels, truths))
    assert np.mean(scores) > 0.75
