import nibabel as nib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from benchmarks.datasets import DATA
from napari_ihmrf import segment_volume
from napari_ihmrf.phantoms import make_phantom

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
