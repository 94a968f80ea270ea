import csv
from functools import partial

import nibabel as nib
import numpy as np
import pytest
from distributed import Client

from napari_ihmrf import segment_study
from napari_ihmrf.phantoms import make_phantom


@pytest.fixture(scope="session")
def client():
    """Workers in this process, which start at once. test_cluster.py has real ones."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(
        processes=False, n_workers=1, threads_per_worker=2, set_as_default=False, **options
    ) as client:
        yield client


@pytest.fixture
def study(client, tmp_path):
    """Run a study into `out`."""
    return partial(segment_study, output=tmp_path / "out", scheduler=client)


@pytest.fixture(scope="session")
def write():
    """Write a small scan, or the image given."""

    def write(path, image=None, *, seed=0, voxel_mm=1):
        image = make_phantom((28, 30, 26), seed=seed).image if image is None else image
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(image, np.diag([voxel_mm] * 3 + [1.0])), path)
        return path

    return write


@pytest.fixture
def bids(tmp_path, write):
    for number in 1, 2, 3:
        write(tmp_path / f"bids/sub-0{number}/anat/sub-0{number}_T1w.nii.gz", seed=number)
    return tmp_path / "bids"


@pytest.fixture(scope="session")
def read_table():
    def read_table(folder):
        with (folder / "volumes.tsv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file, delimiter="\t"))

    return read_table


@pytest.fixture(scope="session")
def edit():
    """Change a label file as another program would, and return its new contents."""

    def edit(path, change=None):
        image = nib.load(path)
        labels = np.array(image.dataobj)
        if change:
            change(labels)
        else:
            labels[: len(labels) // 2] = 0
        nib.save(nib.Nifti1Image(labels, image.affine, image.header), path)
        return path.read_bytes()

    return edit
