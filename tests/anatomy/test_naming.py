import numpy as np
import pytest

from benchmarks import accuracy, datasets
from napari_ihmrf import load_volume, segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.samples import sample_path

TISSUES = {"CSF", "GM", "WM"}


@pytest.fixture(scope="module")
def t1():
    """The sample at 2 mm, as a bare array."""
    return load_volume(sample_path()).data[::2, ::2, ::2].astype(float)


def in_contrast(t1, csf, gm, wm):
    noise = np.random.default_rng(0).normal(0, 2, t1.shape)
    return (t1 > 0) * (np.interp(t1, [30, 85, 114], [csf, gm, wm]) + noise)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_a_t1_is_named_whichever_way_up(t1, axes):
    assert segment_volume(np.flip(t1.transpose(axes), axes[0])).names == ["CSF", "GM", "WM"]


def test_names_follow_the_anatomy_in_other_contrasts(t1):
    t2, flair = in_contrast(t1, 200, 110, 70), in_contrast(t1, 20, 120, 85)
    assert segment_volume(t2).names == ["WM", "GM", "CSF"]
    assert segment_volume([flair, t2], n_segments=3).names == ["CSF", "WM", "GM"]


def test_a_lesion_keeps_a_neutral_name(t1):
    image = t1.copy()
    image[26:37, 48:61, 46:56] = np.random.default_rng(0).normal(200, 4, (11, 13, 10))
    assert segment_volume(image).names == ["CSF", "GM", "WM", "segment 4"]


def test_tissues_that_are_joined_or_split_are_not_named(t1):
    result = segment_volume(t1)
    assert not TISSUES & set(result.with_n_segments(2).names)
    assert not {"GM", "WM"} & set(result.with_n_segments(5).names)
    assert not TISSUES & set(segment_volume(t1, mask=t1 > 70, n_segments=3).names)
    assert result.merged([2, 3]).names == ["CSF", "GM + WM"]


@pytest.mark.parametrize("layout", ["shells", "blobs"])
def test_a_phantom_of_a_brains_size_or_shape_is_not_named(t1, layout):
    phantom = make_phantom(t1.shape, layout=layout)
    result = segment_volume(
        phantom.image, mask="auto" if layout == "shells" else t1 > 0, spacing=1.7
    )
    assert result.names == ["segment 1", "segment 2", "segment 3"]


@pytest.mark.usefixtures("data")
def test_every_public_healthy_t1_is_named():
    for scan in *datasets.ibsr(), datasets.brainweb():
        assert accuracy.segment(scan).names == ["CSF", "GM", "WM"], scan.name


def test_a_head_is_not_named_however_it_is_masked(head):
    image = head[0].get_fdata()
    for mask in None, image > 25:
        assert not TISSUES & set(segment_volume(image, mask=mask, n_segments=3).names)
