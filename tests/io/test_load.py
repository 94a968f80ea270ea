import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
from PIL import Image

from napari_ihmrf import InputError, load_volume, segment_volume
from napari_ihmrf.phantoms import make_phantom


def test_every_kind_of_source_gives_the_same_labels_in_the_same_place(scan, tmp_path):
    expected, image = segment_volume(scan), sitk.ReadImage(scan)
    for name in "a.nrrd", "a.mha", "a.mhd":
        sitk.WriteImage(image, tmp_path / name)
    for source in str(scan), nib.load(scan), image, load_volume(scan), *tmp_path.glob("a.[nm]*"):
        result = segment_volume(source)
        np.testing.assert_array_equal(result.labels, expected.labels)
        np.testing.assert_allclose(result.affine, expected.affine, atol=1e-5)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".JPG"])
def test_a_colour_picture_has_three_channels(tmp_path, suffix):
    phantom = make_phantom((60, 80), layout="cells", n_channels=3)
    Image.fromarray(np.stack(phantom.channels, -1).astype(np.uint8)).save(tmp_path / f"a{suffix}")
    result = segment_volume(tmp_path / f"a{suffix}", n_segments=3)
    assert result.parameters.channels == [0, 1, 2]
    assert np.mean(result.labels == phantom.labels) > 0.9


def test_pictures_keep_their_depth_their_pages_and_their_transparency(tmp_path):
    deep = np.arange(24, dtype=np.uint16).reshape(2, 3, 4) * 2000
    Image.fromarray(deep[0]).save(
        tmp_path / "stack.tif", save_all=True, append_images=[Image.fromarray(deep[1])]
    )
    np.testing.assert_array_equal(load_volume(tmp_path / "stack.tif").data, deep)
    Image.fromarray(np.array([[[9, 8, 7, 255], [9, 8, 7, 0]]], np.uint8)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(load_volume(tmp_path / "a.png").data, [[[9, 8, 7], [np.nan] * 3]])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.nii", "does not exist"),
        (".", "no DICOM images"),
        ("text.txt", "not a DICOM"),
        ("text.img", "no .hdr file"),
        ("text.nii", "cannot be read"),
    ],
)
def test_paths_that_hold_no_image_are_named(tmp_path, name, message):
    for text in "text.txt", "text.img", "text.nii":
        (tmp_path / text).write_text("hello " * 99)
    with pytest.raises(InputError, match=message):
        load_volume(tmp_path / name)


@pytest.mark.parametrize("keywords", [{"channel_axis": 1.0}, {"mask": "~nobody-here/mask.nii"}])
def test_odd_arguments_are_input_errors(phantom, keywords):
    with pytest.raises(InputError, match=r"whole number|does not exist"):
        segment_volume(phantom.image, **keywords)
