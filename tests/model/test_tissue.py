from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from benchmarks import accuracy, datasets
from napari_ihmrf import ConvergenceWarning, segment_volume
from napari_ihmrf.phantoms import make_phantom


@pytest.mark.parametrize("seed", range(24))
def test_varied_phantoms_are_counted_and_labelled(seed):
    recipe = datasets.phantom_recipe(seed)
    phantom = make_phantom(**recipe)
    result = segment_volume(phantom.channels)
    assert result.n_segments == recipe["n_classes"]
    if recipe["separation"] >= 2 and not recipe["blur"]:
        assert np.mean((result.labels == phantom.labels)[phantom.labels > 0]) > 0.97


@pytest.mark.parametrize("seed", [7, 12, 62, 72])
def test_the_mrf_finds_thin_classes_that_no_histogram_shows(seed):
    recipe = datasets.fine_recipe(seed)
    scan = datasets.fine_phantom(**recipe)
    result = accuracy.segment(scan)
    assert result.n_segments == max(result.evidence, key=result.evidence.get) == recipe["n_classes"]
    assert accuracy.segment(scan, beta=0).n_segments < recipe["n_classes"]


def test_a_smooth_ramp_is_not_cut_into_bands_by_the_mrf():
    noise = np.random.default_rng(0).normal(size=(128, 128))
    image = 100 + noise + 4 * ndimage.gaussian_filter(noise[::-1], 3) / 0.094
    assert segment_volume(image).n_segments <= 2


@pytest.mark.parametrize("seed", [1, 2, 11, 12])
def test_the_free_energy_rises(seed):
    trace = segment_volume(make_phantom(**datasets.phantom_recipe(seed)).channels).trace
    assert len(trace) > 1
    assert np.diff(trace).min() > -1e-4


def test_classes_are_found_among_many_channels_of_noise():
    phantom = make_phantom((24, 24, 24), layout="blobs", n_channels=2, separation=5)
    noise = np.random.default_rng(0).normal(100, 5, (30, 24, 24, 24))
    result = segment_volume([*phantom.channels, *noise])
    assert np.mean(result.labels == phantom.labels) > 0.98
    assert np.sort(result.parameters.means[:, 0]) == pytest.approx(phantom.means[:, 0], abs=1)


@pytest.mark.parametrize("side", [32, 64, 160])
def test_count_does_not_grow_with_voxels(side):
    assert segment_volume(make_phantom((side,) * 3, 2, blur=1.5).image).n_segments == 2


@pytest.mark.parametrize("shape", [(160, 160), (56, 56, 56)])
def test_a_rare_distant_class_is_found(shape):
    phantom = datasets.rare_class_phantom(shape, 0)
    assert datasets.dice(segment_volume(phantom.image).labels == 4, phantom.labels == 4) > 0.9


@pytest.mark.parametrize("noise", ["laplace", "rayleigh", "uniform"])
def test_noise_that_is_not_gaussian_makes_no_segments(phantom, noise):
    draws = getattr(np.random.default_rng(0), noise)(size=phantom.labels.shape)
    image = 40 * phantom.labels + 5 * (draws - draws.mean()) / draws.std()
    assert segment_volume(image, mask=phantom.labels).n_segments == 3


def test_a_thin_class_is_found():
    image = np.random.default_rng(0).normal(100, 5, (128, 128))
    image[:, 64:] += 40
    image[30:32] = np.random.default_rng(1).normal(220, 5, (2, 128))
    assert np.all(segment_volume(image).labels[30:32] == 3)


def test_classes_that_touch_have_no_rim_of_the_class_between_them():
    phantom = make_phantom((160, 160), layout="cells", separation=8, blur=0.6, seed=1)
    near = [
        ndimage.binary_dilation(phantom.labels == k, iterations=n)
        for k, n in ((1, 2), (2, 5), (3, 2))
    ]
    border = near[0] & ~near[1] & near[2]
    assert border.sum() > 100
    assert np.mean(segment_volume(phantom.image).labels[border] == 2) < 0.1


def test_fractions_are_nearer_the_truth_than_labels_are():
    phantom = make_phantom((64, 64, 64), separation=10, blur=1)
    result = segment_volume(phantom.image)
    hard = result.labels == np.arange(1, 4).reshape(-1, 1, 1, 1)
    errors = [np.square(each - phantom.fractions).mean() for each in (result.fractions, hard)]
    assert errors[0] < errors[1] / 3
    true_ml = phantom.fractions.sum(axis=(1, 2, 3)) / 1000
    assert [row.volume_ml for row in result.table] == pytest.approx(true_ml, rel=0.02)


