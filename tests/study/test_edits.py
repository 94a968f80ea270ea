import json
import shutil
from dataclasses import replace
from functools import partial

import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import load_volume, segment_volume
from napari_ihmrf.cli import main
from napari_ihmrf.errors import ReplacedEditsWarning
from napari_ihmrf.results.edits import save_labels
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.study import run, worker
from tests.study.test_run import validate


@pytest.fixture
def scans(write, tmp_path):
    for seed, name in enumerate("ab"):
        write(tmp_path / f"in/{name}.nii.gz", seed=seed)
    return tmp_path / "in"


@pytest.fixture
def labels(scans, study, tmp_path):
    """The first label file of a finished study."""
    study(scans, extras=["fractions"])
    return tmp_path / "out/sub-a/anat/sub-a_dseg.nii.gz"


def labelled_ml(path):
    return np.count_nonzero(nib.load(path).dataobj) / 1000


@pytest.mark.parametrize(
    ("keywords", "lost"),
    [
        ({}, []),
        ({"extras": ["qc", "uncertainty"]}, []),
        ({"n_segments": 2}, []),
        ({"subjects": "b"}, []),
        ({}, ["sub-a_qc.jpg"]),
        ({}, ["sub-a_dseg.tsv"]),
        ({}, ["sub-a_dseg.json"]),
        ({}, [".sub-a_record.json"]),
        ({}, [".sub-a_record.json", "sub-a_dseg.json", "sub-a_dseg.tsv"]),
    ],
)
def test_an_edit_is_kept_and_gives_the_figures(keywords, lost, labels, scans, study, edit):
    edited = edit(labels)
    for name in lost:
        labels.with_name(name).unlink()
    row, other = study(scans, **keywords).rows
    assert labels.read_bytes() == edited
    assert (row["edited"], other["edited"]) == ("yes", "no")
    assert "edited" in row["notes"]
    assert row["total_ml"] == pytest.approx(labelled_ml(labels))
    saved = SavedResult.of_labels(labels)
    assert saved.sidecar["VolumesMl"]["total"] == pytest.approx(row["total_ml"])
    assert sorted(saved.files) == sorted(path.name for path in labels.parent.glob("sub-*"))
    assert not list(labels.parent.glob("*_fraction*"))
    assert labels.with_name("sub-a_qc.jpg").exists() == ("subjects" not in keywords)
    assert labels.with_name("sub-a_qc.png").exists() == ("extras" in keywords)
    assert study(scans, **keywords).n_up_to_date == 2 - ("subjects" in keywords)


def test_a_new_version_or_a_new_input_replaces_all_but_edits(
    labels, scans, study, edit, write, monkeypatch
):
    edited = edit(labels)
    monkeypatch.setattr(worker, "__version__", "99")
    monkeypatch.setattr(run, "Recipe", partial(run.Recipe, version="99"))
    write(scans / "a.nii.gz", seed=5)
    row, other = study(scans).rows
    assert labels.read_bytes() == edited
    assert "another version" in row["notes"]
    assert "input has changed" in row["notes"]
    assert other["status"] == "ok"


def test_painting_moves_only_the_painted_volume(labels, scans, study, edit):
    before = study(scans).rows[0]
    edit(labels, lambda data: np.put(data, np.flatnonzero(data == 1)[:50], [2] * 40 + [9] * 10))
    result = study(scans)
    columns = ["segment_1_ml", "segment_2_ml", "segment_3_ml", "other_ml"]
    changes = [result.rows[0][column] - before[column] for column in columns]
    assert changes == pytest.approx([-0.05, 0.04, 0, 0.01], abs=1e-4)
    assert "labels of 1 scan were then edited" in result.report.read_text()


