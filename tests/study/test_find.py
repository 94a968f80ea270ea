from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_ihmrf import InputError
from napari_ihmrf.study.cluster import Cluster
from napari_ihmrf.study.find import find_scans, select
from napari_ihmrf.study.scan import Scan, with_stems
from tests.dicom_files import write_series

SLICES = np.arange(4 * 5 * 6).reshape(4, 5, 6)


def find(dataset, contrasts=(), pattern=None, series=None, cluster=None):
    return find_scans(dataset, contrasts, pattern, series, cluster or Cluster())


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_bids_scans_keep_their_entities(tmp_path):
    touch(
        tmp_path,
        "sub-a/ses-1/anat/sub-a_ses-1_run-1_T1w.nii.gz",
        "sub-a/ses-1/anat/sub-a_ses-1_run-2_T1w.nii",
        "sub-a/ses-1/anat/sub-a_ses-1_run-2_T1w.json",
        "sub-a/ses-1/anat/sub-a_ses-1_part-phase_T1w.nii.gz",
        "sub-a/ses-2/func/sub-a_ses-2_task-rest_bold.nii.gz",
        "sub-b/anat/sub-b_T2w.nii.gz",
        "derivatives/other/sub-a/anat/sub-a_T1w.nii.gz",
    )
    assert [(s.folder.as_posix(), s.stem, s.problem) for s in find(tmp_path)] == [
        ("sub-a/ses-1/anat", "sub-a_ses-1_run-1", ""),
        ("sub-a/ses-1/anat", "sub-a_ses-1_run-2", ""),
        ("sub-b/anat", "sub-b", "It has no T1w image."),
    ]
    with pytest.raises(InputError, match=r"no FLAIR image\. Its contrasts are: T1w, T2w"):
        find(tmp_path, ["FLAIR"])


def test_contrasts_are_paired_only_where_there_is_no_doubt(tmp_path):
    names = {
        "a": ["run-1_T1w", "run-2_T1w", "run-1_T2w", "run-2_T2w"],
        "b": ["acq-mprage_T1w", "acq-space_T2w"],
        "c": ["T1w", "run-1_T2w", "run-2_T2w"],
        "d": ["T1w"],
    }
    touch(tmp_path, *(f"sub-{s}/anat/sub-{s}_{n}.nii" for s in names for n in names[s]))
    *paired, doubtful, lone = find(tmp_path, ["T1w", "T2w"])
    assert [(scan.stem, scan.sources[1].name) for scan in paired] == [
        ("sub-a_run-1_desc-T1wT2w", "sub-a_run-1_T2w.nii"),
        ("sub-a_run-2_desc-T1wT2w", "sub-a_run-2_T2w.nii"),
        ("sub-b_acq-mprage_desc-T1wT2w", "sub-b_acq-space_T2w.nii"),
    ]
    assert "could be sub-c_run-1_T2w.nii and sub-c_run-2_T2w.nii" in doubtful.problem
    assert "no T2w" in lone.problem


def test_filters_take_labels_with_or_without_their_prefix(bids):
    assert [s.stem for s in select(find(bids), "sub", ["sub-03", "01"])] == ["sub-01", "sub-03"]
    with pytest.raises(InputError, match=r"No scan has sub-1\. The labels are: 01, 02, 03"):
        select(find(bids), "sub", ["1"])


def test_a_folder_gives_each_volume_once(tmp_path):
    names = ["a.nii.gz", "a_seg.nii.gz", "._a.nii.gz", "b.hdr", "b.img", "c/T1.NII", "c/view.png"]
    touch(tmp_path, *names, "notes.txt", "sub-07_T1w.nii")
    (tmp_path / "c/loop").symlink_to(tmp_path)
    assert [scan.stem for scan in find(tmp_path)] == ["sub-a", "sub-b", "sub-07", "sub-cT1"]
    assert [scan.name for scan in find(tmp_path, pattern="T1.*")] == ["c/T1.NII"]


