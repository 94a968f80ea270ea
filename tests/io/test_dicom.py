import shutil

import highdicom as hd
import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.fileset import FileSet

from napari_ihmrf import InputError, Volume, load_volume, segment_volume
from napari_ihmrf.cli import main
from napari_ihmrf.io.grids import channels_on_grid
from napari_ihmrf.io.load import list_volumes
from tests.dicom_files import AFFINE, PATIENT, write_series

DATA = np.random.default_rng(0).integers(1, 999, (7, 6, 5))


def assert_is(volume, data, affine=AFFINE):
    np.testing.assert_allclose(volume.data, data, rtol=1e-6)
    np.testing.assert_allclose(volume.affine, affine, atol=1e-5)


def test_slices_are_ordered_by_position_among_other_files(tmp_path):
    paths = write_series(tmp_path / "a b" / "é", DATA)
    shutil.move(paths[0], tmp_path)
    shutil.copy(paths[1], tmp_path / "copy.dcm")
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "empty").touch()
    FileSet().write(tmp_path)
    write_series(
        tmp_path,
        DATA[..., :3],
        np.eye(4),
        SeriesNumber=1,
        ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"],
    )
    assert_is(load_volume(tmp_path), DATA)


def test_a_localiser_inside_the_series_is_passed_over(tmp_path):
    write_series(tmp_path, DATA, SeriesInstanceUID="1.9")
    write_series(tmp_path, DATA[..., :1], np.eye(4), SeriesInstanceUID="1.9")
    assert_is(load_volume(tmp_path), DATA)


def test_several_series_are_listed_and_picked(tmp_path):
    write_series(tmp_path, DATA, SeriesDescription="T1")
    write_series(
        tmp_path, 2 * DATA, SeriesNumber=12, SeriesDescription="FLAIR", SeriesInstanceUID="1.9"
    )
    with pytest.raises(InputError, match=r"(?s)2 volumes.*5  7 × 6 × 5  T1.*12 .*FLAIR"):
        load_volume(tmp_path)
    for series in 12, "12", "flair", "1.9":
        assert_is(load_volume(tmp_path, series=series), 2 * DATA)
    with pytest.raises(InputError, match="no series '3'"):
        load_volume(tmp_path, series=3)


@pytest.mark.parametrize("keyword", ["EchoTime", "TemporalPositionIdentifier", "AcquisitionNumber"])
def test_repeats_in_one_series_are_never_interleaved(tmp_path, keyword):
    for repeat in 1, 2:
        write_series(tmp_path, repeat * DATA, SeriesInstanceUID="1.9", **{keyword: repeat})
    with pytest.raises(InputError, match="2 volumes"):
        load_volume(tmp_path)
    for repeat in 1, 2:
        assert_is(load_volume(tmp_path, series=f"5:{repeat}"), repeat * DATA)


def test_each_slice_has_its_own_rescaling(tmp_path):
    def rescale(dataset, index):
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.5 + index, -10 * index
        dataset.PhotometricInterpretation = "MONOCHROME1"

    write_series(tmp_path, DATA, edit=rescale)
    assert_is(load_volume(tmp_path), DATA * (0.5 + np.arange(5)) - 10 * np.arange(5))


def test_a_tilted_stack_keeps_its_positions_and_its_volume(tmp_path):
    tilted = np.array([[-1, 0, 0, 0], [0, -0.8, 0, 0], [0, -0.6, 5, 0], [0, 0, 0, 1]])
    write_series(tmp_path, DATA, tilted)
    assert_is(load_volume(tmp_path), DATA, tilted)
    assert load_volume(tmp_path).voxel_ml == pytest.approx(0.004)


def test_a_missing_slice_is_refused(tmp_path):
    write_series(tmp_path, DATA)[2].unlink()
    with pytest.raises(InputError, match=r"gaps run from 3\.00 to 6\.00"):
        load_volume(tmp_path)


