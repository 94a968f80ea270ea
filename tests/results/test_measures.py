"""Intracranial volume, structures, standard space, and their files."""

import json
import pickle
import shutil
import subprocess
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
from nibabel.affines import apply_affine

from benchmarks.datasets import dice
from benchmarks.measures import structure_dice
from napari_ihmrf import InputError, load_volume, segment_volume
from napari_ihmrf.cli import main
from napari_ihmrf.errors import InputWarning
from napari_ihmrf.io.tsv import decode_rows
from napari_ihmrf.results.edits import save_labels

SPACE = "MNI152NLin2009aSym"
EXTRAS = ["structures", "brain-mask", "mni", "transforms", "5tt", "fractions"]


@pytest.fixture(scope="module")
def brain(patient):
    return segment_volume(patient.healthy)


@pytest.fixture(scope="module")
def whole(head):
    return segment_volume(head[0])


@pytest.fixture(scope="module")
def saved(patient, hemispheres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("measures")
    options = ["-qo", folder, "--regions", hemispheres, "--extras", *EXTRAS]
    assert main(["segment", *map(str, [patient.healthy, *options])]) == 0
    return folder


def centre_mm(mask, affine):
    return apply_affine(affine, np.argwhere(mask).mean(axis=0))


def test_only_a_whole_head_has_an_intracranial_volume(brain, whole, head):
    assert "intracranial" not in brain.totals_ml
    assert brain.intracranial_shares == {}
    assert 1 < whole.totals_ml["intracranial"] / (head[1].sum() * 0.008) < 1.15
    shares = whole.intracranial_shares
    assert 0.93 < shares["CSF"] + shares["brain"] <= 1


def test_the_labels_of_a_real_head_do_not_exceed_its_intracranial_volume(data):
    totals = segment_volume(data / "heads/T1w.nii.gz").totals_ml
    assert 0.94 < totals["total"] / totals["intracranial"] <= 1


def test_the_intracranial_volume_is_the_skulls_whatever_is_labelled(whole, head):
    expected = whole.totals_ml["intracranial"]
    erased = whole.painted(whole.labels * (whole.labels != 1))
    assert erased.totals_ml["intracranial"] == expected
    assert segment_volume(head[0], mask="head").totals_ml["intracranial"] == expected


def test_a_skull_that_is_cut_off_is_a_problem_and_gives_no_volume(head):
    top = np.flatnonzero(head[1].any(axis=(0, 1)))[-1]
    result = segment_volume(head[0].slicer[:, :, : top - 15])
    assert "intracranial" not in result.totals_ml
    assert any("skull is cut off" in problem for problem in result.problems)


def test_structures_divide_the_tissues(brain):
    tissue_of = {"CSF": [4, 43, 14, 15, 24], "GM": [3, 42, 10, 49, 12, 53], "WM": [2, 41, 7, 46]}
    for name, numbers in tissue_of.items():
        assert set(brain.labels[np.isin(brain.structures, numbers)]) == {
            brain.names.index(name) + 1
        }
    assert sum(brain.structures_ml.values()) == pytest.approx(brain.totals_ml["total"])
    assert 2.5 < brain.structures_ml["Left-Hippocampus"] < 7


def test_structures_match_those_that_were_drawn(data):
    result = segment_volume(data / "miccai/1009_T1.nii.gz")
    drawn = np.asarray(nib.load(data / "miccai/1009_structures.nii.gz").dataobj)
    scores = structure_dice(result.structures, drawn)
    assert min(scores) > 0.7
    assert np.mean(scores) > 0.82


def test_structures_do_not_depend_on_the_threads(brain):
    one, three = (replace(brain.anatomy, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one.structures, three.structures)


def test_structures_follow_edits(brain):
    edited = brain.painted(brain.labels * (brain.structures != 17)).structures_ml
    assert edited["Left-Hippocampus"] < 0.15 * brain.structures_ml["Left-Hippocampus"]
    for name in "Right-Hippocampus", "Right-Cerebral-Cortex":
        assert edited[name] == pytest.approx(brain.structures_ml[name], rel=0.01)


def test_left_is_left_however_the_voxels_are_stored(patient, brain):
    result = segment_volume(nib.load(patient.healthy).as_reoriented([[2, -1], [0, -1], [1, -1]]))
    for each in brain, result:
        left, right = (centre_mm(each.structures == n, each.affine)[0] for n in (12, 51))
        assert left < -15 < 15 < right
        image = each.to_mni(each.structures)
        assert centre_mm(np.asarray(image.dataobj) == 12, image.affine)[0] < -15


@pytest.mark.parametrize("kind", ["array", "header from back to front"])
def test_no_side_is_claimed_where_the_header_cannot_tell(patient, brain, kind, tmp_path):
    image = nib.load(patient.healthy)
    wrong = nib.Nifti1Image(image.get_fdata()[:, ::-1], image.affine)
    result = segment_volume(image.get_fdata() if kind == "array" else wrong, spacing=2)
    both = brain.structures_ml["Left-Thalamus"] + brain.structures_ml["Right-Thalamus"]
    assert result.structures_ml["Thalamus"] == pytest.approx(both, rel=0.1)
    assert not any(name.startswith(("Left", "Right")) for name in result.structures_ml)
    with pytest.raises(InputError, match="needs left and right"):
        result.to_mni(result.labels)
    with pytest.warns(InputWarning, match="No files were written for 'mni'"):
        assert len(result.save(tmp_path, extras=["mni", "structures"])) == 5


def test_what_is_no_brain_has_no_anatomy_and_is_still_saved(result, brain, tmp_path):
    for each in result, brain.merged([2, 3]):
        assert (each.structures, each.structures_ml) == (None, {})
        with pytest.raises(InputError, match="3D scan of a human brain"):
            each.to_mni(each.labels)
    with pytest.warns(InputWarning, match="No files were written for '5tt'"):
        assert len(result.save(tmp_path, extras=["5tt"])) == 3


def test_the_command_refuses_before_the_fit_what_it_cannot_make(patient, tmp_path, capsys):
    options = ["--priors", "none", "--extras", "structures", "-o", str(tmp_path)]
    assert main(["segment", str(patient.healthy), *options]) != 0
    assert "Leave out 'structures'" in capsys.readouterr().err
    assert not list(tmp_path.glob("*_dseg*"))


def test_modulation_keeps_volume_and_nothing_folds(brain):
    for fraction, row in zip(brain.fractions, brain.table, strict=True):
        modulated = brain.to_mni(fraction, modulate=True).get_fdata()
        assert modulated.sum() / 1000 == pytest.approx(row.volume_ml, rel=0.01)
    assert brain.anatomy.standard_space.scan_voxels_per_voxel.min() > 0


def test_labels_come_back_from_mni_as_they_were(brain):
    image = brain.to_mni(brain.labels)
    assert (image.shape, image.get_data_dtype()) == ((197, 233, 189), np.uint8)
    for source in image, np.asarray(image.dataobj), image.as_reoriented([[1, -1], [0, 1], [2, 1]]):
        assert dice(brain.from_mni(source) == 3, brain.labels == 3) > 0.97
    with pytest.raises(InputError, match="on the scan's grid"):
        brain.to_mni(brain.fractions)
    with pytest.raises(InputError, match="no place in MNI space"):
        brain.from_mni(brain.labels)


def test_different_peoples_wm_overlaps_in_mni_space(data):
    masks = []
    for scan in "1001", "1104":
        result = segment_volume(data / f"miccai/{scan}_T1.nii.gz")
        drawn = nib.load(data / f"miccai/{scan}_tissues.nii.gz").get_fdata() == 3
        masks.append(result.to_mni(drawn).get_fdata() > 0)
    assert dice(*masks) > 0.77


def test_regions_that_cover_the_brain_hold_all_its_voxels(brain, hemispheres, saved):
    volumes = brain.regions_ml(hemispheres)
    gm_ml = np.count_nonzero(brain.labels == 2) * brain.subject.grid.voxel_ml
    assert volumes["left"]["GM"] + volumes["right"]["GM"] == pytest.approx(gm_ml)
    rows = decode_rows((saved / "healthy_seg-sides_dseg.tsv").read_bytes())
    assert float(rows[0]["gm_ml"]) == pytest.approx(volumes["left"]["GM"])
    regions = nib.load(saved / "healthy_seg-sides_dseg.nii.gz").get_fdata()
    assert set(regions[brain.structures == 17]) == {1}


def test_a_result_is_pickled_with_its_registrations(brain):
    expected = brain.structures_ml
    assert pickle.loads(pickle.dumps(brain)).structures_ml == expected


def test_simpleitk_applies_the_transforms_and_gets_our_images(brain, saved):
    native = sitk.ReadImage(saved / "healthy_label-GM_fraction.nii.gz")
    standard = sitk.ReadImage(saved / f"healthy_space-{SPACE}_label-GM_probseg.nii.gz")
    for moving, fixed, way, expected in (
        (native, standard, f"from-orig_to-{SPACE}", sitk.GetArrayFromImage(standard).T),
        (standard, native, f"from-{SPACE}_to-orig", brain.from_mni(standard)),
    ):
        path = saved / f"healthy_{way}_mode-image_xfm.h5"
        assert path.stat().st_size < 5e6
        transform = sitk.ReadTransform(str(path))
        found = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, transform)).T
        assert np.mean(np.abs(found - expected) > 0.02) < 1e-3


