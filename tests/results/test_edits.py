import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from napari_ihmrf import InputError, load_volume, segment_volume
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.results.edits import edited_table, save_labels
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.table import Segment


@pytest.fixture
def path(scan, tmp_path):
    """The label file of a saved result."""
    return segment_volume(scan).save(tmp_path / "out", extras=["fractions", "qc", "corrected"])[0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_table_and_the_sidecar_follow_saved_labels(path):
    before, labels = SavedResult.of_labels(path), load_volume(path)
    assert not before.is_edited
    volumes = [row.volume_ml for row in before.table]
    data = labels.data.copy()
    data.flat[np.flatnonzero(data == 1)[:100]] = 7
    save_labels(path, replace(labels, data=data), names={7: "=cyst"})

    after = SavedResult.of_labels(path)
    np.testing.assert_array_equal(after.labels.data, data)
    assert after.is_edited
    assert after.describes_its_labels
    assert [row.name for row in after.table] == ["segment 1", "segment 2", "segment 3", "=cyst"]
    assert [row.voxels for row in after.table] == [(data == n).sum() for n in (1, 2, 3, 7)]
    assert [row.volume_ml for row in after.table] == pytest.approx(
        [volumes[0] - 0.3, *volumes[1:], 0.3]
    )
    assert after.sidecar["Settings"] == before.sidecar["Settings"]
    assert sorted(after.files) == sorted(file.name for file in path.parent.iterdir())
    assert after.files[3:] == ["sub-01_corrected.nii.gz"]


def test_saving_unchanged_labels_changes_nothing(path):
    before = contents(path.parent)
    save_labels(path, load_volume(path))
    assert contents(path.parent) == before


def test_an_edit_keeps_keys_that_it_does_not_know(path):
    sidecar = path.with_name("sub-01_dseg.json")
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"Later": 1}))
    labels = load_volume(path)
    save_labels(path, replace(labels, data=labels.data // 2))
    assert json.loads(sidecar.read_text())["Later"] == 1


def test_labels_never_replace_a_scan_or_another_scans_result(path, scan):
    source, before = load_volume(scan), contents(path.parent) | contents(scan.parent)
    labels = replace(source, data=(source.data > 50).astype(np.uint8))
    with pytest.raises(InputError, match="may be a scan"):
        save_labels(scan, labels)
    for other in None, replace(source, data=source.data[::-1]):
        with pytest.raises(InputError, match="result of another scan"):
            save_labels(path, labels, scan=other)
    assert contents(path.parent) | contents(scan.parent) == before

    save_labels(path, labels, scan=replace(source, path="moved.nii"))
    np.testing.assert_array_equal(nib.load(path).dataobj, labels.data)


def test_labels_with_no_result_are_one_file_that_can_be_saved_again(tmp_path):
    for value in 1, 2:
        save_labels(tmp_path / "roi.nii", Volume(np.full((2, 3, 4), value, np.uint8), np.eye(4)))
    assert [path.name for path in tmp_path.iterdir()] == ["roi.nii"]
    assert load_volume(tmp_path / "roi.nii").data.max() == 2


@given(arrays(np.uint8, (4, 5, 5), elements=st.integers(0, 4)))
def test_edited_volumes_add_up_to_the_labelled_volume(data):
    table = [
        Segment(label, "", voxels, ml, 0, (0,), (0,), "#000000")
        for label, voxels, ml in [(1, 20, 0.012), (2, 50, 0.06), (3, 30, 0.028)]
    ]
    rows = edited_table(table, Volume(data, np.eye(4)), {})
    assert sum(row.volume_ml for row in rows) == pytest.approx(np.count_nonzero(data) / 1000)
    assert all(row.volume_ml >= 0 and (row.voxels or not row.volume_ml) for row in rows)
