from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from benchmarks.datasets import DATA
from napari_ihmrf import segment_volume
from napari_ihmrf.phantoms import make_phantom
from napari_ihmrf.samples import sample_path
from tests.whole_head import make_head

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, and windows share the keyboard, so neither are split."""
    for item in items:
        group = "windows" if item.path.parent.name == "plugin" else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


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
    return make_head()


@pytest.fixture(scope="session")
def patient(tmp_path_factory):
    """Files of the sample brain at 2 mm: as it is, without its top, and as a T1 and a FLAIR with
    two lesions in its deep WM. `lesions` is 1 in the larger and 2 in the smaller."""
    folder = tmp_path_factory.mktemp("patient")
    small = nib.load(sample_path()).slicer[::2, ::2, ::2]
    t1, lesions = small.get_fdata(), np.zeros(small.shape, int)
    flair = np.interp(t1, [30, 85, 114], [20, 110, 85])
    for label, centre_mm, radius_mm in (1, (-26, -12, 34), 8), (2, (24, 24, 16), 6):
        places = nib.affines.apply_affine(small.affine, np.moveaxis(np.indices(t1.shape), 0, -1))
        lesions[np.linalg.norm(places - centre_mm, axis=-1) < radius_mm] = label
    noise = np.random.default_rng(0).normal(0, 3, (2, *t1.shape))
    images = {
        "healthy": t1,
        "cut": t1[:, :, : int(0.62 * t1.shape[2])],
        "t1": np.where(lesions, 80 + noise[0], t1),
        "flair": (t1 > 0) * (np.where(lesions, 170, flair) + noise[1]),
    }
    for name, image in images.items():
        nib.save(nib.Nifti1Image(image, small.affine), folder / f"{name}.nii")
    return SimpleNamespace(
        paths=[folder / "t1.nii", folder / "flair.nii"],
        lesions=lesions,
        healthy=folder / "healthy.nii",
        cut_off=folder / "cut.nii",
    )


@pytest.fixture(scope="session")
def hemispheres(tmp_path_factory):
    """An atlas of two regions that fill MNI space, stored from right to left, with their names."""
    path = tmp_path_factory.mktemp("atlas") / "sides.nii.gz"
    labels = np.ones((20, 24, 20), np.int16)
    labels[:10] = 2
    affine = nib.affines.from_matvec(np.diag([-10, 10, 10]), [95, -130, -85])
    nib.save(nib.Nifti1Image(labels, affine), path)
    path.with_name("sides.tsv").write_text("index\tname\n1\tleft\n2\tright\n")
    return path
