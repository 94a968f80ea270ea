"""Reading DICOM, beside dcm2niix if it is on the PATH: `python -m benchmarks.loading`."""

import shutil
import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.datasets import DATA
from napari_ihmrf import load_volume
from napari_ihmrf.io.load import list_volumes
from tests.dicom_files import write_series

SERIES = DATA / "dicom/philips_t1_mprage_sag"


def seconds(work) -> float:
    """The best of three."""
    return min(timeit.repeat(work, number=1, repeat=3))


if __name__ == "__main__":
    print(f"170 files: load_volume {seconds(partial(load_volume, SERIES)):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        for compress in "ni" if shutil.which("dcm2niix") else "":
            command = ["dcm2niix", "-z", compress, "-o", folder, SERIES]
            convert = partial(subprocess.run, command, check=True, capture_output=True)
            print(f"170 files: dcm2niix -z {compress} {seconds(convert):.2f} s")
        many = Path(folder, "many")
        for number in range(1, 51):
            write_series(many, np.ones((8, 8, 100)), SeriesNumber=number)
            if number in (5, 20, 50):
                print(
                    f"Listing {100 * number:,} files: {seconds(partial(list_volumes, many)):.2f} s"
                )
