"""Units, orientations and contradictions in NIfTI, Analyze, NRRD and MetaImage headers."""

import gzip

import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import InputError, InputWarning, load_volume, segment_volume
from napari_ihmrf.io import nifti
from napari_ihmrf.io.grids import mask_on_grid
from napari_ihmrf.phantoms import make_phantom

DATA = np.random.default_rng(0).integers(1, 255, (4, 5, 6), np.uint8)
LPS = "space: left-posterior-superior\nspace directions: ({0},0,0) (0,{0},0) (0,0,{0})\n"


def write_nrrd(path, fields, data=DATA):
    sizes = " ".join(map(str, data.shape))
    header = f"NRRD0004\ntype: uchar\ndimension: {data.ndim}\nsizes: {sizes}\nencoding: raw\n"
    path.write_bytes(f"{header}{fields}\n\n".encode() + data.tobytes("F"))
    return path


def write_forms(path, qform, qform_code, sform, sform_code, data=DATA):
    """Each form is given by its diagonal. pixdim follows the qform."""
    image = nib.Nifti1Image(data, None)
    image.header.set_qform(np.diag([*qform, 1]), qform_code)
    image.header.set_sform(np.diag([*sform, 1]), sform_code)
    nib.save(image, path)
    return path


@pytest.mark.parametrize(
    "fields",
    [
        LPS.format(2),
        LPS.format(2000) + 'space units: "microns" "microns" "microns"',
        LPS.format(2000) + 'space units: "µm" "µm" "µm"',
        LPS.format(0.002) + 'space units: "m" "m" "m"',
        'spacings: 0.2 2 2000\nunits: "cm" "mm" "um"',
    ],
)
def test_nrrd_units_become_millimetres(tmp_path, fields):
    assert load_volume(write_nrrd(tmp_path / "a.nrrd", fields.strip())).spacing == pytest.approx(
        [2] * 3
    )


def test_nrrd_units_scale_the_origin_and_pass_over_a_channel_axis(tmp_path):
    fields = LPS.format(1) + 'space origin: (1,2,3)\nspace units: "cm" "cm" "cm"'
    assert load_volume(write_nrrd(tmp_path / "a.nrrd", fields)).affine[:3, 3].tolist() == [
        -10,
        -20,
        30,
    ]
    fields = 'kinds: list domain domain domain\nspacings: nan 1 1 1\nunits: "" "mm" "cm" "m"'
    path = write_nrrd(tmp_path / "a.nrrd", fields, np.stack([DATA, DATA]))
    assert load_volume(path, series=2).spacing == (1, 10, 1000)


def test_an_unknown_unit_is_refused_unless_spacing_is_given(tmp_path):
    path = write_nrrd(tmp_path / "a.nrrd", 'spacings: 1 1 1\nunits: "ms" "ms" "ms"')
    with pytest.raises(InputError, match=r"'ms'.*spacing"):
        load_volume(path)
    assert segment_volume(path, spacing=2, n_segments=1).totals_ml["total"] == pytest.approx(0.96)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize(("name", "pack"), [("a.nii", bytes), ("a.nii.gz", gzip.compress)])
def test_a_voxel_offset_of_zero_means_after_the_header(tmp_path, kind, name, pack):
    contents, size = kind(DATA, np.eye(4)).to_bytes(), kind.header_class.sizeof_hdr
    header = kind.header_class(contents[:size])
    header["vox_offset"] = 0
    (tmp_path / name).write_bytes(pack(header.binaryblock + contents[size:]))
    np.testing.assert_array_equal(load_volume(tmp_path / name).data, DATA)


@pytest.mark.parametrize("qform_code", [0, 1])
def test_volumes_are_physical_when_the_sform_leads_to_a_template(tmp_path, qform_code):
    phantom = make_phantom((20, 22, 18), 2)
    path = write_forms(
        tmp_path / "a.nii", [2] * 3, qform_code, [2.2, 2.1, 2.4], "mni", phantom.image
    )
    result = segment_volume(path)
    assert result.totals_ml["total"] == pytest.approx(np.count_nonzero(phantom.labels) * 0.008)
    saved = load_volume(result.save(tmp_path)[0])
    assert saved.spacing == (2, 2, 2)
    np.testing.assert_allclose(saved.affine, nib.load(path).affine)


