import json

import nibabel as nib
import numpy as np
import pytest

from benchmarks import anatomy, datasets
from napari_ihmrf import InputError, WholeHeadWarning, load_volume, segment_volume
from napari_ihmrf.io.grids import mask_on_grid
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.preprocess.subject import read_subject
from napari_ihmrf.samples import sample_path


def test_the_brain_is_extracted_in_any_orientation_with_or_without_a_header(head):
    image, brain = head
    stored = image.as_reoriented([[1, -1], [2, 1], [0, -1]])
    expected = nib.apply_orientation(brain, [[1, -1], [2, 1], [0, -1]])
    for source, spacing in (stored, None), (stored.get_fdata(), 2):
        result = segment_volume(source, mask="brain", spacing=spacing)
        assert datasets.dice(result.labels > 0, expected) > 0.93
        assert result.names == ["CSF", "GM", "WM"]


def test_by_default_a_head_loses_its_air_and_gets_no_names(head):
    image, brain = head
    with pytest.warns(WholeHeadWarning, match="mask='brain'"):
        result = segment_volume(image)
    assert result.labels[brain].all()
    assert not result.labels[:4, :4].any()
    assert np.mean(result.labels > 0) < 0.6
    assert all(name.startswith("segment") for name in result.names)


def test_a_stripped_scan_passes_through():
    np.testing.assert_array_equal(
        read_subject(sample_path(), "brain").mask, load_volume(sample_path()).data > 0
    )


@pytest.mark.parametrize(
    "image",
    [
        make_phantom((70, 80, 70)).image,
        make_phantom((70, 80, 70), layout="blobs").image,
        make_phantom((70, 80)).image,
        np.ones((20, 20, 20)),
        np.random.default_rng(0).random((9, 60, 60)),
    ],
)
def test_no_brain_is_said_to_be_none(image):
    with pytest.raises(InputError, match="No brain was found"):
        segment_volume(image, mask="brain", spacing=2.5)


def test_the_atlas_as_a_prior_is_repeatable_and_spares_a_lesion(tmp_path):
    small = nib.load(sample_path()).slicer[::2, ::2, ::2]
    image = small.get_fdata()
    image[26:37, 48:61, 46:56] = np.random.default_rng(0).normal(200, 4, (11, 13, 10))
    nib.save(nib.Nifti1Image(image, small.affine), tmp_path / "in.nii")
    result = segment_volume(tmp_path / "in.nii", priors="mni")
    assert result.names == ["CSF", "GM", "WM", "segment 4"]
    assert np.mean(result.labels[26:37, 48:61, 46:56] == 4) > 0.99
    # Where the atlas changes a label, it is to a tissue that it finds likelier there.
    plain = segment_volume(tmp_path / "in.nii").labels
    changed = np.nonzero((result.labels != plain) & (np.maximum(result.labels, plain) < 4))
    maps = np.array(result.subject.priors)
    new, old = (maps[labels[changed] - 1, *changed] for labels in (result.labels, plain))
    assert np.mean(new > old) > 0.75
    # The atlas lies on the brain: each tissue's map is highest in that tissue.
    overlap = np.array([[each[plain == label].mean() for label in (1, 2, 3)] for each in maps])
    assert (overlap.diagonal() > 1.5 * (overlap - np.diag(overlap.diagonal())).max(axis=1)).all()
    record = json.loads(result.save(tmp_path)[2].read_text())
    np.testing.assert_array_equal(segment_volume(**record["Settings"]).fractions, result.fractions)


def test_the_users_maps_help_in_any_order_scale_or_form(tmp_path):
    phantom = make_phantom((90, 90), layout="blobs", separation=2)
    maps = make_phantom((90, 90), layout="blobs", blur=2).fractions
    nib.save(
        nib.Nifti1Image(255 * np.moveaxis(maps[::-1], 0, -1)[:, :, None], np.eye(4)),
        tmp_path / "maps.nii",
    )
    errors = [
        np.mean(segment_volume(phantom.image, beta=0, priors=priors).labels != phantom.labels)
        for priors in (None, maps, list(maps[:2]), tmp_path / "maps.nii")
    ]
    assert max(errors[1:]) < 0.8 * errors[0]
    assert errors[1:] == pytest.approx([errors[1]] * 3, abs=0.002)
    with pytest.raises(InputError, match="not negative"):
        segment_volume(phantom.image, priors=maps - 0.5)


def test_a_real_head_from_dicom(data):
    result = segment_volume(data / anatomy.PHILIPS, mask="brain")
    reference = mask_on_grid(
        load_volume(data / "heads/philips_t1_brainmask.nii.gz"), result.subject.grid
    )
    assert datasets.dice(result.labels > 0, reference) >= 0.95
    assert result.names == ["CSF", "GM", "WM"]


def test_a_real_t2_head_under_a_turn_a_field_and_noise(data):
    plain, *others = (
        read_subject(each, "brain").mask
        for _, each in anatomy.variants(load_volume(data / "heads/T2w.nii.gz"))
    )
    assert 1100 < plain.sum() * 0.002 < 1600
    assert min(datasets.dice(plain, other) for other in others) > 0.95
