import pickle

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks import longitudinal, simulation
from napari_ihmrf import (
    Cancelled,
    InputError,
    load_segmentation,
    load_volume,
    segment_longitudinal,
    segment_volume,
)
from napari_ihmrf.cli import main
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.preprocess.visits import register_visits
from napari_ihmrf.results.repeat import as_python
from tests.dicom_files import write_series


def moved(image, seed, degrees=10):
    """The same voxels elsewhere in the scanner, with a new gain, bias field and noise."""
    rng, data = np.random.default_rng(seed), image.get_fdata()
    field = rng.uniform(0.5, 2) * (1 + rng.uniform(-0.1, 0.1) * np.linspace(-1, 1, data.shape[2]))
    rotation = Rotation.from_euler("xyz", rng.uniform(-degrees, degrees, 3), degrees=True)
    motion = nib.affines.from_matvec(rotation.as_matrix(), rng.uniform(-30, 30, 3))
    return nib.Nifti1Image(field * (data + rng.normal(0, 1, data.shape)), motion @ image.affine)


@pytest.fixture(scope="module")
def visits(head):
    """The second is also stored in another order of axes."""
    return [moved(head[0], 1), moved(head[0], 2).as_reoriented([[1, -1], [0, 1], [2, 1]])]


@pytest.fixture(scope="module")
def results(visits):
    return segment_longitudinal(visits)


def test_each_visit_is_labelled_on_its_own_grid_inside_one_skull(visits, results):
    for visit, result in zip(visits, results, strict=True):
        assert result.labels.shape == visit.shape
        assert np.allclose(result.affine, visit.affine)
        assert (result.names, result.method.n_visits) == (["CSF", "GM", "WM"], 2)
    assert results[0].totals_ml == pytest.approx(results[1].totals_ml, rel=0.002)
    assert pickle.loads(pickle.dumps(results[0])).with_n_segments(4).method.n_visits == 2


def test_the_order_of_the_visits_changes_nothing(visits, results):
    fractions = []
    swapped = segment_longitudinal(visits[::-1], progress=lambda p: fractions.append(p.fraction))
    assert [result.table for result in swapped[::-1]] == [result.table for result in results]
    assert fractions == sorted(fractions)


def test_registration_finds_the_motion_and_is_its_own_inverse(head):
    shifted = nib.Nifti1Image(ndimage.shift(head[0].get_fdata(), (1.5, -2, 0.5)), head[0].affine)
    first, second = as_volume(moved(head[0], 1)), as_volume(moved(shifted, 2))
    forward, backward = (register_visits(*p, np.eye(4)) for p in [(first, second), (second, first)])
    centre = np.append(np.divide(first.shape, 2), 1)
    assert forward @ centre - centre == pytest.approx([1.5, -2, 0.5, 0], abs=0.15)
    assert backward @ forward == pytest.approx(np.eye(4), abs=0.002)


def test_a_loss_of_one_percent_is_measured_and_none_is_not(data):
    labels = simulation.anatomical_model("04")[0]
    cases = (labels, 1), (labels, 2), (longitudinal.thinned(labels), 3)
    first, same, thinner = segment_longitudinal([longitudinal.visit(*each)[0] for each in cases])
    assert first.totals_ml["intracranial"] == thinner.totals_ml["intracranial"]
    assert abs(longitudinal.changes([first, same])[0]) < 0.1
    assert -1.2 < longitudinal.changes([first, thinner])[0] < -0.8


def test_another_persons_scan_is_segmented_alone(data):
    scans = [nib.load(data / f"miccai/{n}_T1.nii.gz") for n in (1003, 1005, 1023)]
    scans = [scan.slicer[::2, ::2, ::2] for scan in scans]
    results = segment_longitudinal(scans)
    assert [result.method.n_visits for result in results] == [2, 1, 2]
    assert "same person" in results[1].problems[-1]
    assert results[1].table == segment_volume(scans[1]).table


def test_visits_of_two_contrasts_say_so(patient):
    for result in segment_longitudinal(patient.paths):
        assert "differ in contrast" in result.problems[-1]


def test_images_without_a_brain_say_so(phantom, result):
    for each in segment_longitudinal([phantom.image] * 2):
        assert "No brain" in each.problems[-1]
        assert np.array_equal(each.labels, result.labels)


@pytest.mark.parametrize(
    ("sources", "keywords", "cause"),
    [
        ("a.nii", {}, "must be a list"),
        ([], {}, "must be a list"),
        (["a.nii", "b.nii"], {"mask": ["auto"]}, "2 visits and 1 masks"),
        (["a.nii", "b.nii"], {"priors": None}, "through the atlas"),
        (["a.nii", "b.nii"], {"model": "ihmrf"}, "through the atlas"),
    ],
)
def test_what_cannot_be_fitted_together_is_refused_before_reading(sources, keywords, cause):
    with pytest.raises(InputError, match=cause):
        segment_longitudinal(sources, **keywords)


def test_it_can_be_cancelled(visits):
    with pytest.raises(Cancelled):
        segment_longitudinal(visits, progress=lambda p: p.stage != "Aligning the visits")


def test_the_copied_python_repeats_visits_from_different_dicom_series(patient, tmp_path):
    image, folders = nib.load(patient.healthy), [tmp_path / "first", tmp_path / "second"]
    for number, folder in enumerate(folders, 1):
        write_series(folder, number * image.get_fdata(), image.affine, SeriesNumber=number)
    visits = [load_volume(folder, series=n) for n, folder in enumerate(folders, 1)]
    results = segment_longitudinal(visits)
    exec(as_python(*results), names := {})
    for again, result in zip(names["results"], results, strict=True):
        assert again.method.n_visits == 2
        assert again.totals_ml == pytest.approx(result.totals_ml, rel=0.001)


def test_the_command_keeps_visits_of_one_name_apart_and_prints_their_change(
    visits, results, tmp_path, capsys
):
    paths = [tmp_path / year / "t1.nii" for year in ("2024", "2026")]
    for path, visit in zip(paths, visits, strict=True):
        path.parent.mkdir()
        nib.save(visit, path)
    assert main(["segment", *map(str, paths), "--longitudinal", "-o", str(tmp_path)]) == 0
    for number, result in enumerate(results, 1):
        saved = load_segmentation(tmp_path / f"visit-{number}/t1_dseg.nii.gz")
        assert saved.totals_ml == pytest.approx(result.totals_ml, rel=0.002)
    assert "Change from visit-1 to visit-2: brain " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a.nii", "two or more visits"),
        ("a b c --series 1 --series 2", "one for each"),
        ("a.nii b.nii --mask mask.nii", "suits only one"),
        ("a.nii b.nii --priors none", "through the atlas"),
    ],
)
def test_the_command_refuses_before_reading(words, cause, tmp_path, capsys):
    assert main(["segment", *words.split(), "--longitudinal", "-o", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err
