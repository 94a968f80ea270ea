import shlex
import threading

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import skimage.data
from napari.layers import Labels
from napari.utils.colormaps.standardize_color import transform_color
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QFileDialog, QInputDialog, QMessageBox

from napari_ihmrf import load_volume, segment_volume
from napari_ihmrf.cli import main
from napari_ihmrf.errors import collecting_warnings
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.progress import Reporter
from tests.dicom_files import write_series


@pytest.fixture
def paused(viewer, dock, opened, qtbot, monkeypatch):
    """Starts a run that waits, with a preview on screen, until the event is set."""
    resume, report = threading.Event(), Reporter.report
    held = {}

    def pausing(run, stage, *rest):
        report(run, stage, *rest)
        if stage == "Labelling" and run is held.setdefault("run", run):
            resume.wait(60)

    def start():
        held.clear()
        monkeypatch.setattr(Reporter, "report", pausing)
        monkeypatch.setattr("napari_ihmrf.plugin.jobs._SECONDS_BETWEEN_PREVIEWS", 0)
        with qtbot.waitSignal(dock.jobs.previewed, timeout=120_000):
            dock.run_button.click()
        return resume

    yield start
    resume.set()


def cell(dock, row, column):
    return dock.panel.table.item(row, column).text()


def click_row(qtbot, dock, row, modifier=Qt.KeyboardModifier.NoModifier):
    table = dock.panel.table
    place = table.visualItemRect(table.item(row, 2)).center()
    qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, modifier, place)


@pytest.mark.parametrize("kind", ["nifti", "dicom"])
def test_from_opening_a_scan_to_reloading_its_labels(
    viewer, dock, press, save, phantom, scan, tmp_path, monkeypatch, kind
):
    if kind == "nifti":
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(scan), ""))
        press("Open file…")
        expected = segment_volume(scan)
    else:
        write_series(tmp_path / "in", phantom.image[::2])
        write_series(tmp_path / "in", phantom.image, SeriesNumber=6)
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "in"))
        monkeypatch.setattr(QInputDialog, "getItem", lambda *arguments: (arguments[3][1], True))
        press("DICOM folder…")
        expected = segment_volume(tmp_path / "in", series=6)
    press("Segment")

    image, labels = viewer.layers
    assert labels.name.startswith(dock.panel.count.text()) and "3 segments" in labels.name  # noqa: PT018
    np.testing.assert_array_equal(labels.data > 0, image.data > 0)
    np.testing.assert_allclose(labels.extent.world, image.extent.world)
    for row in expected.table:
        np.testing.assert_allclose(
            labels.get_color(row.label), transform_color(row.colour)[0], atol=0.01
        )
    assert float(cell(dock, 1, 1)) == pytest.approx(expected.table[1].volume_ml, rel=1e-3)
    path = save()
    np.testing.assert_array_equal(nib.load(path).dataobj, expected.labels)
    np.testing.assert_allclose(nib.load(path).affine, expected.affine, atol=1e-5)

    (reloaded,) = viewer.open(path, plugin="napari-ihmrf")
    np.testing.assert_array_equal(reloaded.data, labels.data)
    np.testing.assert_allclose(reloaded.extent.world, labels.extent.world, atol=1e-4)
    assert reloaded.features.equals(labels.features)


