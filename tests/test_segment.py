import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core import caching, event

from napari_ihmrf import Cancelled, ConvergenceWarning, InputError, Settings, segment_volume
from napari_ihmrf.model import mean_field
from napari_ihmrf.model.kernels.compiled import kernel
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.samples import sample_path

MODELS = ["tissue", "ihmrf", "dp-potts"]


def one_hot_voxel(image):
    image = image.copy()
    image[20, 20, 20] = 1e6
    return image


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p - 60,
        lambda p: (p - p[p != 0].mean()) / p[p != 0].std(),
        lambda p: p * 1e-6,
        lambda p: p.astype(float) * 1e20,
        lambda p: p.astype(float) + 1e10,
        lambda p: np.where(p == 0, -1500, p).astype(np.int16),
        lambda p: np.where(p == 0, 0, 840 + 1.25 * p),
        lambda p: np.where(p == 0, np.nan, p),
        lambda p: np.clip(2 * p, 0, 255).astype(np.uint8),
        lambda p: np.clip(2.05 * p, 0, 255).astype(np.uint8),
        lambda p: np.clip(2.3 * p, 0, 255).astype(np.uint8),
        lambda p: np.ceil(p / 8).astype(">i2"),
        lambda p: [p, p],
        lambda p: [p, np.ones_like(p)],
        lambda p: [np.ones_like(p), p],
        lambda p: p[..., None],
        one_hot_voxel,
    ],
)
def test_values_as_scanners_store_them_give_the_same_labels(phantom, change):
    result = segment_volume(change(phantom.image))
    assert result.n_segments == 3
    assert np.mean(result.labels == phantom.labels) > 0.999


def test_without_a_mask_the_padding_is_a_segment(phantom):
    assert np.mean(segment_volume(phantom.image, mask=None).labels == phantom.labels + 1) > 0.999


def test_labels_follow_the_means_when_contrast_is_inverted(phantom):
    labels = segment_volume(200 - phantom.image).labels
    assert np.mean(labels == (4 - phantom.labels) % 4) > 0.999


@pytest.mark.parametrize("model", MODELS)
def test_a_noiseless_phantom_in_a_large_field(model):
    truth = np.pad(make_phantom((30, 30, 30)).labels, 40)
    result = segment_volume(40.0 * truth, model=model)
    np.testing.assert_array_equal(result.labels, truth)
    assert np.isfinite(result.probabilities).all()


def test_voxels_that_are_not_finite_get_no_label(phantom, result):
    image = phantom.image.copy()
    image[20, 20, 10:13] = np.nan, np.inf, -np.inf
    labels = segment_volume(image).labels
    assert not labels[20, 20, 10:13].any()
    assert np.count_nonzero(labels != result.labels) < 6


@pytest.mark.parametrize("darkest_mean", [0, 5])
def test_zeros_in_the_darkest_class_leave_no_holes(darkest_mean):
    truth = np.maximum(make_phantom((48, 48, 48)).labels, 1)
    image = np.maximum(
        40.0 * (truth - 1) + np.random.default_rng(0).normal(darkest_mean, 5, truth.shape), 0
    )
    image[::47, ::47, ::47] = 0
    assert np.mean(segment_volume(image).labels == truth) > 0.9999


@pytest.mark.parametrize("model", MODELS)
def test_one_value_is_one_segment_and_two_are_two(phantom, model):
    inside = phantom.labels > 0
    assert segment_volume(7 * inside, model=model).n_segments == 1
    assert segment_volume(np.full((9, 9), 7), model=model).n_segments == 1
    assert segment_volume(np.minimum(phantom.labels, 2), model=model).n_segments == 2


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        (np.zeros((8, 8, 8)), {}, "0 everywhere"),
        (np.ones((8, 8)), {"mask": np.zeros((8, 8))}, "No voxel"),
        (np.ones((1, 1, 1)), {}, "one voxel"),
        (np.full((8, 8), np.nan), {}, "No voxel"),
        (np.ones((4, 4, 4, 3)), {}, "channel_axis"),
        (np.ones(9), {}, "2D or 3D"),
        (np.ones((4, 4), complex), {}, "magnitude"),
        ({}, {}, "not an image"),
        ([], {}, "at least one"),
        ([np.ones((4, 4)), np.ones((4, 5))], {}, "shapes must agree"),
        (np.ones((4, 4, 99)), {"channel_axis": 2}, "limit is 32"),
        (np.ones((4, 4)), {"channel_axis": 2}, "not an axis"),
        (np.ones((4, 4)), {"mask": "skull"}, "mask cannot be"),
        (np.ones((4, 4)), {"spacing": (1, 0)}, "spacing"),
        (np.ones((4, 4)), {"connectivity": 26}, "4 or 8"),
        (np.ones((4, 4, 4)), {"connectivity": 8}, "6, 18 or 26"),
        (np.ones((4, 4, 4)), {"only_slice": (0, 4)}, "only_slice"),
        (np.ones((4, 4)), {"model": "kmeans"}, "Choose from"),
        (np.ones((4, 4)), {"n_segments": 0}, "whole number"),
        (np.ones((4, 4)), {"n_segments": 2.5}, "whole number"),
        (np.ones((4, 4)), {"n_segments": 17}, "Ask for fewer"),
        (np.ones((4, 4)), {"n_segments": 5, "max_segments": 4}, "above max_segments"),
        (np.ones((4, 4)), {"beta": -1}, "beta"),
        (np.ones((4, 4)), {"beta": np.array([1, 2])}, "beta"),
        (np.ones((4, 4)), {"n_segments": np.array([1, 2])}, "whole number"),
        (np.ones((4, 4)), {"connectivity": np.array([4, 8])}, "Choose from"),
        (np.ones((4, 4)), {"channel_axis": 1.0}, "whole number"),
        (np.ones((4, 4)), {"mask": "~nobody-here/mask.nii"}, "does not exist"),
        (np.ones((4, 4)), {"sticks": "pitman-yor"}, "dp-potts"),
    ],
)
def test_bad_input_is_named(source, keywords, message):
    with pytest.raises(InputError, match=message):
        segment_volume(source, **keywords)


