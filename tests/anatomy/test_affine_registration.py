import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage
from sklearn.metrics import mutual_info_score

from napari_ihmrf import segment_volume
from napari_ihmrf.anatomy import affine_registration
from napari_ihmrf.anatomy.affine_registration import find_brain
from napari_ihmrf.anatomy.brain_score import GROUPS
from napari_ihmrf.model.kernels.executor import SERIAL
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.samples import sample_path


def find(data, affine):
    return find_brain([data], data != 0, affine, SERIAL)


def distance_mm(one, other, brain):
    """On average over the brain. The atlas is symmetric, so a mirror image is as good."""
    a, b = (apply_affine(each, np.argwhere(brain)) for each in (one, other))
    mirrored = b * [-1, 1, 1] + [192, 0, 0]
    return min(np.linalg.norm(a - each, axis=1).mean() for each in (b, mirrored))


@pytest.fixture(scope="module")
def upright(head):
    return find(head[0].get_fdata(), head[0].affine)


def test_the_search_scores_mutual_information():
    rng = np.random.default_rng(0)
    bins, offsets = rng.integers(0, 12, (6, 7, 8), np.uint8), rng.integers(-4, 5, (300, 3))
    groups, centres = rng.integers(0, 7, 300), np.array([[3, 3, 4], [0, 6, 2]])
    for centre, score in zip(
        centres,
        affine_registration._mutual_information(bins, centres, offsets, groups),
        strict=True,
    ):
        seen = ((centre + offsets >= 0) & (centre + offsets < bins.shape)).all(axis=1)
        information = mutual_info_score(groups[seen], bins[*(centre + offsets)[seen].T])
        assert score == pytest.approx(information * seen.mean())


@pytest.mark.parametrize("is_stripped", [False, True])
def test_histograms_are_fitted_by_em(is_stripped):
    rng, groups = np.random.default_rng(0), GROUPS
    maps = 255 * rng.dirichlet(np.ones(16), 200).astype(np.float32)
    bins, overall = rng.integers(0, 12, 200, np.uint8), rng.dirichlet(np.ones(12))[:, None]
    expected = rng.dirichlet(np.ones(12), 7).T
    found, priors = np.array(expected, np.float32, order="C"), maps @ groups / 255 + 1e-3
    for _ in range(2):
        joint = priors * expected[bins]
        counts = np.eye(12)[:, bins] @ (joint / joint.sum(axis=1, keepdims=True))
        expected = (counts + 3 * overall) / (counts.sum(axis=0) + 3)
        if is_stripped:
            empty = np.array([0.989] + [0.001] * 11)
            expected[:, 4:], expected[:, 1] = empty[:, None], (expected[:, 1] + empty) / 2
    density, slopes = affine_registration._fit_histograms(maps, bins, overall, found, is_stripped)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    np.testing.assert_allclose(density, np.sum(priors * expected[bins], axis=1), rtol=1e-4)
    np.testing.assert_allclose(
        255 * slopes, expected[bins] @ groups.T / density[:, None], rtol=1e-4
    )


def test_the_jacobian_is_that_of_an_affine_transform_about_the_middle():
    points, forces = np.random.default_rng(0).normal(size=(2, 9, 3)).astype(np.float32)
    linear = np.einsum("ia,ib->iab", forces, points - [1, 2, 3]).reshape(-1, 9)
    found = affine_registration._jacobian(points, np.array([1.0, 2, 3]), forces)
    np.testing.assert_allclose(found, np.hstack([linear, forces]), atol=1e-5)


def test_the_sample_is_placed_near_mni_space(head, upright):
    # The sample is in MNI space, but the fixture has padded it by 16 mm.
    to_mni = from_matvec(np.eye(3), np.array([96, 132, 78]) - 16) @ head[0].affine
    assert distance_mm(upright, to_mni, head[1]) < 5


@pytest.mark.parametrize("angles", [(0.3, 0, 0), (0, 0, 0.5), (0, np.pi, 0), (0, 0, np.pi / 2)])
@pytest.mark.parametrize("kind", ["brain", "head"])
def test_a_header_that_is_turned_or_wrong_hardly_matters(request, kind, angles):
    whole = kind == "head" and request.getfixturevalue("data") / "heads/T1w.nii.gz"
    image = nib.load(whole or sample_path())
    data, turned = (
        np.asarray(image.dataobj),
        from_matvec(euler2mat(*angles), [40, -70, 25]) @ image.affine,
    )
    middle = np.zeros(data.shape, bool)
    middle[tuple(slice(n // 4, -n // 4, 4) for n in data.shape)] = True
    assert distance_mm(find(data, turned), find(data, image.affine), middle) < 2


def test_stripping_or_a_strong_field_changes_little(head, upright):
    data, affine = head[0].get_fdata(), head[0].affine
    field = np.geomspace(1, 5, data.shape[1])[:, None]
    for changed in data * head[1], data * field:
        assert distance_mm(find(changed, affine), upright, head[1]) < 4


def test_a_brain_of_weak_contrast_is_found_despite_an_empty_hemisphere(head, upright):
    data, affine = head[0].get_fdata(), head[0].affine
    flair = np.where(head[1], np.interp(data, [30, 60, 85, 114], [20, 95, 100, 90]), data)
    flair += np.random.default_rng(0).normal(0, 3, data.shape)
    is_right = np.arange(len(data))[:, None, None] > len(data) // 2 + 2
    flair[is_right & (np.arange(data.shape[1])[:, None] > 50) & head[1]] = 20
    assert distance_mm(find(flair, affine), upright, head[1]) < 4


@pytest.mark.parametrize("layout", ["shells", "blobs", "cells"])
def test_a_phantom_of_a_heads_size_is_no_brain(layout):
    for seed in range(2):
        image = make_phantom((64, 76, 64), 3, layout=layout, seed=seed).image
        assert find(image, np.diag([2.5, 2.5, 2.5, 1])) is None


def test_a_brains_outline_is_not_enough(head):
    noise = np.random.default_rng(0).uniform(1, 100, head[1].shape)
    assert find(noise * head[1], head[0].affine) is None
    # This has a bright centre, as a T2 scan has, so it may pass for a brain, but not a sound one.
    by_depth = (ndimage.distance_transform_edt(head[1]) + noise / 20) * head[1]
    result = segment_volume(nib.Nifti1Image(by_depth, head[0].affine))
    assert result.problems or "GM" not in result.names


@pytest.mark.parametrize("name", ["abdomen_CT", "mouse_T2"])
def test_other_anatomy_is_no_human_brain(data, name):
    image = nib.load(data / f"not_human_brain/{name}.nii.gz")
    assert find(image.get_fdata(), image.affine) is None