def test_edits_are_measured_saved_and_never_discarded(
    viewer, dock, segmented, press, save, qtbot, monkeypatch
):
    before = cell(dock, 2, 1)
    segmented.brush_size = 9
    segmented.paint((18, 22, 20), 5)
    qtbot.waitUntil(lambda: dock.panel.table.rowCount() == 4)
    assert float(cell(dock, 2, 1)) + float(cell(dock, 3, 1)) == pytest.approx(
        float(before), abs=0.02
    )
    dock.panel.table.item(3, 0).setText("<b>lesion")
    click_row(qtbot, dock, 0)
    click_row(qtbot, dock, 1, Qt.KeyboardModifier.ControlModifier)
    press("Merge")
    edited = segmented.data.copy()
    assert set(np.unique(edited)) == {0, 1, 3, 5}

    path = save()
    np.testing.assert_array_equal(np.flip(nib.load(path).dataobj).T, edited)
    assert "5\t<b>lesion\t" in path.with_name("sub-01_dseg.tsv").read_text()
    segmented.paint((18, 22, 20), 1)
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.No)
    np.testing.assert_array_equal(np.flip(nib.load(save()).dataobj).T, edited)

    edited = segmented.data.copy()
    press("Segment")
    assert len(viewer.layers) == 3
    np.testing.assert_array_equal(segmented.data, edited)
    viewer.layers.selection.active = segmented
    qtbot.waitUntil(lambda: cell(dock, dock.panel.table.rowCount() - 1, 0) == "<b>lesion")


def test_undoing_a_stroke_restores_the_volumes(dock, segmented, qtbot):
    before = cell(dock, 2, 1)
    segmented.paint((18, 22, 20), 1)
    qtbot.waitUntil(lambda: cell(dock, 2, 1) != before)
    segmented.undo()
    qtbot.waitUntil(lambda: cell(dock, 2, 1) == before)


def test_undoing_a_new_label_removes_its_row(dock, segmented, qtbot):
    segmented.paint((18, 22, 20), 7)
    qtbot.waitUntil(lambda: dock.panel.table.rowCount() == 4)
    segmented.undo()
    qtbot.waitUntil(lambda: dock.panel.table.rowCount() == 3)
    assert not dock.results.current.result.is_edited


def test_painting_during_a_merge_is_kept_and_measured(dock, segmented, qtbot):
    expected = np.where(segmented.data == 2, 1, segmented.data)
    segmented.brush_size = 1
    dock.panel.merge_asked.emit([1, 2])
    assert dock.jobs.busy
    segmented.paint((18, 22, 20), 9)
    segmented.paint((18, 22, 21), 2)
    expected[18, 22, 20:22] = 9, 1
    qtbot.waitUntil(lambda: [row.label for row in dock.results.current.result.table] == [1, 3, 9])
    np.testing.assert_array_equal(segmented.data, expected)


def test_a_stroke_is_measured_even_if_another_job_interrupts_that(dock, segmented, scan, qtbot):
    segmented.paint((18, 22, 20), 7)
    dock.results._follow_paint()
    dock.open(scan)
    qtbot.waitUntil(lambda: dock.panel.table.rowCount() == 4)


def test_the_count_steps_and_rows_isolate_in_one_layer(viewer, dock, segmented, press, qtbot):
    for text, count in ("More", 4), ("Fewer", 3), ("Fewer", 2), ("Segment", 3):
        press(text)
        assert (len(viewer.layers), segmented.data.max(), segmented.name[0]) == (
            2,
            count,
            str(count),
        )
    click_row(qtbot, dock, 1)
    assert (segmented.show_selected_label, segmented.selected_label) == (True, 2)
    qtbot.wait(QApplication.doubleClickInterval())
    click_row(qtbot, dock, 1)
    assert not segmented.show_selected_label


def test_further_layers_lie_on_the_image(viewer, dock, segmented, wait):
    for attribute in "probabilities", "fractions", "uncertainty", "corrected", "bias_field":
        dock.panel.map_asked.emit(attribute)
        wait()
    assert len(viewer.layers) == 2 + 9
    assert all(np.allclose(each.extent.world, segmented.extent.world) for each in viewer.layers)
    np.testing.assert_array_equal(
        viewer.layers["segment 3 probabilities"].data > 0.5, segmented.data == 3
    )
    assert len(dock.form.image.choices) == 1


