import shutil

import nibabel as nib
import numpy as np
import pytest

from tests.study.test_run import validate


@pytest.fixture
def patients(patient, tmp_path):
    folder = tmp_path / "bids/sub-1/anat"
    folder.mkdir(parents=True)
    for path, suffix in zip(patient.paths, ("T1w", "FLAIR"), strict=True):
        shutil.copy(path, folder / f"sub-1_{suffix}.nii")
    return tmp_path / "bids"


def test_a_problem_flags_a_scan_although_all_the_others_have_it(patient, study, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(patient.cut_off, tmp_path / "in")
    result = study(tmp_path / "in")
    (row,) = result.rows
    assert (row["status"], row["mask"]) == ("flagged", "auto")
    assert (row["lesion_ml"], row["lesion_count"]) == (0, 0)
    assert "field of view" in row["notes"]
    assert "field of view" in result.report.read_text("utf-8")


def test_the_lesions_follow_an_edit(patient, patients, study, edit, tmp_path):
    keywords = {"contrasts": ["T1w", "FLAIR"], "extras": ["lesion-filled"]}
    (before,) = study(patients, **keywords).rows
    assert (before["status"], before["other_ml"]) == ("ok", 0)
    assert before["brain_ml"] == before["gm_ml"] + before["wm_ml"] + before["lesion_ml"]
    assert before["lesion_count"] >= 2
    assert list(tmp_path.glob("out/**/*_lesionfilled.nii.gz"))
    validate(tmp_path / "out")

    def keep_one_lesion(labels):
        np.putmask(labels, (labels == 4) & (patient.lesions != 1), 3)

    edit(tmp_path / "out" / before["labels"], keep_one_lesion)
    (after,) = study(patients, **keywords).rows
    assert after["lesion_count"] == 1
    erased_ml = before["lesion_ml"] - after["lesion_ml"]
    assert erased_ml == pytest.approx(0.008 * np.sum(patient.lesions == 2), rel=0.3)
    assert after["brain_ml"] == pytest.approx(before["brain_ml"])
    assert not list(tmp_path.glob("out/**/*_lesionfilled.nii.gz"))


def test_the_methods_mention_a_channel_that_was_registered(patient, patients, study, tmp_path):
    flair = nib.load(patient.paths[1])
    moved = nib.affines.from_matvec(np.eye(3), [8, 0, 0]) @ flair.affine
    nib.save(nib.Nifti1Image(flair.dataobj, moved), patients / "sub-1/anat/sub-1_FLAIR.nii")
    study(patients, contrasts=["T1w", "FLAIR"])
    assert "In 1 scan further channels were rigidly" in (tmp_path / "out/methods.txt").read_text()


@pytest.mark.parametrize("priors", ["auto", None])
def test_the_methods_describe_the_model_that_ran(priors, patients, study, tmp_path):
    (row,) = study(patients, contrasts=["T1w", "FLAIR"], priors=priors).rows
    methods = (tmp_path / "out/methods.txt").read_text("utf-8")
    for words in "Puonti", "deformation of the atlas", "26-connected":
        assert (words in methods) == bool(priors)
    assert "rigidly" not in methods
    assert ("intensities were clustered" in methods) == (row["lesion_ml"] is None) == (not priors)
