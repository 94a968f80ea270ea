"""The cores and the memory that this process may use.

Containers and batch schedulers set their limits through Linux control groups (cgroups), which `os`
and psutil do not report. Dask reads them only at the top of the hierarchy, where Docker puts them,
and so misses the limit that Slurm or systemd puts on a job further down.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_HIERARCHY = Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the files of the limit and of the usage, and the prefix in memory.stat.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
# The files that give the CPU time allowed in a period, and then that period.
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def usable_cores() -> int:
    """How many cores the CPU affinity and any container's or scheduler's quota allow."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        for names in _CPU_FILES:
            # A group without a quota lacks the files, or gives "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = (int(w) for n in names for w in (group / n).read_text().split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores


def free_memory() -> int:
    """How many more bytes the machine, any container or scheduler, and `ulimit -v` allow."""
    free = psutil.virtual_memory().available
    for group in _control_groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                limit, usage = (int((group / n).read_text()) for n in (limit_file, usage_file))
                stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                # The usage includes cached files, which the kernel drops when it needs the room.
                cached = sum(int(stat.get(f"{prefix}{s}_file", 0)) for s in ("active", "inactive"))
                free = min(free, limit - usage + cached)
    if sys.platform == "linux":
        process = psutil.Process()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            free = min(free, address_space - process.memory_info().vms)
    return max(free, 0)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits also apply."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        # Version 2 has one hierarchy, and names no controllers. Version 1 has one for each.
        if not controllers or controller in controllers.split(","):
            top = _HIERARCHY / controller if controllers else _HIERARCHY
            group = PurePosixPath(name.lstrip("/"))
            yield from (top / each for each in (group, *group.parents))
