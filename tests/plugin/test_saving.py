import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from qtpy.QtWidgets import QMessageBox

from napari_ihmrf import segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.results.saved import SavedResult

PLUGIN = "napari-ihmrf"


@pytest.fixture(autouse=True)
def questions(monkeypatch):
    """What the dock has asked. The user always agrees."""
    asked = []

    def agree(_, __, question, *___):
        asked.append(question)
        return QMessageBox.StandardButton.Yes

    monkeypatch.setattr(QMessageBox, "question", agree)
    return asked


@pytest.fixture
def other_scan(scan, phantom, tmp_path):
    """Another person's, with the same name and grid."""
    (tmp_path / "other").mkdir()
    image = make_phantom(phantom.image.shape, seed=1).image
    nib.save(nib.Nifti1Image(image, nib.load(scan).affine), tmp_path / "other" / scan.name)
    return tmp_path / "other" / scan.name


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_rescaled_scans_and_arrays_are_saved_under_their_own_names(
    viewer, opened, phantom, press, save, tmp_path, questions
):
    opened.scale = 2, 2, 2
    press("Segment")
    assert nib.load(save()).header.get_zooms() == (2, 2, 2)
    viewer.layers.clear()
    viewer.add_image(phantom.image, name="../mouse 7")
    press("Segment")
    save()
    names = sorted(path.name for path in (tmp_path / "out").glob("*.nii.gz"))
    assert (names, questions) == (["mouse_7_dseg.nii.gz", "sub-01_dseg.nii.gz"], [])


def test_another_scans_result_is_never_replaced(
    viewer, dock, segmented, other_scan, save, tmp_path, questions
):
    path, *_, extra = segment_volume(other_scan).save(tmp_path / "out", extras=["uncertainty"])
    before = contents(path.parent)
    save()
    assert "another scan" in dock.message.text()
    with pytest.raises(OSError, match="another scan"):
        segmented.save(str(path), plugin=PLUGIN)
    for target in path, extra:
        with pytest.raises(OSError, match="belongs to a saved result"):
            viewer.layers[0].save(str(target), plugin=PLUGIN)
    assert (contents(path.parent), questions) == (before, [])


def test_the_user_is_told_before_corrections_are_replaced(segmented, save, questions):
    save()
    segmented.paint((18, 22, 20), 1)
    save()
    save()
    assert ["corrected by hand" in question for question in questions] == [False, True]


def test_no_scan_is_overwritten_after_its_layer_is_closed(
    viewer, dock, opened, scan, other_scan, press, wait
):
    before = scan.read_bytes(), other_scan.read_bytes()
    opened.scale = 2, 2, 2
    (channel,) = viewer.open(other_scan, plugin=PLUGIN)
    channel.scale, channel.translate = opened.scale, opened.translate
    dock.form.channels.value = [channel]
    press("Segment")
    dock.panel.map_asked.emit("uncertainty")
    wait()
    viewer.layers.remove(opened)
    viewer.layers.remove(channel)
    assert len(viewer.layers) == 2
    for layer in viewer.layers:
        for path in scan, other_scan:
            with pytest.raises(OSError, match="is an input"):
                layer.save(str(path), plugin=PLUGIN)
    viewer.layers.clear()
    with pytest.raises(OSError, match="may be a scan"):
        viewer.add_labels(np.ones((4, 4, 4), int)).save(str(scan), plugin=PLUGIN)
    assert (scan.read_bytes(), other_scan.read_bytes()) == before


def test_saving_reopened_labels_updates_their_table(viewer, scan, tmp_path):
    path, _, sidecar = segment_volume(scan).save(tmp_path / "out")
    before = SavedResult.of_labels(path).table
    layer = viewer.open(path, plugin=PLUGIN)[-1]
    layer.data[17:19, 21:23, 19:21] = 5
    layer.save(str(path), plugin=PLUGIN)
    after = SavedResult.of_labels(path).table
    assert [row.voxels for row in after] == [
        np.count_nonzero(layer.data == label) for label in (1, 2, 3, 5)
    ]
    assert after[3].volume_ml == pytest.approx(8 * 0.003)
    assert after[2].volume_ml == pytest.approx(before[2].volume_ml - 8 * 0.003)
    assert json.loads(sidecar.read_text())["Edited"]


def test_saving_a_results_layer_updates_its_table_only_if_it_has_changed(dock, segmented, save):
    path = save()
    before = contents(path.parent)
    segmented.save(str(path), plugin=PLUGIN)
    assert contents(path.parent) == before
    dock.panel.table.item(0, 0).setText("shell")
    segmented.data[segmented.data == 2] = 1
    segmented.save(str(path), plugin=PLUGIN)
    first = SavedResult.of_labels(path).table[0]
    assert (first.name, first.voxels) == ("shell", np.count_nonzero(segmented.data == 1))


def test_a_mask_that_was_painted_on_is_not_recorded_as_its_file(
    viewer, dock, opened, scan, press, tmp_path
):
    path = shutil.copy(segment_volume(scan).save(tmp_path / "out")[0], tmp_path / "mask.nii.gz")
    (dock.form.mask_choice.value,) = viewer.open(path, plugin=PLUGIN)
    press("Segment")
    assert dock.results.current.result.subject.keywords["mask"] == str(path)
    dock.form.mask_choice.value.data[:10] = 0
    press("Segment")
    assert dock.results.current.result.subject.keywords["mask"] == "<in memory>"
