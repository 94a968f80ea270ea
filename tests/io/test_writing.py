import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from napari_ihmrf import InputError
from napari_ihmrf.io.writing import locked, write_files

KILLED_WRITER = """
import os, pathlib, sys
from napari_ihmrf.io.writing import write_files

moves, replace = iter(range(int(sys.argv[2]))), pathlib.Path.replace
pathlib.Path.replace = lambda *paths: os._exit(9) if next(moves, None) is None else replace(*paths)
files = dict.fromkeys("ab", lambda: b"new")
write_files(pathlib.Path(sys.argv[1]), files, (), overwrite=True, remove="c")
"""


@pytest.mark.parametrize(
    ("n_moves", "expected"), [(0, dict.fromkeys("abc", "old")), (1, dict.fromkeys("ab", "new"))]
)
def test_a_killed_write_is_finished_or_undone_by_the_next(n_moves, expected, tmp_path):
    for name in "abc":
        (tmp_path / name).write_text("old")
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path, str(n_moves)])
    assert killed.returncode == 9
    with locked(tmp_path):
        pass
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == expected


def test_of_several_writers_of_one_name_all_but_one_are_refused(tmp_path):
    start = threading.Barrier(4)

    def write(text):
        start.wait()
        try:
            return write_files(tmp_path, {"a": text.encode}, (), overwrite=False) and text
        except InputError:
            return None

    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(write, "wxyz"))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": winner}
