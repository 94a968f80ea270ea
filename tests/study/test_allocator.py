import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np
from napari_ihmrf.study.cluster import _on_worker

def page_faults(_):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(200):
        np.ones(2**17)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

print(page_faults(None), _on_worker(page_faults, None))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc reads the variable")
def test_a_worker_reuses_freed_arrays_whatever_dask_has_set():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment)
    as_started, in_a_task = map(int, output.split())
    assert in_a_task < as_started / 20
