import re
import shlex
from pathlib import Path

import pytest

from napari_ihmrf.cli import main
from napari_ihmrf.study.review import Review
from tests.dicom_files import write_series

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")


def block(language):
    (text,) = re.findall(rf"(?s)```{language}\n(.*?)```", TUTORIAL)
    return text


def write_scan(subject, image):
    folder, data = Path("dicom", subject), image.get_fdata()
    return write_series(folder, data, image.affine, name="{}.dcm", SeriesDescription="T1 MPRAGE")


def reject_the_flagged_and_accept_the_rest(folder, first):
    """Stands in for the person at napari's window, which tests/plugin covers."""
    review = Review(folder)
    for scan in review.scans():
        verdict = "rejected" if scan.status == "flagged" else "accepted"
        review.decide(scan, verdict, "", scan.saved.checksum)
    review.write_tables()


def test_the_tutorial_leads_from_dicom_to_a_reviewed_table(
    head, client, tmp_path, monkeypatch, capsys
):
    dock = pytest.importorskip("napari_ihmrf.plugin.dock")
    monkeypatch.setattr(dock, "review", reject_the_flagged_and_accept_the_rest)
    monkeypatch.chdir(tmp_path)
    image, _ = head
    write_scan("P01", image)
    write_scan("P02", image.slicer[:, :, :65])
    lost = write_scan("P03", image)[50]
    lost.rename("lost.dcm")
    Path("scans.csv").write_text(block("csv"))
    info, segment, study, study_again, review = map(
        shlex.split, re.findall(r"(?m)^ihmrf (.*)$", TUTORIAL)
    )
    running_workers = ["--scheduler", client.scheduler.address]

    assert main(info) == main(segment) == 0
    assert Path("trial/P01_qc.png").exists()
    assert main(study + running_workers) == 1
    Path("lost.dcm").rename(lost)
    assert main(study_again + running_workers) == 0
    summaries = re.compile(r"(?m)^Scans: .*$")
    assert summaries.findall(capsys.readouterr().out) == summaries.findall(TUTORIAL)

    assert main(review) == 0
    exec(block("python"), variables := {})
    usable = [(row["subject"], row["review"]) for row in variables["usable"]]
    assert usable == [("P01", "accepted"), ("P03", "accepted")]
    assert all(0.7 < float(row["brain_icv_share"]) < 1 for row in variables["usable"])
