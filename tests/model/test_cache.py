"""Each test imports a small package afresh, as a new process would, and calls its kernel."""

import errno
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

SOURCES = {
    "__init__": "__version__ = '1'",
    "constants": """
from typing import NamedTuple
import numpy as np
SCALE = 2
OFFSET = 100
TABLE = np.zeros(2000, int)
class Pair(NamedTuple):
    first: int
    second: int
""",
    "far": """
from napari_ihmrf.model.kernels.compiled import inner
@inner
def base(x):
    return x + 1
""",
    "near": """
from napari_ihmrf.model.kernels.compiled import kernel
from toy import constants
from toy.constants import SCALE, TABLE
from toy.far import base
@kernel
def scaled(x):
    return SCALE * base(x) + constants.OFFSET + TABLE[1000]
""",
    "other": "UNUSED = 1",
    "top": """
from napari_ihmrf.model.kernels.compiled import kernel
from toy import other
from toy.constants import Pair
from toy.near import scaled
@kernel
def compute(pair):
    return scaled(pair.first)
def run():
    return compute(Pair(first=3, second=5)), bool(compute.stats.cache_misses)
""",
}
COMPILED, LOADED = (108, True), (108, False)


class Toy:
    def __init__(self, folder):
        self.source, self.cache = folder / "toy", folder / "cache"
        self.source.mkdir()
        for name, text in SOURCES.items():
            (self.source / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        assert old in SOURCES[name]
        (self.source / f"{name}.py").write_text(SOURCES[name].replace(old, new))

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]

    def load(self):
        self.forget()
        return importlib.import_module("toy.top")

    def run(self):
        """The kernel's result, and whether it had to be compiled."""
        return self.load().run()

    def run_in_new_process(self):
        script = "import json, toy.top; print(json.dumps(toy.top.run()))"
        output = subprocess.check_output(
            [sys.executable, "-B", "-c", script],
            cwd=self.source.parent,
            env=os.environ | {"NUMBA_CACHE_DIR": str(self.cache)},
        )
        return tuple(json.loads(output))

    def files(self):
        return sorted(self.cache.rglob("*.nbc"))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    made = Toy(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(made.cache))
    yield made
    made.forget()


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("far", "x + 1", "x + 2", 110),
        ("constants", "SCALE = 2", "SCALE = 3", 112),
        ("constants", "OFFSET = 100", "OFFSET = 200", 208),
        ("constants", "np.zeros(2000, int)", "np.eye(1, 2000, 1000, int)[0]", 109),
        ("constants", "first: int\n    second: int", "second: int\n    first: int", 108),
        ("__init__", "'1'", "'2'", 108),
    ],
    ids=["helper", "constant", "module's constant", "array", "order of fields", "version"],
)
def test_a_change_in_another_file_is_compiled(toy, name, old, new, expected):
    assert toy.run() == COMPILED
    toy.edit(name, old, new)
    assert toy.run() == (expected, True)
    assert toy.run() == (expected, False)


def test_another_process_compiles_nothing_after_a_change_that_no_kernel_uses(toy):
    assert toy.run() == COMPILED
    toy.edit("other", "1", "2")
    toy.edit("constants", "SCALE = 2", "SCALE = 2\nUNUSED = 7")
    assert toy.run_in_new_process() == LOADED


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code_for_the_new_version(toy):
    old = toy.load()
    toy.edit("far", "x + 1", "x + 2")
    assert old.run() == COMPILED
    assert toy.run() == (110, True)


def test_code_from_an_older_source_is_removed(toy):
    toy.run()
    old = toy.files()
    toy.edit("far", "x + 1", "x + 2")
    assert toy.run_in_new_process() == (110, True)
    assert len(toy.files()) == len(old) == 2
    assert set(toy.files()).isdisjoint(old)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:500], lambda data: data[:900] + b"\xff" * 64 + data[964:]],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_file_is_compiled_again_once(toy, damage):
    toy.run()
    for path in toy.files():
        path.write_bytes(damage(path.read_bytes()))
    assert [toy.run(), toy.run()] == [COMPILED, LOADED]


def test_a_full_disk_costs_only_time(toy, monkeypatch):
    def write_a_little(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_a_little)
    assert toy.run() == COMPILED
    assert toy.files() == []


def test_kernels_run_with_no_folder_to_write_to(toy, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "makedirs", refuse)
    assert [toy.run(), toy.run()] == [COMPILED, COMPILED]


def test_processors_that_share_a_folder_keep_their_own_code(toy, monkeypatch):
    assert toy.run() == COMPILED
    with monkeypatch.context() as other_machine:
        other_machine.setenv("NUMBA_CPU_NAME", "generic")
        assert toy.run_in_new_process() == COMPILED
    assert toy.run() == LOADED
    assert len(toy.files()) == 4
