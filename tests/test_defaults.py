"""What `mask` and `priors` do to a brain and to a head, in the function and in the command."""

import json
import shlex
import warnings

import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import InputError, WholeHeadWarning, segment_volume
from napari_ihmrf.cli import main
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.results.fit import Method
from napari_ihmrf.results.repeat import as_command, as_python

TISSUES = ["CSF", "GM", "WM"]


@pytest.mark.parametrize(
    ("keywords", "method"),
    [
        ({}, ("labels", True)),
        ({"mask": "head"}, ("labels", False)),
        ({"priors": None}, ("mask", True)),
    ],
)
def test_the_copied_python_and_command_repeat_a_run_on_a_head(
    keywords, method, head, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = segment_volume(head[0], **keywords)
    assert result.method == result.with_n_segments(result.n_segments + 1).method == Method(*method)
    assert (result.names[:3] == TISSUES) == ("priors" not in keywords)
    has_scalp = np.count_nonzero(result.labels) > 1.3 * head[1].sum()
    assert has_scalp == ("mask" in keywords)

    exec(as_python(result), names := {})
    np.testing.assert_array_equal(names["result"].labels, result.labels)
    assert main(shlex.split(as_command(result))[1:]) == 0
    (written,) = tmp_path.glob("out/*_dseg.nii.gz")
    np.testing.assert_array_equal(nib.load(written).dataobj, result.labels)


def test_a_program_may_still_filter_the_warning_of_a_whole_head(head):
    with warnings.catch_warnings():
        warnings.simplefilter("error", WholeHeadWarning)
        assert segment_volume(head[0]).names == TISSUES


def test_segments_that_the_atlas_only_names_come_in_the_order_of_the_tissues(patient):
    t1 = nib.load(patient.healthy)
    values = t1.get_fdata()
    t2 = nib.Nifti1Image((values > 0) * (200 - values), t1.affine)
    maps = segment_volume(t1).probabilities
    result = segment_volume(t2, priors=maps, n_segments=3)
    assert (result.names, result.method.atlas) == (TISSUES, "names")
    assert np.all(np.diff([row.mean[0] for row in result.table]) < 0)
    assert np.all(np.diff(result.parameters.means[:, 0]) < 0)
    for label, row in enumerate(result.table, 1):
        assert result.probabilities[label - 1][result.labels == label].mean() > 0.8
        assert 0.008 * result.fractions[label - 1].sum() == pytest.approx(row.volume_ml, rel=1e-3)


def test_the_command_states_a_problem_even_when_quiet(patient, tmp_path, capsys):
    assert main(["segment", str(patient.cut_off), "-qo", str(tmp_path)]) == 0
    problems = json.loads((tmp_path / "cut_dseg.json").read_text())["Problems"]
    assert any("field of view" in each for each in problems)
    assert capsys.readouterr() == ("", "".join(f"problem: {each}\n" for each in problems))


def test_filling_lesions_without_the_atlas_is_refused(scan, tmp_path, capsys):
    options = "--priors", "none", "--extras", "lesion-filled"
    assert main(["segment", str(scan), "-o", str(tmp_path), *options]) == 2
    assert "needs the atlas" in capsys.readouterr().err


@pytest.mark.parametrize("keywords", [{"mask": "brain"}, {"priors": "mni"}])
@pytest.mark.parametrize("shape", [(70, 80, 70), (70, 80)])
def test_insisting_on_a_brain_fails_where_there_is_none(shape, keywords):
    with pytest.raises(InputError, match="No brain was found"):
        segment_volume(make_phantom(shape).image, spacing=2.5, **keywords)


def test_the_users_maps_help_in_any_order_scale_or_form(tmp_path):
    phantom = make_phantom((90, 90), layout="blobs", separation=2)
    maps = make_phantom((90, 90), layout="blobs", blur=2).fractions
    stacked = 255 * np.moveaxis(maps[::-1], 0, -1)[:, :, None]
    nib.save(nib.Nifti1Image(stacked, np.eye(4)), tmp_path / "maps.nii")
    errors = [
        np.mean(segment_volume(phantom.image, beta=0, priors=priors).labels != phantom.labels)
        for priors in (None, maps, list(maps[:2]), tmp_path / "maps.nii")
    ]
    assert max(errors[1:]) < 0.8 * errors[0]
    assert errors[1:] == pytest.approx([errors[1]] * 3, abs=0.002)
    with pytest.raises(InputError, match="not negative"):
        segment_volume(phantom.image, priors=maps - 0.5)