def test_an_analyze_pair_in_capitals_is_one_scan(tmp_path):
    assert [scan.name for scan in find(touch(tmp_path, "A.HDR", "A.IMG"))] == ["A.HDR"]


def test_what_was_made_from_scans_is_no_subject(tmp_path):
    touch(
        tmp_path,
        "p1.nii",
        "p2_corrected.nii.gz",
        "seg/p1_corrected.nii.gz",
        "seg/p1_lesionfilled.nii.gz",
        "seg/p1_dseg.json",
        "sub-3_space-MNI152NLin6Asym_T1w.nii",
        "derivatives/any/p1.nii",
        "prepared/p1.nii",
    )
    (tmp_path / "prepared/dataset_description.json").write_text('{"DatasetType": "derivative"}')
    assert [scan.name for scan in find(tmp_path)] == ["p1.nii", "p2_corrected.nii.gz"]
    assert [scan.name for scan in find(tmp_path / "prepared")] == ["p1.nii"]


def test_a_template_space_copy_is_taken_only_on_request(tmp_path):
    touch(tmp_path, "sub-1/anat/sub-1_space-MNI152NLin2009cAsym_desc-preproc_T1w.nii.gz")
    with pytest.raises(InputError, match="template's space"):
        find(tmp_path)
    touch(tmp_path, "sub-1/anat/sub-1_desc-preproc_T1w.nii.gz")
    assert [scan.stem for scan in find(tmp_path)] == ["sub-1_desc-preproc"]
    assert ["space" in scan.entities for scan in find(tmp_path, pattern="*space-MNI*")] == [True]


@pytest.mark.parametrize("raw", ["rawbids", "rawdata", "sourcedata/raw"])
def test_a_bids_study_gives_its_raw_scans(raw, tmp_path):
    touch(tmp_path, "derivatives/x/sub-1/anat/sub-1_desc-preproc_T1w.nii")
    (tmp_path / "dataset_description.json").write_text('{"DatasetType": "study"}')
    with pytest.raises(InputError, match="is a BIDS study"):
        find(tmp_path)
    touch(tmp_path / raw, "sub-1/anat/sub-1_T1w.nii", "sub-1/anat/sub-1_T2w.nii")
    assert [scan.stem for scan in find(tmp_path)] == ["sub-1"]


def test_bidsignore_hides_images_and_subjects(tmp_path):
    names = ["sub-1_T1w", "sub-1_acq-bad_T1w", "sub-1_acq-badly_T1w", "sub-2_T1w"]
    touch(tmp_path, *(f"{name[:5]}/anat/{name}.nii" for name in names))
    (tmp_path / ".bidsignore").write_text("# Motion\n*acq-bad*\n!*acq-badly*\n/sub-2/\n")
    assert [scan.stem for scan in find(tmp_path)] == ["sub-1", "sub-1_acq-badly"]


@pytest.mark.parametrize("note", ['"one\ntwo"', '"moved, see log', '"moved" a bit', '5" coil', '"'])
@pytest.mark.parametrize("later", ["", '"fine"'])
def test_a_note_hides_no_row_and_no_cell(note, later, tmp_path):
    text = f"scan\tnotes\tmask\na.nii\t{note}\tm.nii\nb.nii\t{later}\tm.nii\n"
    (tmp_path / "list.tsv").write_text(text)
    scans = find(tmp_path / "list.tsv")
    assert [(s.name, s.mask.name) for s in scans] == [("a.nii", "m.nii"), ("b.nii", "m.nii")]


def test_a_note_may_hold_a_comma_and_a_line_break(tmp_path):
    (tmp_path / "list.csv").write_text('id,scan,notes\n1,a.nii,"moved,\nsee log"\n2,b.nii,\n')
    assert [scan.name for scan in find(tmp_path / "list.csv")] == ["a.nii", "b.nii"]


