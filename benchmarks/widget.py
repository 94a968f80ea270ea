"""The dock's responsiveness on the 1 mm sample: `xvfb-run -a python -m benchmarks.widget`.

With `NUMBA_CACHE_DIR` set to an empty folder, the first run is a cold one.
"""

import gc
import time
import timeit
from collections.abc import Callable

import napari
import numpy as np
import psutil
from qtpy.QtCore import QEventLoop, QTimer

from napari_ihmrf.samples import sample_path


def run_until(done: Callable[[], bool]) -> float:
    """Run the event loop, and return its longest pause in ms, napari's own drawing included."""
    loop, timer, ticks = QEventLoop(), QTimer(), [time.perf_counter()]
    timer.timeout.connect(lambda: (ticks.append(time.perf_counter()), done() and loop.quit()))
    timer.start(2)
    loop.exec()
    timer.stop()
    return 1000 * np.diff(ticks).max()


def main() -> None:
    """Print each figure."""
    viewer = napari.Viewer()
    dock = viewer.window.add_plugin_dock_widget("napari-ihmrf", "Segment")[1]
    shown_at = []
    for signal in dock.jobs.previewed, dock.results.changed:
        signal.connect(lambda *_: shown_at.append(time.perf_counter()))

    def idle() -> bool:
        return not dock.jobs.busy

    def segment() -> tuple[float, float, float]:
        shown_at.clear()
        start = time.perf_counter()
        QTimer.singleShot(0, dock.run_button.click)
        pause = run_until(lambda: bool(shown_at) and idle())
        return shown_at[0] - start, shown_at[-1] - start, pause

    dock.open(sample_path())
    run_until(lambda: idle() and len(viewer.layers))
    line = "first labels {:.2f} s, whole run {:.2f} s, longest pause {:.0f} ms"
    print("First run:", line.format(*segment()))
    runs, memory = [], []
    for _ in range(12):
        runs.append(segment())
        gc.collect()
        memory.append(psutil.Process().memory_info().rss / 1e6)
    print(
        "Warm, median:",
        line.format(*np.median(runs, axis=0)),
        f"(worst {np.max(runs, axis=0)[2]:.0f} ms)",
    )
    print("Memory after each run, MB:", *np.round(memory).astype(int))

    from napari_ihmrf import load_volume, segment_volume

    volume = load_volume(sample_path())
    headless = np.median(timeit.repeat(lambda: segment_volume(volume).table, number=1, repeat=5))
    print(
        f"Headless, with its table: {headless:.2f} s; ratio "
        f"{np.median(runs, axis=0)[1] / headless:.2f}"
    )

    stops = []
    for delay in np.linspace(0.02, 0.8 * headless, 8):
        dock.run_button.click()
        (_, future), deadline = dock.jobs._current, time.perf_counter() + delay
        run_until(lambda deadline=deadline: time.perf_counter() > deadline)
        start = time.perf_counter()
        dock.cancel_button.click()
        run_until(future.done)
        stops.append(time.perf_counter() - start)
    print(f"Cancel, until the thread has stopped: at worst {max(stops):.2f} s")
    viewer.close()


if __name__ == "__main__":
    main()
