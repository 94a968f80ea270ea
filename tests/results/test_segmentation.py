import numpy as np
import pytest

from napari_ihmrf import InputError, segment_volume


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