def test_what_the_dock_saves_is_kept(labels, scans, study):
    volume = load_volume(labels)
    save_labels(labels, replace(volume, data=volume.data // 2), names={1: "GM"})
    other = labels.parents[2] / "sub-b/anat/sub-b_dseg.nii.gz"
    refit = segment_volume(shutil.copy(scans / "b.nii.gz", scans / ".sub-b.nii.gz"), n_segments=2)
    for path in refit.save(scans / ".refit"):
        path.replace(other.with_name(path.name.removeprefix(".")))
    before = [labels.read_bytes(), other.read_bytes()]
    first, second = study(scans, beta=0.2).rows
    assert [labels.read_bytes(), other.read_bytes()] == before
    assert first["gm_ml"] == pytest.approx(labelled_ml(labels))
    assert (second["edited"], second["n_segments"]) == ("yes", 2)


def test_an_edit_made_during_the_fit_is_kept(labels, scans, study, edit, monkeypatch):
    edits, segment = [], worker._segment
    monkeypatch.setattr(worker, "_segment", lambda *a: edits.append(edit(labels)) or segment(*a))
    assert study(scans, subjects="a", n_segments=2).rows[0]["edited"] == "yes"
    assert [labels.read_bytes()] == edits


def test_overwrite_replaces_the_chosen_edits_and_keeps_a_copy_of_each(labels, scans, study, edit):
    fitted, out, edits = labels.read_bytes(), labels.parents[2], set()
    for change in lambda data: data[:9].fill(0), None:
        edits.add(edit(labels, change))
        assert study(scans, subjects="b", overwrite=True).rows[0]["edited"] == "yes"
        with pytest.warns(ReplacedEditsWarning, match="labels of 1 scan.*replaced_edits"):
            assert study(scans, overwrite=True).rows[0]["edited"] == "no"
        assert labels.read_bytes() == fitted
    copies = list(out.glob("replaced_edits/*/*.nii.gz"))
    assert {copy.read_bytes() for copy in copies} == edits
    validate(out)

    shutil.copytree(copies[0].parent, labels.parent, dirs_exist_ok=True)
    row = study(scans).rows[0]
    assert (row["edited"], row["total_ml"]) == ("yes", pytest.approx(labelled_ml(copies[0])))


@pytest.mark.filterwarnings("always::napari_ihmrf.errors.ReplacedEditsWarning")
def test_overwriting_one_scan_keeps_a_copy_of_its_edit(scan, edit, tmp_path, capsys):
    command = ["segment", str(scan), "--overwrite", "-qo", str(tmp_path / "out")]
    assert main(command) == main(command) == 0
    assert not (tmp_path / "out/replaced_edits").exists()
    edited = edit(tmp_path / "out/sub-01_dseg.nii.gz")
    assert main(command) == 0
    (copy,) = tmp_path.glob("out/replaced_edits/*/sub-01_dseg.nii.gz")
    assert copy.read_bytes() == edited
    assert str(copy.parent) in capsys.readouterr().err


def test_unreadable_labels_are_kept_and_fail_their_scan(labels, scans, study):
    labels.write_bytes(half := labels.read_bytes()[:300])
    assert "left as it is" in study(scans).failures["a.nii.gz"]
    assert labels.read_bytes() == half
    with pytest.warns(ReplacedEditsWarning):
        assert not study(scans, overwrite=True).failures
    assert next(labels.parents[2].glob("replaced_edits/*/*.nii.gz")).read_bytes() == half


def test_labels_that_are_all_erased_give_zeros(labels, scans, study, edit):
    edit(labels, lambda data: data.fill(0))
    assert study(scans).rows[0]["total_ml"] == 0


def test_a_copy_without_a_sidecar_or_a_record_is_no_edit(labels, scans, study, tmp_path):
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "sub-a/anat/sub-a_dseg.json").unlink()
    (copy / "sub-b/anat/.sub-b_record.json").unlink()
    assert [row["edited"] for row in study(scans, output=copy).rows] == ["no", "no"]
    assert not json.loads((copy / "sub-a/anat/sub-a_dseg.json").read_text())["Edited"]