def test_the_five_tissues_are_in_mrtrixs_order_and_sum_to_one(brain, saved):
    image = nib.load(saved / "healthy_desc-5tt_probseg.nii.gz").get_fdata()
    np.testing.assert_allclose(image.sum(axis=-1), brain.labels > 0, atol=1e-5)
    for volume, structure in enumerate([3, 12, 2, 4]):
        assert image[brain.structures == structure].mean(axis=0).argmax() == volume


@pytest.mark.skipif(not shutil.which("5ttcheck"), reason="needs MRtrix")
def test_mrtrix_accepts_the_five_tissues(saved):
    command = ["5ttcheck", saved / "healthy_desc-5tt_probseg.nii.gz"]
    assert "checked OK" in subprocess.run(command, capture_output=True, text=True).stderr


def test_an_edit_on_disk_keeps_the_skull_and_removes_what_it_outdates(whole, hemispheres, tmp_path):
    path, *_ = whole.save(tmp_path, extras=["structures", "brain-mask", "5tt"], regions=hemispheres)
    labels = load_volume(path)
    save_labels(path, replace(labels, data=labels.data * (labels.data != 1)))
    assert sorted(each.name for each in tmp_path.iterdir()) == [
        f"image_dseg.{ending}" for ending in ("json", "nii.gz", "tsv")
    ]
    sidecar = json.loads((tmp_path / "image_dseg.json").read_text())
    assert sidecar["VolumesMl"]["intracranial"] == whole.totals_ml["intracranial"]
    assert sidecar["IntracranialShares"]["CSF"] == 0
