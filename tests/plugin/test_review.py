import csv
import json
import re
import shutil
from pathlib import Path

import napari
import nibabel as nib
import numpy as np
import pytest
from distributed import Client
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

from napari_ihmrf import load_segmentation, segment_study
from napari_ihmrf.phantoms import make_phantom


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, set_as_default=False, **options) as client:
        yield client


@pytest.fixture
def run(client, tmp_path):
    return lambda: segment_study(tmp_path / "scans", tmp_path / "derivative", scheduler=client)


@pytest.fixture
def new_study(run, tmp_path):
    (tmp_path / "scans").mkdir()
    for seed, name in enumerate("abc"):
        image = nib.Nifti1Image(make_phantom((28, 30, 26), seed=seed).image, np.eye(4))
        nib.save(image, tmp_path / f"scans/{name}.nii.gz")
    return run().table.parent


@pytest.fixture
def old_study(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "study/data/study-0.2.0.zip", tmp_path)
    return tmp_path / "derivative"


def settle(qtbot, dock):
    qtbot.wait(1)
    qtbot.waitUntil(lambda: not (dock.jobs.busy or dock.reviewing.busy), timeout=60_000)


def table(folder):
    with (folder / "volumes.tsv").open(encoding="utf-8") as file:
        return {row["participant_id"]: row for row in csv.DictReader(file, delimiter="\t")}


def report(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    scans = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["scans"]
    return {scan["id"]: scan for scan in scans}


def erase(layer):
    layer.data_setitem(tuple(np.argwhere(layer.data == 1)[:200].T), 0)
    return layer.data.copy()


@pytest.mark.parametrize("made", ["new_study", "old_study"])
def test_a_correction_and_a_rejection_outlive_the_window_and_a_rerun(
    made, request, viewer, dock, qtbot, run, keys
):
    folder = request.getfixturevalue(made)
    total = float(table(folder)["sub-a"]["total_ml"])
    dock.review(folder)
    settle(qtbot, dock)
    assert [layer.name for layer in viewer.layers] == ["a", "sub-a_dseg"]
    corrected = erase(viewer.layers[-1])
    keys(Qt.Key.Key_Y)
    settle(qtbot, dock)
    assert [layer.name for layer in viewer.layers] == ["b", "sub-b_dseg"]
    keys(Qt.Key.Key_R)
    assert dock.reviewing.panel.note.hasFocus()
    qtbot.keyClicks(dock.reviewing.panel.note, "=very <b>blurry\r")
    settle(qtbot, dock)

    def check():
        rows, scans = table(folder), report(folder)
        assert [(r["status"], r["review"], r["edited"]) for r in rows.values()] == [
            ("ok", "corrected", "yes"), ("rejected", "rejected", "no"), ("ok", "n/a", "no"),
        ]  # fmt: skip
        assert float(rows["sub-a"]["total_ml"]) == pytest.approx(total - 0.2)
        assert rows["sub-b"]["review_note"] == "'=very <b>blurry"
        assert scans["sub-a"]["notes"][0] == "Corrected in review."
        assert (folder / scans["sub-a"]["picture"]).exists()
        assert scans["sub-b"]["notes"][0] == "Rejected in review: =very <b>blurry"
        assert not any(scans["sub-b"]["values"])
        assert scans["sub-c"]["command"] == "ihmrf review . --scan sub-c"
        assert (folder / "methods.txt").read_text().count("1 corrected, 1 rejected") == 1

    check()
    viewer.close()
    run()
    check()
    again = napari.Viewer()
    try:
        dock = again.window.add_plugin_dock_widget("napari-ihmrf", "Segment")[1]
        dock.review(folder, "sub-a")
        settle(qtbot, dock)
        np.testing.assert_array_equal(again.layers[-1].data, corrected)
        assert dock.panel.totals.text() == f"total {total - 0.2:.1f} mL"
        listed = dock.reviewing.panel.list
        states = dict(listed.item(row).text().split()[:2] for row in range(3))
        assert states == {"sub-a": "corrected", "sub-b": "rejected", "sub-c": "ok"}
    finally:
        again.close()


def test_strokes_are_saved_on_leaving_a_scan_and_on_closing(old_study, viewer, dock, qtbot, keys):
    dock.review(old_study)
    settle(qtbot, dock)
    corrected = erase(viewer.layers[-1])
    for modifier in Qt.KeyboardModifier.NoModifier, Qt.KeyboardModifier.ShiftModifier:
        keys(Qt.Key.Key_N, modifier)
        settle(qtbot, dock)
    np.testing.assert_array_equal(viewer.layers[-1].data, corrected)
    assert table(old_study)["sub-a"]["review"] == "n/a"
    corrected = erase(viewer.layers[-1])
    viewer.close()
    saved = load_segmentation(old_study / "sub-a/anat/sub-a_dseg.nii.gz")
    assert np.count_nonzero(saved.labels) == np.count_nonzero(corrected)


def test_another_persons_edit_is_not_replaced(old_study, viewer, dock, qtbot):
    dock.review(old_study)
    settle(qtbot, dock)
    path = old_study / "sub-a/anat/sub-a_dseg.nii.gz"
    load_segmentation(path).merged([1, 2]).save(path.parent, overwrite=True)
    theirs, mine = path.read_bytes(), erase(viewer.layers[-1])
    dock.reviewing.panel.next.click()
    assert "has changed since it was opened" in dock.message.text()
    assert path.read_bytes() == theirs
    np.testing.assert_array_equal(viewer.layers[-1].data, mine)


def test_moved_scans_are_asked_for_once(old_study, viewer, dock, qtbot, tmp_path, monkeypatch):
    moved, questions = (tmp_path / "scans").rename(tmp_path / "archive"), []
    for sidecar in old_study.glob("sub-*/anat/*_dseg.json"):
        sidecar.write_text(sidecar.read_text().replace("/tmp/scans", "/gone/scans"))

    def answer(_, title, *__):
        questions.append(title)
        return str(moved / "a.nii.gz"), ""

    monkeypatch.setattr(QFileDialog, "getOpenFileName", answer)
    dock.review(old_study)
    settle(qtbot, dock)
    dock.reviewing.panel.next.click()
    settle(qtbot, dock)
    assert [layer.name for layer in viewer.layers] == ["b", "sub-b_dseg"]
    assert questions == ["Where is the scan that was at /gone/scans/a.nii.gz?"]


def test_problems_come_first_with_their_reasons(new_study, run, viewer, dock, qtbot, press):
    scans = new_study.parent / "scans"
    (scans / "d.nii.gz").write_bytes(b"broken")
    image = make_phantom((28, 30, 26), n_classes=2).image
    nib.save(nib.Nifti1Image(image, np.eye(4)), scans / "e.nii.gz")
    run()
    dock.review(new_study)
    settle(qtbot, dock)
    panel = dock.reviewing.panel
    assert [scan.stem for scan in dock.reviewing.scans[:2]] == ["sub-d", "sub-e"]
    assert "most scans have 3" in panel.reasons.text()
    press("Previous")
    settle(qtbot, dock)
    assert "d.nii.gz" in panel.reasons.text()
    assert not viewer.layers
    assert not panel.accept.isEnabled()
    press("End review")
    assert dock.run_button.isVisible()
