import os
import subprocess
import sys

import pytest

from napari_ihmrf import InputError, resources
from napari_ihmrf.memory import check_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")

UNLIMITED = {
    "cgroup": "0::/job",
    "job/cpu.max": "max 100000",
    "job/memory.max": "max",
    "job/memory.current": "5",
    "job/memory.stat": "active_file 0",
}
SLURM_V2 = UNLIMITED | {
    "cgroup": "0::/job/step",
    "job/cpu.max": "250000 100000",
    "job/memory.max": "9000",
    "job/memory.current": "8000",
    "job/memory.stat": "anon 5000\nactive_file 1000\ninactive_file 2000",
    "job/step/cpu.max": "max 100000",
    "job/step/memory.max": "max",
}
# The container sees its own group at the top, though its membership gives the host's path.
DOCKER_V1 = {
    "cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
    "cpu/cpu.cfs_quota_us": "250000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "9000",
    "memory/memory.usage_in_bytes": "8000",
    "memory/memory.stat": "active_file 1\ntotal_active_file 1000\ntotal_inactive_file 2000",
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def with_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "_HIERARCHY", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    return with_files


@pytest.mark.parametrize("files", [SLURM_V2, DOCKER_V1])
def test_a_control_group_limits_cores_and_memory(machine, files):
    machine(files)
    assert (resources.usable_cores(), resources.free_memory()) == (3, 4000)
    with pytest.raises(InputError, match="The job needs"):
        check_memory(4001, "The job", "")


@pytest.mark.parametrize(
    "files",
    [
        {},
        UNLIMITED,
        {"cgroup": "1:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1"},
    ],
)
def test_without_limits_the_whole_machine_is_usable(machine, files):
    machine(files)
    assert resources.usable_cores() == 64
    assert resources.free_memory() > 10**7


def test_a_limit_on_the_address_space_is_seen():
    script = """
import psutil
from napari_ihmrf.resources import free_memory
process = psutil.Process()
process.rlimit(psutil.RLIMIT_AS, [process.memory_info().vms + 10**8] * 2)
print(free_memory())
"""
    free = int(subprocess.check_output([sys.executable, "-c", script]))
    assert free == pytest.approx(10**8, rel=0.1)