def test_a_painted_mask_and_the_slice_in_view_are_repeated_by_the_copies(
    viewer, dock, opened, press, tmp_path, monkeypatch
):
    viewer._new_labels()
    mask = viewer.layers[-1]
    mask.data[:, 5:30, 3:25] = 1
    viewer.dims.order = 1, 0, 2
    viewer.dims.set_current_step(1, 17)
    dock.form.mask_choice.value, dock.form.extent.value = mask, "slice in view"
    dock.form.settings.n_segments.value, dock.form.settings.connectivity.value = " 4", "4"
    press("Segment")
    expected = np.zeros(opened.data.shape, bool)
    expected[:, 17, 3:25] = True
    np.testing.assert_array_equal(viewer.layers[-1].data > 0, expected)
    labels = np.flip(viewer.layers[-1].data).T

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    press("Copy as Python")
    exec(QApplication.clipboard().text(), namespace := {})
    np.testing.assert_array_equal(namespace["result"].labels, labels)
    press("Copy as command")
    assert main(shlex.split(QApplication.clipboard().text())[1:]) == 0
    np.testing.assert_array_equal(load_volume("out/sub-01_dseg.nii.gz").data, labels)


def test_further_images_are_channels_in_any_axis_order(viewer, dock, press, wait, tmp_path):
    channels = make_phantom((30, 34, 26), layout="blobs", n_channels=2).channels
    paths = [tmp_path / "a.nii", tmp_path / "b.nii"]
    nib.save(nib.Nifti1Image(channels[0], np.diag([1, 2, 1.5, 1])), paths[0])
    nib.save(
        nib.Nifti1Image(channels[1], np.diag([1, 2, 1.5, 1])).as_reoriented(
            [[2, 1], [0, -1], [1, 1]]
        ),
        paths[1],
    )
    first, second = (viewer.open(path, plugin="napari-ihmrf")[0] for path in paths)
    dock.form.image.value = first
    dock.form.channels.value = [second]
    press("Segment")
    np.testing.assert_array_equal(
        dock.results.current.result.fractions, segment_volume(paths).fractions
    )


@pytest.mark.parametrize(
    ("shift", "setting", "outcome"),
    [(0, "on", "moved"), (0, "off", "not tried"), (2, "on", "not tried")],
)
def test_a_channel_is_registered_unless_placed_by_hand(
    viewer, dock, tmp_path, shift, setting, outcome
):
    image = make_phantom((40, 44, 36)).image
    for name, values in ("a.nii", image), ("b.nii", np.roll(image, 2, axis=0)):
        nib.save(nib.Nifti1Image(values, np.eye(4)), tmp_path / name)
    first, second = (
        viewer.open(tmp_path / name, plugin="napari-ihmrf")[0] for name in ("a.nii", "b.nii")
    )
    second.translate = second.translate + shift
    dock.form.image.value = first
    dock.form.channels.value = [second]
    dock.form.settings.coregister.value = setting
    with collecting_warnings([]):
        subject, _ = dock.form.request().read()
    assert subject.registrations[1].outcome == outcome


FLAT = make_phantom((50, 60), layout="cells", n_channels=3)
CELLS = make_phantom((50, 60))
SOLID = make_phantom((24, 28, 32))


