import nibabel as nib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy import ndimage

from benchmarks.datasets import DATA
from napari_ihmrf import segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.samples import sample_path

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the public scans are not in ../shared/data, or where IHMRF_DATA says")
    return DATA


@pytest.fixture(scope="session")
def phantom():
    """Three nested shells in a padding of zeros, with no two sides alike."""
    made = make_phantom((40, 44, 36))
    made.image.flags.writeable = False
    return made


@pytest.fixture(scope="session")
def result(phantom):
    return segment_volume(phantom.image)


@pytest.fixture
def scan(phantom, tmp_path):
    """The phantom as a file with voxels of 1 × 1.5 × 2 mm."""
    affine = np.diag([1, 1.5, 2, 1])
    affine[:3, 3] = -20, -30, -40
    nib.save(nib.Nifti1Image(phantom.image, affine), tmp_path / "sub-01_T1w.nii.gz")
    return tmp_path / "sub-01_T1w.nii.gz"


@pytest.fixture(scope="session")
def head():
    """The sample brain at 2 mm in a made-up skull, scalp and noisy air; and its mask."""
    small = nib.load(sample_path()).slicer[::2, ::2, ::2]
    image = np.pad(small.get_fdata(), 8)
    brain = ndimage.binary_fill_holes(ndimage.binary_closing(image > 0, iterations=2))
    outside_mm = 2 * ndimage.distance_transform_edt(~brain)
    image += np.interp(outside_mm, [0, 2, 7, 9, 14, 16], [0, 15, 15, 130, 130, 0])
    noise = np.random.default_rng(0).normal(0, 3, (2, *image.shape))
    return nib.Nifti1Image(np.hypot(image + noise[0], noise[1]), small.affine), brain