def test_a_job_that_cannot_fit_is_refused_with_its_size(phantom, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(InputError, match=r"needs about \d.* GB"):
        segment_volume(phantom.image)


@pytest.mark.filterwarnings("ignore::napari_ihmrf.errors.ConvergenceWarning")
@pytest.mark.parametrize("model", MODELS)
@given(
    shape=st.lists(st.integers(1, 14), min_size=2, max_size=3),
    dtype=st.sampled_from(["u1", ">i2", "i8", "f2", "f4", "f8", "?"]),
    n_channels=st.integers(1, 3),
    levels=st.sampled_from([1, 2, 5, 200]),
    coverage=st.sampled_from([0.05, 0.5, 1]),
    n_segments=st.sampled_from([None, None, 1, 4]),
    seed=st.integers(0, 999),
)
def test_any_small_array_gives_a_sound_result_or_an_input_error(
    model, shape, dtype, n_channels, levels, coverage, n_segments, seed
):
    rng = np.random.default_rng(seed)
    channels = list(rng.integers(1, levels + 1, (n_channels, *shape)).astype(dtype))
    mask = rng.random(shape) < coverage
    if mask.sum() < max(2, n_segments or 0):
        with pytest.raises(InputError):
            segment_volume(channels, mask=mask, model=model, n_segments=n_segments)
        return
    result = segment_volume(channels, mask=mask, model=model, n_segments=n_segments, max_sweeps=20)
    np.testing.assert_array_equal(result.labels > 0, mask)
    assert len(np.unique(result.labels[mask])) == result.n_segments <= (n_segments or 16)
    for beliefs in result.probabilities, result.fractions:
        np.testing.assert_allclose(beliefs.sum(axis=0), mask, atol=1e-5)
    assert np.isfinite(result.corrected).all()
    assert np.isfinite(result.trace).all()
    assert sum(row.volume_ml for row in result.table) == pytest.approx(mask.sum() / 1000, rel=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_threads_and_memory_layout_change_nothing(model):
    image = make_phantom((72, 64, 60), layout="blobs", separation=4, bias=0.2).image
    one = segment_volume(image, model=model, threads=1, n_segments=3)
    with ThreadPoolExecutor(2) as callers:
        jobs = [
            callers.submit(
                segment_volume, np.asfortranarray(image), model=model, threads=n, n_segments=3
            )
            for n in (2, 5)
        ]
    for job in jobs:
        np.testing.assert_array_equal(job.result().probabilities, one.probabilities)


def test_a_process_that_must_compile_says_so_and_gets_the_same_result(tmp_path, monkeypatch):
    script = (
        "import sys, numpy, napari_ihmrf as n;"
        "r = n.segment_volume(sys.argv[1], progress=lambda p: print(p.stage));"
        "numpy.save(sys.argv[2], r.fractions)"
    )
    sample = sample_path("phantom-3d")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    for name, compiles in ("cold.npy", True), ("warm.npy", False):
        stages = subprocess.check_output(
            [sys.executable, "-c", script, sample, tmp_path / name], text=True
        )
        assert ("Compiling" in stages) == compiles
        np.testing.assert_array_equal(np.load(tmp_path / name), segment_volume(sample).fractions)


def test_no_dtype_layout_or_count_compiles_again(phantom, result):
    frozen = phantom.image.astype(">f8")
    frozen.flags.writeable = False
    with event.install_recorder("numba:compile") as recorder:
        for image in frozen, np.asfortranarray(phantom.image.astype(np.int16)), frozen[::-1, 20]:
            assert segment_volume(image, n_segments=5).fractions.any()
        assert segment_volume([frozen, frozen[::-1]], bias_field=True).table
    assert [each.data["dispatcher"] for _, each in recorder.buffer] == []
    assert len(mean_field._visit.signatures) == 1


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize("model", MODELS)
def test_progress_rises_to_one_and_shows_labels(phantom, model):
    seen, shapes = [], set()

    def record(state):
        seen.append(state.fraction)
        shapes.add(state.labels and state.labels().shape)

    segment_volume(phantom.image, model=model, progress=record)
    assert seen == sorted(seen)
    assert seen[-1] == 1
    assert shapes == {None, phantom.image.shape}


@pytest.mark.parametrize("model", MODELS)
def test_returning_false_cancels(phantom, model):
    with pytest.raises(Cancelled):
        segment_volume(phantom.image, model=model, progress=lambda state: state.labels is None)


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_that_is_cut_short_warns(phantom, model):
    with pytest.warns(ConvergenceWarning, match="max_sweeps"):
        assert not segment_volume(phantom.image, model=model, max_sweeps=1).converged


def test_one_slice_is_segmented_as_a_2d_image(phantom):
    labels = segment_volume(phantom.image, only_slice=(1, 20), connectivity=4).labels
    np.testing.assert_array_equal(
        labels[:, 20], segment_volume(phantom.image[:, 20], connectivity=4).labels
    )
    assert not np.delete(labels, 20, axis=1).any()


def test_every_setting_is_a_keyword_with_the_same_default():
    keywords = inspect.signature(segment_volume).parameters
    assert all(keywords[each.name].default == each.default for each in fields(Settings))


def test_a_result_can_be_sent_to_another_process(result):
    assert pickle.loads(pickle.dumps(result)).table == result.table