def test_each_dicom_series_is_a_scan(tmp_path, client):
    for number in range(9):
        write_series(tmp_path / f"p{number}", SLICES)
    second = write_series(tmp_path / "p0", SLICES, SeriesNumber=7, SeriesDescription="T2")
    write_series(tmp_path / "p0", SLICES, SeriesNumber=1, SeriesDescription="localizer")
    cluster = Cluster(scheduler=client)
    scans = find(tmp_path, cluster=cluster)
    assert [s.stem for s in scans[:3]] == ["sub-p0_desc-series5", "sub-p0_desc-series7", "sub-p1"]
    assert len(scans) == 10
    assert set(scans[1].series_files) == set(second)
    assert find(tmp_path, series="t2", cluster=cluster) == [scans[1]]


def test_a_person_whose_files_are_all_empty_fails_alone(tmp_path):
    write_series(tmp_path / "p1", SLICES, name="IM{}")
    touch(tmp_path, "p2/IM0", "p2/IM1", "logs/run1.log", "logs/done")
    whole, lost = find(tmp_path)
    assert (whole.name, whole.problem, whole.series_files) == ("p1", "", ())
    assert lost.name == "p2"
    assert "all empty or damaged" in lost.problem


CLEAN = "subject,scan,mask\nZoë,a b.nii,m.nii\n007,d/c.nii,\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", ";").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\n,,\n\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("007", "007.0").encode(),
        CLEAN.replace(",", " , ").encode(),
        CLEAN.replace("subject,scan,mask", 'My study\n"Subject ID",SCAN,Brain_Mask').encode(),
        (CLEAN + "007,d/c.nii,n/a").encode(),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "list.csv").write_bytes(saved)
    assert [
        (s.entities["sub"], s.stem, s.sources, s.mask) for s in find(tmp_path / "list.csv")
    ] == [
        ("Zoë", "sub-Zoe", (tmp_path / "a b.nii",), tmp_path / "m.nii"),
        ("007", "sub-007", (tmp_path / "d/c.nii",), None),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.nii\nb.nii\n", "column named 'scan'"),
        ("scan,image\na.nii,b.nii\n", "both 'scan' and 'image'"),
        ("scan,lesion mask\na.nii,b.nii\n", "name it 'mask'"),
        ("scan,mask\na,b.nii,m.nii\n", "Line 2 .* more cells"),
        ('scan,notes\na.nii,\nb.nii,"moved\nc.nii,\nd.nii,5"\n', "quote on line 3"),
        ('scan\n"a.nii\nb.nii"\n', "quote on line 2"),
        ("scan\n", "No scan was found"),
    ],
)
def test_a_doubtful_list_is_refused(text, cause, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        find(tmp_path / "list.csv")


def test_contrasts_name_the_columns_of_a_list(tmp_path):
    (tmp_path / "list.tsv").write_text("flair\tT1w\nf.nii\tt.nii\n\tu.nii\n")
    whole, short = find(tmp_path / "list.tsv", ["T1w", "FLAIR"])
    assert whole.sources == (tmp_path / "t.nii", tmp_path / "f.nii")
    assert short.problem == "Line 3 of the list gives no path."


@given(st.lists(st.tuples(*[st.text("aA1_/.é<", min_size=n, max_size=3) for n in (1, 0)])))
def test_stems_are_valid_distinct_and_independent_of_order(pairs):
    scans = [Scan(str(i), {"sub": sub, "ses": ses}) for i, (sub, ses) in enumerate(pairs)]
    stems = [scan.stem for scan in with_stems(scans)]
    assert len({stem.lower() for stem in stems}) == len(scans)
    assert stems[::-1] == [scan.stem for scan in with_stems(scans[::-1])]
    for stem in stems:
        assert Path(stem).name == stem
        assert all(pair.split("-")[1].isalnum() for pair in stem.split("_"))
