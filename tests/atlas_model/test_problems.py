import nibabel as nib
import numpy as np
from scipy import ndimage

from benchmarks.datasets import dice
from napari_ihmrf import segment_volume


def says(result, words):
    return any(words in problem for problem in result.problems)


def test_a_brain_that_is_cut_off_says_so(anatomy):
    result = segment_volume(anatomy.scan().slicer[:, :, :68])
    assert says(result, "outside the field of view")
    assert dice(result.labels == 3, anatomy.truth[:, :, :68] == 3) > 0.88


def test_weak_contrast_says_that_the_volumes_are_the_atlass(anatomy):
    assert says(segment_volume(anatomy.scan(values=(25, 99, 100, 0))), "mostly from the atlas")


def test_a_wrong_voxel_size_gives_an_implausible_volume(anatomy):
    affine = anatomy.affine @ np.diag([0.65, 0.65, 0.65, 1])
    result = segment_volume(nib.Nifti1Image(anatomy.scan().get_fdata(), affine))
    assert result.names == ["CSF", "GM", "WM"]
    assert says(result, "implausible for an adult")


def test_a_missing_hemisphere_is_fluid_and_a_poor_fit(anatomy):
    gone = anatomy.ball((-75, -15, 35), 72) & anatomy.inside
    result = segment_volume(anatomy.scan(truth=np.where(gone, 1, anatomy.truth)))
    assert np.mean(result.labels[gone] <= 1) > 0.9
    assert says(result, "fits this brain poorly")


def test_ventricles_that_fill_much_of_the_brain_are_fluid_and_a_poor_fit(anatomy):
    ventricles = (anatomy.truth == 1) & anatomy.ball((0, -15, 18), 35)
    is_deep = 2 * ndimage.distance_transform_edt(anatomy.inside) > 16
    ventricles = ndimage.binary_opening(ventricles)
    fluid = is_deep & (2 * ndimage.distance_transform_edt(~ventricles) < 26)
    assert 8 * fluid.sum() > 400_000
    result = segment_volume(anatomy.scan(truth=np.where(fluid, 1, anatomy.truth)))
    assert result.names == ["CSF", "GM", "WM"]
    assert np.mean(result.labels[fluid] == 1) > 0.95
    assert "fits this brain poorly" in result.problems[0]
