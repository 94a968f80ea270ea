import numpy as np
import pytest

from napari_ihmrf import load_volume, segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.samples import sample_path


@pytest.mark.parametrize("layout", ["shells", "blobs", "cells"])
def test_a_phantom_has_the_classes_asked_for(layout):
    phantom = make_phantom((150, 150), 5, layout=layout, n_channels=2, separation=3, bias=0.4)
    corrected = np.array(phantom.channels) / phantom.bias_field
    means = np.array([corrected[:, phantom.labels == k].mean(axis=1) for k in range(1, 6)])
    np.testing.assert_allclose(means, phantom.means, atol=0.6)
    np.testing.assert_allclose(np.linalg.norm(np.diff(phantom.means, axis=0), axis=1), 15)
    assert np.ptp(phantom.bias_field[phantom.labels > 0]) == pytest.approx(0.4)


@pytest.mark.parametrize("name", ["phantom-2d", "phantom-3d"])
def test_the_sample_phantoms_are_recovered(name):
    path = sample_path(name)
    truth = load_volume(path.with_name(path.name.replace(".nii", "_truth.nii"))).data
    assert np.mean(segment_volume(path).labels == truth) > 0.9
