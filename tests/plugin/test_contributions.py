import subprocess
import sys

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk  # noqa: N813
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


def test_labels_open_without_names_if_their_table_cannot_be_parsed(viewer, phantom, tmp_path):
    nib.save(nib.Nifti1Image(phantom.labels, np.eye(4)), tmp_path / "a_dseg.nii")
    (tmp_path / "a_dseg.tsv").write_text("index\tname\n1\t" + "x" * 200_000)
    with pytest.warns(UserWarning, match="gives no names"):
        (layer,) = viewer.open(tmp_path / "a_dseg.nii", plugin="napari-ihmrf")
    assert list(layer.features["name"]) == ["outside"]


def test_dicom_files_opened_as_a_stack_are_one_volume(viewer, phantom, tmp_path):
    write_series(tmp_path / "head", phantom.image)
    files = [path.rename(path.with_suffix(".dcm")) for path in (tmp_path / "head").iterdir()]
    (whole,) = viewer.open(tmp_path / "head", plugin="napari-ihmrf")
    (stack,) = viewer.open(files, stack=True, plugin="napari-ihmrf")
    np.testing.assert_array_equal(stack.data, whole.data)
    np.testing.assert_allclose(stack.extent.world, whole.extent.world)
    assert stack.name.startswith("head")

    files.sort(key=lambda file: pydicom.dcmread(file).ImagePositionPatient[2])
    (part,) = viewer.open(files[10:20], stack=True, plugin="napari-ihmrf")
    assert sorted(part.data.shape) == [10, 40, 44]


@pytest.mark.parametrize("n_channels", [2, 4])
def test_channels_that_are_no_colours_open_as_a_layer_each(viewer, tmp_path, n_channels):
    values = np.ones((8, 9, 1), np.int16) * np.arange(n_channels, dtype=np.int16)
    sitk.WriteImage(sitk.GetImageFromArray(values, isVector=True), tmp_path / "vector.nrrd")
    layers = viewer.open(tmp_path / "vector.nrrd", plugin="napari-ihmrf")
    assert [layer.data.mean() for layer in layers] == list(range(n_channels))
