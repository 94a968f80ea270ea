"""Several volumes at the same positions in one series."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_ihmrf import InputError, load_volume
from napari_ihmrf.io.load import list_volumes
from tests.dicom_files import item, write_enhanced, write_series

DATA = np.random.default_rng(0).integers(1, 999, (7, 6, 5))
SHUFFLED = np.random.default_rng(1).permutation(15).reshape(3, 5)


def write_repeats(folder, attributes, numbers=SHUFFLED):
    """Three volumes, DATA times 1, 2 and 3, whose slices have `attributes(repeat, index)`."""
    paths = []
    for repeat in 2, 0, 1:

        def edit(dataset, index, repeat=repeat):
            dataset.InstanceNumber = int(numbers[repeat][index])
            dataset.update(attributes(repeat, index))

        paths += write_series(folder, (repeat + 1) * DATA, edit=edit, SeriesInstanceUID="1.9")
    return paths


def assert_are_the_repeats(path):
    volumes = [entry.load().data for entry in list_volumes(path)]
    np.testing.assert_array_equal(volumes, [DATA, 2 * DATA, 3 * DATA])


@pytest.mark.parametrize(
    "attributes",
    [
        lambda repeat, _: {"TriggerTime": 500 * repeat},
        lambda repeat, _: {"FlipAngle": 5 + 5 * repeat},
        lambda repeat, _: {"DiffusionGradientOrientation": [repeat / 2, 0.0, 1.0]},
        lambda repeat, index: {"TriggerTime": 500 * repeat + 30 * index},
        lambda repeat, index: {"InversionTime": 500 * repeat + 300 * index},
        lambda repeat, index: {"AcquisitionTime": f"1010{repeat}{index}"},
        lambda repeat, index: {
            "AcquisitionDate": "20200102" if repeat else "20200101",
            "AcquisitionTime": f"{(23 + repeat) % 24:02}000{index}",
        },
        lambda repeat, index: {"AcquisitionNumber": index // 2, "TriggerTime": repeat},
    ],
)
def test_repeats_are_told_apart_whatever_their_instance_numbers(tmp_path, attributes):
    write_repeats(tmp_path, attributes)
    assert_are_the_repeats(tmp_path)


def test_instance_numbers_count_if_they_run_through_volume_after_volume(tmp_path):
    write_repeats(tmp_path, lambda *_: {}, np.arange(15).reshape(3, 5)[:, [0, 3, 1, 4, 2]])
    assert_are_the_repeats(tmp_path)


@pytest.mark.parametrize("numbers", [SHUFFLED, [range(5)] * 3, np.arange(15).reshape(5, 3).T])
def test_repeats_that_nothing_tells_apart_are_refused_and_block_no_other_series(tmp_path, numbers):
    write_repeats(tmp_path, lambda *_: {}, numbers)
    write_series(tmp_path, DATA, SeriesNumber=6)
    with pytest.raises(InputError, match="do not say which belong together"):
        load_volume(tmp_path, series=5)
    np.testing.assert_array_equal(load_volume(tmp_path, series=6).data, DATA)


def test_a_repeat_that_lacks_its_last_slice_is_refused(tmp_path):
    write_repeats(tmp_path, lambda repeat, _: {"EchoTime": repeat + 1})[4].unlink()
    np.testing.assert_array_equal(load_volume(tmp_path, series="5:1").data, DATA)
    with pytest.raises(InputError, match="lacks slices"):
        load_volume(tmp_path, series="5:3")


@given(st.permutations(list(itertools.product(range(3), range(3)))), st.booleans())
def test_dimension_indices_sort_frames_stored_in_any_order(tmp_path_factory, order, slices_first):
    frames = []
    for repeat, index in order:
        indices = [index + 1, repeat + 1] if slices_first else [repeat + 1, index + 1]
        groups = {"FrameContentSequence": item(DimensionIndexValues=[1, *indices])}
        frames.append(((repeat + 1) * DATA[..., index], index, groups))
    path = write_enhanced(tmp_path_factory.mktemp("enhanced") / "IM1", frames)
    volumes = [entry.load().data for entry in list_volumes(path)]
    np.testing.assert_array_equal(volumes, [n * DATA[..., :3] for n in (1, 2, 3)])


def test_the_list_says_how_volumes_differ(tmp_path):
    frames = [
        (DATA[..., index], index, {"MRModifierSequence": item(InversionTimes=[time])})
        for index in range(5)
        for time in (2500.0, 700.0)
    ]
    entries = list_volumes(write_enhanced(tmp_path / "IM1", frames, SeriesDescription="MP2RAGE"))
    assert [entry.description for entry in entries] == ["MP2RAGE, TI 700.0", "MP2RAGE, TI 2500.0"]
