import io
import re
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import segment_volume
from napari_ihmrf.cli import main
from napari_ihmrf.samples import sample_path


def run(*arguments):
    return main(list(map(str, arguments)))


def imported(*arguments):
    """The top-level modules that the command imports."""
    command = [sys.executable, "-X", "importtime", "-m", "napari_ihmrf", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


def test_the_sample_brain_has_three_segments(tmp_path, capsys):
    assert run("segment", sample_path(), "-o", tmp_path) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("3 segments\n")
    assert re.findall(r"(\w+) +[\d.]+ mL", printed) == ["CSF", "GM", "WM", "brain", "total"]
    source, labels = nib.load(sample_path()), nib.load(tmp_path / "colin27_T1w_dseg.nii.gz")
    np.testing.assert_array_equal(labels.get_fdata() > 0, source.get_fdata() > 0)
    np.testing.assert_array_equal(labels.affine, source.affine)


def test_options_are_the_keywords(scan, tmp_path, capsys):
    options = [
        "--mask",
        "none",
        "--n-segments",
        5,
        "--beta",
        0.2,
        "--bias-field",
        "false",
        "--connectivity",
        6,
    ]
    assert run("segment", scan, "-qo", tmp_path, *options) == 0
    assert capsys.readouterr() == ("", "")
    expected = segment_volume(
        scan, mask=None, n_segments=5, beta=0.2, bias_field=False, connectivity=6
    )
    np.testing.assert_array_equal(
        nib.load(tmp_path / "sub-01_dseg.nii.gz").dataobj, expected.labels
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mask", "absent.nii"], "does not exist"),
        (["--n-segments", "many"], "whole number"),
        (["--extras", "dicom-seg"], "needs a DICOM series"),
    ],
)
def test_bad_input_exits_2_with_one_line(scan, tmp_path, capsys, options, message):
    assert run("segment", scan, "-o", tmp_path / "out", *options) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_folder_that_cannot_be_written_fails_before_the_fit(scan, capsys, monkeypatch):
    monkeypatch.setattr("napari_ihmrf.segment.segment_subject", None)
    assert run("segment", scan, "-o", scan / "out") == 2
    assert "Cannot write" in capsys.readouterr().err


def test_info_lists_what_series_picks(phantom, tmp_path, capsys):
    nib.save(
        nib.Nifti1Image(np.stack([phantom.image, phantom.labels > 0], -1), np.eye(4)),
        tmp_path / "t.nii",
    )
    assert run("info", tmp_path / "t.nii") == 0
    assert capsys.readouterr().out.count("40 × 44 × 36") == 2
    assert run("segment", tmp_path / "t.nii", "--series", 2, "-o", tmp_path) == 0
    assert capsys.readouterr().out.startswith("1 segment\n")


def test_any_name_can_be_printed_and_none_controls_the_terminal(scan, tmp_path, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", output)
    assert run("segment", scan, "-o", tmp_path / "Ł漢\x1b[31m") == 0
    assert rb"\u0141\u6f22 [31m" in output.buffer.getvalue()


@pytest.mark.parametrize("name", ["loop", "~nobody1/scans", "x" * 300, "\x1b[31m"])
def test_a_data_set_that_cannot_exist_exits_2(name, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    assert run("study", name, "-o", "out") == 2
    printed = capsys.readouterr().err
    assert "does not exist" in printed
    assert "\x1b" not in printed


def test_running_out_of_memory_exits_2(scan, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("napari_ihmrf.results.files.check_folder", lambda *_, **__: bytes(2**60))
    assert run("segment", scan, "-o", tmp_path) == 2
    assert "memory ran out" in capsys.readouterr().err


def test_a_pipe_that_closes_early_gives_no_traceback(tmp_path):
    (tmp_path / "list.csv").write_text("id,scan\nA,\n")
    command = [sys.executable, "-m", "napari_ihmrf", "study", "list.csv", "-o", "out"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        process.stdout.close()
        assert "BrokenPipeError" not in process.stderr.read()
    assert process.returncode == 141


def test_help_imports_nothing_heavy():
    assert not imported("segment", "--help") & {"numpy", "numba", "SimpleITK", "dask", "qtpy"}


def test_segmenting_needs_no_qt(scan, tmp_path):
    assert not imported("segment", scan, "-o", tmp_path) & {"napari", "magicgui", "qtpy", "PyQt6"}
