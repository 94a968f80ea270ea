import io
import traceback
from pathlib import Path

import highdicom as hd
import numpy as np
import pytest

from napari_ihmrf import InputError, Volume, load_volume, segment_study
from napari_ihmrf.cli import main
from napari_ihmrf.io.grids import channels_on_grid
from napari_ihmrf.results.dicom_seg import check_source, encode_segmentation
from napari_ihmrf.table import Segment
from tests.dicom_files import item, write_enhanced, write_series

LABELS = np.random.default_rng(0).integers(0, 5, (7, 6, 5), np.uint8)
NAMES = ["CSF", "GM", "WM", "Ödem"]

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


def segmentation_of(path):
    """It is checked to hold the labels, in their place."""
    grid = load_volume(path)
    check_source(grid)
    table = [Segment(n, name, 1, 1, 1, (1,), (1,), "#0072b2") for n, name in enumerate(NAMES, 1)]
    saved = hd.seg.segread(io.BytesIO(encode_segmentation(LABELS, grid, table, edited=False)))
    volume = saved.get_volume(combine_segments=True)
    (labels,) = channels_on_grid(Volume(volume.array, volume.get_affine("RAS")), grid, "")
    np.testing.assert_array_equal(labels, LABELS)
    return saved


def test_tissues_have_their_snomed_codes(tmp_path):
    write_series(tmp_path, LABELS)
    segments = segmentation_of(tmp_path).SegmentSequence
    kinds = [segment.SegmentedPropertyTypeCodeSequence[0].CodeValue for segment in segments]
    assert kinds == ["65216001", "389081007", "389080008", "85756007"]


def test_text_in_another_character_set_survives(tmp_path):
    procedure = item(CodeValue="1", CodingSchemeDesignator="99X", CodeMeaning="MRT Schädel")
    write_series(
        tmp_path, LABELS, SpecificCharacterSet="ISO_IR 100", ProcedureCodeSequence=procedure
    )
    saved = segmentation_of(tmp_path)
    assert saved.ProcedureCodeSequence[0].CodeMeaning == "MRT Schädel"
    assert saved.SegmentSequence[3].SegmentLabel == "Ödem"


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("PatientSex", "U"),
        ("PatientBirthDate", "00000000"),
        ("PatientBirthDate", "1947-03-21"),
        ("StudyTime", "noon"),
    ],
)
def test_a_value_that_the_standard_forbids_is_left_empty(tmp_path, keyword, value):
    write_series(tmp_path, LABELS, **{keyword: value})
    assert segmentation_of(tmp_path)[keyword].is_empty


@pytest.mark.parametrize(
    "keyword", ["FrameOfReferenceUID", "SliceThickness", "Modality", "PatientID"]
)
def test_a_source_may_lack_what_the_reader_does_not_need(tmp_path, keyword):
    write_series(tmp_path, LABELS, edit=lambda file, _: file.pop(keyword))
    measures = segmentation_of(tmp_path).SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert measures.SliceThickness == pytest.approx(3 if keyword == "SliceThickness" else 1)


def test_orientations_may_differ_by_rounding(tmp_path):
    def jitter(file, index):
        file.ImageOrientationPatient = [1, 0, 0, 0, 1, 1e-8 * (index % 2)]

    write_series(tmp_path, LABELS, np.diag([-1, -1, 1, 1]), edit=jitter)
    segmentation_of(tmp_path)


def test_a_volume_may_span_several_enhanced_files(tmp_path):
    for number, indices in enumerate([(1, 0, 2), (3, 4)]):
        write_enhanced(tmp_path / f"IM{number}", [(LABELS[..., i], i, {}) for i in indices])
    (series,) = segmentation_of(tmp_path).ReferencedSeriesSequence
    assert len(series.ReferencedInstanceSequence) == 2


def test_a_source_that_cannot_be_referred_to_is_refused_before_the_fit(
    phantom, tmp_path, capsys, monkeypatch
):
    write_series(tmp_path / "in", phantom.image, edit=lambda file, _: file.pop("StudyInstanceUID"))
    # This would be called after a fit.
    monkeypatch.delattr("napari_ihmrf.results.dicom_seg.encode_segmentation")
    out = tmp_path / "out"
    assert main(["segment", str(tmp_path / "in"), "-o", str(out), "--extras", "dicom-seg"]) == 2
    assert "no StudyInstanceUID" in capsys.readouterr().err


def test_a_study_keeps_a_malformed_birth_date_to_itself(phantom, tmp_path):
    """Its files are named as some scanners name them, and as Analyze does."""
    write_series(tmp_path / "in/a", phantom.image, name="{}.img", PatientBirthDate="1947-03-21")
    study = segment_study(tmp_path / "in", tmp_path / "out", extras=["dicom-seg"], workers=1)
    assert [row["status"] for row in study.rows] == ["ok"]
    assert len(list((tmp_path / "out").rglob("*.dcm"))) == 1
    for path in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        assert b"1947-03-21" not in path.read_bytes()


def test_a_refusal_quotes_no_header(tmp_path, monkeypatch):
    def complain(sources, *_, **__):
        raise ValueError(sources[0].PatientBirthDate)

    write_series(tmp_path, LABELS)
    monkeypatch.setattr(hd.seg, "Segmentation", complain)
    with pytest.raises(InputError, match="Leave out") as raised:
        check_source(load_volume(tmp_path))
    assert "1947" not in "".join(traceback.format_exception(raised.value, limit=0))
