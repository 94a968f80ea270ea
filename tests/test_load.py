import json
import pickle
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import InputError, load_segmentation, refit, segment_volume


@pytest.fixture
def fitted(scan):
    return segment_volume(scan)


@pytest.fixture
def path(fitted, tmp_path):
    return fitted.save(tmp_path / "out", extras=["bias-field", "fractions"])[0]


def volumes(result):
    return [row.volume_ml for row in result.table]


def sidecar(path):
    return json.loads(path.with_name(path.name.replace(".nii.gz", ".json")).read_text())


def test_a_result_comes_back_as_it_was_saved(fitted, path):
    opened = pickle.loads(pickle.dumps(load_segmentation(path)))
    assert np.array_equal(opened.labels, fitted.labels)
    assert (opened.names, opened.evidence) == (fitted.names, fitted.evidence)
    assert (opened.settings, opened.is_edited) == (fitted.settings, False)
    assert volumes(opened) == pytest.approx(volumes(fitted))
    assert np.allclose(opened.parameters.means, fitted.parameters.means)
    assert np.allclose(opened.fractions, fitted.fractions, atol=1e-4)
    assert np.allclose(opened.bias_field, fitted.bias_field, atol=1e-4)
    assert opened.with_n_segments(2).n_segments == 2
    with pytest.raises(InputError, match="'probabilities' needs the fit"):
        _ = opened.probabilities


def test_saving_it_unchanged_changes_no_file(path):
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    load_segmentation(path).save(path.parent, overwrite=True)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before


def test_edits_go_on_from_the_saved_ones(fitted, path):
    load_segmentation(path).merged([1, 2]).save(path.parent, overwrite=True)
    merged = load_segmentation(path)
    assert merged.is_edited
    assert merged.names == ["segment 1 + segment 2", "segment 3"]
    assert volumes(merged) == pytest.approx(volumes(fitted.merged([1, 2])))
    labels = merged.labels.copy()
    labels[18:22, 20:24, 16:20] = 9
    merged.painted(labels).save(path.parent, overwrite=True)
    painted = load_segmentation(path)
    assert np.array_equal(painted.labels, labels)
    assert [row.label for row in painted.table] == [1, 3, 9]
    assert volumes(painted)[2] == pytest.approx(64 * 3e-3)
    assert painted.evidence == fitted.evidence
    # The fractions no longer add up to the volumes, but the bias field still holds.
    assert not list(path.parent.glob("*_fraction.nii.gz"))
    assert np.allclose(painted.bias_field, fitted.bias_field, atol=1e-4)


def test_labels_that_another_program_has_edited_and_reordered_are_measured(fitted, path):
    image = nib.load(path)
    labels = np.array(image.dataobj)
    labels[labels == 3] = 2
    nib.save(nib.Nifti1Image(labels, image.affine).as_reoriented([[1, -1], [0, 1], [2, 1]]), path)
    opened = load_segmentation(path)
    assert opened.is_edited
    assert np.array_equal(opened.labels, labels)
    assert volumes(opened)[1:] == pytest.approx([sum(volumes(fitted)[1:]), 0], rel=0.01)
    with pytest.raises(InputError, match="as it is now"):
        _ = opened.fractions


def test_a_scan_that_moved_with_its_result_is_found(path, scan, tmp_path):
    (moved := tmp_path / "moved").mkdir()
    for each in scan, path.parent:
        shutil.move(each, moved)
    opened = load_segmentation(moved / "out" / path.name)
    assert opened.subject.grid.path == str(moved / scan.name)


def test_without_its_scan_it_opens_and_never_takes_another(fitted, path, scan, phantom, tmp_path):
    elsewhere = scan.rename(tmp_path / "renamed.nii.gz")
    nib.save(nib.Nifti1Image(phantom.image[::-1], fitted.affine), scan)
    opened = load_segmentation(path)
    assert volumes(opened) == pytest.approx(volumes(fitted))
    with pytest.raises(InputError, match="was not found at"):
        refit(opened)
    with pytest.raises(InputError, match="is not the scan"):
        load_segmentation(path, source=scan)
    opened.merged([1, 2]).save(path.parent, overwrite=True)
    load_segmentation(path, source=elsewhere).save(path.parent, overwrite=True)
    assert sidecar(path)["Settings"]["source"] == [str(elsewhere)]


def test_a_result_of_an_array_opens(result, phantom, tmp_path):
    path = result.save(tmp_path)[0]
    assert np.array_equal(load_segmentation(path).labels, result.labels)
    assert len(load_segmentation(path, source=phantom.image).sample(100)[1])


def test_format_version_1_opens_whole_and_keeps_its_origin(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "study/data/study-0.2.0.zip", tmp_path)
    path = tmp_path / "derivative/sub-a/anat/sub-a_dseg.nii.gz"
    before, opened = sidecar(path), load_segmentation(path)
    assert not opened.is_edited
    assert opened.subject.grid.path.endswith("scans/a.nii.gz")
    assert opened.totals_ml == pytest.approx(before["VolumesMl"])
    assert {str(count): nats for count, nats in opened.evidence.items()} == before["Evidence"]
    assert opened.uncertainty.shape == opened.labels.shape
    copy = opened.merged([2, 3]).save(tmp_path / "copy")[0]
    assert sidecar(copy)["GeneratedBy"] == before["GeneratedBy"]
    assert load_segmentation(copy).n_segments == 2


def test_a_brain_keeps_its_channels_lesions_and_anatomy(patient, tmp_path):
    fitted = segment_volume(patient.paths)
    opened = load_segmentation(fitted.save(tmp_path)[0])
    assert (opened.names, opened.lesions) == (fitted.names, fitted.lesions)
    assert np.array_equal(opened.subject.channels, fitted.subject.channels, equal_nan=True)
    assert opened.structures_ml == pytest.approx(fitted.structures_ml, rel=0.01, abs=0.05)


def test_what_is_no_result_is_refused_with_the_remedy(path, scan):
    with pytest.raises(InputError, match=r"ending in _dseg\.nii\.gz"):
        load_segmentation(scan)
    with pytest.raises(InputError, match="does not exist"):
        load_segmentation(path.with_name("other_dseg.nii.gz"))
    path.with_name(path.name.replace(".nii.gz", ".json")).write_text("{")
    with pytest.raises(InputError, match="missing or damaged"):
        load_segmentation(path)
