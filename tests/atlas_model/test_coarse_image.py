import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec

from napari_ihmrf.atlas_model.coarse_image import CoarseImage


@given(st.integers(0, 2**31))
def test_a_linear_function_is_exact_in_any_block(seed):
    rng = np.random.default_rng(seed)
    to_atlas, slope = from_matvec(np.diag(rng.uniform(0.5, 5, 3)), [3, 2, 1]), rng.normal(size=3)
    whole = tuple(slice(start, start + rng.integers(1, 15)) for start in rng.integers(0, 5, 3))
    block = tuple(slice(rng.integers(each.start, each.stop), each.stop) for each in whole)
    image = CoarseImage.of(lambda places: places @ slope, to_atlas, whole, 4.0)
    expected = apply_affine(to_atlas, np.moveaxis(np.mgrid[block], 0, -1)) @ slope
    np.testing.assert_allclose(image.at(block), expected, atol=1e-3)
