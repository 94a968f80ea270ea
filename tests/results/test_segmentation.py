import pickle
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import InputError, Segmentation, Volume, segment_volume
from napari_ihmrf.phantoms import make_phantom


def volumes(result):
    return np.array([row.volume_ml for row in result.table])


def test_the_table_describes_the_labelled_voxels(phantom, scan):
    result = segment_volume(scan)
    for row in result.table:
        values = phantom.image[result.labels == row.label]
        assert (row.voxels, *row.mean, *row.sd) == pytest.approx(
            (values.size, values.mean(), values.std())
        )
        assert row.volume_ml == pytest.approx(values.size * 0.003, rel=0.02)
    assert result.parameters.means == pytest.approx(phantom.means, abs=1)


def test_labels_and_uncertainty_follow_the_probabilities(result):
    inside = result.labels > 0
    assert result.probabilities.shape == result.fractions.shape == (3, *inside.shape)
    assert result.probabilities.dtype == result.fractions.dtype == np.float32
    np.testing.assert_array_equal(
        result.labels[inside], result.probabilities.argmax(axis=0)[inside] + 1
    )
    np.testing.assert_allclose(
        result.uncertainty, inside - result.probabilities.max(axis=0), atol=1e-6
    )


def test_merging_adds_volumes_and_keeps_the_other_labels(result):
    merged = result.merged([1, 2])
    assert [(row.label, row.name) for row in merged.table] == [
        (1, "segment 1 + segment 2"),
        (3, "segment 3"),
    ]
    assert volumes(merged) == pytest.approx([volumes(result)[:2].sum(), volumes(result)[2]])
    assert set(np.unique(merged.labels)) == {0, 1, 3}
    assert result.n_segments == 3


def test_merges_add_up(result):
    twice = result.merged([2, 3]).merged([1, 2])
    assert twice.parameters.labels.tolist() == [1, 1, 1]
    np.testing.assert_allclose(twice.fractions[0], result.labels > 0, atol=1e-5)


@pytest.mark.parametrize("superpixels", [None, 300])
def test_the_parameters_name_the_channels_that_were_used(phantom, superpixels):
    channels = [np.ones_like(phantom.image), phantom.image, 2 * phantom.image]
    assert segment_volume(channels, superpixels=superpixels).parameters.channels == [1]


def test_painting_moves_volume_in_and_outside_the_mask(result):
    labels = result.labels.copy()
    labels[:2, :2, :2] = 7
    labels[19:21, 21:23, 17:20] = 1
    painted = result.painted(labels)
    assert painted.names[-1] == "segment 7"
    assert volumes(painted) - [*volumes(result), 0] == pytest.approx(
        [0.012, 0, -0.012, 0.008], abs=1e-3
    )
    assert painted.fractions.sum(axis=(1, 2, 3)) / 1000 == pytest.approx(volumes(painted), rel=1e-4)


def test_edits_that_do_not_fit_are_refused(result):
    with pytest.raises(InputError, match="shape"):
        result.painted(result.labels[1:])
    with pytest.raises(InputError, match="among"):
        result.merged([1, 9])


@pytest.mark.parametrize("wrap", [lambda data, _: data, nib.Nifti1Image, Volume])
def test_reusing_the_input_array_changes_nothing(phantom, result, wrap):
    buffer = phantom.image.copy()
    kept = segment_volume(wrap(buffer, np.eye(4)))
    buffer[...] = 7
    assert kept.table == result.table
    np.testing.assert_array_equal(kept.corrected, result.corrected)


def test_labels_cannot_be_edited_in_place(result):
    for each in result, result.merged([1, 2]), pickle.loads(pickle.dumps(result)):
        with pytest.raises(ValueError, match="read-only"):
            each.labels[each.labels == 1] = 2


@pytest.mark.parametrize("keywords", [{}, {"superpixels": 300}, {"model": "dp-potts"}])
def test_the_weights_are_shares_of_the_mask(keywords):
    phantom = make_phantom((90, 90), layout="blobs", blur=1, inequality=1)
    result = segment_volume(phantom.image, **keywords)
    fitted = result.parameters
    by_segment = np.bincount(fitted.labels, fitted.weights)[1:]
    assert by_segment == pytest.approx(result.fractions.mean(axis=(1, 2)), abs=1e-4)
    if not keywords:
        pure = np.mean(phantom.fractions.max(axis=0) > 0.95)
        assert fitted.pure_weights.sum() == pytest.approx(pure, abs=0.08)


@pytest.mark.parametrize("part", [np.s_[2:-3, 1:, :-2], np.s_[2:-3, 20, 4:]])
def test_each_channel_gets_its_own_bias_field_on_the_right_voxels(part):
    phantom = make_phantom((60, 44, 52), layout="cells", bias=0.4)
    mask = np.zeros(phantom.labels.shape, bool)
    mask[part] = True
    result = segment_volume([np.ones(mask.shape), phantom.image], mask=mask, bias_field=True)
    constant, field = result.bias_field
    assert (constant == 1).all()
    assert (field[~mask] == 1).all()
    assert np.corrcoef(field[mask], phantom.bias_field[mask])[0, 1] > 0.95
    np.testing.assert_allclose(result.corrected[1] * field, phantom.image, atol=1e-3)
    labels, values = result.sample(mask.size)
    assert values[labels == 1].mean() == pytest.approx(result.table[0].mean[1])
    assert 400 < len(result.sample(500)[0]) <= 500


def test_a_fit_may_leave_out_voxels_and_bring_its_own_names(result):
    fit = result._fit
    trimmed = replace(
        fit,
        labels=fit.labels * (fit.labels < 3),
        volumes=fit.volumes[:2],
        fractions=lambda: np.array([fit.labels == 1, fit.labels != 1], np.float32),
        parameters=fit.parameters.relabelled(np.array([0, 1, 2, 0])),
        names={2: "GM"},
    )
    described = Segmentation(result.subject, result.settings, trimmed)
    assert described.names == ["segment 1", "GM"]
    assert [row.voxels for row in described.table] == [row.voxels for row in result.table[:2]]
    np.testing.assert_array_equal(described.fractions[1], result.labels == 2)
    np.testing.assert_array_equal(described.painted(result.labels).fractions[2], result.labels == 3)
