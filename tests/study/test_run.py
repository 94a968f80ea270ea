import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from bids import BIDSLayout

from napari_ihmrf import Cancelled, InputError, segment_volume
from napari_ihmrf.cli import main
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.settings import EXTRAS
from napari_ihmrf.study.review import Review
from tests.dicom_files import PATIENT, write_series


def labels(result, row):
    return np.asarray(nib.load(result.table.parent / row["labels"]).dataobj)


def written(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.rglob("*_dseg.nii.gz")}


def validate(folder):
    validator = shutil.which("bids-validator-deno", path=Path(sys.executable).parent)
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    run = subprocess.run([validator, folder], capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stdout


def test_ibsr_gives_a_valid_derivative_with_the_labels_of_segment_volume(data, study, tmp_path):
    for number, path in enumerate(sorted(data.glob("ibsr/IBSR_??.nii.gz"))):
        (folder := tmp_path / f"bids/sub-{number}/anat").mkdir(parents=True)
        (folder / f"sub-{number}_T1w.nii.gz").symlink_to(path)
    result = study(tmp_path / "bids")
    validate(tmp_path / "out")
    layout = BIDSLayout(tmp_path / "out", is_derivative=True)
    assert len(result.rows) == 8
    for row in result.rows:
        (found,) = layout.get(subject=row["subject"], suffix="dseg", extension=".nii.gz")
        expected = segment_volume(tmp_path / "bids" / row["scan"])
        np.testing.assert_array_equal(found.get_image().get_fdata(), expected.labels)
        volumes = [each.volume_ml for each in expected.table[:3]]
        assert [row["csf_ml"], row["gm_ml"], row["wm_ml"]] == volumes


def test_channels_sessions_and_extras_are_valid_bids_too(study, write, tmp_path):
    channels = make_phantom((28, 30, 26), n_channels=2).channels
    for suffix, channel in zip(("T1w", "FLAIR"), channels, strict=True):
        write(tmp_path / f"bids/sub-1/ses-a/anat/sub-1_ses-a_run-1_{suffix}.nii", channel)
    extras = set(EXTRAS) - {"dicom-seg"}
    result = study(tmp_path / "bids", contrasts=["T1w", "FLAIR"], extras=extras)
    np.testing.assert_array_equal(labels(result, result.rows[0]), segment_volume(channels).labels)
    validate(tmp_path / "out")


def test_a_whole_head_is_stripped_and_its_record_says_so(head, study, tmp_path):
    (tmp_path / "in").mkdir()
    nib.save(head[0], tmp_path / "in/head.nii")
    result = study(tmp_path / "in")
    (row,) = result.rows
    assert (row["mask"], row["status"]) == ("brain", "ok")
    assert row["brain_ml"] == pytest.approx(1620, rel=0.05)
    record = json.loads((tmp_path / "out/sub-head/anat/sub-head_dseg.json").read_text())
    np.testing.assert_array_equal(labels(result, row), segment_volume(**record["Settings"]).labels)


def test_a_rerun_does_only_what_is_missing_or_changed(bids, study, write, tmp_path):
    def redone(**keywords):
        before = written(tmp_path / "out")
        assert len(study(bids, **keywords).rows) == 3
        return sorted(name[4:6] for name, _ in written(tmp_path / "out").items() - before.items())

    assert redone() == ["01", "02", "03"]
    assert redone() == redone(threads=2) == []
    (bids / "sub-01/anat/sub-01_T1w.nii.gz").touch()
    write(bids / "sub-02/anat/sub-02_T1w.nii.gz", seed=9)
    assert redone() == ["02"]
    (tmp_path / "out/sub-03/anat/sub-03_dseg.tsv").unlink()
    assert redone() == ["03"]
    assert redone(subjects="01") == []
    bids = bids.rename(tmp_path / "moved")
    assert redone() == []
    assert redone(beta=0.1) == ["01", "02", "03"]


def test_a_fixed_count_leaves_no_file_of_the_earlier_one(bids, study, tmp_path):
    study(bids, extras=["fractions"])
    result = study(bids, extras=["fractions"], n_segments=2)
    assert [row["n_segments"] for row in result.rows] == [2, 2, 2]
    assert len(list((tmp_path / "out").rglob("*_fraction.nii.gz"))) == 6
    assert "was fixed at 2" in (tmp_path / "out/methods.txt").read_text()


def test_settings_that_fail_lose_no_earlier_result(bids, study):
    study(bids)
    assert len(study(bids, connectivity=4).failures) == 3
    assert study(bids).n_up_to_date == 3


def test_cancelling_keeps_what_has_finished(bids, study, read_table, tmp_path):
    with pytest.raises(Cancelled):
        study(bids, progress=lambda state: state.finished < 1)
    assert read_table(tmp_path / "out")
    assert study(bids).n_up_to_date >= 1


def test_a_bad_scan_stops_no_other_and_sets_the_exit_status(bids, client, read_table, capsys):
    scan = bids / "sub-02/anat/sub-02_T1w.nii.gz"
    scan.write_bytes(scan.read_bytes()[:2000])
    output = bids / "derivatives/ihmrf"
    arguments = ["study", str(bids), "-o", str(output), "--scheduler", client.scheduler.address]
    assert main(arguments) == 1
    printed = capsys.readouterr()
    assert printed.out.startswith("Scans: 2 ok, 0 flagged, 1 failed.")
    assert printed.err.count("failed: sub-02/anat/sub-02_T1w.nii.gz") == 1
    rows = read_table(output)
    assert [row["status"] for row in rows] == ["ok", "failed", "ok"]
    assert "truncated" in rows[1]["notes"]
    assert rows[1]["total_ml"] == "n/a"
    assert main([*arguments, "--subjects", "01"]) == 0
    assert read_table(output) == rows


def test_inputs_of_one_name_stay_apart_and_names_stay_text(study, write, read_table, tmp_path):
    names = ["a/t1.nii", "A/t1.nii.gz", "at1.nii", '=HYPERLINK("x").nii', "tab\there.nii"]
    paths = {name: write(tmp_path / "in" / name, seed=seed) for seed, name in enumerate(names)}
    result = study(tmp_path / "in")
    for row in result.rows:
        np.testing.assert_array_equal(
            labels(result, row), segment_volume(paths[row["scan"]]).labels
        )
    assert {row["scan"] for row in read_table(tmp_path / "out")} == {
        *names[:3],
        '\'=HYPERLINK("x").nii',
        "tab here.nii",
    }
    validate(tmp_path / "out")


def test_an_output_inside_the_input_is_not_read_back(study, write, tmp_path):
    write(tmp_path / "a.nii")
    study(tmp_path, extras=["corrected"])
    assert [row["scan"] for row in study(tmp_path).rows] == ["a.nii"]


def test_a_lists_masks_are_used_and_watched(study, write, tmp_path):
    image = np.asarray(nib.load(write(tmp_path / "a.nii")).dataobj)
    (tmp_path / "list.csv").write_text("Scan;Mask\na.nii;m.nii\nmissing.nii;\n")
    for rows in 14, 20:
        mask = (image != 0) & (np.arange(28) < rows)[:, None, None]
        write(tmp_path / "m.nii", mask.astype(np.uint8))
        result = study(tmp_path / "list.csv")
        np.testing.assert_array_equal(labels(result, result.rows[0]) > 0, mask)
    assert "does not exist" in result.failures["missing.nii"]


def test_dicom_series_in_one_folder_are_segmented_without_the_patient(study, tmp_path):
    images = [make_phantom((28, 30, 26), seed=seed).image.round() for seed in (1, 2)]
    for number, image in enumerate(images, 1):
        write_series(tmp_path / "in", image, SeriesNumber=number)
    result = study(tmp_path / "in")
    for number, row in enumerate(result.rows, 1):
        expected = segment_volume(tmp_path / "in", series=number)
        np.testing.assert_array_equal(labels(result, row), expected.labels)
    assert len(result.rows) == 2
    everything = b"".join(p.read_bytes() for p in (tmp_path / "out").rglob("*") if p.is_file())
    assert not [value for value in PATIENT.values() if value.encode() in everything]


def test_nothing_of_another_origin_is_replaced(bids, study, write, tmp_path):
    with pytest.raises(InputError, match="is in the way"):
        study(bids, output=bids)
    study(bids)
    other = write(tmp_path / "other/sub-01/anat/sub-01_T1w.nii.gz", seed=7).parents[2]
    with pytest.raises(InputError, match="of another data set"):
        study(other)
    bids.rename(tmp_path / "archived")
    with pytest.raises(InputError, match="of another data set"):
        study(other)
    (tmp_path / "out/sub-01/anat/.sub-01_record.json").unlink()
    with pytest.raises(InputError, match="of another data set"):
        study(other)
    assert not study(other, overwrite=True).failures


def test_a_dicom_folder_hides_nothing_below_it_and_may_hold_the_output(study, write, tmp_path):
    write_series(tmp_path, make_phantom((28, 30, 26)).image.round())
    write(tmp_path / "below/a.nii")
    assert study(tmp_path).statuses["failed"] == 0
    assert study(tmp_path).n_up_to_date == 2


def test_paths_that_cannot_exist_fail_alone(study, write, tmp_path):
    write(tmp_path / "a.nii")
    (tmp_path / "list.csv").write_text(f"scan\na.nii\n~nobody1/b.nii\n{'c' * 300}\nd\0.nii\n")
    assert [row["status"] for row in study(tmp_path / "list.csv").rows] == ["ok", *["failed"] * 3]


def test_a_study_can_be_written_into_the_folder_of_its_scans(study, write, tmp_path):
    write(tmp_path / "a.nii")
    study(tmp_path, output=tmp_path, extras=["corrected"])
    again = study(tmp_path, output=tmp_path)
    assert (again.n_up_to_date, [row["scan"] for row in again.rows]) == (1, ["a.nii"])


@pytest.mark.parametrize("subject", ["A", "B"])
def test_an_output_that_has_become_an_input_is_never_removed(subject, study, write, tmp_path):
    write(tmp_path / "a.nii")
    (listing := tmp_path / "list.csv").write_text("subject,scan\nA,a.nii\n")
    study(listing, extras=["corrected"])
    corrected = tmp_path / "out/sub-A/anat/sub-A_corrected.nii.gz"
    before = corrected.read_bytes()
    rows = {"A": "a.nii", subject: corrected}
    listing.write_text("subject,scan\n" + "".join(f"{k},{v}\n" for k, v in rows.items()))
    assert not study(listing, n_segments=2).failures
    assert "is an input" in next(iter(study(listing, extras=["corrected"]).failures.values()))
    assert corrected.read_bytes() == before


def test_the_table_holds_every_finished_scan(bids, study, tmp_path):
    study(bids)
    bids = bids.rename(tmp_path / "moved")
    assert study(bids, subjects="01").statuses == {"ok": 3}
    assert study(bids, pattern="sub-02*").statuses == {"ok": 3}
    shutil.rmtree(bids / "sub-03")
    (tmp_path / "out/sub-02/anat/.sub-02_record.json").unlink()
    rows = study(bids, subjects="01", beta=0.1).rows
    assert [row["status"] for row in rows] == ["ok", "flagged", "flagged"]
    assert "other settings" in rows[1]["notes"]
    assert "used for 2 scans" in (tmp_path / "out/methods.txt").read_text()


def test_a_scan_that_has_left_the_input_leaves_the_table(bids, study):
    study(bids)
    shutil.rmtree(bids / "sub-02")
    assert [row["subject"] for row in study(bids).rows] == ["01", "03"]


def test_runs_with_lists_of_their_own_share_one_table(bids, study, read_table, tmp_path):
    lists = [tmp_path / f"part{number}.csv" for number in (1, 2, 3, 4)]
    for number, listing in enumerate(lists, 1):
        listing.write_text(f"id,scan\n{number},bids/sub-0{number}/anat/sub-0{number}_T1w.nii.gz\n")
    with ThreadPoolExecutor(4) as pool:
        assert [len(each.failures) for each in pool.map(study, lists)] == [0, 0, 0, 1]
    assert sorted((row["subject"], row["status"]) for row in read_table(tmp_path / "out")) == [
        *((subject, "ok") for subject in "123"),
        ("4", "failed"),
    ]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (".sub-01_record.json", lambda text: text.replace(b'"bias"', b'"bmas"')),
        (".sub-01_record.json", lambda text: b"[]"),
        ("sub-01_dseg.nii.gz", lambda text: b""),
    ],
)
def test_a_damaged_record_or_empty_labels_are_made_again(name, damage, bids, study, tmp_path):
    rows = study(bids, subjects="01").rows
    path = tmp_path / "out/sub-01/anat" / name
    path.write_bytes(damage(path.read_bytes()))
    again = study(bids, subjects="01")
    assert (again.n_up_to_date, again.rows) == (0, rows)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        (
            "a.mhd",
            "ObjectType = Image\nNDims = 3\nDimSize = 24 24 24\nElementType = MET_FLOAT\n"
            "ElementDataFile = voxels.img\n",
        ),
        (
            "a.nhdr",
            "NRRD0004\ntype: float\ndimension: 3\nsizes: 24 24 24\nspacings: 1 1 1\n"
            "endian: little\nencoding: raw\ndata file: voxels.img\n",
        ),
    ],
)
def test_the_voxels_of_a_detached_header_are_watched(name, header, study, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_text(header)
    for count in 3, 2:
        make_phantom((24, 24, 24), count).image.astype("<f4").tofile(tmp_path / "in/voxels.img")
        assert [row["n_segments"] for row in study(tmp_path / "in").rows] == [count]


def test_a_series_in_two_folders_is_one_scan(study, tmp_path):
    image = make_phantom((28, 30, 26)).image.round()
    for patient in "p1", "p2":
        files = write_series(tmp_path / f"in/{patient}/1", image)
        (tmp_path / f"in/{patient}/2").mkdir()
        for file in files[10:]:
            file.rename(tmp_path / f"in/{patient}/2" / file.name)
    write_series(tmp_path / "in/p2/2", image, SeriesNumber=7)
    rows = study(tmp_path / "in").rows
    assert sorted(row["scan"] for row in rows) == ["p1", "p2", "p2/2 (series 7)"]
    whole = segment_volume(tmp_path / "in/p1").totals_ml["total"]
    assert [row["total_ml"] for row in rows] == pytest.approx([whole] * 3)


def test_an_annexed_list_is_read_from_its_link_and_absent_content_is_named(study, write, tmp_path):
    write(tmp_path / "in/a.nii")
    (tmp_path / "in/.annex").mkdir()
    (tmp_path / "in/.annex/key").write_text("scan\na.nii\nb.nii\n")
    (tmp_path / "in/list.csv").symlink_to(".annex/key")
    (tmp_path / "in/b.nii").symlink_to(".annex/absent")
    result = study(tmp_path / "in/list.csv")
    assert list(result.failures) == ["b.nii"]
    assert "datalad get" in result.failures["b.nii"]


def test_plus_signs_and_resolutions_give_valid_bids(study, write, tmp_path):
    write(tmp_path / "in/sub-1+a/anat/sub-1+a_acq-x+y_res-2_T1w.nii.gz")
    (row,) = study(tmp_path / "in").rows
    assert row["labels"] == "sub-1+a/anat/sub-1+a_acq-x+y_desc-res2_dseg.nii.gz"
    validate(tmp_path / "out")


@pytest.mark.parametrize("name", ["{:02}.dcm", "IM{:04}"])
@pytest.mark.parametrize("n_whole_folders", [1, 2])
def test_a_series_that_ends_in_a_folder_of_empty_files_is_flagged(
    name, n_whole_folders, study, tmp_path
):
    person, image = tmp_path / "in/p", make_phantom((28, 30, 26)).image.round()
    files = write_series(person / "1", image, name=name)
    (person / "2").mkdir(), (person / "3").mkdir()
    for file in files[10:20] if n_whole_folders == 2 else []:
        file.rename(person / "2" / file.name)
    lost = {person / "3" / file.name: file.read_bytes() for file in files[20:]}
    for file, copy in zip(files[20:], lost, strict=True):
        file.unlink(), copy.touch()
    rows = {row["status"]: row for row in study(tmp_path / "in").rows}
    assert rows["failed"]["scan"] == "p/3"
    assert f"incomplete. {Path('p/3', files[20].name)} cannot be read" in rows["flagged"]["notes"]

    for copy, contents in lost.items():
        copy.write_bytes(contents)
    assert [(row["scan"], row["status"]) for row in study(tmp_path / "in").rows] == [("p", "ok")]


@pytest.mark.parametrize("dataset", [".", "list.csv"])
def test_no_note_names_the_folders_above_the_input(dataset, client, write, tmp_path, capsys):
    root, out = tmp_path / "Zyxwv Quentin", tmp_path / "Zyxwv's results"
    write_series(root / "p1", np.ones((4, 5, 6)), name="{}.dcm")[2].unlink()
    write(root / "p2.nii"), write(root / "p3.nii")
    (root / "list.csv").write_text("scan\np1\np2.nii\np3.nii\nmissing.nii\n")
    command = ["study", root / dataset, "-qo", out, "--scheduler", client.scheduler.address]
    assert main(list(map(str, command))) == 1
    (out / "sub-p2/anat/sub-p2_dseg.nii.gz").write_bytes(b"damaged")
    assert main([*map(str, command), "--subjects", "p3"]) == 0
    shown = [capsys.readouterr().err, (out / "volumes.tsv").read_text()]
    (out / "sub-p3/anat/.sub-p3_review.json").write_text("damaged")
    Review(out).write_tables()
    shown.append((out / "volumes.tsv").read_text())
    for text in shown:
        assert "The slices in p1 are not evenly spaced" in text
        assert "Zyxwv" not in text
    assert tmp_path.name not in (out / "report.html").read_text()