def test_files_without_a_preamble_are_read(tmp_path):
    for path in write_series(tmp_path, DATA):
        dataset = pydicom.dcmread(path)
        dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()
        pydicom.dcmwrite(path, dataset, implicit_vr=True, little_endian=True)
    assert_is(load_volume(tmp_path), DATA)


@given(st.integers(0, 4), st.floats(0, 0.99))
def test_a_truncated_slice_is_refused(tmp_path_factory, index, share):
    path = write_series(tmp_path_factory.mktemp("series"), DATA)[index]
    # Before byte 132 nothing marks a file as DICOM.
    path.write_bytes(path.read_bytes()[: 132 + int(share * (path.stat().st_size - 132))])
    with pytest.raises(InputError):
        load_volume(path.parent)


def test_only_the_dicom_segmentation_names_the_patient(phantom, tmp_path, capsys):
    sources = write_series(tmp_path / "in", phantom.image)
    extras = ["--extras", "qc", "corrected", "dicom-seg"]
    assert main(["info", str(tmp_path / "in")]) == 0
    assert main(["segment", str(tmp_path / "in"), "-o", str(tmp_path / "out"), *extras]) == 0
    for identifier in "Zyxwv", PATIENT["PatientID"], PATIENT["PatientBirthDate"]:
        assert identifier not in str(capsys.readouterr())
        for path in (tmp_path / "out").iterdir():
            with nib.openers.Opener(str(path)) as file:
                assert (identifier.encode() in file.read()) == (path.suffix == ".dcm")

    uids = [pydicom.dcmread(path).SOPInstanceUID for path in sources]
    saved = hd.seg.segread(tmp_path / "out" / "in_dseg.dcm")
    slices = saved.get_pixels_by_source_instance(uids, combine_segments=True)
    np.testing.assert_array_equal(slices.T, nib.load(tmp_path / "out" / "in_dseg.nii.gz").dataobj)


@pytest.mark.filterwarnings("error::napari_ihmrf.errors.ResampledWarning")
@pytest.mark.parametrize(
    "name",
    [
        "enhanced_xa10",
        "mosaic_sag",
        "philips_pcasl_classic",
        "philips_pcasl_enhanced",
        "siemens_sag",
        *(f"transfer_syntaxes/{number}.dcm" for number in range(1, 10)),
    ],
)
def test_real_series_match_dcm2niix(data, name):
    (path,) = data.glob(f"dicom/ref/{name.partition('/')[0]}.nii*")
    entries, references = list_volumes(data / "dicom" / name), list_volumes(path)
    for entry, reference in zip(entries, references, strict=True):
        volume, expected = entry.read(), reference.read()
        np.testing.assert_allclose(
            channels_on_grid(volume, expected, "")[0], expected.data, rtol=1e-6
        )
        corners = [
            nib.affines.apply_affine(
                each.affine, np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(each.shape) - 1)
            )
            for each in (volume, expected)
        ]
        assert np.linalg.norm(corners[0][:, None] - corners[1], axis=2).min(axis=1).max() < 0.01


def test_real_series_that_are_no_one_volume_are_refused(data):
    with pytest.raises(InputError, match="not evenly spaced"):
        load_volume(data / "dicom/ge_ct_tilt")
    with pytest.raises(InputError, match="4 volumes"):
        load_volume(data / "dicom/philips_fieldmap_enhanced")


@pytest.mark.parametrize(
    ("name", "series"),
    [
        ("philips_pcasl_enhanced", None),
        ("philips_fieldmap_enhanced", "2001:1"),
        ("mosaic_sag", "22:1"),
        ("siemens_sag", None),
    ],
)
def test_a_dicom_segmentation_lies_on_any_kind_of_source(data, tmp_path, name, series):
    result = segment_volume(
        data / "dicom" / name, series=series, mask=None, n_segments=2, bias_field=False
    )
    saved = hd.seg.segread(result.save(tmp_path, extras=["dicom-seg"])[-1]).get_volume(
        combine_segments=True
    )
    volume = Volume(saved.array, saved.get_affine("RAS"))
    np.testing.assert_array_equal(
        channels_on_grid(volume, result.subject.grid, "")[0], result.labels
    )
