import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import InputError, segment_volume
from tests.study.test_run import validate

HIPPOCAMPUS, LEFT_GM = "aseg_left_hippocampus_ml", "region_sides_1_left_gm_ml"


@pytest.fixture
def brains(patient, tmp_path):
    (tmp_path / "bids/sub-01/anat").mkdir(parents=True)
    shutil.copy(patient.healthy, tmp_path / "bids/sub-01/anat/sub-01_T1w.nii")
    return tmp_path / "bids"


def test_every_measure_is_in_the_table_and_valid_bids(
    study, brains, head, hemispheres, write, tmp_path
):
    (brains / "sub-02/anat").mkdir(parents=True)
    nib.save(head[0], brains / "sub-02/anat/sub-02_T1w.nii.gz")
    write(brains / "sub-03/anat/sub-03_T1w.nii.gz")
    extras = ["structures", "brain-mask", "mni", "transforms", "5tt"]
    stripped, whole, phantom = study(brains, extras=extras, regions=hemispheres).rows
    validate(tmp_path / "out")

    expected = segment_volume(brains / whole["scan"])
    assert whole["intracranial_ml"] == expected.totals_ml["intracranial"]
    assert whole["gm_icv_share"] == expected.intracranial_shares["GM"]
    assert whole[HIPPOCAMPUS] == expected.structures_ml["Left-Hippocampus"]
    assert whole[LEFT_GM] == expected.regions_ml(hemispheres)["left"]["GM"]
    assert (stripped["intracranial_ml"], stripped["gm_icv_share"]) == (None, None)
    assert (phantom["status"], phantom[HIPPOCAMPUS], phantom[LEFT_GM]) == ("flagged", None, None)
    assert json.loads((tmp_path / "out/volumes.json").read_text())[LEFT_GM]["Units"] == "mL"
    assert "regions of the atlas sides" in (tmp_path / "out/methods.txt").read_text()
    assert study(brains, extras=extras, regions=hemispheres).n_up_to_date == 3


def test_structures_and_regions_follow_labels_edited_on_disk(
    study, brains, hemispheres, edit, tmp_path
):
    (before,) = study(brains, extras=["structures"], regions=hemispheres).rows
    aseg = tmp_path / "out/sub-01/anat/sub-01_desc-aseg_dseg.nii.gz"
    hippocampus = nib.load(aseg).get_fdata() == 17
    edit(tmp_path / "out" / before["labels"], lambda labels: np.place(labels, hippocampus, 0))
    assert HIPPOCAMPUS not in study(brains).rows[0]
    assert not aseg.exists()

    (after,) = study(brains, extras=["structures"], regions=hemispheres).rows
    assert after[HIPPOCAMPUS] < 0.15 * before[HIPPOCAMPUS]
    assert before[LEFT_GM] - after[LEFT_GM] == pytest.approx(before[HIPPOCAMPUS], rel=0.2)
    assert not nib.load(aseg).get_fdata()[hippocampus].any()


def test_a_changed_atlas_is_measured_again(study, brains, hemispheres, tmp_path):
    atlas = shutil.copy(hemispheres, tmp_path)
    assert "region_sides_1_gm_ml" in study(brains, regions=atlas).rows[0]
    shutil.copy(hemispheres.with_name("sides.tsv"), tmp_path)
    (row,) = study(brains, regions=atlas).rows
    assert LEFT_GM in row
    assert "region_sides_1_gm_ml" not in row


def test_a_missing_atlas_is_refused_before_anything_is_written(study, brains, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        study(brains, regions=tmp_path / "missing.nii.gz")
    assert not (tmp_path / "out").exists()


def test_an_older_bidsignore_gains_our_lines_and_keeps_its_own(study, bids, tmp_path):
    study(bids)
    (tmp_path / "out/.bidsignore").write_text("notes/")
    study(bids)
    assert {"notes/", "*_xfm.h5"} < set((tmp_path / "out/.bidsignore").read_text().split())
