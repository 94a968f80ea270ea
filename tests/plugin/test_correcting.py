import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox

from napari_ihmrf import load_segmentation, segment_volume

SHIFT = Qt.KeyboardModifier.ShiftModifier


@pytest.fixture
def wrong(scan, tmp_path):
    """A saved result in which half of the core has the label of the shell round it."""
    result = segment_volume(scan)
    labels = result.labels.copy()
    labels[:20][labels[:20] == 3] = 2
    return result.painted(labels).save(tmp_path / "out")[0]


def rows(dock):
    return [dock.panel.table.item(row, 0).text() for row in range(dock.panel.table.rowCount())]


def test_naparis_reader_brings_back_a_result_for_a_dock_that_opens_later(viewer, wrong):
    image, labels = viewer.open(wrong, plugin="napari-ihmrf")
    assert (image.name, labels.name) == ("sub-01_T1w", "sub-01_dseg")
    assert np.allclose(image.extent.world, labels.extent.world)
    dock = viewer.window.add_plugin_dock_widget("napari-ihmrf", "Segment")[1]
    assert rows(dock) == ["segment 1", "segment 2", "segment 3"]
    assert dock.panel.evidence.evidence
    assert len(viewer.open(wrong, plugin="napari-ihmrf")) == 1


def test_strokes_are_carried_on_undone_and_saved(
    viewer, dock, wrong, wait, press, save, scan, monkeypatch
):
    dock.open(wrong)
    wait()
    layer = viewer.layers[-1]
    right = dock.results.current.placement.show(segment_volume(scan).labels)
    press("Refit")
    assert "First paint" in dock.message.text()
    error = np.argwhere(layer.data != right)
    layer.data_setitem(tuple(error[len(error) // 2 :][: len(error) // 20].T), 3)
    painted = layer.data.copy()
    press("Refit")
    mended = layer.data.copy()
    assert np.count_nonzero(mended != right) < 0.1 * len(error)
    press("Refit")
    np.testing.assert_array_equal(layer.data, mended)
    layer.undo()
    np.testing.assert_array_equal(layer.data, painted)
    press("Refit")
    np.testing.assert_array_equal(layer.data, mended)
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    np.testing.assert_array_equal(load_segmentation(save()).labels, dock.results.current.labels())


def test_refit_takes_a_corrected_mask(viewer, dock, segmented, press):
    inside = segmented.data > 0
    inside[:10] = False
    place = {"scale": segmented.scale, "translate": segmented.translate, "units": segmented.units}
    dock.form.mask_choice.value = viewer.add_labels(inside.astype(np.uint8), **place)
    press("Refit")
    np.testing.assert_array_equal(segmented.data > 0, inside)


def test_a_merge_is_undone_with_its_names_and_volumes(dock, segmented, wait, qtbot):
    dock.results.rename(2, "shell")
    labels, table = segmented.data.copy(), dock.results.current.result.table
    dock.panel.merge_asked.emit([1, 2])
    wait()
    segmented.undo()
    np.testing.assert_array_equal(segmented.data, labels)
    qtbot.waitUntil(lambda: dock.results.current.result.table == table)
    segmented.redo()
    qtbot.waitUntil(lambda: rows(dock) == ["segment 1 + shell", "segment 3"])


@pytest.mark.parametrize("is_found", [True, False])
def test_the_dock_asks_for_a_scan_that_has_moved(
    viewer, dock, wrong, scan, wait, save, monkeypatch, is_found
):
    moved = scan.rename(scan.with_name("elsewhere.nii.gz"))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(moved) * is_found, ""))
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    dock.open(wrong)
    wait()
    wait()
    assert [layer.name for layer in viewer.layers] == ["elsewhere"] * is_found + ["sub-01_dseg"]
    dock.results.rename(1, "rind")
    reopened = load_segmentation(save())
    assert (reopened.names[0], reopened.has_scan) == ("rind", is_found)


@pytest.mark.parametrize("order", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, -1], [1, 1]]])
def test_each_plane_is_upright_and_its_letters_are_true(viewer, dock, wait, keys, tmp_path, order):
    data = np.zeros((20, 24, 28), np.float32)
    data[2, 20, 25] = 1  # left, anterior and superior
    nib.save(nib.Nifti1Image(data, np.eye(4)).as_reoriented(order), tmp_path / "marked.nii")
    dock.open(tmp_path / "marked.nii")
    wait()
    (layer,) = viewer.layers
    marker = np.argwhere(layer.data)[0]
    viewer.dims.point = cursor = tuple(layer.data_to_world(marker))
    for key, letters in ("C", "SIRL"), ("S", "SIAP"), ("A", "APRL"):
        keys(getattr(Qt.Key, f"Key_{key}"), SHIFT)
        assert "".join(each.text for each in dock.looking.letters) == letters
        assert viewer.dims.point == cursor
        for axis, pair in zip(viewer.dims.displayed, (letters[:2], letters[2:]), strict=True):
            assert pair[int(marker[axis] > layer.data.shape[axis] / 2)] in "LAS"
    viewer.scene.camera.orientation2d = "down", "left"
    assert "".join(each.text for each in dock.looking.letters) == "APLR"
    layer.scale = layer.scale * (1, 1, -1)
    assert not any(each.visible for each in dock.looking.letters)


