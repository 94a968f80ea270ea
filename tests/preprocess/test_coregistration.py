"""Channels are registered to the first, left alone if aligned, and reported if neither."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813

from benchmarks.coregistration import distance_mm, motion, moved, thickened
from napari_ihmrf import (
    Cancelled,
    InputError,
    ResampledWarning,
    Volume,
    load_volume,
    segment_study,
    segment_volume,
)
from napari_ihmrf.cli import main
from napari_ihmrf.errors import collecting_warnings
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.preprocess.coregistration import align_channels, register_channel
from napari_ihmrf.preprocess.subject import read_subject
from napari_ihmrf.progress import reporting_to
from napari_ihmrf.results.repeat import as_command, as_python
from napari_ihmrf.samples import sample_path

pytestmark = pytest.mark.filterwarnings("error::napari_ihmrf.errors.ResampledWarning")


@pytest.fixture(scope="module")
def t1():
    small = nib.load(sample_path()).slicer[::2, ::2, ::2]
    return Volume(small.get_fdata(dtype=np.float32), small.affine)


@pytest.fixture(scope="module")
def flair(t1):
    """A contrast that is no monotonic function of the T1's: GM is the brightest tissue."""
    inside = t1.data > 0
    tissues = np.percentile(t1.data[inside], [5, 45, 85])
    noise = np.random.default_rng(0).normal(0, 3, t1.shape)
    values = (np.interp(t1.data, tissues, [20, 110, 80]) + noise) * inside
    return Volume(values.astype(np.float32), t1.affine)


@pytest.fixture(scope="module")
def files(t1, flair, tmp_path_factory):
    """The T1, and the FLAIR from after the subject moved."""
    folder = tmp_path_factory.mktemp("scans")
    paths = [folder / f"sub-01_{contrast}.nii" for contrast in ("T1w", "FLAIR")]
    for volume, path in zip([t1, moved(flair, motion(t1, 10, 8, 0))], paths, strict=True):
        nib.save(nib.Nifti1Image(volume.data, volume.affine), path)
    return paths


def cropped(volume, first, last):
    affine = volume.affine @ (np.eye(4) + first * np.outer([0, 0, 1, 0], [0, 0, 0, 1]))
    return Volume(volume.data[:, :, first:last], affine)


def with_bad_voxels(volume):
    values = volume.data.copy()
    values[40, 50, 40:43] = np.nan, np.inf, 1e9
    return Volume(values, volume.affine)


@pytest.mark.parametrize(
    ("seed", "change"),
    list(
        enumerate(
            [
                lambda volume: volume,
                lambda volume: thickened(volume, 3),
                lambda volume: cropped(volume, 35, None),
                lambda volume: Volume(volume.data * 1e-6 - 3e-4, volume.affine),
                lambda volume: Volume(volume.data.T, volume.affine[:, [2, 1, 0, 3]]),
                with_bad_voxels,
            ]
        )
    ),
    ids=["plain", "thick", "partial", "rescaled", "transposed", "bad voxels"],
)
@pytest.mark.parametrize("size", [1, 2])
def test_a_known_motion_is_recovered(t1, flair, change, seed, size):
    truth = motion(t1, 10 * size, 8 * size, seed)
    found = register_channel(moved(change(flair), truth), t1, "")
    assert found.outcome == "moved"
    assert distance_mm(found.transform, truth, t1) < 0.4


def test_a_scan_from_another_visit_is_found_far_from_its_header(t1, flair):
    truth = motion(t1, 90, 15, 0)
    assert distance_mm(register_channel(moved(flair, truth), t1, "").transform, truth, t1) < 0.4


def test_an_aligned_channel_keeps_every_bit(t1, flair):
    registrations, channels = align_channels([t1, flair], coregister=True)
    assert registrations[1].outcome == "already aligned"
    assert channels[1].tobytes() == flair.data.tobytes()


def test_an_aligned_thick_partial_channel_stays_put_and_shows_its_slices(t1, flair):
    thick = cropped(thickened(flair, 3), 10, 24)
    subject = read_subject([t1, thick], mask=None)
    np.testing.assert_array_equal(subject.channel_sources[1].affine, thick.affine)
    assert [source.spacing[2] for source in subject.channel_sources] == [2, 6]
    reached = np.isfinite(subject.channels[1]).all(axis=(0, 1))
    assert np.flatnonzero(reached).tolist() == list(range(30, 72))


@pytest.mark.parametrize("seed", range(4))
def test_a_symmetrical_phantom_is_not_turned(seed):
    channels = make_phantom(n_channels=2, seed=seed).channels
    first, second = (Volume(each, np.eye(4)) for each in channels)
    assert register_channel(second, first, "").outcome == "already aligned"


@pytest.mark.parametrize(
    "change",
    [
        lambda volume: replace(volume, oriented=False),
        lambda volume: replace(volume, path="both.nii"),
        lambda volume: cropped(volume, 40, 43),
        lambda volume: replace(volume, data=volume.data[:, :, 40]),
        lambda volume: replace(volume, data=np.ones(volume.shape)),
    ],
    ids=["arrays", "one file", "three slices", "2D", "blank"],
)
def test_what_cannot_have_a_motion_is_not_registered(t1, flair, change):
    shifted = replace(flair, data=np.roll(flair.data, 4, axis=0))
    assert register_channel(change(shifted), change(t1), "").outcome == "not tried"