@pytest.mark.parametrize(("size", "sform_code"), [(2.2, "aligned"), (1, "mni")])
def test_a_doubtful_scaling_is_reported(tmp_path, size, sform_code):
    path = write_forms(tmp_path / "a.nii", [2] * 3, "scanner", [size] * 3, sform_code)
    with pytest.warns(InputWarning, match="measured with pixdim"):
        assert load_volume(path).voxel_ml == pytest.approx(0.008)


@pytest.mark.parametrize("codes", [(1, 1), (0, 1), (0, 2), (2, 2), (4, 4)])
def test_two_voxel_sizes_in_one_space_are_refused_unless_spacing_is_given(tmp_path, codes):
    path = write_forms(tmp_path / "a.nii", [2] * 3, codes[0], [1] * 3, codes[1])
    with pytest.raises(InputError, match=r"1 × 1 × 1 mm.*2 × 2 × 2 mm.*fslorient"):
        load_volume(path)
    assert segment_volume(path, spacing=2, n_segments=1).totals_ml["total"] == pytest.approx(0.96)


def test_forms_that_mirror_each_other_are_refused(tmp_path):
    with pytest.raises(InputError, match="left and right"):
        load_volume(write_forms(tmp_path / "a.nii", [-2, 2, 2], 1, [2, 2, 2], 1))


@pytest.mark.parametrize("slice_size", [4, 5])
def test_a_tilted_gantry_is_no_contradiction(slice_size):
    image = nib.Nifti1Image(
        DATA, np.array([[1, 0, 0, 0], [0, 1, 3, 0], [0, 0, 4, 0], [0, 0, 0, 1]])
    )
    image.header.set_zooms((1, 1, slice_size))
    assert nifti.image_entries(image)[0].load().voxel_ml == pytest.approx(0.004)


def test_a_mask_without_an_orientation_is_not_mirrored(tmp_path):
    mask = (DATA > 128).astype(np.uint8)
    nib.save(nib.AnalyzeImage(mask, None), tmp_path / "mask.hdr")
    nib.save(nib.Nifti1Image(mask, None), tmp_path / "mask.nii")
    write_nrrd(tmp_path / "mask.nrrd", "spacings: 1 1 1", mask)
    header = b"NDims = 3\nDimSize = 4 5 6\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (tmp_path / "mask.mha").write_bytes(header + mask.tobytes("F"))
    grid = load_volume(write_forms(tmp_path / "scan.nii", [1] * 3, 1, [1] * 3, 1))
    for suffix in "hdr", "nii", "nrrd", "mha":
        np.testing.assert_array_equal(
            mask_on_grid(load_volume(tmp_path / f"mask.{suffix}"), grid), mask
        )


def test_an_analyze_scan_is_given_no_orientation_unless_spm_stored_one(tmp_path):
    affine = np.diag([1, 2, 3, 1])
    nib.save(nib.AnalyzeImage(DATA, affine), tmp_path / "plain.hdr")
    saved = nib.Nifti1Image.from_bytes(
        nifti.encode(DATA, load_volume(tmp_path / "plain.hdr"), compress=False)
    )
    assert (saved.header["qform_code"], saved.header["sform_code"]) == (0, 0)
    assert saved.header.get_zooms() == (1, 2, 3)
    nib.save(nib.Spm2AnalyzeImage(DATA, affine), tmp_path / "spm.hdr")
    assert load_volume(tmp_path / "spm.hdr").oriented
    np.testing.assert_allclose(load_volume(tmp_path / "spm.hdr").affine, affine)


def test_a_count_of_volumes_is_checked_before_it_is_expanded(tmp_path):
    nib.save(nib.Nifti1Image(np.ones((1, 1, 1, 200, 200), np.uint8), np.eye(4)), tmp_path / "a.nii")
    write_nrrd(tmp_path / "a.nrrd", "spacings: 1 1 1 1", np.ones((1, 1, 1, 40_000), np.uint8))
    for name in "a.nii", "a.nrrd":
        with pytest.raises(InputError, match="40,000 volumes, past the limit"):
            load_volume(tmp_path / name)