@pytest.mark.parametrize("offset", [0, -110])
@pytest.mark.parametrize("layout", ["shells", "blobs"])
def test_a_bias_field_is_found_even_if_the_zero_has_moved(layout, offset):
    phantom = make_phantom((56, 56, 56), layout=layout, separation=6, bias=0.4)
    result, inside = segment_volume(phantom.image + offset), phantom.labels > 0
    assert np.mean((result.labels == phantom.labels)[inside]) > 0.99
    assert np.log(result.bias_field / phantom.bias_field)[inside].std() < 0.02
    assert result.corrected[phantom.labels == 3].std() < 5.5


def test_an_unbiased_image_is_left_alone(phantom, result):
    assert np.all(result.bias_field == 1)
    np.testing.assert_array_equal(result.corrected, phantom.image)
    assert np.ptp(segment_volume(phantom.image, bias_field=True).bias_field) > 0


def test_evidence_peaks_at_the_count_and_covers_its_neighbours(result):
    assert {1, 2, 3, 4} <= set(result.evidence)
    assert max(result.evidence, key=result.evidence.get) == 3


@pytest.mark.parametrize("count", [1, 2, 3, 4, 8])
def test_another_count_is_what_asking_for_it_gives(phantom, result, count):
    stepped = result.with_n_segments(count)
    assert stepped.n_segments == count
    assert all(row.voxels for row in stepped.table)
    np.testing.assert_array_equal(
        stepped.labels, segment_volume(phantom.image, n_segments=count).labels
    )


def test_meeting_the_truncation_warns(phantom):
    with pytest.warns(ConvergenceWarning, match="max_segments"):
        assert segment_volume(phantom.image, max_segments=2).n_segments == 2


@pytest.mark.usefixtures("data")
class TestPublicScans:
    def test_ibsr(self):
        scans = list(datasets.ibsr())
        results = [
            segment_volume(scan.channels, spacing=scan.spacing, priors=None) for scan in scans
        ]
        assert [result.n_segments for result in results] == [3] * 8
        dice = np.mean(
            [datasets.numbered_dice(r.labels, s) for r, s in zip(results, scans, strict=True)],
            axis=0,
        )
        assert np.all(dice >= [0.70, 0.88, 0.87])

    def test_brainweb_with_and_without_a_field(self):
        scan = datasets.brainweb()
        plain, biased = accuracy.segment(scan), accuracy.segment(scan.biased(0))
        dice = datasets.numbered_dice(plain.labels, scan)
        assert np.all(dice >= [0.925, 0.91, 0.92])
        assert datasets.numbered_dice(biased.labels, scan) == pytest.approx(dice, abs=0.01)
        volumes = [row.volume_ml for row in plain.table]
        assert volumes == pytest.approx(datasets.brainweb_volumes_ml(), rel=0.03)

    @pytest.mark.parametrize("share", [0.005, 0.05])
    def test_saturated_white_matter_is_no_segment(self, share):
        image = datasets.unlabelled_brains()[1].cropped().channels[0]
        highest = np.quantile(image[image > 0], 1 - share)
        saturated = np.minimum(image / highest * 255, 255).astype(np.uint8)
        assert segment_volume(saturated, priors=None).n_segments == 3

    def test_the_count_survives_what_should_not_matter(self):
        scan = datasets.unlabelled_brains()[1].cropped()
        results = (
            accuracy.segment(scan, seed=1),
            accuracy.segment(scan, max_segments=32),
            accuracy.segment(replace(scan, channels=[scan.channels[0] * 1e-3])),
            accuracy.segment(accuracy.doubled(scan)),
        )
        assert [result.n_segments for result in results] == [3] * 4


def test_prior_maps_take_part_in_the_sweeps():
    phantom = make_phantom((90, 90), layout="blobs", separation=2)
    previews = []

    def keep(state):
        if state.stage == "Labelling" and state.labels:
            previews.append(state.labels())

    # With β = 0 the last sweep should already have given the final labels.
    result = segment_volume(phantom.image, beta=0, priors=phantom.fractions, progress=keep)
    assert np.mean(previews[-1] == result.labels) > 0.98
