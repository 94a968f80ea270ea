"""Every kind of input through each interface: `xvfb-run -a python -m benchmarks.interfaces`.

Any arguments choose the cases whose names contain one of them.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import napari
import nibabel as nib
import numpy as np

from benchmarks.cases import Case, cases
from benchmarks.processes import IHMRF, Usage, watch
from benchmarks.widget import run_until
from napari_ihmrf import segment_volume


def by_function(case: Case) -> tuple[float, str]:
    """Seconds until the table of volumes is there, and what was found."""
    start = time.perf_counter()
    result = segment_volume(case.channels, spacing=case.spacing, mask=case.mask, **case.settings)
    found = f"{len(result.table)}{' by the atlas' * (result.method.atlas == 'labels')}"
    return time.perf_counter() - start, found


def by_command(case: Case) -> Usage:
    """From uncompressed files to the saved result."""
    with tempfile.TemporaryDirectory() as folder:

        def saved(name: str, data: np.ndarray) -> Path:
            affine = np.diag([*case.spacing, 1, 1][:4])
            nib.save(nib.Nifti1Image(data, affine), Path(folder, f"{name}.nii"))
            return Path(folder, f"{name}.nii")

        files = [saved(f"in{number}", channel) for number, channel in enumerate(case.channels)]
        mask = case.mask if isinstance(case.mask, str) else saved("mask", case.mask.view(np.uint8))
        options = [f"--{name.replace('_', '-')}={value}" for name, value in case.settings.items()]
        return watch([*IHMRF, "segment", *files, "--mask", mask, "-o", folder, *options])


def by_dock(case: Case) -> float:
    """Seconds from the click to the labels, the table and the histogram."""
    viewer = napari.Viewer()
    dock = viewer.window.add_plugin_dock_widget("napari-ihmrf", "Segment")[1]
    first, *others = (viewer.add_image(each, scale=case.spacing) for each in case.channels)
    form = dock.form
    form.image.value, form.channels.value = first, others
    is_named = isinstance(case.mask, str)
    form.mask_choice.value = (
        case.mask if is_named else viewer.add_labels(case.mask, scale=case.spacing)
    )
    for name, value in case.settings.items():
        getattr(form.settings, name).value = str(value)
    drawn = time.perf_counter() + 0.5
    run_until(lambda: time.perf_counter() > drawn)
    start = time.perf_counter()
    dock.segment()
    run_until(lambda: not dock.jobs.busy)
    seconds = time.perf_counter() - start
    assert dock.results.current, dock.message.text()
    viewer.close()
    return seconds


def main() -> None:
    """Print a row for each case."""
    warnings.simplefilter("ignore")
    by_dock(next(cases()))
    print("| Input | Segments | Function | Command | Its memory | Dock |")
    for case in cases():
        if not any(word in case.name for word in sys.argv[1:] or [""]):
            continue
        seconds, found = by_function(case)
        # A second run leaves out the imports and the kernels that the first had to load.
        seconds = by_function(case)[0] if seconds < 3 else seconds
        usage = by_command(case)
        print(
            f"| {case.name} | {found} | {seconds:.2f} s | {usage.seconds:.1f} s | "
            f"{usage.own_mb:,.0f} MB | {by_dock(case):.2f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main()
