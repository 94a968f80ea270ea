"""A review of 100 copies of the 1 mm sample: `xvfb-run -a python -m benchmarks.review [SCANS]`.

Times are the CPU time of the whole process, napari's drawing included, so that other work on the
machine does not count. The time on the clock is printed beside each.
"""

import gc
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import napari
import numpy as np
import psutil

from benchmarks.corrections import DEEP_WM_MM, ball, strokes
from benchmarks.widget import run_until
from napari_ihmrf import segment_study
from napari_ihmrf.io.tsv import decode_rows, encode_rows
from napari_ihmrf.samples import sample_path


def make_study(folder: Path, n_scans: int) -> Path:
    """One scan is segmented, and its result is copied under other names."""
    (folder / "scans").mkdir()
    shutil.copy(sample_path(), folder / "scans/000.nii.gz")
    table = segment_study(folder / "scans", folder / "out", workers=1).table
    (row,), rows = decode_rows(table.read_bytes()), []
    for stem in (f"sub-{number:03}" for number in range(n_scans)):
        rows.append([cell.replace("sub-000", stem) for cell in row.values()])
        if not (copy := table.parent / stem / "anat").exists():
            copy.mkdir(parents=True)
            for file in (table.parent / "sub-000/anat").iterdir():
                contents = file.read_bytes()
                if file.name.endswith("_dseg.json"):
                    contents = contents.replace(b"sub-000", stem.encode())
                (copy / file.name.replace("sub-000", stem)).write_bytes(contents)
    table.write_bytes(encode_rows([list(row), *rows]))
    return table.parent


def main(folder: Path, n_scans: int) -> None:
    """Print each figure."""
    viewer = napari.Viewer()
    dock = viewer.window.add_plugin_dock_widget("napari-ihmrf", "Segment")[1]

    def settle() -> None:
        run_until(lambda: not (dock.jobs.busy or dock.reviewing.busy))

    def timed(action: Callable[[], object]) -> tuple[float, float]:
        """Until the canvas has been drawn."""
        cpu, clock = time.process_time(), time.perf_counter()
        action()
        if dock.jobs.busy:
            run_until(lambda: not dock.jobs.busy)
        dock.window().repaint()
        return time.process_time() - cpu, time.perf_counter() - clock

    def report(title: str, times: list[tuple[float, float]]) -> None:
        (cpu, clock), worst = np.median(times, axis=0), np.max(times, axis=0)[0]
        print(f"{title}: median {cpu:.2f} s, at worst {worst:.2f} s ({clock:.2f} s on the clock)")

    dock.review(make_study(folder, n_scans))
    settle()
    steps, cycles, memory = [], [], []
    for _ in range(n_scans - 1):
        steps.append(timed(dock.reviewing.panel.next.click))
        cycles.append(np.add(steps[-1], timed(settle)))
        memory.append(psutil.Process().memory_info().rss / 1e6)
    report("The next scan", steps)
    report("Until the last is removed and the following one is read", cycles)
    tenths = [round(float(np.median(part))) for part in np.array_split(memory, 10)]
    print("Memory in each tenth of the review, MB:", *tenths, f"(at most {max(memory):.0f})")

    shown, refits = dock.results.current, []
    right = shown.result
    error = ball(right, DEEP_WM_MM, 10) & (right.labels == 3)
    shown.unpainted = right.painted(np.where(error, 2, right.labels))
    shown.layer.data = shown.placement.show(shown.unpainted.labels.copy(order="K"))
    known = shown.placement.show(strokes(error, right.labels, 3))
    shown.layer.data_setitem(np.nonzero(known), 3)
    for _ in range(7):
        deadline = time.perf_counter() + 0.5
        run_until(lambda deadline=deadline: time.perf_counter() > deadline)
        settle()
        gc.collect()
        refits.append(timed(dock.panel.refit_asked.emit))
        shown.layer.undo()
    report("A refit", refits)
    report("Saving a correction with its decision", [timed(dock.reviewing.panel.accept.click)])
    settle()
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100)
