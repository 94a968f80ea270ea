"""`data/study-0.2.0.zip` holds three phantoms, and what that release wrote for them.

The command was `ihmrf study /tmp/scans -o /tmp/derivative --extras uncertainty`.
"""

import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from isal import igzip

from napari_ihmrf import InputError, load_volume, segment_volume
from napari_ihmrf.io import nifti


@pytest.fixture
def out(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data/study-0.2.0.zip", tmp_path)
    return (tmp_path / "derivative").rename(tmp_path / "out")


def swap_two_voxels(labels):
    """No label's count changes."""
    np.put(labels, [np.flatnonzero(labels == label)[0] for label in (1, 2)], [2, 1])


def as_the_dock_did(path, change):
    volume = load_volume(path)
    change(labels := volume.data.copy())
    contents = nifti.encode(labels, volume, labels=True, compress=False)
    path.write_bytes(igzip.compress(contents, mtime=0))


def test_the_table_keeps_its_columns_and_figures(out, study, read_table, tmp_path):
    before = read_table(out)
    files = {path: path.read_bytes() for path in out.glob("sub-[ab]/anat/sub-*")}
    study(tmp_path / "scans", subjects="c")
    for old, new in zip(before[:2], read_table(out)[:2], strict=True):
        assert list(new)[: len(old)] == list(old)
        assert new["edited"] == "no"
        # A later release flags the scans that it has not fitted itself.
        assert {k: new[k] for k in old.keys() - {"status", "notes"}}.items() <= old.items()
    assert {path: path.read_bytes() for path in files} == files


@pytest.mark.parametrize("record_lost", [False, True])
@pytest.mark.parametrize("how", ["erased", "swapped", "erased in the dock", "swapped in the dock"])
def test_an_edit_is_kept_and_the_rest_are_fitted_again(
    how, record_lost, out, study, edit, tmp_path
):
    labels = out / "sub-a/anat/sub-a_dseg.nii.gz"
    change = swap_two_voxels if "swapped" in how else lambda data: data[:10].fill(0)
    (as_the_dock_did if "dock" in how else edit)(labels, change)
    if how == "swapped in the dock":
        os.utime(labels, (time.time() + 600,) * 2)
    if record_lost:
        labels.with_name(".sub-a_record.json").unlink()
        # Then only the path in the sidecar tells which scan the labels are of.
        with pytest.raises(InputError, match="If it is the same scan"):
            study(tmp_path / "scans")
        sidecar = json.loads((path := labels.with_name("sub-a_dseg.json")).read_text())
        sidecar["Settings"]["source"] = [str(tmp_path / "scans/a.nii.gz")]
        path.write_text(json.dumps(sidecar))
    edited = labels.read_bytes()

    rows = study(tmp_path / "scans", n_segments=2).rows
    assert labels.read_bytes() == edited
    assert [(r["edited"], r["n_segments"]) for r in rows] == [("yes", 3), ("no", 2), ("no", 2)]
    assert rows[0]["total_ml"] == pytest.approx(np.count_nonzero(load_volume(labels).data) / 1000)
    assert not list(out.rglob("*_uncertainty*"))


def test_saving_over_a_result_removes_its_extras_and_no_other_file(out, write, tmp_path):
    folder = out / "sub-a/anat"
    theirs = write(folder / "sub-a_corrected.nii.gz")
    scan = shutil.copy(tmp_path / "scans/a.nii.gz", tmp_path / "sub-a_T1w.nii.gz")
    paths = segment_volume(scan).save(folder, overwrite=True)
    assert set(folder.glob("sub-*")) == {*paths, theirs}


def test_the_settings_of_a_sidecar_still_run(out, tmp_path):
    settings = json.loads((out / "sub-a/anat/sub-a_dseg.json").read_text())["Settings"]
    result = segment_volume(**settings | {"source": tmp_path / "scans/a.nii.gz"})
    assert np.mean(result.labels == load_volume(out / "sub-a/anat/sub-a_dseg.nii.gz").data) > 0.999
