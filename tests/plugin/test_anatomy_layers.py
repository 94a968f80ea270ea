import nibabel as nib
import numpy as np
from qtpy.QtGui import QAction
from qtpy.QtWidgets import QFileDialog


def choose(dock, wait, title):
    (action,) = (each for each in dock.findChildren(QAction) if each.text() == title)
    action.trigger()
    wait()


def test_a_heads_measures_are_shown_and_saved(
    viewer, dock, wait, press, save, head, hemispheres, tmp_path, monkeypatch
):
    nib.save(head[0], tmp_path / "head.nii")
    dock.open(tmp_path / "head.nii")
    wait()
    press("Segment")
    tissues = viewer.layers[-1]
    assert "Of the intracranial volume: CSF" in dock.panel.totals.text()

    tissues.data[:30] = 0
    choose(dock, wait, "Structures")
    structures = viewer.layers["structures"]
    np.testing.assert_array_equal(structures.data > 0, tissues.data > 0)
    assert structures.features.set_index("index")["name"][17].startswith("Left-Hippocampus: ")
    choose(dock, wait, "Brain mask")
    assert viewer.layers["brain mask"].data[tissues.data == 3].all()
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(hemispheres), ""))
    choose(dock, wait, "Regions of an atlas…")
    assert set(viewer.layers["regions of sides"].data[structures.data == 17]) == {1}

    dock.panel.extras.ticks["structures"].trigger()
    choose(dock, wait, "regions: those of sides.nii.gz")
    written = {path.name for path in save().parent.iterdir()}
    assert {"head_desc-aseg_dseg.tsv", "head_seg-sides_dseg.tsv"} < written


def test_structures_of_what_is_no_brain_are_refused_in_words(viewer, dock, wait, segmented):
    choose(dock, wait, "Structures")
    assert "3D scan of a human brain" in dock.message.text()
    assert viewer.layers[-1] is segmented
