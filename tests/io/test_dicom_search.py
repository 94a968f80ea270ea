"""Series among other files, damaged files, and what errors may say."""

import logging
import traceback
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk  # noqa: N813
from hypothesis import given
from hypothesis import strategies as st

from napari_ihmrf import InputError, InputWarning, load_volume
from napari_ihmrf.io.dicom_frames import is_dicom, read_pixels
from napari_ihmrf.io.load import list_volumes
from tests.dicom_files import PATIENT, write_series

DATA = np.random.default_rng(0).integers(1, 999, (7, 6, 5))


def assert_loads(path, **keywords):
    np.testing.assert_array_equal(load_volume(path, **keywords).data, DATA)


def test_a_series_is_one_volume_across_folders_and_links(tmp_path):
    paths = write_series(tmp_path / "patient" / "1", DATA)
    write_series(tmp_path / "another patient", DATA)
    (tmp_path / "store").mkdir()
    for path in paths[3:]:
        path.rename(tmp_path / "store" / path.name)
    for name, target in ("2", "store"), ("loop", "patient"), ("up", "."):
        (tmp_path / "patient" / name).symlink_to(tmp_path / target)
    (entry,) = list_volumes(tmp_path / "patient")
    assert len(entry.files) == 5
    assert_loads(tmp_path / "patient")


@pytest.mark.parametrize("name", ["{}.dcm", "IM{:04}", "{}.img", None])
@pytest.mark.parametrize("contents", [b"", bytes(900), None])
def test_a_lost_end_slice_is_refused_by_name(tmp_path, name, contents):
    last = write_series(tmp_path, DATA, name=name)[-1]
    last.unlink()
    if contents is None:
        last.symlink_to("not fetched")
    else:
        last.write_bytes(contents)
    with pytest.raises(InputError, match=f"{last.name} cannot be read"):
        load_volume(tmp_path)
    assert last in list_volumes(tmp_path)[0].files


@given(st.sampled_from([0, 2, 4]), st.floats(0, 0.99), st.sampled_from([".", "other"]))
def test_a_cut_file_blocks_its_own_series_and_no_other(tmp_path_factory, index, share, folder):
    root = tmp_path_factory.mktemp("two")
    write_series(root, DATA, name="5_{}.dcm")
    path = write_series(root / folder, DATA, name="9_{}.dcm", SeriesNumber=9)[index]
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert_loads(root, series=5)
    with pytest.raises(InputError, match=path.name):
        load_volume(root, series=9)


def test_where_names_say_nothing_an_empty_file_blocks_its_whole_folder(tmp_path):
    write_series(tmp_path, DATA, name="{}a.dcm")
    write_series(tmp_path, DATA, name="{}b.dcm", SeriesNumber=9)[4].write_bytes(b"")
    for series in 5, 9:
        with pytest.raises(InputError, match=r"4b\.dcm"):
            load_volume(tmp_path, series=series)


def test_a_folder_of_nothing_but_empty_files_is_reported(tmp_path):
    write_series(tmp_path / "1", DATA, name="IM{}")
    (tmp_path / "2").mkdir()
    (tmp_path / "2" / "IM5").touch()
    with pytest.warns(InputWarning, match="IM5"):
        assert_loads(tmp_path)


def test_other_files_beside_a_series_block_nothing(tmp_path):
    write_series(tmp_path, DATA, name="{}.dcm")
    write_series(tmp_path, DATA, SeriesNumber=9, ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"])
    (tmp_path / "t1.raw").write_bytes(np.array([8, 3, 5, 7] * 100, "<u2").tobytes())
    (tmp_path / "t2.raw").write_bytes(bytes(999))
    (tmp_path / "._0.dcm").write_bytes(b"\0\5\26\7" * 99)
    (tmp_path / "LOCKFILE").touch()
    assert not is_dicom(tmp_path / "t1.raw")
    assert_loads(tmp_path, series=5)
    with pytest.raises(InputError, match="private header has been removed"):
        load_volume(tmp_path, series=9)


def test_a_slice_without_its_position_is_not_dropped(tmp_path):
    write_series(tmp_path, DATA, edit=lambda file, i: i == 4 and file.pop("ImagePositionPatient"))
    with pytest.raises(InputError, match="position"):
        load_volume(tmp_path)


def test_a_dicom_file_may_be_named_img(tmp_path):
    path = write_series(tmp_path, DATA, name="{}.img")[0]
    np.testing.assert_array_equal(load_volume(path).data, DATA[..., :1])


def test_12_bit_jpeg_is_decoded_as_gdcm_does_it():
    path = Path(pydicom.__file__).parent / "data/test_files/JPGExtended.dcm"
    expected = sitk.GetArrayFromImage(sitk.ReadImage(path))
    assert expected.max() > 255
    np.testing.assert_allclose(read_pixels(path), expected, atol=1)


@pytest.mark.parametrize(
    ("side", "claimed", "message"),
    [(6, 2_000_000_000, "truncated"), (6, -1, "truncated"), (1, 40_000, "past the limit")],
)
def test_a_frame_count_is_checked_before_it_is_expanded(tmp_path, side, claimed, message):
    (path,) = write_series(
        tmp_path,
        DATA[:side, :side, :1],
        edit=lambda file, _: file.update({"NumberOfFrames": claimed, "PixelData": bytes(99_000)}),
    )
    with pytest.raises(InputError, match=message):
        list_volumes(path)


def test_no_error_or_log_quotes_a_header(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "pydicom")
    path = write_series(tmp_path, DATA, EchoNumbers=123456)[0]
    path.write_bytes(path.read_bytes().replace(b"123456", b"Zyxwv ").replace(b"\\1.5", b"\\Zyx"))
    caplog.clear()
    with pytest.raises(InputError, match=path.name) as raised:
        load_volume(tmp_path)
    assert "Zyx" not in "".join(traceback.format_exception(raised.value, limit=0)) + caplog.text


def test_identifiers_typed_into_a_description_are_not_listed(tmp_path):
    typed = f"T1 oblique li_QUENTIN{PATIENT['PatientBirthDate']} {PATIENT['PatientID']}"
    write_series(tmp_path, DATA, SeriesDescription=typed, PatientName="Li^Quentin")
    (entry,) = list_volumes(tmp_path)
    assert entry.description == "T1 oblique ***_****** ***"
    assert "QUENTIN" not in repr(entry)
    assert_loads(tmp_path, series=typed)
