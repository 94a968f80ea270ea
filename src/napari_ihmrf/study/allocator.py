"""Lets a Dask worker reuse the memory that it frees.

Dask starts workers with MALLOC_TRIM_THRESHOLD_, under which glibc returns every array of over
128 kB to the system at once. A fit makes thousands, and would spend half its time on page faults.
"""

import ctypes
import platform
from functools import cache

# The numbers of the parameters in mallopt(3), and the values to which glibc raises them by itself.
_THRESHOLDS = {"M_MMAP_THRESHOLD": (-3, 32 * 2**20), "M_TRIM_THRESHOLD": (-1, 64 * 2**20)}


@cache
def reuse_freed_memory() -> None:
    """Make this process's allocator behave as it does without that variable."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _THRESHOLDS.values():
            ctypes.CDLL(None).mallopt(parameter, value)
