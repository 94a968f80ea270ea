import csv
import errno
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from PIL import Image, ImageColor

from napari_ihmrf import InputError, segment_volume

EXTRAS = ["probabilities", "fractions", "uncertainty", "bias-field", "corrected", "qc"]


def read_table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_every_output_holds_what_the_result_does(scan, tmp_path):
    result = segment_volume(scan)
    paths = {
        path.name.removeprefix("sub-01_"): path
        for path in result.save(tmp_path / "né out", extras=EXTRAS)
    }
    assert set(paths.values()) == set((tmp_path / "né out").iterdir())
    for name, array in {
        "dseg": result.labels,
        "label-segment2_probseg": result.probabilities[1],
        "label-segment3_fraction": result.fractions[2],
        "uncertainty": result.uncertainty,
        "biasfield": result.bias_field,
        "corrected": result.corrected,
    }.items():
        np.testing.assert_array_equal(nib.load(paths[f"{name}.nii.gz"]).dataobj, array)
    rows = read_table(paths["dseg.tsv"])
    assert [float(row["volume_ml"]) for row in rows] == pytest.approx(
        [row.volume_ml for row in result.table]
    )
    colours = {colour for _, colour in Image.open(paths["qc.png"]).getcolors(2**20)}
    assert {ImageColor.getrgb(row["color"]) for row in rows} <= colours


def test_the_record_repeats_the_run(scan, tmp_path):
    first = segment_volume(
        [scan, scan], mask=scan, n_segments=4, beta=0.1, seed=np.int64(3), only_slice=(2, 15)
    )
    record = json.loads(first.save(tmp_path)[2].read_text())
    np.testing.assert_array_equal(segment_volume(**record["Settings"]).fractions, first.fractions)


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("sub-01_ses-2_T1w.nii.gz", "sub-01_ses-2"),
        ("sub-01_T2w.nii.gz", "sub-01_desc-T2w"),
        ("sub-01_desc-brain_FLAIR.nii.gz", "sub-01_desc-brainFLAIR"),
        ("my scan.v2.NII.GZ", "my scan.v2"),
    ],
)
def test_names_follow_bids_and_keep_contrasts_apart(scan, tmp_path, name, stem):
    paths = segment_volume(shutil.copy(scan, tmp_path / name)).save(tmp_path)
    assert [path.name for path in paths] == [
        f"{stem}_dseg.{end}" for end in ("nii.gz", "tsv", "json")
    ]


def test_nothing_is_overwritten_unasked_and_an_input_never_is(scan, tmp_path):
    result = segment_volume(scan)
    labels = result.save(tmp_path)[0]
    with pytest.raises(InputError, match="already exists"):
        result.save(tmp_path)
    assert result.save(tmp_path, overwrite=True)[0] == labels
    with pytest.raises(InputError, match="is an input"):
        segment_volume(scan, mask=labels).save(tmp_path, overwrite=True)


def test_a_full_disk_leaves_the_earlier_outputs_whole(result, tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in result.save(tmp_path)}
    room = iter([True, True, False])

    def fsync(_):
        if not next(room):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(InputError, match="No space"):
        result.with_n_segments(2).save(tmp_path, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_replacing_a_result_leaves_nothing_of_it_but_an_input(scan, tmp_path):
    out = tmp_path / "out"
    segment_volume(scan, n_segments=4).save(out, extras=EXTRAS)
    (notes := out / "sub-01_label-mine_probseg.nii.gz").write_text("not ours")
    mask = out / "sub-01_corrected.nii.gz"
    result = segment_volume(scan, n_segments=2, mask=mask)
    paths = result.save(out, extras=["probabilities"], overwrite=True)
    assert set(out.iterdir()) == {*paths, notes, mask}


def test_names_stay_text(result, tmp_path):
    renamed = result.with_n_segments(3)
    renamed.names = ["=1+1", "a\tb\nc", "../é"]
    paths = renamed.save(tmp_path / "out", extras=["probabilities"])
    assert [row["name"] for row in read_table(paths[1])] == ["'=1+1", "a b c", "../é"]
    assert {path.parent for path in paths} == {tmp_path / "out"}
    assert len(set(paths)) == 6


def test_the_settings_that_version_0_1_saved_still_repeat_their_run(scan):
    saved = """{
        "mask": "auto", "priors": null, "series": null, "spacing": null, "channel_axis": null,
        "only_slice": null, "model": "tissue", "n_segments": null, "max_segments": null,
        "connectivity": null, "beta": "auto", "bias_field": "auto", "sticks": "dirichlet",
        "max_sweeps": 300, "threads": null, "seed": 0
    }"""
    assert segment_volume(source=[str(scan)], **json.loads(saved)).n_segments == 3
