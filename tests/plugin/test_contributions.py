import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from nibabel.orientations import axcodes2ornt, ornt_transform

from napari_ihmrf.cli import main
from napari_ihmrf.plugin.reader import get_reader
from tests.dicom_files import write_series


def test_the_manifest_is_valid():
    code = "from npe2.cli import main; main()"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, "validate", "--imports", "napari-ihmrf"], text=True
    )
    assert "valid!" in printed


def test_every_sample_opens(viewer):
    for key in "brain", "phantom-3d", "phantom-2d":
        viewer.open_sample("napari-ihmrf", key)
    assert [layer.ndim for layer in viewer.layers] == [3, 3, 2]


def test_the_left_side_is_on_the_right_of_the_screen_however_it_is_stored(viewer, tmp_path):
    ras = np.zeros((20, 24, 16), np.uint8)
    ras[:4, -4:] = 200
    for codes in "RAS", "LAS", "PIR":
        change = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(codes))
        nib.save(
            nib.Nifti1Image(ras, np.diag([1, 1, 3, 1])).as_reoriented(change),
            tmp_path / f"{codes}.nii",
        )
        (layer,) = viewer.open(tmp_path / f"{codes}.nii", plugin="napari-ihmrf")
        assert tuple(layer.scale) == (3, 1, 1)
        screen = viewer.screenshot(flash=False)[..., :3].min(axis=-1) > 200
        row, column = np.argwhere(screen).mean(axis=0) / screen.shape
        assert row < 0.4 < 0.6 < column
        viewer.layers.clear()


def test_a_folder_is_claimed_only_if_it_holds_dicom(viewer, phantom, tmp_path):
    (tmp_path / "notes.txt").write_text("nothing")
    assert get_reader(str(tmp_path)) is None
    for number in 1, 2:
        write_series(tmp_path, phantom.image[..., 15:20], SeriesNumber=number)
    assert len(viewer.open(tmp_path, plugin="napari-ihmrf")) == 2


def test_new_labels_are_written_on_the_scans_grid(viewer, scan, tmp_path):
    viewer.open(scan, plugin="napari-ihmrf")
    viewer._new_labels()
    viewer.layers[-1].data[1, 2, 3] = 7
    viewer.layers.save(str(tmp_path / "mask.nii.gz"), selected=True)
    saved = nib.load(tmp_path / "mask.nii.gz")
    assert saved.dataobj[-4, -3, -2] == saved.get_fdata().sum() == 7
    np.testing.assert_array_equal(saved.affine, nib.load(scan).affine)

    image, labels = viewer.layers.save(str(tmp_path / "all.nii"))
    np.testing.assert_array_equal(nib.load(image).dataobj, nib.load(scan).dataobj)
    np.testing.assert_array_equal(nib.load(labels).dataobj, saved.dataobj)
    with pytest.raises(OSError, match="is an input"):
        viewer.layers.save(str(scan), selected=True)


def test_a_scan_from_another_reader_keeps_its_geometry(viewer, dock, press, scan):
    nib.save(nib.load(scan), scan.with_suffix(""))
    (layer,) = viewer.open(scan.with_suffix(""), plugin="napari")
    press("Segment")
    np.testing.assert_array_equal(viewer.layers[-1].data > 0, layer.data > 0)
    np.testing.assert_array_equal(dock.results.current.result.affine, nib.load(scan).affine)


def test_view_opens_the_scan_with_the_dock(viewer, scan, qtbot, monkeypatch):
    monkeypatch.setattr("napari.Viewer", lambda **_: viewer)
    monkeypatch.setattr("napari.run", lambda: qtbot.waitUntil(lambda: len(viewer.layers) == 1))
    assert main(["view", str(scan)]) == 0
    assert any("napari-ihmrf" in name for name in viewer.window.dock_widgets)


def test_names_are_read_from_a_table_as_a_spreadsheet_saves_it(viewer, phantom, tmp_path):
    nib.save(nib.Nifti1Image(phantom.labels, np.eye(4)), tmp_path / "a_dseg.nii")
    (tmp_path / "a_dseg.tsv").write_bytes("Index\t Name\r\n1\tGré \r\n\t\r\n".encode("utf-8-sig"))
    (layer,) = viewer.open(tmp_path / "a_dseg.nii", plugin="napari-ihmrf")
    assert list(layer.features["name"]) == ["outside", "Gré"]
    (tmp_path / "a_dseg.tsv").write_text("index;name\n1;CSF\n")
    with pytest.warns(UserWarning, match="tab-separated"):
        viewer.open(tmp_path / "a_dseg.nii", plugin="napari-ihmrf")
