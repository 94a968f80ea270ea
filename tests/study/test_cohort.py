from dataclasses import replace

import numpy as np
import pytest

from napari_ihmrf.study.cohort import Cohort, Row
from napari_ihmrf.study.records import Record
from napari_ihmrf.study.scan import Scan


def record(means, volumes=(100, 600, 400), names=None, **quality):
    return Record(
        "",
        [],
        ["labels"],
        names=names or [f"segment {label}" for label in range(1, len(means) + 1)],
        volumes_ml=list(volumes),
        means=np.reshape(means, (len(means), -1)).tolist(),
        quality={"count_margin": 9, "contrast": 3, "uncertainty": 0.05, "bias": 0.1} | quality,
    )


def among(usual, odd):
    """The odd scan's row in a cohort of usual ones."""
    records = enumerate([*[usual] * 6, odd])
    cohort = Cohort([Row(Scan("", {"sub": ""}, stem=f"sub-{i}"), each) for i, each in records])
    assert [row.status for row in cohort.rows[:-1]] == ["ok"] * 6
    return cohort.cells(cohort.rows[-1])


def columns(row):
    return [row[f"segment_{label}_ml"] for label in (1, 2, 3)]


def test_tissues_go_by_name_and_not_by_label():
    usual = record([30, 80, 120], names=["CSF", "GM", "WM"])
    row = among(
        usual, record([9, 30, 80, 120], [7, 400, 600, 100], ["segment 1", "WM", "GM", "CSF"])
    )
    assert [row[c] for c in ("csf_ml", "gm_ml", "wm_ml", "other_ml")] == [100, 600, 400, 7]
    assert (row["status"], row["other_segments"]) == ("flagged", "segment 1: 7 mL")


def test_unnamed_segments_never_fill_a_tissues_column():
    row = among(record([30, 80, 120], names=["CSF", "GM", "WM"]), record([30, 80, 120]))
    assert [row[c] for c in ("csf_ml", "gm_ml", "wm_ml", "other_ml")] == [None, None, None, 1100]
    assert row["status"] == "flagged"


def test_an_extra_dark_segment_shifts_no_other():
    row = among(record([30, 80, 120]), record([5, 31, 79, 121], [9, 100, 600, 400]))
    assert (columns(row), row["other_ml"]) == ([100, 600, 400], 9)
    assert row["notes"] == "It has 4 segments, and most scans have 3."


@pytest.mark.parametrize(
    "odd",
    [record([80, 120], [600, 400]), record([80, 120, 200]), record([30, 74, 86, 120], [1] * 4)],
    ids=["one missing", "one missing and one extra", "one split"],
)
def test_a_doubtful_match_fills_no_column(odd):
    row = among(record([30, 80, 120]), odd)
    assert (columns(row), row["other_ml"]) == ([None] * 3, row["total_ml"])
    assert row["status"] == "flagged"


def test_another_scanners_scale_is_no_difference():
    row = among(record([30, 80, 120]), record([350, 820, 1250]))
    assert (columns(row), row["status"]) == ([100, 600, 400], "ok")


def test_segments_that_swap_labels_keep_their_columns():
    usual = record([[30, 10], [80, 90], [81, 20]])
    swapped = record([[30, 10], [80, 20], [81, 90]], [100, 400, 600])
    assert columns(among(usual, swapped)) == [100, 600, 400]


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"volumes": [200, 1200, 800]}, "total volume is 13.9 SD above"),
        ({"volumes": [100, 300, 700]}, "share of segment 2 is 18.2 SD below"),
        ({"contrast": 1}, "contrast is 8.0 SD below"),
        ({"contrast": 9}, None),
        ({"volumes": [103, 610, 395]}, None),
    ],
)
def test_outliers_are_flagged(changes, note):
    notes = among(record([30, 80, 120]), record([30, 80, 120], **changes))["notes"]
    assert note in notes if note else notes is None


BRAIN = record([30, 80, 120], [300, 650, 500], ["CSF", "GM", "WM"])
WITH_LESIONS = replace(
    record([30, 80, 120, 70], [300, 650, 480, 20], ["CSF", "GM", "WM", "lesion"]), lesion_count=7
)


@pytest.mark.parametrize(
    ("usual", "odd", "lesions"), [(BRAIN, WITH_LESIONS, (20, 7)), (WITH_LESIONS, BRAIN, (0, 0))]
)
def test_having_lesions_or_none_is_no_difference(usual, odd, lesions):
    row = among(usual, odd)
    assert (row["status"], row["brain_ml"], row["other_ml"]) == ("ok", 1150, 0)
    assert (row["lesion_ml"], row["lesion_count"]) == lesions


@pytest.mark.parametrize(
    ("volumes", "status"),
    [
        ([620, 480, 380], "ok"),
        ([100, 520, 400], "ok"),
        ([420, 830, 680], "ok"),
        ([150, 325, 250], "flagged"),
        ([1000, 250, 200], "flagged"),
    ],
    ids=["atrophy", "small and stripped", "large", "half the size", "mostly fluid"],
)
def test_a_brain_is_an_outlier_only_if_it_departs_grossly(volumes, status):
    odd = record([30, 80, 120], volumes, BRAIN.names, contrast=1.5, bias=0.9)
    assert among(BRAIN, odd)["status"] == status


def test_a_scan_in_which_no_brain_was_found_is_flagged_even_in_the_majority():
    records = [BRAIN, *[record([30, 80], [1, 1])] * 2]
    cohort = Cohort([Row(Scan("", {"sub": ""}, stem="sub-1"), each) for each in records])
    assert [row.status for row in cohort.rows] == ["ok", "flagged", "flagged"]
