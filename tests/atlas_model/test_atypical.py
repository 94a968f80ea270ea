import numpy as np
import pytest

from benchmarks import brains
from benchmarks.brains import volumes
from benchmarks.datasets import dice
from napari_ihmrf import segment_volume


def with_lesions(anatomy, radius_mm):
    balls = anatomy.ball((-26, -12, 34), radius_mm) | anatomy.ball((24, 24, 16), radius_mm)
    return np.where(balls & (anatomy.truth == 3), 4, anatomy.truth)


def both(anatomy, truth):
    return segment_volume([anatomy.scan(contrast, truth) for contrast in ("T1", "FLAIR")])


@pytest.fixture(scope="module")
def no_lesions(anatomy):
    return both(anatomy, anatomy.truth)


def test_a_healthy_pair_has_no_further_segment(no_lesions):
    assert (no_lesions.names, no_lesions.problems) == (["CSF", "GM", "WM"], [])


@pytest.mark.parametrize("radius_mm", [5, 14])
def test_lesions_are_found_and_measured_and_leave_gm_alone(anatomy, no_lesions, radius_mm):
    truth = with_lesions(anatomy, radius_mm)
    result = both(anatomy, truth)
    assert result.names == ["CSF", "GM", "WM", "lesion"]
    assert dice(result.labels == 4, truth == 4) > 0.85
    assert result.table[3].volume_ml == pytest.approx(np.sum(truth == 4) * 0.008, rel=0.15)
    assert volumes(result)[1] == pytest.approx(volumes(no_lesions)[1], rel=0.01)
    assert result.evidence[3] < result.evidence[4] == 0
    assert np.mean(result.with_n_segments(3).labels[truth == 4] == 3) > 0.95


def test_flair_alone_finds_lesions_and_t1_alone_counts_them_as_wm(anatomy):
    truth = with_lesions(anatomy, 7)
    flair, t1 = (segment_volume(anatomy.scan(contrast, truth)) for contrast in ("FLAIR", "T1"))
    assert dice(flair.labels == 1 + flair.names.index("lesion"), truth == 4) > 0.85
    assert t1.n_segments == 3
    assert np.mean(t1.labels[truth == 4] == 3) > 0.7


def test_a_mass_that_crosses_the_cortex_is_a_segment_but_no_lesion(anatomy):
    mass = anatomy.ball((42, -15, 12), 20) & anatomy.inside
    result = both(anatomy, np.where(mass, 4, anatomy.truth))
    assert "lesion" not in result.names
    assert dice(result.labels > 3, mass) > 0.9


def test_real_lesions_agree_with_their_raters(data):
    result = segment_volume([brains.path("ms/T1"), brains.path("ms/FLAIR")])
    assert (result.names, result.problems) == (["CSF", "GM", "WM", "lesion"], [])
    assert dice(result.labels == 4, brains.read("ms/GOLD_STANDARD") > 0) > 0.75
