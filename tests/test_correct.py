import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import corrections
from napari_ihmrf import InputError, refit, segment_volume
from napari_ihmrf.fitting.corrections import carry_corrections
from napari_ihmrf.samples import sample_path


def test_strokes_on_a_twentieth_of_an_error_mend_most_of_it_and_little_else():
    image = nib.load(sample_path())
    right = segment_volume(image)
    for title, wrong, error in corrections.errors(image, right):
        known = corrections.strokes(error, right.labels, 3)
        assert error.sum() * right.subject.grid.voxel_ml > 2, title
        assert np.count_nonzero(known) <= 0.05 * error.sum()
        mended, others = corrections.score(wrong, refit(wrong, known), error, right.labels)
        assert mended > 0.8, title
        assert others < 0.005, title


def test_known_labels_are_held_even_against_their_values(result):
    wrong = result.painted(np.where(result.labels == 3, 2, result.labels))
    known = np.zeros(result.labels.shape, int)
    core = np.argwhere(result.labels == 3)
    known[tuple(core[::20].T)] = 3
    known[tuple(core[10::200].T)] = 2
    known[tuple(core[5])] = -1
    labels = refit(wrong, known).labels
    assert np.array_equal(labels[known != 0], np.maximum(known[known != 0], 0))
    assert np.mean(labels[result.labels == 3] == 3) > 0.9


def test_a_correction_does_not_jump_to_a_separate_look_alike():
    image = np.random.default_rng(0).normal(100, 3, (60, 60))
    image[20:30, 20:30] += 80
    image[20:30, 33:43] += 80
    known = np.zeros(image.shape, int)
    known[23:27, 22:30] = 2
    result = segment_volume(image, mask=None, n_segments=1, known_labels=known)
    expected = np.ones(image.shape)
    expected[20:30, 20:30] = 2
    assert np.array_equal(result.labels, expected)
    assert result.is_edited


def test_a_corrected_mask_has_its_new_voxels_labelled(result):
    x = np.indices(result.labels.shape)[0]
    cut = result.painted(result.labels * (x > 17))
    labels = refit(cut, mask=(result.labels > 0) & (x < 28)).labels
    assert not labels[28:].any()
    assert np.array_equal(labels[18:28], result.labels[18:28])
    assert np.mean((labels == result.labels)[(result.labels > 0) & (x <= 17)]) > 0.95


def test_with_nothing_known_nothing_changes(result):
    assert refit(result) is result
    assert refit(result, result.labels) is result


@pytest.mark.parametrize("value", [0.5, -2, 256, np.nan])
def test_known_labels_must_be_labels(result, value):
    with pytest.raises(InputError, match="whole numbers"):
        refit(result, np.full(result.labels.shape, value))


@given(st.integers(0, 1000), st.sampled_from([(9, 7), (6, 1, 8), (5, 6, 7)]))
def test_any_refit_holds_what_is_known_and_adds_no_label_of_its_own(seed, shape):
    random = np.random.default_rng(seed)
    channels = random.integers(0, 4, (2, *shape)).astype(float)
    channels[1, 0] = np.nan
    labels = random.integers(0, 3, shape, np.uint8)
    known = random.integers(-1, 5, shape) * (random.random(shape) < 0.1)
    new = carry_corrections(list(channels), (1.0, 2.0, 0.5)[: len(shape)], labels, known)
    assert np.array_equal(new[known != 0], np.maximum(known[known != 0], 0))
    assert set(new[new != labels]) <= set(np.maximum(known[known != 0], 0))
