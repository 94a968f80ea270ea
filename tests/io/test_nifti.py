import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
from hypothesis import given
from hypothesis import strategies as st
from nibabel.eulerangles import euler2mat

from napari_ihmrf import InputError, load_volume, segment_volume
from napari_ihmrf.phantoms import make_phantom

SMALL = make_phantom((20, 22, 18), 2)
OBLIQUE = nib.affines.from_matvec(euler2mat(0.2, -0.1, 0.3) * [1, 1.5, 2], [5, -7, 9])
ORIENTATIONS = [
    np.transpose([axes, signs])
    for axes in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def geometry(path):
    image = sitk.ReadImage(path)
    return *image.GetSize(), *image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_labels_lie_on_the_source_in_every_orientation(tmp_path, orientation):
    source = nib.Nifti1Image(SMALL.image, OBLIQUE).as_reoriented(orientation)
    source.set_qform(source.affine, 1)
    source.set_sform(source.affine, 4)
    nib.save(source, tmp_path / "in.nii")
    path = segment_volume(tmp_path / "in.nii", bias_field=False).save(tmp_path)[0]
    saved = nib.load(path)
    assert np.mean(saved.dataobj == nib.apply_orientation(SMALL.labels, orientation)) > 0.999
    assert (saved.header["qform_code"], saved.header["sform_code"]) == (1, 4)
    assert geometry(path) == geometry(tmp_path / "in.nii")


@pytest.mark.parametrize(
    ("name", "kind", "byte_order"),
    [
        ("a.nii", nib.Nifti1Image, ">"),
        ("a.NII.GZ", nib.Nifti1Image, "<"),
        ("a.nii.gz", nib.Nifti2Image, ">"),
        ("a.hdr", nib.Nifti1Pair, "<"),
        ("a.img", nib.Nifti1Pair, "<"),
        ("a.mgz", nib.MGHImage, None),
    ],
)
def test_every_kind_of_file_gives_unscaled_labels_on_its_grid(tmp_path, name, kind, byte_order):
    source = kind(SMALL.image, OBLIQUE, byte_order and kind.header_class(endianness=byte_order))
    if byte_order:
        # Makes nibabel store a slope and an intercept.
        source.set_data_dtype(np.int16)
    nib.save(source, tmp_path / name)
    np.testing.assert_allclose(load_volume(tmp_path / name).data, SMALL.image, atol=0.01)
    saved = nib.load(segment_volume(tmp_path / name).save(tmp_path / "out")[0])
    assert (saved.get_data_dtype(), saved.dataobj.slope, saved.dataobj.inter) == (np.uint8, 1, 0)
    assert np.mean(saved.dataobj == SMALL.labels) > 0.999
    np.testing.assert_allclose(saved.affine, OBLIQUE, atol=1e-4)


@pytest.mark.parametrize(("qform_code", "sform_code"), [(1, 2), (1, 0), (0, 0)])
def test_both_forms_are_kept_and_the_description_is_not(tmp_path, qform_code, sform_code):
    source = nib.Nifti1Image(SMALL.image, None)
    source.header.set_qform(np.diag([1, 1.5, 2, 1]), qform_code)
    source.header.set_sform(OBLIQUE, sform_code)
    source.header["descrip"] = b"Jane Doe"
    nib.save(source, tmp_path / "in.nii")
    saved = nib.load(segment_volume(tmp_path / "in.nii").save(tmp_path)[0]).header
    for form in "get_qform", "get_sform":
        np.testing.assert_equal(
            getattr(saved, form)(coded=True), getattr(source.header, form)(coded=True)
        )
    assert saved["descrip"] == b""


@pytest.mark.parametrize(("unit", "size"), [("meter", 0.002), ("micron", 2000), ("unknown", 2)])
def test_volumes_are_in_true_millilitres(tmp_path, unit, size):
    source = nib.Nifti1Image(SMALL.image[..., None], np.diag([size] * 3 + [1]))
    source.header.set_xyzt_units(unit)
    source.header["pixdim"][4] = 0
    nib.save(source, tmp_path / "in.nii")
    result = segment_volume(tmp_path / "in.nii")
    assert result.labels.shape == SMALL.labels.shape
    assert sum(row.volume_ml for row in result.table) == pytest.approx(
        np.count_nonzero(SMALL.labels) * 0.008
    )
    np.testing.assert_allclose(load_volume(result.save(tmp_path)[0]).affine, result.affine)


def test_a_single_slice_is_a_2d_lattice():
    image = make_phantom((60, 60), separation=3).image
    labels = segment_volume(
        nib.Nifti1Image(image[..., None], np.diag([1, 1, 5, 1])), connectivity=8
    ).labels
    np.testing.assert_array_equal(labels, segment_volume(image).labels[..., None])


def test_a_time_series_says_how_to_pick_a_volume_or_use_them_all(tmp_path):
    channels = make_phantom((20, 22, 18), n_channels=2).channels
    nib.save(nib.Nifti1Image(np.stack(channels, -1), np.eye(4)), tmp_path / "in.nii.gz")
    with pytest.raises(InputError, match=r"(?s)series=.*channel_axis"):
        segment_volume(tmp_path / "in.nii.gz")
    np.testing.assert_array_equal(load_volume(tmp_path / "in.nii.gz", series=2).data, channels[1])
    together = segment_volume(tmp_path / "in.nii.gz", channel_axis=-1)
    np.testing.assert_array_equal(together.fractions, segment_volume(channels).fractions)


@pytest.mark.parametrize(("side", "message"), [(30000, "past the limit"), (400, "truncated")])
def test_a_header_that_claims_too_much_is_refused(tmp_path, side, message):
    header = nib.Nifti1Header()
    header.set_data_shape((side,) * 3)
    (tmp_path / "in.nii").write_bytes(header.binaryblock + bytes(1000))
    with pytest.raises(InputError, match=message):
        load_volume(tmp_path / "in.nii")


@given(
    st.sampled_from([".nii", ".nii.gz", ".mgz", ".nrrd", ".mha", ".png", ".tif", ".jpg"]),
    st.floats(0, 0.99),
)
def test_a_truncated_file_is_whole_or_refused(tmp_path_factory, suffix, share):
    path, data = tmp_path_factory.mktemp("cut") / f"in{suffix}", SMALL.image.astype(np.uint8)
    if suffix in (".nii", ".nii.gz", ".mgz"):
        nib.save(nib.Nifti1Image(data, np.eye(4)), path)
    else:
        sitk.WriteImage(
            sitk.GetImageFromArray(data if suffix in (".nrrd", ".mha") else data[10]), path
        )
    whole = load_volume(path).data
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    try:
        cut = load_volume(path).data
    except InputError:
        return
    np.testing.assert_array_equal(cut, whole)