@pytest.mark.parametrize(
    ("data", "keywords", "truth", "voxel_ml"),
    [
        (SOLID.image, {"scale": (3, 1, 1), "translate": (5, 6, 7)}, SOLID, 0.003),
        (SOLID.image, {"affine": np.diag([2, -1, -2, 1])}, SOLID, 0.004),
        (SOLID.image, {"scale": (500,) * 3, "units": "um"}, SOLID, 0.000125),
        (da.from_array(SOLID.image, 10), {}, SOLID, 0.001),
        (SOLID.image[None], {"scale": (9, 3, 1, 1), "translate": (4, 5, 6, 7)}, SOLID, 0.003),
        (SOLID.image[..., None], {"scale": (3, 1, 1, 9)}, SOLID, 0.003),
        (da.from_array(SOLID.image[None, :, None]), {"scale": (9, 2, 9, 1, 1)}, SOLID, 0.002),
        (CELLS.image[None, None], {"scale": (9, 5, 1, 1)}, CELLS, 0.005),
        ([SOLID.image, SOLID.image[::2, ::2, ::2]], {"multiscale": True}, SOLID, 0.001),
        (np.stack(FLAT.channels, -1).astype(np.uint8), {"rgb": True, "rotate": 30}, FLAT, 0.001),
    ],
)
def test_labels_lie_on_any_layer(viewer, dock, press, data, keywords, truth, voxel_ml):
    image = viewer.add_image(data, **keywords)
    press("Segment")
    labels = viewer.layers[-1]
    assert labels.data.shape == tuple(image.level_shapes[0][: image.ndim])
    assert np.mean(labels.data.squeeze() == truth.labels) > 0.99
    point = (3, 4, 5, 6, 7)[: image.ndim]
    np.testing.assert_allclose(labels.data_to_world(point), image.data_to_world(point), atol=1e-9)
    total = sum(row.volume_ml for row in dock.results.current.result.table)
    assert total == pytest.approx(np.count_nonzero(truth.labels) * voxel_ml, rel=1e-4)


def test_the_slice_in_view_is_found_past_a_singleton_axis(viewer, dock, press):
    viewer.add_image(SOLID.image[None])
    viewer.dims.set_current_step(1, 10)
    dock.form.extent.value = "slice in view"
    press("Segment")
    assert set(np.nonzero(viewer.layers[-1].data)[1]) == {10}


def test_a_time_series_is_refused_with_the_remedy(viewer, dock, press):
    viewer.add_image(np.stack([SOLID.image] * 2))
    press("Segment")
    assert "Split Stack" in dock.message.text()


def test_errors_appear_in_the_dock_in_words(viewer, dock, press, wait, tmp_path):
    press("Segment")
    assert "no image" in dock.message.text()
    dock.open(tmp_path / "<b>absent.nii")
    wait()
    assert "<b>absent.nii does not exist" in dock.message.text()
    viewer.add_image(np.zeros((9, 9)))
    press("Segment")
    assert "0 everywhere" in dock.message.text()
    dock.form.settings.beta.value = "strong"
    press("Segment")
    assert "beta must be" in dock.message.text()
    assert len(viewer.layers) == 1


def test_cancelling_leaves_no_layer_and_the_next_run_works(viewer, dock, paused, press):
    resume = paused()
    assert isinstance(viewer.layers[-1], Labels)
    assert "3 segments" in dock.message.text()
    press("Cancel")
    assert len(viewer.layers) == 1
    resume.set()
    press("Segment")
    assert viewer.layers[-1].data.max() == 3


def test_a_cancelled_run_that_cannot_stop_yet_holds_up_nothing(
    viewer, dock, paused, press, save, scan, wait
):
    paused()
    _, stuck = dock.jobs._current
    press("Cancel")
    dock.open(scan)
    wait()
    press("Segment")
    assert nib.load(save()).get_fdata().max() == 3
    assert stuck.running()


def test_cancelling_puts_the_earlier_result_back(viewer, dock, segmented, paused, press):
    before = segmented.data.copy()
    dock.form.settings.n_segments.value = "2"
    paused()
    assert segmented.data.max() == 2
    press("Cancel")
    np.testing.assert_array_equal(segmented.data, before)
    assert segmented.editable


@pytest.mark.parametrize("closing", ["dock", "viewer"])
def test_closing_ends_the_run(viewer, dock, paused, closing):
    resume, (job, future) = paused(), dock.jobs._current
    if closing == "dock":
        viewer.window.remove_dock_widget(dock)
        assert len(viewer.layers) == 1
    else:
        viewer.close()
    assert job.cancelled.is_set()
    resume.set()
    assert type(future.exception(30)).__name__ == "Cancelled"


