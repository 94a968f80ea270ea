import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from napari_ihmrf import segment_volume


class Anatomy:
    """A head at 2 mm whose tissues are known, to be painted in any contrast."""

    # CSF, GM, WM and lesion.
    CONTRASTS = (
        ("T1", (25, 65, 100, 70)),
        ("T2", (220, 100, 70, 150)),
        ("FLAIR", (15, 100, 80, 150)),
    )

    def __init__(self, head, brain):
        self.affine, self.inside, self._outside = head.affine, brain, head.get_fdata() * ~brain
        # From intensity alone, so that the truth owes nothing to the atlas.
        smooth = ndimage.gaussian_filter(head.get_fdata(), 0.4)
        self.truth = ((np.digitize(smooth, [60, 97]) + 1) * brain).astype(np.uint8)

    def ball(self, centre_mm, radius_mm):
        """In MNI space, from which the head's padding has moved it by 16 mm."""
        places = nib.affines.apply_affine(
            self.affine, np.moveaxis(np.indices(self.truth.shape), 0, -1)
        )
        return np.linalg.norm(places - 16 - centre_mm, axis=-1) < radius_mm

    def scan(self, contrast="T1", truth=None, values=None):
        truth = self.truth if truth is None else truth
        painted = np.array([0, *(values or dict(self.CONTRASTS)[contrast])], float)[truth]
        noise = np.random.default_rng(len(contrast)).normal(0, 3, truth.shape)
        return self.image(ndimage.gaussian_filter(painted + self._outside, 0.45) + noise)

    def image(self, data):
        return nib.Nifti1Image(data.astype(np.float32), self.affine)


@pytest.fixture(scope="session")
def anatomy(head):
    return Anatomy(*head)


@pytest.fixture(scope="session")
def healthy(anatomy):
    return segment_volume(anatomy.scan())
