import shlex

import nibabel as nib
import numpy as np
import pytest
from qtpy.QtWidgets import QApplication

from napari_ihmrf.cli import main
from napari_ihmrf.results.change import percent_change


@pytest.fixture
def images(viewer, dock, patient, tmp_path):
    """Two visits, of which the second lay 40 mm further along and is stored in another order."""
    first = nib.load(patient.healthy)
    shifted = nib.affines.from_matvec(np.eye(3), [0, 0, 40]) @ first.affine
    second = nib.Nifti1Image(1.5 * first.get_fdata(), shifted)
    nib.save(second.as_reoriented([[1, -1], [0, 1], [2, 1]]), tmp_path / "later.nii")
    paths = patient.healthy, tmp_path / "later.nii"
    layers = [viewer.open(path, plugin="napari-ihmrf")[0] for path in paths]
    assert not dock.form.role.visible
    dock.form.image.value, dock.form.channels.value = layers[0], layers[1:]
    assert dock.form.role.visible
    dock.form.role.value = "later visits of this person"
    return layers


def test_visits_get_labels_and_a_change_that_follows_edits(
    viewer, dock, images, press, qtbot, tmp_path, monkeypatch
):
    press("Segment")
    first, second = dock.results.current.visits
    table = dock.panel.visits
    assert [each.result.method.n_visits for each in (first, second)] == [2, 2]
    assert table.isVisible()
    assert [each.visible for each in viewer.layers] == [True, False, True, False]
    assert abs(float(table.item(1, 1).text().rstrip("%"))) < 0.2

    viewer.window.resize(1366, 768)
    qtbot.waitUntil(lambda: dock.verticalScrollBar().maximum() == 0)

    press("Copy as Python")
    exec(QApplication.clipboard().text(), names := {})
    assert [each.table for each in names["results"]] == [first.result.table, second.result.table]
    press("Copy as command")
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(QApplication.clipboard().text())[1:]) == 0
    saved = nib.load("out/visit-2/later_dseg.nii.gz").dataobj
    np.testing.assert_array_equal(saved, second.result.labels)

    before = viewer.dims.point[0]
    table.selectRow(1)
    assert dock.results.current is second
    assert [each.visible for each in viewer.layers] == [False, True, False, True]
    assert abs(viewer.dims.point[0] - before) == pytest.approx(40, abs=2)

    second.layer.data_setitem(np.nonzero(second.layer.data[:30]), 0)
    qtbot.waitUntil(lambda: float(table.item(1, 1).text().rstrip("%")) < -1)
    change = percent_change(*(each.result.totals_ml["brain"] for each in (first, second)))
    assert table.item(1, 1).text() == f"{change:+.2f}%"

    viewer.layers.remove(first.layer)
    table.selectRow(0)
    assert dock.results.current is second
    assert "removed" in dock.message.text()


def test_removing_a_visit_cancels_the_run(viewer, dock, images, wait):
    dock.segment()
    viewer.layers.remove(images[1])
    wait()
    assert list(viewer.layers) == images[:1]
    assert "cancelled" in dock.message.text()


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("priors", "none", "through the atlas"), ("extent", "slice in view", "whole volumes")],
)
def test_what_cannot_be_fitted_together_is_refused(dock, images, press, field, value, cause):
    getattr(dock.form, field).value = value
    press("Segment")
    assert cause in dock.message.text()
    assert dock.results.current is None