def test_a_result_lands_on_its_own_image_or_on_none(viewer, dock, opened, paused, wait):
    resume = paused()
    opened.name = "renamed"
    other = viewer.add_image(np.ones((5, 6, 7)))
    dock.form.image.value = other
    resume.set()
    wait()
    assert viewer.layers["3 segments: renamed"].data.shape == opened.data.shape

    viewer.layers.remove("3 segments: renamed")
    resume.clear()
    dock.form.image.value = opened
    paused()
    viewer.layers.remove(opened)
    resume.set()
    wait()
    assert list(viewer.layers) == [other]


def test_the_dock_fits_a_small_screen(viewer, dock, segmented, qtbot):
    viewer.window.resize(1366, 768)
    qtbot.waitUntil(lambda: dock.verticalScrollBar().maximum() == 0)
    assert dock.widget().minimumSizeHint().width() <= dock.viewport().width()


def test_a_whole_head_gives_its_brain_unless_the_atlas_is_off(dock, head, press, wait, tmp_path):
    nib.save(head[0], tmp_path / "head.nii")
    dock.open(tmp_path / "head.nii")
    wait()
    press("Segment")
    assert [cell(dock, row, 0) for row in range(3)] == ["CSF", "GM", "WM"]
    assert dock.panel.totals.text().startswith("brain 1")
    assert not dock.panel.problems.isVisible()
    assert not dock.panel.plots.isTabVisible(dock.panel.plots.indexOf(dock.panel.lesions))
    dock.form.priors.value = "none"
    press("Segment")
    assert cell(dock, 0, 0) == "segment 1"


def test_a_problem_is_shown_with_its_result(dock, patient, press, wait):
    dock.open(patient.cut_off)
    wait()
    press("Segment")
    assert dock.panel.problems.isVisible()
    assert "field of view" in dock.panel.problems.text()


def test_the_list_of_lesions_jumps_to_each_and_follows_the_brush(
    viewer, dock, patient, press, wait, qtbot
):
    for path in patient.paths:
        dock.open(path)
        wait()
    dock.form.channels.value = [viewer.layers["flair"]]
    press("Segment")
    layer, lesions = viewer.layers[-1], dock.panel.lesions
    truth = dock.results.current.placement.show(patient.lesions)
    for row in 1, 0:
        lesions.setCurrentRow(row)
        voxel = tuple(np.round(layer.world_to_data(viewer.dims.point)).astype(int))
        assert (layer.data[voxel], truth[voxel]) == (4, row + 1)
    before = lesions.count()
    layer.n_edit_dimensions = 3
    layer.fill(voxel, 3)
    qtbot.waitUntil(lambda: lesions.count() < before, timeout=30_000)


def test_a_segment_that_is_given_a_tissues_name_takes_its_colour(dock, segmented):
    before = segmented.get_color(3)
    dock.panel.table.item(0, 0).setText("WM")
    np.testing.assert_array_equal(segmented.get_color(1), before)
    assert not np.array_equal(segmented.get_color(3), before)


@pytest.mark.filterwarnings("always::napari_ihmrf.errors.ResampledWarning")
def test_a_mask_layer_counts_where_it_is_seen(viewer, dock, press):
    viewer.add_image(FLAT.image, scale=(2, 1))
    dock.form.mask_choice.value = viewer.add_labels(
        np.ones((20, 30), int), scale=(2, 1), translate=(20, 5)
    )
    press("Segment")
    np.testing.assert_array_equal(
        viewer.layers[-1].data > 0, np.pad(np.ones((20, 30)), ((10, 20), (5, 25)))
    )
    assert "resampled" in dock.message.text()


def test_a_photograph_is_segmented_by_texture_on_superpixels(viewer, dock, press):
    rgb = skimage.data.immunohistochemistry()[:200, :240]
    viewer.add_image(rgb, rgb=True)
    dock.form.settings.features.value = "color-texture"
    dock.form.settings.superpixels.value = "200"
    press("Segment")
    expected = segment_volume(rgb, channel_axis=-1, features="color-texture", superpixels=200)
    np.testing.assert_array_equal(viewer.layers[-1].data, expected.labels)
