import pickle

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from benchmarks import brains
from benchmarks.brains import tissue_dice, volumes
from benchmarks.datasets import dice
from napari_ihmrf import ConvergenceWarning, segment_volume

TISSUES = ["CSF", "GM", "WM"]


def assert_same_volumes(result, other, share):
    np.testing.assert_allclose(volumes(result)[1:], volumes(other)[1:], rtol=share)


@pytest.mark.parametrize("contrast", ["T1", "T2", "FLAIR"])
def test_a_whole_head_gets_the_same_named_tissues_in_any_contrast(anatomy, contrast):
    result = segment_volume(anatomy.scan(contrast))
    assert (result.names, result.problems) == (TISSUES, [])
    assert min(tissue_dice(result, anatomy.truth)[1:]) > 0.88
    assert dice(result.brain_mask, anatomy.inside) > 0.95


def test_the_atlas_labels_what_intensity_cannot(anatomy, healthy):
    pallidum = anatomy.ball((-19, -4, -1), 3) | anatomy.ball((19, -4, -1), 3)
    assert np.mean(anatomy.truth[pallidum] == 3) > 0.8
    assert np.mean(healthy.labels[pallidum] == 2) > 0.8


def test_volumes_are_sums_of_fractions_that_sum_to_one(healthy):
    np.testing.assert_allclose(healthy.fractions.sum(axis=0), healthy.labels > 0, atol=1e-4)
    np.testing.assert_allclose(volumes(healthy), healthy.fractions.sum((1, 2, 3)) * 0.008, 1e-3)
    assert healthy.trace[-1] > healthy.trace[0]


def test_threads_and_pickling_change_nothing(anatomy, healthy):
    again = pickle.loads(pickle.dumps(segment_volume(anatomy.scan(), threads=1)))
    np.testing.assert_array_equal(again.labels, healthy.labels)
    np.testing.assert_array_equal(again.probabilities, healthy.probabilities)


def test_the_seed_the_axes_and_the_units_hardly_matter(anatomy, healthy):
    scan = anatomy.scan()
    assert_same_volumes(segment_volume(scan, seed=1), healthy, 0.007)
    assert_same_volumes(
        segment_volume(scan.as_reoriented([[2, -1], [0, 1], [1, 1]])), healthy, 0.007
    )
    assert_same_volumes(segment_volume(anatomy.image(scan.get_fdata() * 1e-6)), healthy, 0.007)


def test_a_strong_bias_field_is_found(anatomy, healthy):
    data = anatomy.scan().get_fdata()
    field = np.broadcast_to(np.geomspace(0.4, 2.5, data.shape[1])[:, None], data.shape)
    result = segment_volume(anatomy.image(data * field))
    assert_same_volumes(result, healthy, 0.02)
    assert np.std(np.log(result.bias_field / field)[result.labels > 1]) < 0.02
    assert np.all(segment_volume(anatomy.image(data), bias_field=False).bias_field == 1)


@pytest.mark.parametrize("margin_mm", [6, 8])
def test_what_loose_stripping_has_left_is_no_tissue(anatomy, healthy, margin_mm):
    beyond_mm = 2 * ndimage.distance_transform_edt(~anatomy.inside)
    result = segment_volume(anatomy.image(anatomy.scan().get_fdata() * (beyond_mm <= margin_mm)))
    both = ("GM", "WM")
    np.testing.assert_allclose(volumes(result, both), volumes(healthy, both), rtol=0.02)
    assert np.mean(result.labels[(beyond_mm > 4) & (beyond_mm <= margin_mm)] == 0) > 0.8
    assert result.method.brain_extracted


def test_a_stripped_brain_keeps_its_mask_however_it_was_stored(anatomy):
    brain = anatomy.scan().get_fdata().clip(1) * anatomy.inside
    clean = segment_volume(anatomy.image(brain))
    np.testing.assert_array_equal(clean.labels > 0, anatomy.inside)
    ringing = np.random.default_rng(0).normal(0, 0.3, brain.shape) * ~anatomy.inside
    for data, share in (
        (brain + 30_000 * anatomy.inside, 0.01),
        ((brain - 70) / 25, 0.01),
        (brain + ringing, 0.02),
        (np.round(brain / 5), 0.02),
        (brain.clip(max=np.quantile(brain[anatomy.inside], 0.9)), 0.04),
    ):
        assert_same_volumes(segment_volume(anatomy.image(data)), clean, share)


