import json
import subprocess
import sys

import nibabel as nib
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_ihmrf import InputError
from napari_ihmrf.results.change import percent_change
from napari_ihmrf.study import worker
from napari_ihmrf.study.change import Visit, change_cells
from napari_ihmrf.study.covariates import Covariates
from napari_ihmrf.study.scan import Scan
from tests.study.test_cluster import wait_for
from tests.study.test_run import validate
from tests.test_longitudinal import moved


@pytest.fixture
def add_visit(head, tmp_path):
    def add_visit(session):
        (folder := tmp_path / f"bids/sub-1/ses-{session}/anat").mkdir(parents=True)
        nib.save(moved(head[0], session), path := folder / f"sub-1_ses-{session}_T1w.nii")
        return path

    return add_visit


def test_an_added_visit_refits_the_person_and_keeps_an_edit(add_visit, study, edit, tmp_path):
    add_visit(1), add_visit(2)
    bids, out = tmp_path / "bids", tmp_path / "out"
    (bids / "sub-1/sub-1_sessions.tsv").write_text(
        "session_id\tage\nses-1\t62\nses-2\t60\nses-3\t64.5\n"
    )
    later, first = study(bids, longitudinal=True).rows
    assert (later["baseline"], later["years_from_baseline"]) == (first["scan"], 2)
    assert later["gm_change_pct"] == percent_change(first["gm_ml"], later["gm_ml"])
    assert later["brain_change_pct_per_year"] == later["brain_change_pct"] / 2
    assert (first["brain_change_pct"], first["brain_change_pct_per_year"]) == (0, None)
    assert "1 subject (2 scans) were fitted together" in (out / "methods.txt").read_text()
    assert (
        "percent" in json.loads((out / "volumes.json").read_text())["wm_change_pct"]["Description"]
    )
    validate(out)
    assert study(bids, longitudinal=True).n_up_to_date == 2

    edited = edit(out / later["labels"])
    add_visit(3)
    rows = study(bids, longitudinal=True).rows
    assert (out / later["labels"]).read_bytes() == edited
    assert rows[0]["brain_change_pct"] < -50
    assert "from an earlier fit" in rows[0]["notes"]
    assert rows[1]["brain_ml"] != first["brain_ml"]
    assert rows[2]["years_from_baseline"] == 4.5
    assert abs(rows[2]["brain_change_pct"]) < 0.2


def test_a_failed_save_and_a_bad_visit_cost_no_other(add_visit, study, monkeypatch, tmp_path):
    add_visit(1), add_visit(2), add_visit(3).write_bytes(b"no image")
    bids, save = tmp_path / "bids", worker.save

    def save_only_the_first(job, *arguments):
        if "ses-1" not in job.scan.stem:
            raise MemoryError
        save(job, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "save", save_only_the_first)
        assert study(bids, longitudinal=True).failures
    (labels,) = tmp_path.glob("out/**/*_dseg.nii.gz")
    written = labels.stat().st_mtime_ns
    rows = study(bids, longitudinal=True).rows
    assert labels.stat().st_mtime_ns == written
    assert [row["status"] == "failed" for row in rows] == [False, False, True]
    assert abs(rows[1]["brain_change_pct"]) < 0.2
    assert rows[1]["years_from_baseline"] is None
    assert "lack dates" in rows[1]["notes"]

    monkeypatch.setattr("napari_ihmrf.fitting.visits.fit_visits", None)
    assert study(bids, longitudinal=True).rows == rows


def test_killing_the_worker_between_two_visits_loses_nothing(add_visit, study, tmp_path):
    add_visit(1), add_visit(2), add_visit(3)
    bids, out = tmp_path / "bids", tmp_path / "killed"

    def finished():
        labels = out.glob("sub-1/*/anat/*_dseg.nii.gz")
        return {path: path.stat().st_mtime_ns for path in labels}

    command = [sys.executable, "-m", "napari_ihmrf", "study", bids, "--longitudinal", "-qo", out]
    with subprocess.Popen(command) as process:
        try:
            wait_for(finished)
            children = psutil.Process(process.pid).children()
            (running,) = (each for each in children if "spawn_main" in " ".join(each.cmdline()))
            running.kill()
            before = finished()
            assert len(before) < 3
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert before.items() <= finished().items()
    assert not list(out.rglob(".ihmrf-*"))
    assert (out / "volumes.tsv").read_text() == study(bids, longitudinal=True).table.read_text()


def test_a_study_without_the_atlas_is_refused(bids, study):
    with pytest.raises(InputError, match="through the atlas"):
        study(bids, longitudinal=True, priors=None)


def visit(session, date=None, age=None, fit=""):
    scan = Scan(session, {}, stem=f"sub-1_ses-{session}", covariates=Covariates({}, date, age))
    return Visit(scan, fit, {"brain_ml": 1000.0})


@pytest.mark.parametrize(
    ("visits", "baseline", "years"),
    [
        ([visit("1", 31, 60), visit("2", 30.5, 60)], "2", [0.5, 0]),
        ([visit("1", None, 60), visit("2", 30, 63)], "1", [0, 3]),
        ([visit("10", None, 60), visit("9", None, 60)], "9", [None, None]),
        ([visit("post"), visit("pre")], "pre", [None, None]),
        ([visit("1", fit="other"), visit("2"), visit("3")], "2", [None, None]),
    ],
)
def test_the_baseline_is_the_first_of_the_visits_fitted_together(visits, baseline, years):
    rows = change_cells(visits).values()
    assert {row["baseline"] for row in rows} == {baseline}
    assert [row["years_from_baseline"] for row in rows] == years


@given(st.floats(0, 2000), st.floats(0, 2000))
def test_swapping_two_volumes_changes_only_the_sign(before, after):
    assert percent_change(before, after) == -percent_change(after, before)
