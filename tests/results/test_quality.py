import numpy as np
import pytest

from napari_ihmrf import segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.results.quality import assess
from napari_ihmrf.table import Segment


def test_the_margin_and_the_contrast_are_those_of_the_nearest_rivals():
    table = [Segment(k, "", 9, 1, 1, (mean,), (2,), "") for k, mean in enumerate([0, 6, 30], 1)]
    evidence, flat = {1: -90, 2: -4, 3: 0, 4: -7}, np.ones((1, 1))
    assert assess(table, evidence, 0.1, flat) == pytest.approx((4, 3, 0.1, 0))
    assert assess(table[:2], evidence, 0.1, flat).count_margin == -4
    assert assess(table[:1], {}, 0.1, flat)[:2] == (None, None)


def test_the_bias_and_the_uncertainty_summarise_their_images():
    phantom = make_phantom((48, 48, 48), layout="cells", separation=4, bias=0.3)
    result = segment_volume(phantom.image)
    true_range = np.ptp(np.quantile(phantom.bias_field, [0.01, 0.99]))
    assert result.quality.bias == pytest.approx(true_range, rel=0.15)
    assert result.quality.uncertainty == pytest.approx(result.uncertainty.mean(), rel=1e-3)
