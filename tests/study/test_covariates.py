import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_ihmrf import InputWarning
from napari_ihmrf.study.covariates import Covariates, column_names
from napari_ihmrf.study.find.times import date_in
from tests.study.test_find import find


@pytest.fixture
def visits(tmp_path):
    """Two sessions of one person, whose images are never opened."""
    for session in "ab":
        (folder := tmp_path / f"bids/sub-01/ses-{session}/anat").mkdir(parents=True)
        (folder / f"sub-01_ses-{session}_T1w.nii").touch()
    return tmp_path / "bids"


def test_participants_columns_reach_the_table_as_text(bids, study, read_table, tmp_path):
    (bids / "participants.tsv").write_text(
        "participant_id\tcode\tz\tStatus\tnote\n"
        "sub-02\t1.0\tn/a\tNA\t=1+1\n"
        "sub-01\t007\t-1.5\tpatient\t<b>\n"
    )
    with pytest.warns(InputWarning, match="no row for .* sub-03"):
        assert study(bids).rows[0]["code"] == "007"
    table = read_table(tmp_path / "out")
    assert list(table[0])[-4:] == ["code", "z", "input_Status", "note"]
    assert [list(row.values())[-4:] for row in table] == [
        ["007", "-1.5", "patient", "<b>"],
        ["1.0", "n/a", "NA", "'=1+1"],
        ["n/a"] * 4,
    ]
    assert list(json.loads((tmp_path / "out/volumes.json").read_text())) == list(table[0])

    (bids / "participants.tsv").write_text("participant_id\tcode\nsub-03\t9\n")
    with pytest.warns(InputWarning, match="no row for 2 subject"):
        again = study(bids)
    assert (again.n_up_to_date, [row["code"] for row in again.rows]) == (3, [None, None, "9"])
    assert "z" not in again.rows[0]


def test_the_rows_of_another_list_keep_their_columns(study, write, tmp_path):
    write(tmp_path / "a.nii"), write(tmp_path / "b.nii", seed=1)
    (tmp_path / "first.csv").write_text("scan,group\na.nii,x\nlost.nii,y\n")
    (tmp_path / "second.csv").write_text("site,scan\nz,b.nii\n")
    study(tmp_path / "first.csv")
    rows = study(tmp_path / "second.csv").rows
    assert {row["scan"]: (row["group"], row["site"]) for row in rows} == {
        "a.nii": ("x", None),
        "lost.nii": ("y", None),
        "b.nii": (None, "z"),
    }


def test_a_list_loses_no_cell(tmp_path):
    (tmp_path / "list.csv").write_text("scan,score,,score\na.nii,1,0,2\na.nii,1,1,3\nb.nii\n")
    assert [scan.covariates.texts for scan in find(tmp_path / "list.csv")] == [
        {"score": "1", "score_4": "2; 3"},
        {"score": "", "score_4": ""},
    ]


def test_text_in_utf_8_is_not_taken_for_another_encoding(visits):
    rows = "participant_id\tsite\tsex\nsub-01\tКиев Львов\tF\nsub-02\t70\tM\n"
    (visits / "participants.tsv").write_text(rows, "utf-8")
    assert find(visits)[0].covariates.texts["site"] == "Киев Львов"


def test_a_session_has_its_own_row_and_its_participants(visits):
    (visits / "participants.tsv").write_text("participant_id\tage\tsex\nsub-01\t1\tF\n")
    (visits / "sub-01/sub-01_sessions.tsv").write_text("session_id\tage\nses-b\t18\nses-a\t12\n")
    (visits / "sessions.json").write_text('{"age": {"Units": "month"}}')
    assert [scan.covariates for scan in find(visits)] == [
        ({"age": "1", "sex": "F", "session_age": "12"}, None, 1.0),
        ({"age": "1", "sex": "F", "session_age": "18"}, None, 1.5),
    ]


def test_participants_may_have_a_row_for_each_session(visits):
    rows = "participant_id\tsession_id\tdose\nsub-01\tses-b\t2\nsub-01\tses-a\t1\n"
    (visits / "participants.tsv").write_text(rows)
    assert [scan.covariates.texts for scan in find(visits)] == [{"dose": "1"}, {"dose": "2"}]


def test_a_date_comes_from_the_sessions_file_or_the_scans_file(visits):
    (visits / "sub-01/sub-01_sessions.tsv").write_text(
        "session_id\tacq_time\nses-a\t1920-01-01T09:00:00\nses-b\t01/02/1922\n"
    )
    assert find(visits)[1].covariates.date is None
    (visits / "sub-01/ses-b/sub-01_ses-b_scans.tsv").write_text(
        "filename\tacq_time\nanat/sub-01_ses-b_T1w.nii\t1922-01-01T09:00:00Z\n"
    )
    first, second = (scan.covariates.date for scan in find(visits))
    assert second - first == pytest.approx(731 / 365.25)


def test_a_table_that_cannot_be_read_stops_no_scan(visits):
    (visits / "participants.tsv").symlink_to("not-fetched")
    (visits / "sub-01/sub-01_sessions.tsv").write_text("ses-a\t12\n")
    with pytest.warns(InputWarning, match="is left out of the table") as warnings:
        assert [scan.covariates.texts for scan in find(visits)] == [{}, {}]
    assert len(warnings) == 2


@given(st.lists(st.sampled_from(["bias", "Bias", "input_bias", "age", "AGE", "sex"]), unique=True))
def test_no_two_columns_have_one_name(theirs):
    names = column_names([Covariates(dict.fromkeys(theirs, ""))], ["bias"])
    assert len({"bias", *(name.lower() for name in names.values())}) == len(theirs) + 1
    assert all(names[name] == name for name in {"sex", "input_bias"} & set(theirs))


def test_a_subject_without_a_participants_row_is_reported(bids, study):
    (bids / "participants.tsv").write_text("participant_id\tsex\n1\tF\nsub-02\tM\nsub-03\tF\n")
    with pytest.warns(InputWarning, match=r"no row for 1 subject\(s\), such as sub-01"):
        assert [row["sex"] for row in study(bids).rows] == [None, "M", "F"]


@pytest.mark.parametrize("text", ["2024/03/14", "2024.03.14", "2024/03/14 00:00"])
def test_a_date_that_starts_with_its_year_is_read(text):
    assert date_in({"date": text}) == date_in({"date": "2024-03-14"}) == pytest.approx(54.2, 1e-3)


def test_a_longitudinal_study_reports_an_ambiguous_date(study, tmp_path):
    (tmp_path / "list.csv").write_text("subject,scan,date,age\nP,a.nii,01/02/2024,60\n")
    with pytest.warns(InputWarning, match="'01/02/2024' of a.nii is not used"):
        study(tmp_path / "list.csv", longitudinal=True)
