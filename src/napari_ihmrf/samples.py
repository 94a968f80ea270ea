"""The sample images that are installed with the package. sample_data/README.md credits them."""

from importlib.resources import files
from pathlib import Path

SAMPLES = {
    "brain": "colin27_T1w.nii.gz",
    "phantom-3d": "phantom_3d.nii.gz",
    "phantom-2d": "phantom_2d.nii.gz",
}


def sample_path(name: str = "brain") -> Path:
    """Where one of `SAMPLES` is."""
    return Path(str(files("napari_ihmrf_data") / "sample_data" / SAMPLES[name]))
