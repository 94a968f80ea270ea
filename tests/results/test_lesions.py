import itertools
import json

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from napari_ihmrf import Volume, segment_volume
from napari_ihmrf.results.colours import palette
from napari_ihmrf.results.lesions import fill_lesions, find_lesions
from napari_ihmrf.results.saved import SavedResult


def pieces_by_flooding(image):
    left, pieces = set(map(tuple, np.argwhere(image).tolist())), []
    while left:
        pieces.append(piece := [left.pop()])
        for voxel in piece:
            touching = left.intersection(itertools.product(*(range(i - 1, i + 2) for i in voxel)))
            piece += touching
            left -= touching
    return pieces


@given(arrays(bool, (7, 6, 5)))
def test_lesions_are_the_connected_pieces_of_three_cubic_mm_or_more(image):
    expected = [piece for piece in pieces_by_flooding(image) if len(piece) >= 2]
    lesions = find_lesions(image, 0.0015)
    sizes = {voxel: len(piece) for piece in expected for voxel in piece}
    descending = sorted(map(len, expected), reverse=True)
    assert [sizes[each.centre] for each in lesions] == descending
    assert [each.volume_ml for each in lesions] == pytest.approx(0.0015 * np.array(descending))


def test_corners_connect_and_the_smallest_size_is_counted():
    image = np.zeros((9, 9, 9), bool)
    image[[0, 1, 2], [0, 1, 2], [0, 1, 2]] = image[7, 7, 6:8] = True
    assert [each.centre for each in find_lesions(image, np.float32(0.001) - 1e-10)] == [(1, 1, 1)]


def test_a_filled_lesion_follows_the_bias_field_and_has_the_noise():
    trend = np.linspace(80, 120, 80)[:, None, None] * np.ones((80, 30, 30))
    image = trend + np.random.default_rng(0).normal(0, 2, trend.shape)
    is_lesion = np.zeros(trend.shape, bool)
    is_lesion[15:21, 12:18, 12:18] = is_lesion[60:66, 12:18, 12:18] = True
    image[is_lesion] = 30
    filled = fill_lesions(Volume(image, np.eye(4)), is_lesion, ~is_lesion, 0)
    assert np.std((filled - trend)[is_lesion]) == pytest.approx(2, rel=0.2)
    assert abs(np.mean((filled - trend)[is_lesion])) < 0.5
    np.testing.assert_array_equal(filled[~is_lesion], image[~is_lesion].astype(np.float32))


def test_a_patients_lesions_are_counted_filled_and_saved(patient, tmp_path):
    result = segment_volume(patient.paths)
    assert result.names == ["CSF", "GM", "WM", "lesion"]
    assert [patient.lesions[each.centre] for each in result.lesions[:2]] == [1, 2]
    assert result.lesions[0].volume_ml == pytest.approx(0.008 * np.sum(patient.lesions == 1), 0.25)
    assert result.lesion_ml == pytest.approx(0.008 * result.fractions[3].sum(), rel=1e-3)
    assert result.totals_ml["brain"] == pytest.approx(sum(r.volume_ml for r in result.table[1:]))

    paths = result.save(tmp_path, extras=["lesion-filled"])
    filled = nib.load(paths[-1]).get_fdata()
    assert filled[patient.lesions > 0].mean() == pytest.approx(result.table[2].mean[0], rel=0.05)
    saved = SavedResult(tmp_path, result.subject.stem)
    assert [row.lesion_count for row in saved.table] == [None, None, None, result.lesion_count]
    assert saved.sidecar["Lesions"] == {
        "VolumeMl": result.lesion_ml,
        "Count": len(result.lesions),
        "SmallestMm3": 3,
    }

    erased = result.painted(np.where(patient.lesions == 2, 3, result.labels))
    assert erased.lesion_ml < result.lesion_ml
    assert result.lesions[1] not in erased.lesions
    assert (result.with_n_segments(3).lesion_ml, result.with_n_segments(3).lesion_count) == (0, 0)


def test_where_no_tissue_is_named_lesions_are_unknown_and_not_absent(result, tmp_path):
    assert (result.lesion_ml, result.lesion_count, result.lesion_filled) == (None, None, None)
    *_, sidecar = result.save(tmp_path, extras=["lesion-filled"])
    assert json.loads(sidecar.read_text())["Lesions"] is None


def test_colours_follow_names_and_no_other_segment_takes_a_tissues():
    usual = palette({1: "CSF", 2: "GM", 3: "WM", 4: "lesion"})
    other = palette({1: "WM", 2: "segment 2", 3: "CSF", 4: "segment 4"})
    assert (other[1], other[3]) == (usual[3], usual[1])
    assert len({usual[1], usual[2], usual[3], usual[4], other[2], other[4]}) == 6
