import json
import os
import signal
import socket
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack

import dask
import nibabel as nib
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from napari_ihmrf import InputError, segment_volume
from napari_ihmrf.errors import NoWorkersWarning
from napari_ihmrf.study import cluster
from napari_ihmrf.study.cluster import Cluster, Failure


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def start():
    """Start a Python process that ends with the test."""
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        yield start


def test_killing_a_worker_and_then_the_command_loses_nothing(start, write, read_table, tmp_path):
    scans = [write(tmp_path / f"in/s{seed:02}.nii.gz", seed=seed) for seed in range(40)]
    loopback = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
    contact = tmp_path / "scheduler.json"
    start("-m", "dask", "scheduler", "--port", 0, "--scheduler-file", contact, *loopback)
    wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
    address = json.loads(contact.read_text())["address"]
    worker = "-m", "dask", "worker", address, "--nthreads", 1, "--no-nanny", *loopback
    workers = [start(*worker), start(*worker)]
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2)

    out = tmp_path / "out"
    study = "-m", "napari_ihmrf", "study", tmp_path / "in", "-qo", out, "--scheduler", address

    def finished():
        folders = [record.parent for record in out.glob("*/anat/.*_record.json")]
        return {each: next(each.glob("*.nii.gz")).stat().st_mtime_ns for each in folders}

    command = start(*study)
    wait_for(lambda: len(finished()) >= 4)
    workers[0].kill()
    wait_for(lambda: len(finished()) >= 12)
    command.kill()
    before = finished()
    assert len(before) < len(scans)
    # What a kill in the middle of a write leaves.
    (out / "sub-s39/anat/.ihmrf-x").mkdir(parents=True)
    assert start(*study).wait(120) == 0

    assert before.items() <= finished().items()
    rows = read_table(out)
    assert [row["scan"] for row in rows] == [scan.name for scan in scans]
    assert not list(out.rglob(".ihmrf-*"))
    for row, scan in zip(rows, scans, strict=True):
        labels = nib.load(out / row["labels"]).get_fdata()
        np.testing.assert_array_equal(labels, segment_volume(scan).labels)


def test_a_local_cluster_listens_on_loopback_and_serves_a_script_with_no_guard(bids, start):
    script, pause = bids / "script.py", bids / "pause"
    script.write_text(
        "import pathlib, time, napari_ihmrf\n"
        "def wait(state):\n"
        "    if state.finished == 1:\n"
        f"        (pause := pathlib.Path({str(pause)!r})).touch()\n"
        "        while pause.exists(): time.sleep(0.01)\n"
        f"napari_ihmrf.segment_study({str(bids)!r}, {str(bids / 'out')!r}, workers=2, "
        "progress=wait)"
    )
    process = psutil.Process((command := start(script)).pid)
    wait_for(pause.exists)
    family = [process, *process.children(recursive=True)]
    listening = [c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"]
    pause.unlink()
    assert len(listening) >= 4
    assert set(listening) == {"127.0.0.1"}
    assert command.wait(120) == 0
    assert (bids / "out/volumes.tsv").read_text().count("\tok\t") == 3


def test_an_item_that_kills_its_worker_fails_alone_and_the_caller_is_left_as_it_was():
    def fragile(item):
        return os._exit(1) if item == 0 else 1 / (item - 1)

    def process_state():
        return dict(os.environ), sys.modules["__main__"], sys.modules["__main__"].__spec__

    before, results = process_state(), {}
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        for item, result in Cluster(workers=1).map(fragile, [0, 2, 1, 3]):
            results[item] = result
            assert sys.modules["__main__"] is before[1]
    assert process_state() == before
    assert "worker died" in results.pop(0).cause
    assert results == {1: Failure("ZeroDivisionError: division by zero"), 2: 1, 3: 0.5}


def test_more_items_than_the_window_all_come_back(client, monkeypatch):
    monkeypatch.setattr(cluster, "_WINDOW", 3)
    assert sorted(Cluster(scheduler=client).map(abs, range(-40, 0))) == [
        (n, -n) for n in range(-40, 0)
    ]


def test_threads_share_out_the_cores(monkeypatch):
    monkeypatch.setattr(cluster, "usable_cores", lambda: 8)
    assert [Cluster(workers=4).threads_for_each(n) for n in (1, 3, 100)] == [8, 2, 2]
    assert Cluster(scheduler="tcp://127.0.0.1:1").threads_for_each(1) == 1


def test_a_scheduler_that_is_gone_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    # Bound, so that it is nobody else's, but not listening.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{address} cannot be reached"):
            list(Cluster(scheduler=address).map(abs, [1]))


def test_a_scheduler_without_workers_is_reported_and_waited_for(monkeypatch):
    monkeypatch.setattr(cluster, "_QUIET_SECONDS", 0.1)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    categories = []
    with LocalCluster(n_workers=0, processes=False, **options) as empty, warnings.catch_warnings():

        def add_a_worker(message, category, *_):
            categories.append(category)
            empty.scale(1)

        warnings.simplefilter("always", NoWorkersWarning)
        warnings.showwarning = add_a_worker
        assert list(Cluster(scheduler=empty).map(abs, [-1])) == [(-1, 1)]
    assert NoWorkersWarning in categories


@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
def test_ctrl_c_while_workers_start_prints_one_word(bids, tmp_path):
    command = [sys.executable, "-m", "napari_ihmrf", "study", bids, "-qo", tmp_path / "out"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job inherits the signal as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(lambda: len(psutil.Process(process.pid).children()) >= 2)
        time.sleep(0.2)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=120)[1], process.returncode) == ("Interrupted.\n", 130)