def test_a_click_in_a_side_view_moves_the_cursor_of_all_three(
    viewer, dock, segmented, press, qtbot
):
    press("3 views")
    coronal, sagittal = dock.looking.side_views
    before, (top, _, right) = sagittal.grab().toImage(), viewer.dims.point
    qtbot.mouseClick(
        coronal, Qt.MouseButton.LeftButton, pos=coronal.rect().center() + QPoint(20, -20)
    )
    assert viewer.dims.point[0] < top
    assert viewer.dims.point[2] > right
    assert sagittal.grab().toImage() != before
    press("3 views")
    assert "Other planes" not in viewer.window.dock_widgets


def test_keys_outline_and_hide_the_labels(segmented, keys):
    keys(Qt.Key.Key_O, SHIFT)
    assert segmented.contour == 1
    for visible in False, True:
        keys(Qt.Key.Key_H)
        assert segmented.visible == visible


def test_a_second_scan_does_not_replace_the_first(dock, opened, scan, wait):
    dock.open(scan)
    wait()
    assert dock.form.image.value is opened
    assert len(dock.form.channels.choices) == 1


@pytest.mark.parametrize(("voxel_mm", "unit"), [(1, "mL"), (0.1, "mm³"), (0.001, "µm³")])
def test_volumes_are_in_a_unit_that_suits_the_image(viewer, dock, phantom, press, voxel_mm, unit):
    viewer.add_image(phantom.image, scale=(voxel_mm,) * 3, units=("mm",) * 3)
    press("Segment")
    assert dock.panel.table.horizontalHeaderItem(1).text() == unit
    _, total, shown_unit = dock.panel.totals.text().split()
    assert (1 < float(total) < 1e5, shown_unit) == (True, unit)


@pytest.mark.parametrize("kind", ["colour picture", "one slice", "two channels"])
def test_any_kind_of_result_reopens_on_its_scan(viewer, dock, wait, press, tmp_path, phantom, kind):
    middle, paths = phantom.image[:, :, 18], [tmp_path / "a.nii"]
    if kind == "colour picture":
        paths = [tmp_path / "a.png"]
        Image.fromarray(np.dstack([middle, middle / 2, 200 - middle]).astype(np.uint8)).save(
            paths[0]
        )
    elif kind == "one slice":
        nib.save(nib.Nifti1Image(middle[..., None], np.eye(4)), paths[0])
    else:
        paths.append(tmp_path / "b.nii")
        for path, image in zip(paths, (phantom.image, np.sqrt(abs(phantom.image))), strict=True):
            nib.save(nib.Nifti1Image(image, np.eye(4)), path)
    result = segment_volume(paths, coregister=False)
    dock.open(result.save(tmp_path / "out")[0])
    wait()
    shown = dock.results.current
    assert (len(viewer.layers), shown.image.name) == (len(paths) + 1, "a")
    assert np.allclose(shown.image.extent.world, shown.layer.extent.world)
    np.testing.assert_array_equal(shown.labels().squeeze(), result.labels.squeeze())
    shown.layer.data_setitem(tuple(np.argwhere(shown.layer.data == 2)[:9].T), 1)
    press("Refit")
    assert "Refit changed" in dock.message.text()
