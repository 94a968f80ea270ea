import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.processing import resample_to_output

from napari_ihmrf import InputError, ResampledWarning, Volume, load_volume, segment_volume
from napari_ihmrf.io.grids import channels_on_grid
from napari_ihmrf.io.orientation import Orientation

orientations = st.tuples(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3)).map(
    np.transpose
)
SOURCE = nib.Nifti1Image(
    np.random.default_rng(0).random((3, 4, 5)),
    nib.affines.from_matvec(np.diag([1, 2, 3]), [4, 5, 6]),
)


def reoriented(orientation, shift=0):
    image = SOURCE.as_reoriented(orientation)
    return Volume(image.get_fdata(), image.affine + shift * np.eye(4, k=3))


@pytest.mark.filterwarnings("error::napari_ihmrf.errors.ResampledWarning")
@given(orientations)
def test_another_axis_order_and_a_tiny_offset_are_no_resampling(orientation):
    (channel,) = channels_on_grid(
        reoriented(orientation, 1e-5), Volume(SOURCE.get_fdata(), SOURCE.affine), ""
    )
    np.testing.assert_array_equal(channel, SOURCE.get_fdata())


@given(orientations)
def test_any_axis_order_is_shown_alike_and_restored(orientation):
    volume = reoriented(orientation)
    upright = Orientation.upright(volume)
    np.testing.assert_array_equal(upright.show(volume.data), np.flip(SOURCE.get_fdata()).T)
    np.testing.assert_array_equal(upright.restore(upright.show(volume.data)), volume.data)
    assert nib.aff2axcodes(upright.affine(volume)) == ("I", "P", "L")


def test_a_mask_on_another_grid_is_resampled_and_said_to_be(phantom, scan):
    mask = nib.Nifti1Image((phantom.labels > 1).astype(np.uint8), nib.load(scan).affine)
    with pytest.warns(ResampledWarning, match="The mask"):
        result = segment_volume(scan, mask=resample_to_output(mask, 0.7, order=0))
    assert np.mean((result.labels > 0) == (phantom.labels > 1)) > 0.995


def test_voxels_that_a_channel_does_not_reach_get_no_label(phantom, scan):
    with pytest.warns(ResampledWarning, match="Image 2"):
        labels = segment_volume([scan, nib.load(scan).slicer[:25]], coregister=False).labels
    assert np.mean(labels[:25] == phantom.labels[:25]) > 0.999
    assert not labels[25:].any()


def test_images_that_do_not_overlap_are_refused(scan):
    volume = load_volume(scan)
    with pytest.raises(InputError, match="do not overlap"):
        segment_volume(scan, mask=Volume(volume.data, volume.affine + 500 * np.eye(4, k=3)))


def test_an_array_and_an_image_are_matched_by_shape(phantom, scan):
    mask = nib.Nifti1Image((phantom.labels > 1).astype(np.uint8), nib.load(scan).affine)
    np.testing.assert_array_equal(
        segment_volume(phantom.image, mask=mask).labels > 0, phantom.labels > 1
    )