@pytest.mark.parametrize(
    "change",
    [
        lambda values: np.random.default_rng(0).random(values.shape),
        lambda values: make_phantom(values.shape).image,
    ],
    ids=["noise", "another object"],
)
def test_a_failure_leaves_the_channel_and_says_what_to_do(t1, flair, change):
    other = replace(flair, data=change(flair.data))
    subject = read_subject([t1, flair, other], mask=None)
    (problem,) = subject.problems
    assert problem.startswith("Image 3 could not be registered")
    assert "coregister=False" in problem
    np.testing.assert_array_equal(subject.channels[2], other.data)


def test_headers_that_are_nowhere_near_each_other_are_refused(t1, flair):
    with pytest.raises(InputError, match="Image 2 and the image do not overlap"):
        read_subject([t1, moved(flair, motion(t1, 900, 0, 0))])


def test_the_transform_depends_on_no_thread_count_and_no_other_caller(t1, flair):
    channel = moved(flair, motion(t1, 10, 8, 0))
    default = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    expected = register_channel(channel, t1, "").transform
    assert sitk.ProcessObject.GetGlobalDefaultNumberOfThreads() == default
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(default + 3)
    try:
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(lambda _: register_channel(channel, t1, ""), range(3)))
    finally:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(default)
    for each in found:
        np.testing.assert_array_equal(each.transform, expected)


def test_the_search_can_be_cancelled_midway(t1, flair, monkeypatch):
    monkeypatch.setattr("napari_ihmrf.progress._CHECKPOINT_SECONDS", 0)
    answers = iter([True] * 6)
    with reporting_to(lambda _: next(answers, False)), pytest.raises(Cancelled) as raised:
        register_channel(flair, t1, "")
    assert "register" in [entry.name for entry in raised.traceback]


def test_a_subject_who_moved_gets_the_same_labels(t1, flair, files):
    still, result = (
        segment_volume(each, mask=t1, n_segments=3, only_slice=(2, 45))
        for each in ([t1, flair], files)
    )
    assert not result.subject.problems
    assert np.mean(result.labels == still.labels, where=still.labels > 0) > 0.97


def test_padding_is_left_out_though_a_channel_misses_the_corners(t1, flair):
    mask = read_subject([t1, cropped(flair, 10, 80)]).mask
    np.testing.assert_array_equal(mask[:, :, 10:80], t1.data[:, :, 10:80] > 0)


def test_the_record_holds_the_transform_and_repeats_the_run(t1, files, tmp_path):
    result = segment_volume(files, only_slice=(2, 45))
    record = json.loads(result.save(tmp_path)[2].read_text())
    assert [each["Outcome"] for each in record["Coregistration"]] == ["not tried", "moved"]
    transform = np.array(record["Coregistration"][1]["Transform"])
    assert distance_mm(transform, motion(t1, 10, 8, 0), t1) < 0.4
    np.testing.assert_array_equal(segment_volume(**record["Settings"]).labels, result.labels)


def test_copied_python_does_not_register_images_from_memory_twice(files):
    result = segment_volume(
        [Volume(v.data, v.affine) for v in map(load_volume, files)], only_slice=(2, 45)
    )
    names = {}
    exec(as_python(result), names)
    assert names["result"].subject.registrations[1].outcome == "not tried"
    np.testing.assert_array_equal(names["result"].labels, result.labels)


def test_the_function_and_its_copied_command_can_turn_it_off(files, tmp_path, monkeypatch):
    with pytest.warns(ResampledWarning, match="Image 2"):
        result = segment_volume(files, coregister=False, only_slice=(2, 45))
    assert result.subject.registrations[1].outcome == "not tried"
    assert "--no-coregister" in (words := shlex.split(as_command(result)))
    monkeypatch.chdir(tmp_path)
    with collecting_warnings([]):
        assert main(words[1:]) == 0
    (labels,) = tmp_path.glob("out/*_dseg.nii.gz")
    np.testing.assert_array_equal(nib.load(labels).dataobj, result.labels)


@pytest.mark.parametrize(
    ("coregister", "outcome"), [(True, "already aligned"), (False, "not tried")]
)
def test_a_study_registers_unless_told_not_to(tmp_path, coregister, outcome):
    (folder := tmp_path / "bids" / "sub-01" / "anat").mkdir(parents=True)
    contrasts = ["T1w", "FLAIR"]
    for values, contrast in zip(make_phantom(n_channels=2).channels, contrasts, strict=True):
        nib.save(nib.Nifti1Image(values, np.eye(4)), folder / f"sub-01_{contrast}.nii")
    segment_study(tmp_path / "bids", tmp_path / "out", contrasts=contrasts, coregister=coregister)
    (sidecar,) = tmp_path.rglob("*_dseg.json")
    assert json.loads(sidecar.read_text())["Coregistration"][1]["Outcome"] == outcome


@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        ("clinical/ms19_visit2_T1", "clinical/ms19_visit2_FLAIR", "moved"),
        ("clinical/ms03_visit2_T1", "clinical/ms03_visit1_T2", "moved"),
        ("ms/T1", "ms/T2", "already aligned"),
        ("clinical/ms01_visit2_T1", "clinical/ms19_visit2_FLAIR", "failed"),
        ("elderly/1_T1", "not_human_brain/abdomen_CT", "failed"),
    ],
)
def test_real_pairs_are_told_from_strangers(data, first, second, outcome):
    grid, volume = (load_volume(data / f"{name}.nii.gz") for name in (first, second))
    assert register_channel(volume, grid, "").outcome == outcome