def test_thick_slices_keep_their_tissues(anatomy, healthy):
    data = anatomy.scan().get_fdata()[..., : anatomy.truth.shape[2] // 3 * 3]
    thick = data.reshape(*data.shape[:2], -1, 3).mean(axis=-1)
    result = segment_volume(nib.Nifti1Image(thick, anatomy.affine @ np.diag([1, 1, 3, 1])))
    assert result.names == TISSUES
    assert_same_volumes(result, healthy, 0.1)


def test_voxels_that_a_channel_misses_are_labelled_from_the_others(anatomy, healthy):
    slab = anatomy.scan("FLAIR").slicer[:, :, 40:65]
    result = segment_volume([anatomy.scan(), slab])
    assert result.names == TISSUES
    assert (
        np.mean((result.labels == healthy.labels)[:, :, 65:][healthy.labels[:, :, 65:] > 0]) > 0.96
    )


def test_redundant_channels_and_a_few_nans_are_left_out(anatomy, healthy):
    data = anatomy.scan().get_fdata()
    same = segment_volume(
        [anatomy.image(each) for each in (data, 2 * data, 0 * data + 1)], coregister=False
    )
    np.testing.assert_array_equal(same.labels, healthy.labels)
    data[anatomy.ball((-26, -12, 34), 3)] = np.nan
    result = segment_volume(anatomy.image(data))
    assert not result.labels[np.isnan(data)].any()
    assert_same_volumes(result, healthy, 0.01)


@pytest.mark.parametrize("count", [1, 2, 4, 6, 7])
def test_any_number_of_segments_can_be_had(anatomy, healthy, count):
    result = healthy.with_n_segments(count)
    assert result.n_segments == count
    assert all(row.voxels for row in result.table)
    np.testing.assert_array_equal(result.labels > 0, healthy.labels > 0)
    if count == 4:
        assert result.names == [*TISSUES, "segment 4"]
        np.testing.assert_array_equal(
            segment_volume(anatomy.scan(), n_segments=4).labels, result.labels
        )


@pytest.mark.parametrize("mask", ["head", None])
def test_what_lies_outside_the_skull_is_never_a_tissue(anatomy, healthy, mask):
    result = segment_volume(anatomy.scan(), mask=mask)
    assert result.names[:3] == TISSUES
    scalp = (ndimage.distance_transform_edt(~anatomy.inside) > 5) & (result.labels > 0)
    assert np.mean(result.labels[scalp] > 3) > 0.99
    assert_same_volumes(result, healthy, 0.02)


def test_a_small_mask_is_labelled_as_the_whole_brain_was(anatomy, healthy):
    mask = anatomy.ball((30, -20, 20), 15)
    result = segment_volume(anatomy.scan(), mask=mask)
    np.testing.assert_array_equal(result.labels > 0, mask)
    assert np.mean((result.labels == healthy.labels)[mask]) > 0.97


def test_the_mrf_removes_noise(anatomy):
    noisy = anatomy.scan().get_fdata() + np.random.default_rng(1).normal(0, 12, anatomy.truth.shape)
    with_mrf, without = (segment_volume(anatomy.image(noisy), beta=beta) for beta in ("auto", 0))
    assert tissue_dice(with_mrf, anatomy.truth)[2] > tissue_dice(without, anatomy.truth)[2] + 0.005
    with pytest.warns(ConvergenceWarning):
        segment_volume(anatomy.image(noisy), max_sweeps=1)


@pytest.mark.parametrize("scan", ["1005", "1023"])
def test_miccai_agrees_with_its_raters(data, scan):
    result = segment_volume(brains.path(f"miccai/{scan}_T1"))
    assert (result.names, result.problems) == (TISSUES, [])
    assert min(tissue_dice(result, brains.read(f"miccai/{scan}_tissues"))[1:]) > 0.91


@pytest.mark.parametrize(
    "name",
    [
        "elderly/2_T1",
        "elderly/6_FLAIR",
        "clinical/ms01_visit1_T1",
        "clinical/ms03_visit1_T2",
        "assorted/ixi048_T1",
    ],
)
def test_hard_real_scans_have_plausible_tissues(data, name):
    result = segment_volume(brains.path(name))
    csf, gm, wm = volumes(result)
    assert set(result.names) <= {*TISSUES, "lesion"}
    assert 100 < csf < 550
    assert 1.1 < gm / wm < 1.8
    assert 900 < gm + wm < 1600
