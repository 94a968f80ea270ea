import pytest

from napari_ihmrf.cli import main
from napari_ihmrf.study.review import Review


def decide(folder, stem, verdict):
    review = Review(folder)
    (scan,) = (each for each in review.scans() if each.stem == stem)
    review.decide(scan, verdict, "", scan.saved.checksum)
    return {each.stem: each for each in review.write_tables()}


def test_with_no_decision_a_review_writes_what_the_run_wrote(bids, study, write):
    (bids / "participants.tsv").write_text(
        "participant_id\tage\nsub-01\t30\nsub-02\t-4\nsub-03\tn/a\n"
    )
    (bids / "sub-03/anat/sub-03_T1w.nii.gz").write_bytes(b"broken")
    study(bids, subjects=["01"], seed=1)
    folder = study(bids, subjects=["02", "03"]).table.parent
    before = {path: path.read_bytes() for path in folder.glob("[a-z]*.*")}
    assert [scan.status for scan in Review(folder).write_tables()] == ["failed", "flagged", "ok"]
    assert {path: path.read_bytes() for path in before} == before


def test_rejected_scans_are_no_standard_for_the_others(study, write, tmp_path):
    for number in range(9):
        write(tmp_path / f"scans/{number}.nii", voxel_mm=2 if number > 4 else 1)
    folder = study(tmp_path / "scans").table.parent
    assert {scan.status for scan in Review(folder).scans()} == {"ok"}
    for number in 5, 6, 7:
        scans = decide(folder, f"sub-{number}", "rejected")
    assert "total volume" in scans["sub-8"].reasons[0]
    assert decide(folder, "sub-8", "accepted")["sub-8"].status == "ok"


def test_new_labels_reopen_an_acceptance_but_not_a_rejection(bids, study):
    folder = study(bids).table.parent
    decide(folder, "sub-01", "accepted")
    decide(folder, "sub-02", "rejected")
    first, second, _ = study(bids, n_segments=2).rows
    assert (first["status"], first["review"]) == ("flagged", "accepted")
    assert "changed since it was accepted" in first["notes"]
    assert second["status"] == "rejected"


def test_a_damaged_decision_is_reported_and_kept(bids, study):
    folder = study(bids).table.parent
    (path := folder / "sub-01/anat/.sub-01_review.json").write_text('{"Decision": "rej')
    row = study(bids).rows[0]
    assert (row["status"], path.name in row["notes"], path.exists()) == ("failed", True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["bids"], "not a finished study"), (["out", "--scan", "sub-1"], "The nearest: sub-01")],
)
def test_the_command_refuses_before_it_opens_a_window(
    bids, study, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(study(bids).table.parents[1])
    assert main(["review", *arguments]) == 2
    assert message in capsys.readouterr().err
